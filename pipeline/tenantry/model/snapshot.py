"""What the fleet runs, as the planner sees it."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from tenantry.model import formats
from tenantry.model.calendar import Calendar
from tenantry.model.records import (
    FleetRecord,
    Instance,
    InstanceKey,
    MigrationProgress,
    State,
    UsedAcknowledgement,
)
from tenantry.model.release import MissingRelease, Release
from tenantry.model.selftest import ProbeResult
from tenantry.model.settings import Roster, Tenant, TenantState

Migrations = Mapping[tuple[InstanceKey, str], MigrationProgress]  # by instance and service


@dataclass(frozen=True)
class UnrecordedOperation:
    """An operation that someone else started, or that the ledger has lost."""

    id: str
    action: str
    status: str
    started: float
    ours: bool  # Tenantry started it, so the ledger was restored or lost since


@dataclass(frozen=True)
class SetState:
    """How the stack set compares with the ledger."""

    foreign: bool = False  # it exists, and Tenantry did not create it
    forgotten: bool = False  # the ledger has lost too much for anything but a rebuild
    template: str | None = None  # the key of the template that it holds
    holds_proven: bool = True
    unmanaged: tuple[InstanceKey, ...] = ()  # in the set, and not in the ledger
    missing: tuple[InstanceKey, ...] = ()  # in the ledger, and not in the set
    unrecorded: tuple[UnrecordedOperation, ...] = ()  # newest first
    corrected: tuple[InstanceKey, ...] = ()  # their stacks run something other than the ledger says
    unverified: tuple[InstanceKey, ...] = ()  # the ledger itself does not know what they run
    replaced: tuple[InstanceKey, ...] = ()  # the set has another stack for them than the ledger
    rollouts_lost: bool = False  # the ledger was restored, and has no record of some
    has_checkpoint: bool = False  # the last of those left one, so the fleet's release is known
    failing: tuple[InstanceKey, ...] = ()  # failed in the set, and succeeded in the ledger
    newest_operation: str | None = None  # of those that can change a tenant

    @property
    def is_ahead(self) -> bool:
        """Tells whether things have happened that the ledger must catch up with."""
        return bool(self.unrecorded) or self.rollouts_lost


@dataclass(frozen=True)
class Snapshot:
    """The ledger, corrected by what the stacks run wherever it may be wrong."""

    head: FleetRecord
    instances: Mapping[InstanceKey, Instance]
    release: Callable[[str], Release]
    migrations: Migrations = field(default_factory=dict)
    accounts: Mapping[str, str] = field(default_factory=dict)  # by e-mail address, in lower case
    suspended: frozenset[str] = frozenset()
    stack_set: SetState = SetState()
    offline: bool = False
    # Whether each account to be onboarded has a stack to adopt. None: that cannot be read.
    has_old_stack: Mapping[InstanceKey, bool | None] = field(default_factory=dict)
    # The ids of the fleet's stacks that have left the set, where a tenant is to be onboarded.
    kept_stacks: Mapping[InstanceKey, Sequence[str]] = field(default_factory=dict)
    probes: Mapping[str, ProbeResult] = field(default_factory=dict)  # what `selftest` found
    # Read only if a plan has a loss to acknowledge, because it may have to load old plans.
    used_acknowledgements: Callable[[], Collection[UsedAcknowledgement]] = frozenset
    calendar: Calendar = field(default_factory=Calendar)  # as it was last approved
    at: float = 0  # when it was read

    def account_of(self, tenant: Tenant) -> str:
        """Returns the id, or the e-mail address while the account is still to be created."""
        return _account_of(tenant, self.accounts)

    def find_release(self, digest: str) -> Release | None:
        """Returns None for an earlier release that has been pruned."""
        try:
            return self.release(digest)
        except MissingRelease:
            return None

    def finished(self, key: InstanceKey, service: str) -> tuple[str, ...]:
        progress = self.migrations.get((key, service))
        return progress.finished if progress else ()

    @property
    def digest(self) -> str:
        """Changes when anything changes that a plan was worked out from."""
        running = [
            [*key, instance.runs and [instance.runs.release, instance.runs.overrides]]
            for key, instance in sorted(self.instances.items())
        ]
        found = self.stack_set
        stack_set = [found.foreign, found.template, found.newest_operation]
        unknown = sorted(
            [*key, service] for (key, service), m in self.migrations.items() if m.unknown
        )
        content = [self.head.proven, running, stack_set, found.unmanaged, found.missing, *unknown]
        scheduled = sorted([*k, i.scheduled.plan] for k, i in self.instances.items() if i.scheduled)
        return formats.digest([*content, *filter(None, (self.head.calendar, scheduled))])


def _account_of(tenant: Tenant, accounts: Mapping[str, str]) -> str:
    email = (tenant.email or "").lower()
    return tenant.account or accounts.get(email, email)


def calendar_of(roster: Roster, accounts: Mapping[str, str]) -> Calendar:
    """Returns the windows and freezes that the files ask for. `accounts` are by e-mail address."""
    present = (tenant for tenant in roster.tenants if tenant.state is not TenantState.RETIRED)
    own = {_account_of(tenant, accounts): tenant.window for tenant in present if tenant.window}
    return Calendar(roster.fleet.rollout.window, roster.fleet.rollout.freezes, own)


def assumed_snapshot(roster: Roster, release: Release, at: float = 0) -> Snapshot:
    """Returns a fleet that runs exactly what a base commit says, to plan without an account."""
    accounts = {
        tenant.email.lower(): f"{index:012d}"
        for index, tenant in enumerate(roster.tenants, 1)
        if tenant.email and not tenant.account
    }
    instances: dict[InstanceKey, Instance] = {}
    migrations: dict[tuple[InstanceKey, str], MigrationProgress] = {}
    migrating = [service for service in release.services if service.migrations]
    for tenant in roster.tenants:
        account = tenant.account or accounts[(tenant.email or "").lower()]
        runs = State(release.digest, tenant.overrides)
        for region in tenant.regions if tenant.state is not TenantState.RETIRED else ():
            key = InstanceKey(account, region)
            instances[key] = Instance(tenant.name, account, region, runs)
            for service in migrating:
                finished = tuple(migration.id for migration in service.migrations)
                migrations[key, service.id] = MigrationProgress(*key, service.id, finished)
    # The fleet is taken to run the base, so the losses that the base permits have happened.
    used = {UsedAcknowledgement(a.resource, a.fingerprint) for a in roster.acknowledgements}
    return Snapshot(
        FleetRecord(stack_set=True, proven=release.digest) if instances else FleetRecord(),
        instances,
        lambda _: release,
        migrations,
        accounts,
        offline=True,
        used_acknowledgements=lambda: used,
        calendar=calendar_of(roster, accounts),
        at=at,
    )
