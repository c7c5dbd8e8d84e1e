"""Makes plans: against the live fleet, or offline against a base commit."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tenantry.aws.cloudwatch import find_alarms
from tenantry.aws.organization import suspended_accounts
from tenantry.aws.parallel import in_parallel
from tenantry.aws.quotas import read_concurrency
from tenantry.aws.session import Aws, AwsError
from tenantry.build.builder import build_release
from tenantry.clock import SystemClock
from tenantry.config.acknowledgements import add_acknowledgements
from tenantry.drift.notices import overwrite_warnings
from tenantry.errors import BadInput, Findings, UsageError
from tenantry.git import export_tree, recent_commits
from tenantry.model.digests import sealed
from tenantry.model.plan import Notice, Plan, Route
from tenantry.model.preview import Preview, Transition
from tenantry.model.records import InstanceKey, Result
from tenantry.model.release import Release
from tenantry.model.settings import Acknowledgement
from tenantry.model.snapshot import Snapshot, assumed_snapshot
from tenantry.plan.adoption.duplicates import single_resources, with_duplicates_blocked
from tenantry.plan.planner import DraftPlan, PlanRequest, draft
from tenantry.plan.promotion import with_promotion, without_check
from tenantry.plan.unproven import with_unproven
from tenantry.plan.waves import rank
from tenantry.preview.confirm import confirm
from tenantry.preview.retained import names_needed, with_taken_names
from tenantry.preview.rules.quotas import concurrency_quota_unknown
from tenantry.progress import SILENT
from tenantry.rollout.opening import wait_for_deployments
from tenantry.state.leftovers import find_kept_stacks, find_taken_names
from tenantry.state.lock import Lock
from tenantry.state.old_stacks import find_old_stacks, find_other_resources
from tenantry.state.snapshot import read_snapshot
from tenantry.state.store import manifest_key, save_plan
from tenantry.workflows.context import Candidate, Checkout, Context
from tenantry.workflows.earlier_plans import continued_plan
from tenantry.workflows.preview import previewed
from tenantry.workflows.promotion import bind_candidate

SAMPLE_SIZE = 50  # instances


def plan_release(context: Context, settle: bool = False) -> Plan:
    """Plans the candidate against the fleet. With `settle`, it first waits for others' work."""
    candidate = context.candidate
    context.store.remember(candidate.bundle.release)  # in case its manifest has been deleted
    snapshot = settled_snapshot(context) if settle else None
    bound = bind_candidate(context)
    return plan_request(context, bound.request(candidate), snapshot, bound.asset)


def plan_offline(checkout: Checkout, base: str) -> Plan:
    """Plans the checkout against a fleet that is taken to run `base`."""
    new, old = checkout.candidate, build_base(checkout, base)
    snapshot = assumed_snapshot(old.roster, old.bundle.release, SystemClock().now())
    commits = () if Path(base).is_dir() else recent_commits(checkout.root, base)
    drafted = draft(PlanRequest(new.bundle.release, new.roster, commits=commits), snapshot)
    drafted = without_check(drafted, old.roster.fleet.promotion)
    drafted, preview = previewed(drafted, drafted.transitions())
    return drafted.finished(preview)


def build_base(checkout: Checkout, base: str) -> Candidate:
    """Builds the monorepo as a folder or a git ref has it, with the checkout's cache."""
    with TemporaryDirectory() as scratch:
        root = Path(base).absolute()
        if not root.is_dir():
            root = Path(scratch)
            export_tree(checkout.root, base, root)
        fleet_file = root / checkout.fleet.file
        if not fleet_file.is_file():
            raise UsageError(
                f"The base {base} has no {checkout.fleet.file}.", "Name a monorepo's root."
            )
        try:
            cache = checkout.root / ".tenantry" / "cache"
            built = build_release(root, fleet_file, Findings(), SILENT, cache)
            return Candidate(built.roster, built.bundle)
        except BadInput:
            checkout.progress.note(f"The base {base} does not build:")
            raise


def acknowledge(
    checkout: Checkout,
    resources: Sequence[str],
    reason: str,
    base: str | None = None,
    fingerprint: str | None = None,
) -> tuple[Path, list[Acknowledgement]]:
    """Writes acknowledgements for the losses that a plan names. Returns the file and entries."""
    if not reason.strip():
        raise UsageError("The reason is empty.", "Say why the loss is intended.")
    if fingerprint is None:
        offered = (plan_offline(checkout, base) if base else plan_release(checkout)).acknowledgeable
    elif len(resources) == 1 and re.fullmatch(r"[0-9a-f]{12}", fingerprint):
        offered = (Acknowledgement(resources[0], fingerprint, ""),)
    else:
        raise UsageError("A fingerprint is 12 hex digits, and covers one resource.")
    names = sorted({each.resource for each in offered})
    if unknown := [resource for resource in resources if resource not in names]:
        raise UsageError(
            f"The plan has nothing to acknowledge for {unknown[0]}.",
            f"It offers {', '.join(names)}." if names else "Nothing in it loses data or will fail.",
        )
    chosen = [replace(each, reason=reason) for each in offered if each.resource in resources]
    return add_acknowledgements(checkout.fleet_file, chosen), chosen


