"""Opens the rollout of an approved plan, or goes back into the one that is open."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from tenantry.aws.pipeline import Pipeline
from tenantry.aws.polling import poll
from tenantry.aws.session import Aws
from tenantry.aws.stacksets import StackSet
from tenantry.errors import Blocked
from tenantry.model import formats
from tenantry.model.plan import ANY_FINGERPRINT, ROLLBACK_LABEL, Plan
from tenantry.model.records import Event, FleetRecord, InstanceKey, Outcome, Phase, Result, Rollout
from tenantry.model.snapshot import Snapshot
from tenantry.progress import Progress
from tenantry.rollout.fan_out import await_action
from tenantry.rollout.outcomes import remember
from tenantry.rollout.promotion import rechecked
from tenantry.rollout.state import NOT_WAITING, RolloutState
from tenantry.state.history import History, all_permitted
from tenantry.state.ledger import Ledger
from tenantry.state.lock import Lock, LockLost
from tenantry.state.snapshot import read_snapshot
from tenantry.state.store import Store, find_plan, load_plan

MOST_NAMED = 200  # tenants; an open rollout is part of one ledger item
PLAN_AGAIN = "Make a new plan: release the change in the pipeline, or run `tenantry plan`."


@dataclass(frozen=True)
class Approval:
    by: str
    at: float
    reason: str = ""
    expedited: bool = False
    execution: str | None = None  # of the pipeline


def open_rollout(
    aws: Aws, store: Store, lock: Lock, plan: Plan, approval: Approval, progress: Progress
) -> RolloutState:
    if plan.offline or not plan.is_applicable or plan.fleet != aws.names.fleet:
        raise Blocked(f"Plan {plan.digest} cannot be applied to this fleet.", PLAN_AGAIN)
    store.require_buckets([aws.names.home_region, *(m.region for m in plan.moves if m.after)])
    ledger = Ledger(aws)
    stored = ledger.heads.get()
    if stored and stored.rollout and stored.rollout.plan in (plan.digest, plan.amends):
        stored = _amended(aws, store, stored, plan)
        assert stored.rollout is not None
        state = resume_rollout(aws, store, lock, stored, progress)
        if approval.execution is None or approval.execution != stored.rollout.execution:
            ledger.record(_event("continued", plan, approval))
        if approval.expedited:
            state.update(expedited=approval.reason)
        return state

    require_unblocked(rechecked(aws, store, plan), aws.clock.now(), approval.expedited)
    take_over(aws, stored.rollout if stored else None, lock, progress)
    snapshot = read_snapshot(aws, store)
    if why := _why_stale(plan, snapshot, store):
        raise Blocked(f"Plan {plan.digest} is stale: {why}.", PLAN_AGAIN)
    lock.renew()
    snapshot = _without_cancelled(_without_displaced(_with_suspended(snapshot, plan), plan), plan)
    head = record_snapshot(aws, store, snapshot, f"plan {plan.digest[:8]} took over", plan.release)
    calendar = store.put_calendar(plan.calendar) if plan.calendar_changes else head.calendar
    head = replace(head, calendar=calendar, equivalent_snapshots=())
    ledger.record(_event("expedited" if approval.expedited else "approved", plan, approval))
    return begin_rollout(aws, store, lock, plan, approval, stored, head, progress)


def begin_rollout(
    aws: Aws,
    store: Store,
    lock: Lock,
    plan: Plan,
    approval: Approval,
    stored: FleetRecord | None,
    head: FleetRecord,
    progress: Progress,
    window_ends: float | None = None,
) -> RolloutState:
    """Stores `head` with a new rollout, in place of `stored`. The caller has checked the plan."""
    now = aws.clock.now()
    scheduled = sorted({move.tenant for move in plan.moves}) if plan.scheduled_by else []
    rollout = Rollout(
        id=formats.digest([plan.digest, now], 12),
        plan=plan.digest,
        release=plan.release,
        started=now,
        approver=approval.by,
        approved_at=approval.at,
        commit=plan.commit or (plan.commits[0].id if plan.commits else None),
        expedited=approval.reason if approval.expedited else None,
        execution=approval.execution,
        phase=Phase.PROVING if any(move.wave for move in plan.moves) else Phase.FINISHING,
        unattended=window_ends is not None,
        window_ends=window_ends,
        is_rollback=ROLLBACK_LABEL in plan.labels,
        scheduled_tenants=tuple(scheduled[:MOST_NAMED]),
        scheduled_count=len(scheduled),
    )
    head = replace(head, rollout=rollout)
    if plan.promotion:
        head = replace(head, promotion=plan.promotion.setting)
    if not Ledger(aws).heads.swap(stored, head):
        raise LockLost
    store.put_checkpoint(head, rollout)
    return RolloutState(aws, store, lock, plan, head, progress)


def _amended(aws: Aws, store: Store, head: FleetRecord, plan: Plan) -> FleetRecord:
    """Puts in force the calendar of a plan that changes nothing else about the open rollout."""
    assert head.rollout is not None
    if head.rollout.plan == plan.digest:
        return head
    amended = replace(head, calendar=store.put_calendar(plan.calendar), amended_at=aws.clock.now())
    if head.calendar not in (plan.approved_calendar, amended.calendar):
        message = f"Plan {plan.digest} is stale: other windows or freezes have been approved since."
        raise Blocked(message, PLAN_AGAIN)
    if not Ledger(aws).heads.swap(head, amended):
        raise LockLost
    store.put_checkpoint(amended, head.rollout)
    return amended


def require_unblocked(plan: Plan, now: float, expedited: bool) -> None:
    """Refuses a plan that must be expedited and is not."""
    for blocker in plan.blockers_at(now, expedited):
        raise Blocked(f"Plan {plan.digest} is blocked. {blocker.message}", blocker.fix)


def resume_rollout(
    aws: Aws, store: Store, lock: Lock, head: FleetRecord, progress: Progress
) -> RolloutState:
    """Goes back into the open rollout, unless it is open only because the ledger was restored."""
    assert head.rollout is not None
    if History(aws, store).gap(head, ()).rollouts_lost:
        raise Blocked(
            "This rollout is open only because the ledger was restored. It has gone on since.",
            "Run `tenantry ledger rebuild`, which ends it.",
        )
    return RolloutState(aws, store, lock, load_plan(store, head.rollout.plan), head, progress)


def _why_stale(plan: Plan, snapshot: Snapshot, store: Store) -> str | None:
    if not _is_as_planned(plan, snapshot) or plan.release in snapshot.head.rolled_back:
        return "the fleet has changed since"
    relied_on = {each for each in all_permitted([plan]) if each.fingerprint != ANY_FINGERPRINT}
    if relied_on and not relied_on.isdisjoint(snapshot.used_acknowledgements()):
        return "an acknowledgement that it needs has been used since"
    needed = {digest for move in plan.moves for digest in move.releases}
    return None if all(map(store.find_release, needed)) else "a release that it needs was deleted"


def _is_as_planned(plan: Plan, snapshot: Snapshot) -> bool:
    """Tells whether nothing has changed since the plan, but for scheduled updates that it allows.

    A tenant that the plan schedules is compared with it when its turn comes.
    """
    if snapshot.digest == plan.fleet_digest:
        return True
    equivalent, instances = snapshot.head.equivalent_snapshots, snapshot.instances
    if plan.fleet_digest not in equivalent or snapshot.digest != equivalent[-1]:
        return False
    moves = (move for move in plan.moves if move.before and not move.scheduled)
    return all(key in instances and instances[key].scheduled for key in plan.cancels) and all(
        move.key in instances and instances[move.key].runs == move.before for move in moves
    )


def _without_cancelled(snapshot: Snapshot, plan: Plan) -> Snapshot:
    cancelled = {key: replace(snapshot.instances[key], scheduled=None) for key in plan.cancels}
    return replace(snapshot, instances={**snapshot.instances, **cancelled})


def _event(action: str, plan: Plan, approval: Approval) -> Event:
    return Event(approval.at, action, approval.by, approval.reason, plan.digest, plan.release)


def _with_suspended(snapshot: Snapshot, plan: Plan) -> Snapshot:
    suspended = set(plan.suspended)
    found = (i for i in snapshot.instances.values() if i.account in suspended)
    marked = {instance.key: replace(instance, result=Result.SUSPENDED) for instance in found}
    return replace(snapshot, instances={**snapshot.instances, **marked})


def _without_displaced(snapshot: Snapshot, plan: Plan) -> Snapshot:
    """Forgets the displaced resources whose loss the plan has an acknowledgement for."""
    permitted = {permit.resource for permit in plan.permits}
    found = (i for i in snapshot.instances.values() if f"move:{i.tenant}" in permitted)
    cleared = {instance.key: replace(instance, moving=(), displaced=()) for instance in found}
    return replace(snapshot, instances={**snapshot.instances, **cleared})


def take_over(aws: Aws, rollout: Rollout | None, lock: Lock, progress: Progress) -> None:
    """Waits until neither a dead run's pipeline action nor anything else is changing the set."""
    if rollout and (execution := rollout.execution):

        def is_withdrawn() -> bool:
            lock.renew()
            return Pipeline(aws).withdraw_fan_out(execution)

        if not is_withdrawn():
            progress.note(f"Waiting for FanOut of the pipeline's run {execution} to end.")
            poll(aws.clock, is_withdrawn)
        for intent in rollout.intents:
            if intent.operation is None:
                await_action(aws, execution, intent, lock.renew)
    wait_for_deployments(aws, progress, lock.renew)


