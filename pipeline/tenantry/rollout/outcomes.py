"""Notes in the fleet's record what later plans must know of a rollout that has ended."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tenantry.model.plan import ROLLBACK_LABEL, Plan
from tenantry.model.records import FleetRecord, Instance, Outcome, Rollout

REMEMBERED = 100
REMEMBERED_RELEASES, MOST_RELEASES = 50, 2_000


def releases_to_remember(earlier: Sequence[str], instances: Iterable[Instance]) -> tuple[str, ...]:
    """Keeps the newest, and all that a lagging tenant has missed, for their `moved` entries."""
    running = {instance.runs.release for instance in instances if instance.runs}
    needed = (n for n, digest in enumerate(earlier[:MOST_RELEASES], 1) if digest in running)
    return tuple(earlier[: max([REMEMBERED_RELEASES, *needed])])


def remember(head: FleetRecord, rollout: Rollout, plan: Plan) -> FleetRecord:
    """Returns the record with the releases that the rollout has blocked or left half out."""
    if head.proven == rollout.release:
        if ROLLBACK_LABEL not in plan.labels:
            # A scheduled update has its plan's commit, and later ones may be live by now.
            is_live = rollout.commit and rollout.failure is None and not plan.scheduled_by
            return replace(head, applied_commit=rollout.commit) if is_live else head
        # Asked for by a person: the newer release that tenants left must not return unasked.
        left = {move.before.release for move in plan.moves if move.before}
        older = set(head.earlier) - {plan.live_release}
        blocked = _with(head.rolled_back, left - older - {rollout.release})
        return replace(head, rolled_back=blocked, applied_commit=None)
    if fallbacks := {each for move in plan.moves for each in (move.fallbacks or {}).values()}:
        head = replace(head, halted=_with(head.halted, fallbacks))  # tenants may be left on them
    if rollout.outcome is not Outcome.ROLLED_BACK:
        released = {move.released.release for move in plan.moves if move.wave and move.released}
        released |= {plan.release} if plan.adoption else set()
        head = replace(head, halted=_with(head.halted, released))
    if rollout.going_back and head.proven:  # a first release may fail for its accounts' sake
        head = replace(head, rolled_back=_with(head.rolled_back, {rollout.release}))
        if rollout.outcome is not Outcome.ROLLED_BACK:
            head = replace(head, troubled_since=head.troubled_since or rollout.started)
    return head


def with_strikes(head: FleetRecord, accounts: set[str], plan: Plan) -> FleetRecord:
    """Notes who failed a wave. If more than one in a hundred did, the change is at fault."""
    if len(accounts) > min(max(plan.fleet_size // 100, 1), REMEMBERED):
        return head
    change = plan.digest if plan.release == plan.live_release else plan.release
    new = {a: _with(head.strikes.get(a, ()), {change})[-2:] for a in sorted(accounts)}
    return replace(head, strikes=dict(list({**head.strikes, **new}.items())[-REMEMBERED:]))


def _with(known: tuple[str, ...], more: set[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*known, *sorted(more))))[-REMEMBERED:]
