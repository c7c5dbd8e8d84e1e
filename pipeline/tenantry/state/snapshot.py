"""Reads what the fleet runs: the ledger, corrected from the stacks wherever it may be wrong.

It may be wrong about an instance that an unrecorded operation has reached, and about one whose last
result is not known. Otherwise no tenant is called. This module only reads.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import product

from tenantry.aws.parallel import in_parallel
from tenantry.aws.session import Aws
from tenantry.aws.stacksets import SetInstance, StackSet
from tenantry.model.calendar import Calendar
from tenantry.model.plan import Plan
from tenantry.model.records import (
    Cause,
    Instance,
    InstanceKey,
    MigrationProgress,
    Result,
)
from tenantry.model.release import Release
from tenantry.model.settings import Roster
from tenantry.model.snapshot import Migrations, SetState, Snapshot, UnrecordedOperation
from tenantry.model.tenants import FleetTenant, join
from tenantry.state.calendar import find_calendar
from tenantry.state.history import (
    IMPORT_SUFFIX,
    Gap,
    History,
    action_operation,
    is_ours,
    with_health_marks,
)
from tenantry.state.ledger import Ledger
from tenantry.state.leftovers import with_displaced
from tenantry.state.results import ResultReader
from tenantry.state.stacks import StackReader
from tenantry.state.store import Store, find_plan
from tenantry.state.verification import GONE, Suspect, Verifier

LOST = Cause("the set has lost its instance; run `tenantry repair`")

Instances = Mapping[InstanceKey, Instance]
Listing = Mapping[InstanceKey, SetInstance]


@dataclass(frozen=True)
class Rebuild:
    """Asks for every stack to be read, starting from other records than the ledger's."""

    instances: Instances
    file_values: Mapping[str, Mapping[str, str]]  # by account
    checkout: Callable[[], Release]  # builds it, to learn the migrations that a lost manifest had


def read_fleet_tenants(ledger: Ledger, roster: Roster | None) -> list[FleetTenant]:
    return join(roster, ledger.instances.all(), ledger.accounts.all())


def read_snapshot(
    aws: Aws, store: Store, quick: bool = False, rebuild: Rebuild | None = None
) -> Snapshot:
    """Reads the fleet. `quick` lists no instances, which takes 30 s for 6,000, and no stacks."""
    ledger, stack_set = Ledger(aws), StackSet(aws)
    history, head, held = History(aws, store), ledger.head(), stack_set.template()
    recorded = rebuild.instances if rebuild else {i.key: i for i in ledger.instances.all()}
    snapshot = Snapshot(
        head,
        recorded,
        store.release,
        {(InstanceKey(m.account, m.region), m.service): m for m in ledger.migrations.all()},
        {created.email.lower(): created.account for created in ledger.accounts.all()},
        probes={probe.name: probe for probe in ledger.probes.all()},
        at=aws.clock.now(),
    )
    if held and held.administration_role != aws.names.administration_role_arn:
        return replace(snapshot, stack_set=SetState(foreign=True, template=held.root))
    if not (head.stack_set or rebuild) and (held or history.knows_of_a_release()):
        return replace(
            snapshot, stack_set=SetState(forgotten=True, template=held.root if held else None)
        )

    snapshot = _with_open_rollout(aws, store, snapshot)
    listed = {each.key: each for each in (stack_set.instances() if held and not quick else ())}
    known = ((i, listed[key]) for key, i in snapshot.instances.items() if key in listed)
    last_operations = {each.last_operation for i, each in known if _has_moved(i, each)}
    gap = history.gap(snapshot.head, filter(None, last_operations))
    head = gap.recovered(snapshot.head)
    proven = store.find_release(head.proven) if head.proven else None
    found = SetState(
        forgotten=gap.rollouts_lost and not (gap.checkpoint or rebuild),
        template=held.root if held else None,
        holds_proven=held is None or proven is None or held.is_of(proven),
        unrecorded=tuple(
            UnrecordedOperation(each.id, each.action, each.status, each.started, is_ours(each.id))
            for each in gap.unrecorded
        ),
        rollouts_lost=gap.rollouts_lost,
        has_checkpoint=gap.checkpoint is not None,
        unverified=tuple(key for key, i in snapshot.instances.items() if i.pending),
        newest_operation=gap.newest.id if gap.newest else None,
    )
    calendar = find_calendar(ledger, store, head) or Calendar()
    snapshot = replace(snapshot, head=head, stack_set=found, calendar=calendar)
    if gap.rollouts_lost:  # a lost plan may have cancelled what the ledger has as scheduled
        unscheduled = {key: replace(i, scheduled=None) for key, i in snapshot.instances.items()}
        snapshot = replace(snapshot, instances=unscheduled)
    if not (quick and held):
        snapshot = _verified(aws, store, snapshot, listed, gap, rebuild)
    if head.rollout and (plan := find_plan(store, head.rollout.plan)):
        marked = with_health_marks(plan, head.rollout, snapshot.instances)
        snapshot = replace(snapshot, instances={**snapshot.instances, **marked})
    used = partial(history.used_acknowledgements, head, snapshot.instances, gap)
    return replace(snapshot, used_acknowledgements=cache(used))