def wait_for_deployments(
    aws: Aws, progress: Progress, heartbeat: Callable[[], object] = lambda: None
) -> None:
    """Waits, outside a rollout, until the set runs no operation but drift detection."""
    stack_set = StackSet(aws)
    told: set[str] = set()

    def is_idle() -> bool:
        heartbeat()
        running = {each.id for each in stack_set.running() if not each.detects_drift}
        for id in sorted(running - told):
            told.add(id)
            progress.note(f"Waiting for operation {id} to end.")
        return not running

    poll(aws.clock, is_idle)


def record_snapshot(
    aws: Aws, store: Store, snapshot: Snapshot, why: str, next_release: str | None = None
) -> FleetRecord:
    """Writes to the ledger what a snapshot found out, and ends a rollout that a dead run left open.

    Returns the fleet's record for the caller to store. Until then the same is found out again, so
    this can be killed at any point.
    """
    ledger, head = Ledger(aws), snapshot.head
    ledger.acknowledgements.put(
        {*snapshot.used_acknowledgements()} - {*ledger.acknowledgements.all()}
    )
    known = {(InstanceKey(m.account, m.region), m.service): m for m in ledger.migrations.all()}
    ledger.migrations.put(
        made for key, made in snapshot.migrations.items() if made != known.get(key)
    )
    ledger.migrations.delete(made for key, made in known.items() if key not in snapshot.migrations)
    stored = {instance.key: instance for instance in ledger.instances.all()}
    changed = [i for i in snapshot.instances.values() if i != stored.get(i.key)]
    corrected = (snapshot.instances.get(key) for key in snapshot.stack_set.corrected)
    regions = sorted({aws.names.home_region, *(key.region for key in snapshot.instances)})
    for digest in {each.runs.release for each in corrected if each and each.runs}:
        store.publish(snapshot.release(digest), regions)  # it may have been read from the stack
    ledger.instances.put(changed)
    ledger.instances.delete(i for key, i in stored.items() if key not in snapshot.instances)
    if old := head.rollout:
        if not (old.failure or old.outcome):
            control = ledger.controls.get()
            asked = control.supersede if control and control.rollout == old.id else None
            is_superseded = bool(asked or (old.parked and next_release))
            old = replace(old, failure=asked, superseded=is_superseded)
        ending = "It was parked" if old.parked else "Its run ended early"
        closed = replace(
            old,
            outcome=old.outcome or Outcome.HALTED,
            ended=old.ended or aws.clock.now(),
            failure=old.failure or (None if old.outcome else f"{ending}, and {why}."),
            going_back=old.going_back and old.release != next_release,
            intents=(),
            **NOT_WAITING,
        )
        ledger.rollouts.put([closed])
        if not snapshot.stack_set.rollouts_lost and (plan := find_plan(store, old.plan)):
            head = remember(head, closed, plan)
    seen = snapshot.stack_set.newest_operation
    return replace(head, rollout=None, interrupted=None, seen_operation=seen)