def settled_snapshot(context: Context) -> Snapshot:
    """Waits until nobody else is changing the fleet, and then reads it."""
    Lock(context.aws, "a plan").await_free(context.progress)
    wait_for_deployments(context.aws, context.progress)
    return read_snapshot(context.aws, context.store)


def plan_request(
    context: Context,
    request: PlanRequest,
    snapshot: Snapshot | None = None,
    asset: Callable[[str], bytes] | None = None,
) -> Plan:
    """Plans against the fleet, and stores a plan that can be applied."""
    aws, store = context.aws, context.store
    snapshot = snapshot or read_snapshot(aws, store)
    if asset and request.release.digest in _known_releases(snapshot):
        _restore_manifest(context, request.release, snapshot, asset)
    drafted = draft_live(aws, request, snapshot)
    plan = continued_plan(store, drafted)
    if plan is None:
        drafted = _with_unproven(context, with_promotion(drafted, request.promotion))
        return finish_plan(context, _checked_for_duplicates(aws, drafted), asset)
    return _amended(context, plan, drafted) if drafted.plan.calendar_changes else plan


def _with_unproven(context: Context, drafted: DraftPlan) -> DraftPlan:
    head = drafted.snapshot.head
    if not (head.halted or head.rollout):
        return drafted
    rollouts = filter(None, [*context.ledger.rollouts.all(), head.rollout])
    return replace(drafted, plan=with_unproven(drafted.plan, rollouts))


def _amended(context: Context, plan: Plan, drafted: DraftPlan) -> Plan:
    """Makes a plan whose approval gives the open rollout new windows and freezes."""
    new = drafted.plan
    amended = sealed(
        replace(
            plan,
            calendar=new.calendar,
            calendar_changes=new.calendar_changes,
            forecast=new.forecast,
            amends=plan.digest,
            approved_calendar=drafted.snapshot.head.calendar,
            fleet_digest="",  # so that it is stale once that rollout has ended
            route=Route.TARGETED,
            route_reason=new.route_reason,
        )
    )
    _if_allowed(context.aws, partial(save_plan, context.store, amended))
    return amended


def _checked_for_duplicates(aws: Aws, drafted: DraftPlan) -> DraftPlan:
    """Looks for the services' resources in the accounts that the plan would onboard.

    It reads a sample of them, and the others only if that turns something up.
    """
    release = drafted.releases[drafted.plan.release]
    wanted = {each for service in release.services for each in single_resources(release, service)}
    keys = sorted(_maybe_live(drafted) if wanted else (), key=lambda key: rank(key.account))
    found = find_other_resources(aws, keys[:SAMPLE_SIZE])
    if all(map(wanted.isdisjoint, found.values())):
        return drafted
    return with_duplicates_blocked(drafted, found | find_other_resources(aws, keys[SAMPLE_SIZE:]))


def _maybe_live(drafted: DraftPlan) -> list[InstanceKey]:
    """Lists the instances to be onboarded whose files do not say whether they have old stacks."""
    silent = {tenant.account for tenant in drafted.roster.tenants if tenant.adopt is None}
    return [m.key for m in drafted.plan.moves if m.after and not m.before and m.account in silent]


def finish_plan(
    context: Context, drafted: DraftPlan, asset: Callable[[str], bytes] | None = None
) -> Plan:
    """Gives any draft its preview and the guard, and stores it if it can be applied."""
    aws, acknowledgements = context.aws, drafted.roster.acknowledgements
    transitions = drafted.transitions()
    drafted, preview = _previewed_with_quotas(aws, drafted, transitions)
    preview = _with_taken_names(aws, drafted, transitions, preview)
    if drafted.plan.is_applicable:
        if _if_allowed(aws, partial(_publish, context, drafted, asset)):
            most = drafted.roster.fleet.rollout.max_change_sets
            importing = {move.key for move in drafted.plan.moves if move.reattaches}
            preview = confirm(
                aws, preview, transitions, acknowledgements, most, context.progress, importing
            )
            drafted = drafted.with_notices(blockers=_missing_alarms(aws, drafted.plan))
        else:
            unchecked = "No change set was made: you may not publish a release."
            preview = replace(preview, unchecked=(*preview.unchecked, unchecked))
            drafted = replace(drafted, plan=replace(drafted.plan, offline=True))
    warnings = overwrite_warnings(context.ledger, replace(drafted.plan, preview=preview))
    plan = drafted.with_notices(warnings=warnings).finished(preview)
    applicable = plan.is_applicable and not plan.offline
    if applicable and not _if_allowed(aws, partial(save_plan, context.store, plan)):
        context.progress.note("The plan was not stored: you may only view this fleet.")
    return plan


