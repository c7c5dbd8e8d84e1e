"""The wake step: it carries a parked rollout on, and updates tenants whose windows are open."""

from tenantry.aws.pipeline import Pipeline
from tenantry.aws.wake import REPEAT_MINUTES, cancel_wake, wake_at
from tenantry.model.calendar import DAY_SECONDS
from tenantry.model.outcome import RolloutResult
from tenantry.plan.scheduled import due_periods
from tenantry.rollout.engine import drive
from tenantry.rollout.opening import resume_rollout
from tenantry.rollout.scheduled import run_scheduled
from tenantry.state.lock import Lock, Locked
from tenantry.workflows.apply import publish_result
from tenantry.workflows.context import Context


def wake(context: Context) -> list[RolloutResult]:
    """Does whatever the ledger says is due. It has no input, so it is safe to ask at any time."""
    aws, store, progress = context.aws, context.store, context.progress
    rollout, results = context.ledger.head().rollout, []
    is_brief = rollout is None or rollout.window_ends is not None
    purpose = "the scheduled updates" if is_brief else "the rollout that was parked"
    try:
        with Lock(aws, purpose, brief=is_brief).held(progress) as lock:
            wake_at(aws, aws.clock.now() + REPEAT_MINUTES * 60)  # in case this run dies
            head = context.ledger.head()
            if head.rollout and head.rollout.unattended:
                state = resume_rollout(aws, store, lock, head, progress)
                state.parks_for_people = True
                results.append(drive(state))
                if not is_brief and results[0].rollout.operations > head.rollout.operations:
                    _plan_again(context)
            results += run_scheduled(aws, store, lock, progress)
            _set_next_wake(context)
    except Locked as error:
        progress.note(f"{error.message} The schedule tries again.")
        wake_at(aws, aws.clock.now() + REPEAT_MINUTES * 60)
    if results:
        publish_result(context, None)
    return results


def _plan_again(context: Context) -> None:
    """Runs the pipeline anew if a push awaits approval, since its plan is stale now."""
    pipeline = Pipeline(context.aws)
    if (waiting := pipeline.waiting()) and waiting.run.stage != "Pipeline":
        pipeline.start()


def _set_next_wake(context: Context) -> None:
    aws, head, now = context.aws, context.ledger.head(), context.aws.clock.now()
    if head.rollout and head.rollout.parked:
        return  # it has set its own, and sets the scheduled tenants' when it ends
    calendar = context.store.calendar(head.calendar)
    periods = due_periods(context.ledger.instances.all(), head.proven, calendar, now).values()
    if not periods:
        cancel_wake(aws)
    elif head.rollout:  # its run has died, and they must wait for a person to end it
        wake_at(aws, now + DAY_SECONDS)
    else:
        wake_at(aws, min(period.start for period in periods))
