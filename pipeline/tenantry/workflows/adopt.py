"""Adopts the stacks that tenants ran before the fleet."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from tenantry.aws.access_set import AccessSet
from tenantry.aws.organization import accounts_under
from tenantry.config.edits import edit_file, set_key
from tenantry.errors import TenantryError, UsageError
from tenantry.installation.access import access_template, has_adoption_rights
from tenantry.model.adoption import Source
from tenantry.model.digests import roster_digest
from tenantry.model.outcome import RolloutResult
from tenantry.model.plan import Plan
from tenantry.model.records import InstanceKey
from tenantry.model.settings import Organization, Roster, Tenant
from tenantry.model.snapshot import Snapshot
from tenantry.model.tenants import check_names, find_tenants
from tenantry.plan.adoption.planner import AdoptionRequest, draft_adoption
from tenantry.plan.adoption.values import AskSecret
from tenantry.plan.diagnostics import Diagnostics
from tenantry.plan.promotion import with_promotion
from tenantry.scaffold.tenant_edits import ValuesEdit
from tenantry.scaffold.tenants import write_tenants
from tenantry.state.lock import Lock
from tenantry.state.store import find_plan
from tenantry.workflows.apply import apply_plan
from tenantry.workflows.context import Checkout
from tenantry.workflows.earlier_plans import open_plan
from tenantry.workflows.old_stacks import (
    check_old_sets,
    is_adopted,
    read_old_stacks,
    unfiled_tenants,
    with_waiting_marked,
)
from tenantry.workflows.plan import finish_plan, settled_snapshot
from tenantry.workflows.promotion import bind_candidate

NAME = re.compile(r"[A-Za-z][A-Za-z0-9*-]{0,127}")


@dataclass(frozen=True)
class PlannedAdoption:
    plan: Plan
    roster: Roster  # as the files will be


def read_sources(stacks: Sequence[str], stack_sets: Sequence[str]) -> tuple[Source, ...]:
    """Reads options of the form SERVICE=NAME."""
    sources: dict[str, Source] = {}
    for text, is_set in (
        *((each, False) for each in stacks),
        *((each, True) for each in stack_sets),
    ):
        service, _, name = (part.strip() for part in text.partition("="))
        if not (service and NAME.fullmatch(name)) or (is_set and "*" in name):
            raise UsageError(
                f"{text} is not SERVICE=NAME.", "Write it as in --stack orders=orders-prod."
            )
        if service in sources:
            raise UsageError(f"{service} is named twice.", "Give each service one stack or set.")
        sources[service] = Source(service, name, is_set)
    if not sources:
        raise UsageError(
            "Nothing is named to adopt.", "Give --stack SERVICE=NAME or --stack-set SERVICE=NAME."
        )
    return tuple(source for _, source in sorted(sources.items()))


def plan_adoption(
    checkout: Checkout, sources: tuple[Source, ...], tenants: Sequence[str], ask: AskSecret
) -> PlannedAdoption:
    """Plans from what runs in the tenants. It changes neither a tenant nor a file."""
    roster, organization = checkout.candidate.roster, _organization(checkout)
    bound = bind_candidate(checkout)
    release = bound.release
    check_names(
        "service", [each.service for each in sources], [each.id for each in release.services]
    )
    if any(each.is_set and each.name == checkout.aws.names.stack_set for each in sources):
        raise UsageError(
            f"The fleet needs the name {checkout.aws.names.stack_set} for its own stack set.",
            f"Change `name` in {checkout.fleet.file}, run `tenantry bootstrap`, and adopt again.",
        )
    snapshot = settled_snapshot(checkout)
    named = tuple(sorted(set(tenants)))
    if plan := _unfinished(checkout, snapshot, release.digest, sources, named):
        return PlannedAdoption(plan, roster)

    diagnostics = Diagnostics(roster.acknowledgements, snapshot.used_acknowledgements)
    unfiled = unfiled_tenants(
        roster, accounts_under(checkout.aws, organization.tenants_ou), snapshot
    )
    everyone = (*roster.tenants, *unfiled)
    chosen = find_tenants(everyone, tenants) or everyone
    found = read_old_stacks(
        checkout, snapshot, sources, chosen, {t.name for t in unfiled}, diagnostics
    )
    check_old_sets(checkout, sources, snapshot, everyone, found, diagnostics, bool(tenants))
    for tenant in chosen if tenants else ():
        keys = (InstanceKey(snapshot.account_of(tenant), region) for region in tenant.regions)
        if all(is_adopted(key, snapshot) for key in keys):
            diagnostics.leave_out(tenant.name, "it has the fleet's stacks already")
    _check_release(release.digest, snapshot, bool(found), diagnostics)
    new = [
        replace(tenant, regions=regions)
        for tenant in unfiled
        if (regions := tuple(r for r in tenant.regions if (tenant.account, r) in found))
    ]
    filed = with_waiting_marked(
        checkout, snapshot, sources, roster.tenants, {t.name for t in chosen}
    )
    everyone = tuple(sorted((*filed, *new), key=lambda tenant: tenant.name))
    request = AdoptionRequest(
        release, replace(roster, tenants=everyone), sources, found, ask, named
    )
    drafted = with_promotion(draft_adoption(request, snapshot, diagnostics), bound.check)
    return PlannedAdoption(finish_plan(checkout, drafted, bound.asset), drafted.roster)


def changed_tenants(checkout: Checkout, planned: PlannedAdoption) -> list[Tenant]:
    """Returns the tenants whose files the adoption writes or completes."""
    filed = {tenant.name: tenant for tenant in checkout.candidate.roster.tenants}
    return [tenant for tenant in planned.roster.tenants if tenant != filed.get(tenant.name)]


def adopt(
    checkout: Checkout, planned: PlannedAdoption, reason: str = "", expedite: str | None = None
) -> RolloutResult:
    """Writes the tenant files, and rolls the plan out with the wider rights that it names."""
    assert planned.plan.adoption
    _write_files(checkout, planned)
    template = access_template(checkout.installed_fleet, planned.plan.adoption.families)
    try:
        AccessSet(checkout.aws, _organization(checkout)).deploy(template, checkout.progress)
        result = apply_plan(checkout, planned.plan, reason, expedite, planned.roster)
    except Exception:
        with suppress(TenantryError):  # the first error matters
            remove_rights(checkout)
        raise
    remove_rights(checkout)
    return result


def remove_rights(checkout: Checkout) -> None:
    """Takes an adoption's rights out of the tenants' roles, unless another run may need them."""
    access = AccessSet(checkout.aws, _organization(checkout))
    found = access.describe()
    if found and has_adoption_rights(found.template) and not Lock(checkout.aws, "").current():
        access.deploy(access_template(checkout.installed_fleet), checkout.progress)


def _organization(checkout: Checkout) -> Organization:
    if organization := checkout.installed_fleet.organization:
        return organization
    raise UsageError(
        "An adoption widens the tenants' roles for a while, which needs the access set.",
        f"Add `organization` to {checkout.fleet.file}, and run `tenantry bootstrap`.",
    )


def _unfinished(
    checkout: Checkout,
    snapshot: Snapshot,
    release: str,
    sources: tuple[Source, ...],
    named: tuple[str, ...],
) -> Plan | None:
    """Returns the plan of a killed run of the same command."""
    rollout, candidate = snapshot.head.rollout, checkout.candidate
    plan = open_plan(checkout.store, snapshot)
    running = find_plan(checkout.store, rollout.plan) if rollout else None
    if rollout and not (running and running.adoption):
        raise TenantryError(
            f"The rollout of release {rollout.release[:8]} is still open.",
            "Finish it with a push or `tenantry apply`, or end it with `tenantry abort`.",
        )
    if not (plan and plan.adoption and plan.adoption.sources == sources):
        return None
    files = release, roster_digest(candidate.roster)
    is_same = plan.adoption.named == named and (plan.release, plan.roster_digest) == files
    return plan if is_same else None


def _check_release(digest: str, snapshot: Snapshot, adopts: bool, diagnostics: Diagnostics) -> None:
    """Adopted tenants get the fleet's release. Only the first adoption may prove one."""
    proven = snapshot.head.proven
    if (
        adopts
        and proven not in (None, digest)
        and any(is_adopted(k, snapshot) for k in snapshot.instances)
    ):
        diagnostics.block(
            f"This checkout builds release {digest[:8]}, and the fleet's is {str(proven)[:8]}.",
            "Push it first, or check out the commit that the fleet runs.",
        )


def _write_files(checkout: Checkout, planned: PlannedAdoption) -> None:
    filed = {tenant.name: tenant for tenant in checkout.candidate.roster.tenants}
    changed = changed_tenants(checkout, planned)
    write_tenants(checkout.root, checkout.fleet, [t for t in changed if t.name not in filed])
    for tenant in changed:
        if old := filed.get(tenant.name):
            path = checkout.root / old.where.file
            if old.adopt is None:
                set_key(path, "adopt", True)
            if values := {k: v for k, v in tenant.overrides.items() if k not in old.overrides}:
                edit_file(path, ValuesEdit(values).apply)