def _with_open_rollout(aws: Aws, store: Store, snapshot: Snapshot) -> Snapshot:
    """Applies the operations that a dead run started and never wrote down."""
    head, instances = snapshot.head, dict(snapshot.instances)
    if head.rollout is None:
        return snapshot
    rollout, reader = head.rollout, ResultReader(aws, store, head.rollout.id, instances)
    for intent in rollout.intents:
        if intent.operation:
            operation = StackSet(aws).operation(intent.operation)
        elif operation := action_operation(aws, rollout.execution or "", intent):
            head = replace(head, adopted_operation=operation.id)
        # A plan made while one runs starts from before it, and is stale once it has ended.
        records = reader.read(intent, None if operation and operation.running else operation)
        instances |= {instance.key: instance for instance in records.changed}
        for instance in records.removed:
            instances.pop(instance.key, None)
    return replace(snapshot, head=head, instances=instances)


def _has_moved(instance: Instance, listed: SetInstance | None) -> bool:
    """Tells whether the set names another last operation for an instance than the ledger."""
    return listed is None or instance.operation != (listed.last_operation or "")


def _verified(
    aws: Aws, store: Store, snapshot: Snapshot, listed: Listing, gap: Gap, rebuild: Rebuild | None
) -> Snapshot:
    """Reads the stacks that the ledger may be wrong about, and compares it with the set."""
    stack_set, recorded, head = StackSet(aws), dict(snapshot.instances), snapshot.head
    moving = [each for each in recorded.values() if each.moving and each.stack_id]
    for each in in_parallel(partial(with_displaced, aws), moving, aws.workers, aws.between_pages):
        recorded[each.key] = each
    reached = _reached(stack_set, gap, imports_only=rebuild is not None)
    doubted = {p for p, i in recorded.items() if _may_be_wrong(i, listed.get(p), gap, reached)}
    lost = list(History(aws, store).lost_plans(gap)) if gap.rollouts_lost else []
    # A move changes a stack without any operation to show it.
    doubted |= {move.key for plan in lost for move in plan.moves if move.relocations}
    stacks = StackReader(aws, store)
    verifier = Verifier(stack_set, stacks, head.proven, gap.rollouts_lost)

    def verify(old: Instance) -> Instance:
        values = rebuild.file_values.get(old.account) if rebuild else None
        is_doubted = old.key in doubted or old.runs is None
        suspect = Suspect(old, listed.get(old.key), reached.get(old.key, 0))
        new = verifier.verify(replace(suspect, file_values=values) if is_doubted else suspect)
        agrees = (new.runs, new.relocating) == (old.runs, old.relocating) and new.cause is not GONE
        if not is_doubted and (new.pending or agrees):
            return old  # only a rebuild reads it, and nothing speaks against the ledger
        if head.rollout and new.runs != old.runs:
            return replace(new, changed_in=head.rollout.id)
        return new

    suspects = [instance for key, instance in recorded.items() if rebuild or key in doubted]
    verified = {i.key: i for i in in_parallel(verify, suspects, aws.workers, aws.between_pages)}
    read = {**recorded, **verified}
    instances = {each.key: each for each in _as_listed(read, listed)}
    replaced = [
        p
        for p, i in verified.items()
        if recorded[p].runs and recorded[p].stack_id not in (None, i.stack_id)
    ]
    # An instance that was created and detached since has a stack that no listing shows.
    unmanaged = (listed.keys() | reached.keys()) - recorded.keys()
    creating = head.rollout is not None and not stack_set.is_idle()
    found = replace(
        snapshot.stack_set,
        unmanaged=() if creating else tuple(sorted(unmanaged)),
        missing=tuple(sorted(instances.keys() - listed.keys())),
        corrected=tuple(sorted(p for p, i in verified.items() if i.runs != recorded[p].runs)),
        replaced=tuple(sorted(key for key in replaced if read[key].runs)),
        failing=tuple(
            key
            for key, each in sorted(listed.items())
            if each.inoperable or each.detailed_status == "FAILED"
            if key in read and read[key].result is Result.SUCCEEDED
        ),
    )
    # Progress belongs to a stack, and goes with it.
    with_stack = {key for key, i in instances.items() if i.runs or i.pending} - {*replaced}
    migrations = {key: made for key, made in snapshot.migrations.items() if key[0] in with_stack}
    if gap.rollouts_lost:
        migrations |= _unknown_migrations(store, stacks, instances, migrations, rebuild)
        migrations |= _reverted_migrations(lost, with_stack, migrations)
    return replace(snapshot, instances=instances, migrations=migrations, stack_set=found)


