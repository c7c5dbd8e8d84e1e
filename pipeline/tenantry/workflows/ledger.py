"""Rebuilds a lost or restored ledger from the stacks, and says what they cannot show."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain

from tenantry.aws.organization import accounts_by_email
from tenantry.aws.parallel import in_parallel
from tenantry.aws.stacksets import StackSet
from tenantry.aws.tenant_stacks import RootStack, fleet_stacks
from tenantry.errors import Blocked, TenantryError
from tenantry.model.plan import Notice
from tenantry.model.records import CreatedAccount, Event, FleetRecord, Instance, InstanceKey
from tenantry.model.settings import Tenant, TenantState
from tenantry.model.snapshot import Snapshot
from tenantry.plan.lifecycle import FOREIGN_SET, REBUILD, why_unknown
from tenantry.plan.migrations import UNKNOWN_FIX
from tenantry.rollout.opening import record_snapshot, take_over, wait_for_deployments
from tenantry.rollout.outcomes import releases_to_remember
from tenantry.rollout.scheduled_run import set_next_wake
from tenantry.state.history import History
from tenantry.state.lock import Lock, LockLost
from tenantry.state.snapshot import Rebuild, read_snapshot
from tenantry.words import abbreviate
from tenantry.workflows.context import Context


@dataclass(frozen=True)
class RebuildPlan:
    snapshot: Snapshot  # what the ledger will say
    stored: FleetRecord | None  # what it said when the stacks were read
    unknowns: tuple[Notice, ...]


def plan_rebuild(context: Context) -> RebuildPlan:
    """Reads every tenant's stack. It changes nothing, but for creating a table that is missing."""
    aws, ledger = context.aws, context.ledger
    held = StackSet(aws).template()
    if held and held.administration_role != aws.names.administration_role_arn:
        raise Blocked(
            f"Tenantry did not create the stack set {aws.names.stack_set}.",
            FOREIGN_SET,
        )
    if not ledger.exists():
        context.progress.note(f"Creating the table {aws.names.ledger_table} again.")
        ledger.create()
    Lock(aws, "a plan").await_free(context.progress)
    wait_for_deployments(aws, context.progress)
    stored, accounts, tenants = ledger.heads.get(), _created_accounts(context), {}
    for tenant in context.roster.tenants:
        if account := tenant.account or accounts.get((tenant.email or "").lower()):
            tenants[account] = tenant
    instances, unsearched = _known_stacks(context, tenants, held is not None)
    values = {account: tenant.overrides for account, tenant in tenants.items()}
    request = Rebuild(instances, values, lambda: context.candidate.bundle.release)
    snapshot = read_snapshot(aws, context.store, rebuild=request)
    snapshot = replace(snapshot, accounts=accounts)
    head = _rebuilt_head(context, snapshot)
    unknowns = _unknowns(context, replace(snapshot, head=head), snapshot.head.proven, unsearched)
    return RebuildPlan(replace(snapshot, head=head), stored, tuple(unknowns))


def rebuild(context: Context, plan: RebuildPlan) -> None:
    """Writes the ledger, unless the fleet has changed since its stacks were read."""
    aws, ledger, snapshot = context.aws, context.ledger, plan.snapshot
    with Lock(aws, "tenantry ledger rebuild").held(context.progress) as lock:
        take_over(aws, snapshot.head.rollout, lock, context.progress)
        newest = next((op.id for op in StackSet(aws).operations() if not op.detects_drift), None)
        if (ledger.heads.get(), newest) != (plan.stored, snapshot.stack_set.newest_operation):
            raise Blocked("The fleet has changed since its stacks were read.", "Run it again.")
        ledger.accounts.put(CreatedAccount(*each) for each in snapshot.accounts.items())
        head = record_snapshot(aws, context.store, snapshot, "the ledger was rebuilt")
        ledger.record(Event(aws.clock.now(), "ledger rebuilt", aws.identity().arn))
        _store_head(context, plan.stored, head)


@contextmanager
def corrected_ledger(context: Context, why: str) -> Iterator[Snapshot]:
    """Holds the lock over a ledger that has caught up with the stacks."""
    aws, ledger = context.aws, context.ledger
    with Lock(aws, "an edit of the ledger").held(context.progress) as lock:
        stored = ledger.heads.get()
        take_over(aws, stored.rollout if stored else None, lock, context.progress)
        snapshot = read_snapshot(aws, context.store)
        found = snapshot.stack_set
        if found.foreign or found.forgotten or found.unmanaged:
            raise Blocked("The ledger does not know all of the fleet's stacks.", REBUILD)
        if found.is_ahead:
            _store_head(context, stored, record_snapshot(aws, context.store, snapshot, why))
        yield snapshot


def _store_head(context: Context, old: FleetRecord | None, head: FleetRecord) -> None:
    head = replace(head, rebuilt_at=context.aws.clock.now())
    if not context.ledger.heads.swap(old, head):
        raise LockLost
    context.store.put_checkpoint(head, None)
    if context.store.find_calendar(head.calendar):  # scheduled updates may have been held up
        set_next_wake(context.aws, context.store)


def _created_accounts(context: Context) -> dict[str, str]:
    """Returns the ids of the accounts that files name only by their address."""
    known = {each.email.lower(): each.account for each in context.ledger.accounts.all()}
    tenants = context.roster.tenants
    lost = {(t.email or "").lower() for t in tenants if not t.account} - known.keys()
    listed = accounts_by_email(context.aws) if lost else {}
    return known | {email: listed[email] for email in lost & listed.keys()}


