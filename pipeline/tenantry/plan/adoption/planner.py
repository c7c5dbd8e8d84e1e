"""Works out the plan of an adoption from the release, the tenants and their old stacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenantry.errors import TenantryError, UsageError
from tenantry.model.adoption import ADOPT_LABEL, Adoption, AdoptionGroup, Source, Takeover
from tenantry.model.old_stacks import OldStacks
from tenantry.model.parameters import effective_values
from tenantry.model.plan import Move
from tenantry.model.preview import Deployment
from tenantry.model.records import InstanceKey, State
from tenantry.model.release import Release
from tenantry.model.selftest import ADOPT, MOVE, REFACTOR_TYPES, Answer
from tenantry.model.settings import Roster, Tenant
from tenantry.model.snapshot import Snapshot, calendar_of
from tenantry.plan import lifecycle, migrations
from tenantry.plan.adoption.draft import AdoptionDraft
from tenantry.plan.adoption.duplicates import adopt_option, consequence, single_resources
from tenantry.plan.adoption.live import live_deployment
from tenantry.plan.adoption.matching import Pair, match
from tenantry.plan.adoption.schedule import STEP_SECONDS, in_batches, in_waves, wave_steps
from tenantry.plan.adoption.transfers import group_of, left_behind
from tenantry.plan.adoption.values import AskSecret, with_live_values
from tenantry.plan.calendar import calendar_changes
from tenantry.plan.checks import health_checks
from tenantry.plan.diagnostics import Diagnostics
from tenantry.plan.forecast import ASSUMED_TENANT_SECONDS, Pace
from tenantry.plan.planner import DraftPlan, PlanRequest, assemble, fleet_size
from tenantry.plan.targets import invalid_value
from tenantry.template.adoption import TRIGGERS, shell_release
from tenantry.words import abbreviate


@dataclass(frozen=True)
class AdoptionRequest:
    release: Release
    roster: Roster  # with a tenant for each account that has no file yet
    sources: tuple[Source, ...]
    found: Mapping[InstanceKey, OldStacks]
    ask: AskSecret
    named: tuple[str, ...]


def draft_adoption(
    request: AdoptionRequest, snapshot: Snapshot, diagnostics: Diagnostics
) -> DraftPlan:
    """Returns the draft. Its roster has the tenants with their live values."""
    release, settings = request.release, request.roster.fleet.rollout
    lifecycle.check_stack_set(request.roster, snapshot, diagnostics)
    planner = _Planner(request, snapshot)
    roster = replace(request.roster, tenants=tuple(map(planner.add, request.roster.tenants)))
    planner.report(diagnostics)
    for probe in map(snapshot.probes.get, (MOVE, ADOPT, REFACTOR_TYPES)):
        if probe and probe.result is Answer.REFUTED:
            message = f"The self-test refuted this: {probe.assumption} {probe.detail}".strip()
            diagnostics.warn(message, "If the adoption needs it, it stops at its first tenant.")
    seconds = snapshot.head.tenant_seconds or ASSUMED_TENANT_SECONDS
    pace = Pace(settings, fleet_size(roster), seconds)
    moves: list[Move] = []
    releases = {release.digest: release}
    for batch in in_batches(in_waves(planner.moves, roster), pace):
        shell = _shell_for(batch, request)
        releases[shell.digest] = shell
        for move in batch:
            assert move.takeover
            moves.append(replace(move, takeover=replace(move.takeover, shell=shell.digest)))
    releases |= {m.before.release: snapshot.release(m.before.release) for m in moves if m.before}
    steps = list(wave_steps(moves, list(planner.groups), pace))
    if own := {move.tenant for move in moves} & {t.name for t in roster.tenants if t.window}:
        message = f"An adoption follows the fleet's window, and not those of {abbreviate(own)}."
        diagnostics.warn(message, "Adopt each of them by name while its window is open.", own)
    # No push can have had the windows and freezes approved before the fleet's first rollout.
    is_first = snapshot.head.proven is None
    calendar = calendar_of(roster, snapshot.accounts) if is_first else snapshot.calendar
    asked = PlanRequest(release, roster, labels=(ADOPT_LABEL,))
    plan = replace(
        assemble(asked, snapshot, moves, steps, releases, diagnostics).plan,
        adoption=Adoption(request.sources, tuple(planner.groups), request.named),
        route_reason="an adoption works inside each tenant",
        migrations=migrations.pending_counts(moves, releases, snapshot),
        forecast_basis=f"{seconds:.0f} s a deployment, and an assumed {STEP_SECONDS} s a step",
        checks=health_checks(release, settings),
        calendar=calendar,
        calendar_changes=tuple(calendar_changes(calendar, roster, snapshot)) if is_first else (),
    )
    return AdoptionDraft(
        plan, roster, releases, snapshot, starts=planner.starts
    ).checked_for_freeze()


def _shell_for(batch: Sequence[Move], request: AdoptionRequest) -> Release:
    fleet = request.roster.fleet
    # The set's own account is listed too, in case AWS checks the rules there.
    accounts = {fleet.home_region: {fleet.names.account}}
    for move in batch:
        if move.before is None:  # a half-adopted instance has its stacks already
            accounts.setdefault(move.region, set()).add(move.account)
    return shell_release(request.release, [each.service for each in request.sources], accounts)


class _Planner:
    """Collects each tenant's moves, and what stands in their way."""

    def __init__(self, request: AdoptionRequest, snapshot: Snapshot) -> None:
        self._request, self._snapshot, self._release = request, snapshot, request.release
        self.moves: list[Move] = []
        self.groups: list[AdoptionGroup] = []
        self.starts: dict[InstanceKey, Deployment] = {}
        self._live: dict[str, Release] = {}  # one copy for all the tenants that run it
        # Tenants, by message and fix, and for a risk by what acknowledges it.
        self._refusals: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._risks: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        self._warnings: dict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, tenant: Tenant) -> Tenant:
        """Plans a tenant's instances, and returns the tenant as its file must be."""
        request, account = self._request, self._snapshot.account_of(tenant)
        keys = (InstanceKey(account, region) for region in tenant.regions)
        found = {key: request.found[key] for key in keys if key in request.found}
        if not found:
            return tenant
        try:
            pairs = {key: match(self._release, request.sources, found[key]) for key in found}
            instances = [(found[key], pairs[key]) for key in found]
            tenant = with_live_values(tenant, self._release, instances, request.ask)
            if fault := invalid_value(self._release, tenant.overrides):
                raise TenantryError(
                    f"The release cannot run: {fault}.", "Change the fleet file, or the tenant's."
                )
            self.moves += [self._move(tenant, key, found[key], pairs[key]) for key in found]
        except UsageError:  # a bad answer to a question, which concerns no one tenant
            raise
        except TenantryError as error:
            self._refusals[error.message, error.fix].add(tenant.name)
        return replace(tenant, adopt=True)

    def report(self, diagnostics: Diagnostics) -> None:
        for (message, fix), names in sorted(self._refusals.items()):
            diagnostics.block(f"{abbreviate(names, 3)}: {message}", fix, names)
        for (subject, message, fix), names in sorted(self._risks.items()):
            message = f"{abbreviate(names, 3)}: {message}"
            diagnostics.block_unless_acknowledged(subject, sorted(names), message, fix, names)
        for (message, fix), names in sorted(self._warnings.items()):
            diagnostics.warn(f"{abbreviate(names, 3)}: {message}", fix, names)

    def _move(
        self, tenant: Tenant, key: InstanceKey, found: OldStacks, pairs: Sequence[Pair]
    ) -> Move:
        release = self._release
        values = effective_values(release.parameters, tenant.overrides)
        pairs = [pair for pair in pairs if pair.service.enabled_for(values)]
        group = group_of(release, found, pairs)
        if not group.transfers:
            raise TenantryError(
                "No resource of its old stacks has the logical id and type of one in the services.",
                "Check which stack goes with which service, and keep the old logical ids.",
            )
        _check_resumable(found, group)
        self._check_side_by_side(tenant.name, found, pairs, values)
        if group not in self.groups:
            self.groups.append(group)
        start = live_deployment(release, values, found, pairs)
        self.starts[key] = replace(
            start, release=self._live.setdefault(start.release.digest, start.release)
        )
        roots = {pattern: root.id for pattern, root in found.roots.items()}
        # Its shell is made later, once its batch is known.
        takeover = Takeover("", self.groups.index(group), roots, found.fingerprint)
        instance, after = self._snapshot.instances.get(key), State(release.digest, tenant.overrides)
        return Move(
            tenant.name, *key, instance.runs if instance else None, after, takeover=takeover
        )

    def _check_side_by_side(
        self, tenant: str, found: OldStacks, pairs: Sequence[Pair], values: Mapping[str, str]
    ) -> None:
        """Notes what would go on beside the fleet's stacks, or be missing from them."""
        for name, kind in left_behind(found, pairs):
            if kind in TRIGGERS:
                message = (
                    f"{name} is not in the release, so it would stay in its old stack and go on "
                    "delivering events. They may then be handled twice."
                )
                fix = "Keep its logical id in the service, or remove it from the old stack."
                self._risks[f"trigger:{name}", message, fix].add(tenant)
        paired = {pair.service.id for pair in pairs}
        for service in (each for each in self._release.services if each.enabled_for(values)):
            if service.id in paired and service.requires:
                needed = abbreviate(service.requires)
                message = f"Nothing shows that the data of {service.id} has had {needed}."
                fix = "Adopt with a release that still has that migration."
                self._risks[f"requires:{service.id}", message, fix].add(tenant)
            if service.id not in paired:
                message = f"{service.id} comes from no old stack, so it starts empty."
                self._warnings[message, "If it runs already, name its stack too."].add(tenant)
            taken = {name for pair in pairs if pair.service is service for name in pair.taken}
            for name, kind in single_resources(self._release, service) if found.others else ():
                if (other := found.others.get((name, kind))) and name not in taken:
                    message = consequence(f"{service.id}.{name}", kind, other)
                    fix = f"Adopt that stack too, with {adopt_option(service.id, other)}."
                    self._risks[f"beside:{service.id}.{name}", message, fix].add(tenant)
        tags = {key for pair in pairs for key in pair.old.tags} - self._release.tags.keys()
        if tags:
            message = f"The old stacks have tags that the fleet lacks: {abbreviate(tags)}."
            self._warnings[message, "Add them to `tags` in the fleet file to keep them."].add(
                tenant
            )


def _check_resumable(found: OldStacks, group: AdoptionGroup) -> None:
    """Refuses to finish an adoption with other stacks than it began with."""
    wanted = {transfer.destination for transfer in group.transfers}
    filled = {path for path, moved in found.moved.items() if moved}
    if found.moved and not filled <= wanted <= found.moved.keys():
        raise TenantryError(
            "Its adoption began with other services or stacks.",
            "Finish it with the same --stack and --stack-set options.",
        )
