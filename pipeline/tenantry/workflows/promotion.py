"""Binds a candidate's build to the zips that its fleet must ship."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from tenantry.build.binding import bind, chosen_zips
from tenantry.build.bundles import Bundle
from tenantry.errors import TenantryError
from tenantry.model import formats
from tenantry.model.promotion import BuildRecord, PromotionCheck, PromotionStatus
from tenantry.model.release import Release, load_release
from tenantry.plan.planner import PlanRequest
from tenantry.rollout.promotion import PromotionChecker
from tenantry.state.builds import BuildHistory, record_build
from tenantry.workflows.context import Candidate, Context

_BEST_FIRST = list(PromotionStatus)


@dataclass(frozen=True)
class BoundRelease:
    """The release to plan, and where its assets come from."""

    release: Release
    asset: Callable[[str], bytes]
    check: PromotionCheck
    record: BuildRecord | None

    def request(self, candidate: Candidate) -> PlanRequest:
        roster, commits = candidate.roster, candidate.commits
        return PlanRequest(self.release, roster, commits=commits, promotion=self.check)


def bind_candidate(context: Context) -> BoundRelease:
    """Returns the candidate's release, and records which build it comes from.

    With `promotion`, a zip that may come out differently is not the one just built. It is the one
    that this fleet already runs, or else the one that the other fleet ran.
    """
    bundle, setting = context.candidate.bundle, context.candidate.roster.fleet.promotion
    build = bundle.build
    record = BuildRecord(build.digest, bundle.release.digest, build.zips) if build else None
    check = PromotionCheck(None, build.digest if build else None, PromotionStatus.NOT_NEEDED)
    bound = BoundRelease(bundle.release, bundle.asset, check, record)
    context.store.remember(bundle.release)  # in case its manifest has been deleted
    if setting:
        bound = _promoted(
            bound, bundle, PromotionChecker(context.aws, context.store, setting, check.build)
        )
        context.store.remember(bound.release)
    if bound.record:
        record_build(context.store, bound.record)
    return bound


def _promoted(built: BoundRelease, bundle: Bundle, checker: PromotionChecker) -> BoundRelease:
    own = [*_rebound(built, bundle, checker.own), built]
    options = [each for each in own if checker.is_live(each.release)][:1]
    if not options:
        with suppress(TenantryError):  # the check says why the other fleet cannot be read
            options += _rebound(built, bundle, checker.source)
        options += own  # those of an expedited rollout come first, so that it can be resumed
    checked = [replace(each, check=checker.check(each.release)) for each in options]
    return min(checked, key=lambda each: _BEST_FIRST.index(each.check.status))


def _rebound(built: BoundRelease, bundle: Bundle, fleet: BuildHistory) -> Iterator[BoundRelease]:
    """Yields the release with each set of zips that the fleet has run of this build."""
    if (build := bundle.build) is None:
        return
    offers = (chosen_zips(build, record.zips) for record in fleet.records)
    for zips in {formats.digest(each): each for each in offers}.values():
        if zips == build.zips:
            yield built
            continue
        # Pushed code wrote the build, so the result is checked as any manifest is.
        release = load_release(formats.dumps(bind(build, zips)).encode())
        record = BuildRecord(build.digest, release.digest, zips)
        yield BoundRelease(release, partial(_asset, bundle, fleet), built.check, record)


def _asset(bundle: Bundle, fleet: BuildHistory, key: str) -> bytes:
    return bundle.asset(key) if key in bundle.release.assets else fleet.zip(key)