def _reached(stack_set: StackSet, gap: Gap, imports_only: bool) -> dict[InstanceKey, float]:
    """Returns the targets of the unrecorded operations, and when one may have imported each."""
    reached: dict[InstanceKey, float] = {}
    for operation in gap.unrecorded:
        own_create = is_ours(operation.id) and not operation.id.endswith(IMPORT_SUFFIX)
        imports = operation.action == "CREATE" and not own_create
        for row in stack_set.results(operation.id) if imports or not imports_only else ():
            reached[row.key] = max(reached.get(row.key, 0), operation.started if imports else 0)
    return reached


def _may_be_wrong(
    instance: Instance, listed: SetInstance | None, gap: Gap, reached: Collection[InstanceKey]
) -> bool:
    if instance.pending or instance.key in reached:
        return True
    if listed and instance.runs and instance.stack_id not in (None, listed.stack_id):
        return True
    # A row may be missing, and one of our own operations may have followed the unrecorded one.
    return bool(gap.unrecorded) and (
        _has_moved(instance, listed) or instance.at >= gap.unrecorded[-1].started
    )


def _as_listed(instances: Instances, listed: Listing) -> Iterator[Instance]:
    """Marks the instances that no update can reach, and drops those that never had a stack."""
    for key, instance in instances.items():
        found = listed.get(key)
        if found is None:
            if instance.runs or (instance.pending and instance.stack_id):
                lost = replace(instance, result=Result.INOPERABLE, cause=LOST)
                yield replace(lost, overrides_in_doubt=True)
        elif found.inoperable:
            cause = instance.cause or Cause("INOPERABLE", found.reason)
            yield replace(instance, result=Result.INOPERABLE, cause=cause)
        elif found.stack_id and not instance.stack_id:
            yield replace(instance, stack_id=found.stack_id)
        else:
            yield instance


def _unknown_migrations(
    store: Store,
    stacks: StackReader,
    instances: Instances,
    known: Migrations,
    rebuild: Rebuild | None,
) -> Migrations:
    """Marks the migrations that a lost rollout may have run. No stack shows those.

    Nor does it show which of several releases with its template it runs, so all of theirs count.
    """

    @cache
    def migrations_of(digest: str) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        release = store.find_release(digest)
        possible = [release, *stacks.with_template(release.root)] if release else []
        if rebuild and release and release.recovered:
            possible.append(rebuild.checkout())
        for each in possible:
            for service in each.services:
                found.setdefault(service.id, []).extend(m.id for m in service.migrations)
        return found

    marked = {}
    for key, instance in instances.items():
        for service, ids in migrations_of(instance.runs.release).items() if instance.runs else ():
            made = known.get((key, service)) or MigrationProgress(*key, service)
            unknown = [id for id in dict.fromkeys((*made.unknown, *ids)) if id not in made.finished]
            if unknown:
                marked[key, service] = replace(made, unknown=tuple(unknown))
    return marked


def _reverted_migrations(
    lost: Iterable[Plan], with_stack: Collection[InstanceKey], known: Migrations
) -> Migrations:
    """Marks the other migrations of lost plans, so that none is repeated without a warning.

    They are not `unknown`, because a person decides all of those at once, and a release that was
    rolled back has reached few tenants. `--assume finished` would skip them in all the others.
    """
    marked: dict[tuple[InstanceKey, str], MigrationProgress] = {}
    for plan in lost:
        keys = [move.key for move in plan.moves if move.after and move.key in with_stack]
        for key, migration in product(keys, plan.migrations):
            at = key, migration.service
            made = marked.get(at) or known.get(at) or MigrationProgress(*key, migration.service)
            if migration.id not in (*made.finished, *made.unknown, *made.maybe_reverted):
                marked[at] = replace(made, maybe_reverted=(*made.maybe_reverted, migration.id))
    return marked
