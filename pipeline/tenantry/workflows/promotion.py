"""Binds a candidate's build to the zips that its fleet must ship."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tenantry.build.binding import bind, chosen_zips
from tenantry.build.bundles import Bundle
from tenantry.build.code.zips import have_same_files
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
        commit = next((each.id for each in context.candidate.commits), None)
        checker = PromotionChecker(context.aws, context.store, setting, check.build, commit)
        bound = _Promoter(bundle, bound, checker).best()
        context.store.remember(bound.release)
    if bound.record:
        record_build(context.store, bound.record)
    return bound


@dataclass(frozen=True)
class _Promoter:
    bundle: Bundle
    built: BoundRelease  # with the zips that were just made
    checker: PromotionChecker

    def best(self) -> BoundRelease:
        checker = self.checker
        own = [*self._rebound(checker.own), self.built]
        options = [each for each in own if checker.is_live(each.release)][:1]
        if not options:
            source = checker.source  # if it cannot be read, the check says why
            options = [*(self._rebound(source) if source.is_readable() else ()), *own]
        checked = [replace(each, check=checker.check(each.release)) for each in options]
        return min(checked, key=lambda each: _BEST_FIRST.index(each.check.status))

    def _rebound(self, fleet: BuildHistory) -> Iterator[BoundRelease]:
        """Yields the release with each set of zips that the fleet has run of this build."""
        bundle, build = self.bundle, self.bundle.build
        if build is None:
            return

        def asset(key: str) -> bytes:
            return bundle.asset(key) if key in bundle.release.assets else fleet.zip(key)

        for record in fleet.records:
            zips = chosen_zips(build, record.zips)
            # Pushed code wrote the build and the record, so neither is taken at its word.
            release = load_release(formats.dumps(bind(build, zips)).encode())
            if self.checker.difference(release, fleet, record.release) is None and all(
                have_same_files(asset(build.zips[each]), asset(zips[each]), own_files)
                for each, own_files in build.unpinned.items()
                if own_files and zips[each] != build.zips[each]
            ):
                made = BuildRecord(build.digest, release.digest, zips)
                yield BoundRelease(release, asset, self.built.check, made)