def _known_stacks(
    context: Context, tenants: Mapping[str, Tenant], has_set: bool
) -> tuple[dict[InstanceKey, Instance], list[InstanceKey]]:
    """Gathers the instances of the ledger and of the set, and stacks that were taken out of it.

    Finding those keeps a tenant from getting a second, empty stack. It also returns where it could
    not look for them.
    """
    aws = context.aws
    listed = {each.key for each in StackSet(aws).instances()} if has_set else set()
    wanted = {InstanceKey(a, r) for a, t in tenants.items() for r in t.regions if not t.leaves(r)}
    # What neither the set nor the files have any more was retired.
    kept = listed | wanted
    instances = {each.key: each for each in context.ledger.instances.all() if each.key in kept}

    def search(key: InstanceKey) -> tuple[InstanceKey, list[RootStack] | None]:
        try:
            return key, sorted(fleet_stacks(aws, key), key=lambda stack: stack.created)
        except TenantryError:
            return key, None

    found = dict(in_parallel(search, sorted(wanted - listed - instances.keys()), aws.workers))
    outside = {key: stacks[-1].id for key, stacks in found.items() if stacks}
    for key in sorted((listed - instances.keys()) | outside.keys()):
        name = tenants[key.account].name if key.account in tenants else key.account
        instances[key] = Instance(name, *key, None, stack_id=outside.get(key))
    return instances, [key for key, stacks in found.items() if stacks is None]


def _rebuilt_head(context: Context, snapshot: Snapshot) -> FleetRecord:
    """Returns the fleet's record, with a release that is stored and that tenants can be on.

    The ledger's or the checkpoint's release stands, unless its manifest is gone, or rollouts were
    lost that left no checkpoint. Then it is the release that most active tenants run.
    """
    head, store = snapshot.head, context.store
    active = {
        snapshot.account_of(t) for t in context.roster.tenants if t.state is TenantState.ACTIVE
    }
    running = [
        (i.account, i.runs.release) for i in snapshot.instances.values() if i.runs and not i.pending
    ]
    counts = Counter(release for account, release in running if account in active)
    counts = counts or Counter(release for _, release in running)
    built = store.stored_releases()  # the others were read from stacks that someone has edited
    commonest = sorted(counts, key=lambda digest: (digest not in built, -counts[digest]))
    known, proven = [head.proven, *head.earlier], head.proven
    if snapshot.stack_set.rollouts_lost and not snapshot.stack_set.has_checkpoint:
        # Each stored plan started from what was then the fleet's release.
        plans = History(context.aws, store).plans(store.stored_plans())
        known = [*(plan.live_release for plan in plans), *known]
        proven = next(chain(commonest, filter(None, known)), None)
    elif proven and not store.find_release(proven):
        proven = next(iter(commonest), None)
    stored = [digest for digest in dict.fromkeys(known) if digest and store.find_release(digest)]
    earlier = releases_to_remember([d for d in stored if d != proven], snapshot.instances.values())
    unproven = {release for _, release in running} - {proven, *earlier}
    return replace(
        head,
        stack_set=True,
        proven=proven,
        commit=head.commit if proven == head.proven else None,
        earlier=earlier,
        halted=tuple(dict.fromkeys((*head.halted, *sorted(unproven)))),
    )


def _unknowns(
    context: Context, snapshot: Snapshot, recorded: str | None, unsearched: list[InstanceKey]
) -> Iterator[Notice]:
    instances, head = snapshot.instances, snapshot.head
    names = {snapshot.account_of(tenant): tenant.name for tenant in context.roster.tenants}
    if head.proven and head.proven != recorded:
        yield Notice(
            f"No record says which release last passed its waves. Release {head.proven[:8]} is "
            "taken to be the fleet's, because most tenants run it."
        )
    if snapshot.stack_set.rollouts_lost:
        yield Notice(
            "The history of the lost rollouts is gone, and with it which migrations ran under a "
            "release that was then rolled back.",
            "A plan warns before it runs one of them again.",
        )
        yield Notice(
            "Any acknowledgement in a plan that may have been carried out counts as used.",
            "If a plan is blocked again, acknowledge its loss anew.",
        )
    migrations: dict[str, list[str]] = {}
    for made in snapshot.migrations.values():
        for id in made.unknown:
            migrations.setdefault(f"{made.service}.{id}", []).append(
                names.get(made.account, made.account)
            )
    for name, tenants in migrations.items():
        yield Notice(
            f"No stack shows whether migration {name} has run in {abbreviate(sorted(tenants))}. "
            "Until you decide, it does not run, and plans that reach those tenants are blocked.",
            UNKNOWN_FIX,
        )
    for instance in (each for each in instances.values() if each.pending):
        yield Notice(
            f"{instance.tenant} in {instance.region} is left out: {why_unknown(instance)}."
        )
    if unseen := [each.tenant for each in instances.values() if each.secrets_unknown]:
        yield Notice(
            f"NoEcho values cannot be read, so those of {abbreviate(unseen)} come from their files."
        )
    if outside := [instances[key].tenant for key in snapshot.stack_set.missing]:
        yield Notice(
            f"The stacks of {abbreviate(outside)} are not in the set.", "Run `tenantry repair`."
        )
    if unsearched:
        yield Notice(
            f"The accounts of {abbreviate(names[key.account] for key in unsearched)} could not "
            "be searched for an earlier stack. The next plan onboards them.",
            "If they had a stack, run `tenantry doctor`, and then rebuild again.",
        )
    if unfiled := [i.tenant for i in instances.values() if i.account not in names]:
        yield Notice(
            f"No tenant file names the accounts of {abbreviate(unfiled)}.",
            "Add a file with `account:` for each. Then you can retire it, if it should go.",
        )
