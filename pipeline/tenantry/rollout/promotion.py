"""Asks the other fleet whether it has proven a release: for a plan, and again at its approval."""

from functools import cached_property

from tenantry.aws.session import Aws
from tenantry.errors import Blocked, TenantryError
from tenantry.model.plan import Plan
from tenantry.model.promotion import PromotionCheck, PromotionStatus
from tenantry.model.release import Release
from tenantry.model.settings import Promotion
from tenantry.plan.equivalence import first_difference
from tenantry.plan.promotion import ANOTHER_BUILD, described, with_check
from tenantry.plan.proof import find_proof
from tenantry.rollout.state import RolloutState
from tenantry.state.builds import BuildHistory
from tenantry.state.store import Store


class PromotionChecker:
    """Checks releases of one build. It reads each fleet's history once."""

    def __init__(
        self, aws: Aws, store: Store, setting: Promotion, build: str | None, commit: str | None
    ) -> None:
        self.own = BuildHistory(aws, build, store)
        self._aws = aws
        self._setting = setting
        self._build = build
        self._commit = commit

    @cached_property
    def source(self) -> BuildHistory:
        aws, names = self._aws, self._setting.source
        source = BuildHistory(aws.of_fleet(names, aws.by_person), self._build)
        # The gateway learns of a new setting only by a bootstrap. An administrator need not wait.
        if aws.by_person and names.account == aws.names.account and not source.is_readable():
            return BuildHistory(aws.of_fleet(names, by_gateway=False), self._build)
        return source

    def check(self, release: Release) -> PromotionCheck:
        setting, build = self._setting, self._build
        if self.is_live(release):
            return described(setting, build, PromotionStatus.NOT_NEEDED)
        try:
            return self._ask_source(release)
        except TenantryError as error:
            return described(setting, build, PromotionStatus.UNKNOWN, detail=error.message)

    def is_live(self, release: Release) -> bool:
        """Tells whether it is our fleet's release, but for the fleet's own defaults or tags."""
        proven = self.own.head.proven
        return proven is not None and (
            proven == release.digest or self.difference(release, self.own, proven) is None
        )

    def _ask_source(self, release: Release) -> PromotionCheck:
        source, setting, build = self.source, self._setting, self._build
        head, recorded = source.head, [record.release for record in source.records]
        # A release from before there were records is found by its content.
        recent = [head.proven, *(r.release for r in (*source.closed[-1:], head.rollout) if r)]
        differences = {
            digest: self.difference(release, source, digest)
            for digest in dict.fromkeys(filter(None, (*recorded, *recent)))
        }
        same = {digest for digest, difference in differences.items() if difference is None}
        if head.proven not in same and not {*recorded, *same}.isdisjoint(head.rolled_back):
            return described(setting, build, PromotionStatus.ROLLED_BACK)
        if recorded and not same:
            if not any(map(source.store.find_release, recorded)):
                return described(setting, build, PromotionStatus.PRUNED)
            detail = differences[recorded[0]] or ""
            return described(setting, build, PromotionStatus.DIFFERS, detail=detail)
        now, commit = self._aws.clock.now(), self._commit
        status, proof = find_proof(head, source.closed, same, setting.soak_seconds, now)
        ran = {each.commit for each in (*source.closed, head.rollout) if each}
        detail = ANOTHER_BUILD.format(commit[:7]) if commit and commit in ran else ""
        return described(setting, build, status, proof, detail)

    def difference(self, release: Release, fleet: BuildHistory, digest: str) -> str | None:
        """Names a part in which the release differs from that fleet's, if there is one."""
        stored = fleet.store.find_release(digest)
        if stored is None:
            return f"ways that cannot be told, since release {digest[:12]} was deleted"
        return first_difference(release, self.own.names, stored, fleet.names)


def rechecked(aws: Aws, store: Store, plan: Plan) -> Plan:
    """Returns the plan with the other fleet's present answer in place of the one that it had.

    So a plan that waited for a proof can be approved once there is one, and one that has lost its
    proof cannot. The release and the steps stay as they were approved.
    """
    before = plan.promotion
    release = before and before.setting and store.find_release(plan.release)
    if not (before and before.setting and release):
        return plan
    check = PromotionChecker(aws, store, before.setting, before.build, plan.commit).check(release)
    if check.status is PromotionStatus.ROLLED_BACK and before.status is not check.status:
        # Whoever expedites this plan has not been told, so that must not override it.
        raise Blocked(f"Plan {plan.digest} is stale. {check.message}", check.fix)
    return with_check(plan, check)


def halt_if_rolled_back(state: RolloutState) -> None:
    """Asks once more before the first step, for which a rollout may have waited for days."""
    try:
        rechecked(state.aws, state.store, state.plan)
    except Blocked as error:
        raise state.stop(error.message, roll_back=False) from error
