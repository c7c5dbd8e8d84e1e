"""Keeps the ledger's record of who waits for a window of their own."""

from dataclasses import replace

from tenantry.model.plan import Move, Step
from tenantry.model.records import Instance, Result, ScheduledUpdate
from tenantry.rollout.context import RolloutContext
from tenantry.rollout.state import RolloutState


def schedule(context: RolloutContext, step: Step) -> None:
    """Records the plan's scheduled moves, in place of any that their instances were waiting for."""
    state = context.state
    plan, rollout, now = state.plan, state.rollout, state.aws.clock.now()

    def scheduled(move: Move, instance: Instance) -> Instance:
        assert move.before and move.after
        old = instance.scheduled
        since = old.since if old and old.start == instance.runs else now
        approval = rollout.approver, rollout.approved_at, rollout.expedited, since
        update = ScheduledUpdate(plan.digest, plan.release, move.before, move.after, *approval)
        return replace(instance, scheduled=update)

    moves = (move for move in plan.moves if move.scheduled and move.key in state.instances)
    state.record(scheduled(move, state.instances[move.key]) for move in moves)


def is_scheduled(state: RolloutState, move: Move) -> bool:
    """Tells whether this rollout leaves the move for its tenant's next window."""
    instance, rollout = state.instances.get(move.key), state.rollout
    if instance is None or instance.scheduled is None:
        return False
    if move.scheduled:
        update = instance.awaited(state.head.proven)
        return update is not None and update.plan == rollout.plan
    ran_out = rollout.window_ends is not None and state.next_period() is None
    failed = state.was_tried(instance) and instance.result not in (
        Result.SUCCEEDED,
        Result.CANCELLED,
    )
    is_done = instance.runs == move.after and instance.is_settled
    return ran_out and not (rollout.failure or failed or state.is_rejected(move.key) or is_done)


def settle_scheduled(state: RolloutState) -> None:
    """Ends the scheduled updates that a rollout has tried. The others go on from where they are."""

    def settled(move: Move, instance: Instance) -> Instance:
        if instance.scheduled and instance.runs and is_scheduled(state, move):
            return replace(instance, scheduled=replace(instance.scheduled, start=instance.runs))
        return replace(instance, scheduled=None)

    moves = state.moves.values() if state.plan.scheduled_by else ()
    state.record([settled(move, state.instance(move.key)) for move in moves])
