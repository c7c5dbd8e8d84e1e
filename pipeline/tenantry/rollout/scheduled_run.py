"""Makes the scheduled updates whose windows are open, each group as a small rollout."""

from collections.abc import Mapping
from dataclasses import replace

from tenantry.aws.session import Aws
from tenantry.aws.sns import notify
from tenantry.model.calendar import DAY_SECONDS, Period
from tenantry.model.outcome import RolloutResult
from tenantry.model.records import FleetRecord, Instance, InstanceKey
from tenantry.plan.scheduled import due_periods, scheduled_part
from tenantry.progress import Progress
from tenantry.rollout.engine import drive
from tenantry.rollout.opening import Approval, begin_rollout, record_snapshot, take_over
from tenantry.state.ledger import Ledger
from tenantry.state.lock import Lock, LockLost
from tenantry.state.snapshot import read_snapshot
from tenantry.state.store import Store, find_plan, save_plan
from tenantry.words import abbreviate

MOST_EQUIVALENT = 1000  # snapshots; the fleet's record is one ledger item


def run_scheduled(aws: Aws, store: Store, lock: Lock, progress: Progress) -> list[RolloutResult]:
    """Goes on until nobody is due. It takes nothing from any push but the approved plans."""
    ledger = Ledger(aws)
    results: list[RolloutResult] = []
    while True:
        head = ledger.head()
        recorded = {instance.key: instance for instance in ledger.instances.all()}
        if head.rollout or not _due(aws, store, head, recorded):
            return results
        if result := _run_next(aws, store, lock, head, recorded, progress):
            results.append(result)


def _due(
    aws: Aws, store: Store, head: FleetRecord, instances: Mapping[InstanceKey, Instance]
) -> dict[InstanceKey, Period]:
    now = aws.clock.now()
    periods = due_periods(instances.values(), head.proven, store.calendar(head.calendar), now)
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
