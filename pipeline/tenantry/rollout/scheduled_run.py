"""Makes the scheduled updates whose windows are open, each group as a small rollout."""

from collections.abc import Mapping
from dataclasses import replace

from tenantry.aws.session import Aws
from tenantry.aws.sns import notify
from tenantry.aws.wake import cancel_wake, wake_at
from tenantry.model.calendar import DAY_SECONDS, Period
from tenantry.model.outcome import RolloutResult
from tenantry.model.records import FleetRecord, Instance, InstanceKey
from tenantry.plan.scheduled import due_periods, scheduled_part
from tenantry.progress import Progress
from tenantry.rollout.engine import drive
from tenantry.rollout.opening import Approval, begin_rollout, record_snapshot, take_over
from tenantry.state.calendar import read_calendar
from tenantry.state.ledger import Ledger
from tenantry.state.lock import Lock, LockLost
from tenantry.state.snapshot import read_snapshot
from tenantry.state.store import Store, find_plan, save_plan
from tenantry.words import abbreviate

MOST_EQUIVALENT = 1000  # snapshots; the fleet's record is one ledger item
RUN_HAS_DIED = (
    "A rollout is open, and its run has died. No scheduled update is made until it has ended. "
    "Finish it with a push or `tenantry apply`, or end it with `tenantry abort`."
)
CHANGED_BY_HAND = (
    "The stack set was changed by hand while the rollout was parked, so its plan may no longer be "
    "safe. Push again, or run `tenantry apply`, to plan from what the stacks run."
)


def run_scheduled(aws: Aws, store: Store, lock: Lock, progress: Progress) -> list[RolloutResult]:
    """Goes on until nobody is due. It takes nothing from any push but the approved plans."""
    ledger = Ledger(aws)
    results: list[RolloutResult] = []
    while True:
        head = ledger.head()
        recorded = {instance.key: instance for instance in ledger.instances.all()}
        is_busy = head.rollout is not None and head.rollout != head.parked
        if is_busy or not _due(aws, store, head, recorded):
            return results
        if result := _run_next(aws, store, lock, head, recorded, progress):
            results.append(result)


def reopen_interrupted(ledger: Ledger) -> bool:
    """Makes the rollout that scheduled updates have interrupted the open one again, if any."""
    head = ledger.head()
    if head.rollout or not head.interrupted:
        return False
    if not ledger.heads.swap(head, replace(head, rollout=head.interrupted, interrupted=None)):
        raise LockLost
    ledger.rollouts.delete([head.interrupted])
    return True


def set_next_wake(aws: Aws, store: Store) -> None:
    """Sets the schedule for the scheduled updates, where no rollout has done so as it ended."""
    ledger, now = Ledger(aws), aws.clock.now()
    head = ledger.head()
    calendar = read_calendar(ledger, store, head)
    periods = due_periods(ledger.instances.all(), head.proven, calendar, now).values()
    if not periods:
        cancel_wake(aws)
    elif head.rollout:
        wake_at(aws, now + DAY_SECONDS)
        notify(aws, "scheduled updates are held up", RUN_HAS_DIED)
    else:
        wake_at(aws, min(period.start for period in periods))


def _due(
    aws: Aws, store: Store, head: FleetRecord, instances: Mapping[InstanceKey, Instance]
) -> dict[InstanceKey, Period]:
    calendar, now = read_calendar(Ledger(aws), store, head), aws.clock.now()
    periods = due_periods(instances.values(), head.proven, calendar, now, bool(head.parked))
    return {key: period for key, period in periods.items() if period.start <= now}


def _run_next(
    aws: Aws,
    store: Store,
    lock: Lock,
    stored: FleetRecord,
    recorded: Mapping[InstanceKey, Instance],
    progress: Progress,
) -> RolloutResult | None:
    """Updates those who are due under one approval, or drops what can no longer be done."""
    ledger = Ledger(aws)
    take_over(aws, None, lock, progress)
    snapshot = read_snapshot(aws, store)
    lock.renew()
    due, found = _due(aws, store, stored, recorded), snapshot.stack_set
    if not due:
        return None
    update = recorded[min(due)].scheduled
    assert update is not None
    keys = {key for key in due if (own := recorded[key].scheduled) and own.plan == update.plan}
    approved = find_plan(store, update.plan)
    # The ledger may have been wrong, and the snapshot has asked the stacks.
    still_due = _due(aws, store, snapshot.head, snapshot.instances).keys() & keys
    if approved is None or found.foreign or found.forgotten or found.unmanaged or keys - still_due:
        dropped = (keys - still_due) or keys
        names = abbreviate({recorded[key].tenant for key in dropped})
        message = (
            f"The scheduled updates of {names} are cancelled, because the fleet is no longer as "
            "their plan found it. Push again, or run `tenantry retry`, for a new plan."
        )
        progress.note(message)
        notify(aws, "scheduled updates are cancelled", message)
        ledger.instances.put(replace(recorded[key], scheduled=None) for key in dropped)
        return None
    plan = scheduled_part(approved, keys, snapshot)
    save_plan(store, plan)
    head = record_snapshot(aws, store, snapshot, "a scheduled update took over")
    if stored.parked and found.is_ahead:  # it would halt as soon as it went on
        notify(aws, "the parked rollout is halted", CHANGED_BY_HAND)
    else:
        head = replace(head, interrupted=stored.parked)
    # A window that never closes gets an end too, since that marks the rollout as a scheduled one.
    ends = min(aws.clock.now() + DAY_SECONDS, *(due[key].end for key in keys))
    approval = Approval(update.approver, update.approved_at)
    state = begin_rollout(aws, store, lock, plan, approval, stored, head, progress, ends)
    state.parks_for_people = True
    result = drive(state)
    if state.head.rollout is None:
        _note_equivalence(aws, store, state.head, snapshot.digest)
    return result


def _note_equivalence(aws: Aws, store: Store, head: FleetRecord, before: str) -> None:
    """Keeps a plan that was made before these updates, and awaits approval, from being stale."""
    after = read_snapshot(aws, store, quick=True)
    known = head.equivalent_snapshots
    digests = (*(known if known[-1:] == (before,) else [before]), after.digest)
    noted = replace(head, equivalent_snapshots=digests[-MOST_EQUIVALENT:])
    if not (after.stack_set.is_ahead or Ledger(aws).heads.swap(head, noted)):
        raise LockLost
