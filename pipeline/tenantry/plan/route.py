"""Decides whether the pipeline's StackSet action can carry a plan."""

from collections.abc import Sequence

from tenantry.model.calendar import Calendar
from tenantry.model.plan import Move
from tenantry.model.release import Release, relocations_between, template_bytes
from tenantry.model.settings import LAST_WAVE, RolloutSettings
from tenantry.model.snapshot import Snapshot
from tenantry.plan.calendar import may_close
from tenantry.words import abbreviate

LARGEST_ACTION_TEMPLATE = 460_800


def why_targeted(
    release: Release,
    moves: Sequence[Move],
    settings: RolloutSettings,
    calendar: Calendar,
    snapshot: Snapshot,
) -> str | None:
    """Returns why the action will not do. It takes no targets, so it must suit every instance."""
    head = snapshot.head
    if head.rollout:
        return "an earlier rollout is still open"
    if snapshot.stack_set.is_ahead or snapshot.stack_set.unverified:
        return "the ledger must first catch up with the stacks"
    if head.proven is None:
        return "this is the first release"
    if release.digest == head.proven:
        return "the release is unchanged"
    if may_close(calendar, snapshot.at):
        return "a window or a freeze may interrupt the last wave"
    covered = {move.key for move in moves if move.wave or move.after is None}
    if others := [i.tenant for key, i in snapshot.instances.items() if key not in covered]:
        return f"the waves leave out {abbreviate(others, 3)}"
    if not any(move.wave == LAST_WAVE and move.before for move in moves):
        return "no tenant is left for the action after the waves"
    if any(move.released and move.released.release != release.digest for move in moves):
        return "a parameter that tenants override is removed"
    running = {move.before.release for move in moves if move.before and move.after}
    if any(relocations_between(snapshot.release(digest), release) for digest in running):
        return "resources must be moved in each tenant just before its update"
    for instance in snapshot.instances.values():
        places = [each.place for each in instance.retained if release.declares(each.place)]
        if instance.runs and not all(map(snapshot.release(instance.runs.release).declares, places)):
            return "a retained resource must be imported just before its tenant's update"
    if release.tags != snapshot.release(head.proven).tags:
        return "the action cannot change tags"
    if len(template_bytes(release.root_template)) > LARGEST_ACTION_TEMPLATE:
        return "the template is too large for the action"
    return _inexpressible(settings)


def _inexpressible(settings: RolloutSettings) -> str | None:
    if settings.fan_out == "api":
        return "the fleet file says `fan_out: api`"
    if settings.region_order:
        return "the action cannot order regions"
    for amount in (settings.max_concurrent, settings.failure_tolerance):
        if amount.value and not (amount.percent and amount.value == int(amount.value)):
            return f"the action takes only whole percentages, not {amount}"
    return None