def _previewed_with_quotas(
    aws: Aws, drafted: DraftPlan, transitions: Sequence[Transition]
) -> tuple[DraftPlan, Preview]:
    """Previews, reads the quotas that findings depend on, and previews again with them."""
    first, preview = previewed(drafted, transitions)
    open_findings = (f for f in preview.findings if f.rule == concurrency_quota_unknown.id)
    tenants = {tenant for finding in open_findings for tenant in finding.tenants}
    keys = [t.key for t in transitions if t.tenant in tenants and t.key.account.isdecimal()]
    found = in_parallel(partial(read_concurrency, aws), keys, aws.workers)
    read = dict(zip(keys, found, strict=True))
    if not any(read.values()):
        return first, preview
    return previewed(drafted, [replace(t, concurrency=read.get(t.key)) for t in transitions])


def _with_taken_names(
    aws: Aws, drafted: DraftPlan, transitions: Sequence[Transition], preview: Preview
) -> Preview:
    """Looks in the tenants for retained resources that hold a name, and will not be imported."""
    moves = {move.key: move for move in drafted.plan.moves if not move.takeover}
    ours = [each for each in transitions if each.key in moves and each.key.account.isdecimal()]
    wanted = names_needed(ours, moves, drafted.snapshot.instances)
    return with_taken_names(preview, find_taken_names(aws, wanted), drafted.roster.acknowledgements)


def draft_live(
    aws: Aws, request: PlanRequest, snapshot: Snapshot, reads_tenants: bool = True
) -> DraftPlan:
    """Drafts a plan, asking Organizations only about accounts that have something to do.

    In each account that it would onboard, it looks for a stack that has left the set, and for
    stacks like those that the fleet has adopted.
    """
    first = draft(request, snapshot)
    if reads_tenants and (patterns := snapshot.head.old_stacks) and (new := _maybe_live(first)):
        snapshot = replace(snapshot, has_old_stack=find_old_stacks(aws, new, patterns))
        first = draft(request, snapshot)
    onboarded = [m.key for m in first.plan.moves if m.after and not (m.before or m.awaits_account)]
    if reads_tenants and (kept := find_kept_stacks(aws, onboarded, snapshot)):
        snapshot = replace(snapshot, kept_stacks=kept)
        first = draft(request, snapshot)
    accounts = {move.account for move in first.plan.moves if move.after and not move.awaits_account}
    accounts |= {instance.account for instance in snapshot.instances.values() if instance.pending}
    if not accounts:
        return first
    suspended = suspended_accounts(aws, accounts, first.plan.fleet_size)
    if suspended is None:
        # Only an operation can tell now, and none is started just to ask.
        skipped = {i.account for i in snapshot.instances.values() if i.result is Result.SUSPENDED}
        suspended = accounts if accounts <= skipped and request.only is None else set()
    return draft(request, replace(snapshot, suspended=frozenset(suspended))) if suspended else first


def _if_allowed(aws: Aws, write: Callable[[], object]) -> bool:
    """Returns False if the write was denied to a person, who may only be a viewer."""
    try:
        write()
    except AwsError as error:
        if not (error.denied and aws.by_person):
            raise
        return False
    return True


def _known_releases(snapshot: Snapshot) -> set[str | None]:
    running = {instance.runs.release for instance in snapshot.instances.values() if instance.runs}
    return {snapshot.head.proven, *snapshot.head.earlier, *running}


def _restore_manifest(
    context: Context, release: Release, snapshot: Snapshot, asset: Callable[[str], bytes]
) -> None:
    """Stores a release of the fleet's again if its manifest was deleted."""
    store = context.store
    if not store.records.has(manifest_key(release.digest)):
        regions = sorted({context.aws.names.home_region, *(k.region for k in snapshot.instances)})
        _if_allowed(context.aws, partial(store.publish, release, regions, asset))


def _publish(context: Context, drafted: DraftPlan, asset: Callable[[str], bytes] | None) -> None:
    """Uploads the planned release, its bridges, and the releases that a rollback would need."""
    used = {move.region for move in drafted.plan.moves if move.after}
    running = {key.region for key in drafted.snapshot.instances}
    regions = sorted({drafted.roster.fleet.home_region, *used, *running})
    planned = drafted.releases[drafted.plan.release]
    context.store.publish(planned, regions, asset, context.progress)
    for release in drafted.releases.values():
        if release is not planned:
            context.store.publish(release, regions)


def _missing_alarms(aws: Aws, plan: Plan) -> list[Notice]:
    named = plan.settings.alarms if any(move.wave for move in plan.moves) else ()
    found = find_alarms(aws.api("cloudwatch"), named) if named else ()
    return [
        Notice(
            f"The alarm {name} does not exist in {aws.names.home_region}, so no wave can pass.",
            "Create it, or take it out of rollout.alarms.",
        )
        for name in sorted(set(named) - {alarm.name for alarm in found})
    ]
