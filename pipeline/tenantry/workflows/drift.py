"""Scans the fleet for drift, and repairs it."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from tenantry.drift.manual_steps import follow_ups, not_reverted
from tenantry.drift.notices import notify_new_drift
from tenantry.drift.repair import Repairer, repair_risks
from tenantry.drift.scan import Scanner, start_stack_set_detection, wait_for_stack_set_detection
from tenantry.errors import Blocked
from tenantry.model.drift import RepairPlan, RepairResult, StackSetDrift, TenantDrift
from tenantry.model.tenants import choose
from tenantry.plan.calendar import repair_blocker
from tenantry.state.snapshot import read_fleet_tenants
from tenantry.workflows.context import Context
from tenantry.workflows.status import publish_fleet


@dataclass(frozen=True)
class ScheduledScan:
    tenants: Sequence[TenantDrift]
    page: str  # the link to the fleet's page
    newly_drifted: int  # tenants


@dataclass(frozen=True)
class PreparedRepair:
    """A repair's plan, and the change sets that wait in the tenants to carry it out."""

    plan: RepairPlan
    repairer: Repairer


def scan(
    context: Context,
    tenants: Sequence[str],
    services: Sequence[str],
    *,
    stack_set: bool,
    resume: bool,
) -> tuple[list[TenantDrift], StackSetDrift | None]:
    """Checks the named tenants and services, or all. `stack_set` adds the set's own detection."""
    roster, aws, progress = context.roster, context.aws, context.progress
    chosen = choose(read_fleet_tenants(context.ledger, roster), tenants)
    detection = None
    if stack_set:  # It must end first, because a stack takes one detection at a time.
        detection = wait_for_stack_set_detection(aws, start_stack_set_detection(aws), progress)
    return Scanner(aws, progress).scan(chosen, services, resume), detection


def scheduled_scan(context: Context) -> ScheduledScan:
    """Scans the whole fleet, stores its page, and sends a notification of any new drift."""
    # It has no checkout, so it uses the tenant files that the last push or rollout stored.
    aws, roster = context.aws, context.store.roster()
    results = Scanner(aws, context.progress).scan(read_fleet_tenants(context.ledger, roster))
    link = publish_fleet(aws, roster)
    return ScheduledScan(results, link, notify_new_drift(aws, results, link))


@contextmanager
def plan_repair(
    context: Context,
    tenants: Sequence[str],
    services: Sequence[str],
    *,
    known: bool,
    expedite: str | None = None,
) -> Iterator[PreparedRepair]:
    """Scans, and creates a change set for each drifted stack.

    `known` scans only tenants in which an earlier scan found drift. Leaving the `with` block
    deletes the change sets that were not executed.
    """
    roster, aws, progress = context.roster, context.aws, context.progress
    chosen = choose(read_fleet_tenants(context.ledger, roster), tenants)
    with closing(Repairer(aws, roster.fleet.drift.repair_nested, expedite)) as repairer:
        repairer.require_no_rollout()
        scanner = Scanner(aws, progress)
        if known:
            chosen = scanner.with_known_drift(chosen)
        results = scanner.scan(chosen, services, resume=False)
        repairs = repairer.preview(results, progress)
        ready = tuple(each for each in repairs if each.problem is None)
        skipped = tuple(each for each in repairs if each.problem is not None)
        accounts = {each.tenant: each.instance.account for each in ready}
        blocker = repair_blocker(repairer.calendar(), roster, accounts, aws.clock.now())
        if blocker and expedite is None:
            raise Blocked(f"{blocker.message} Nothing is repaired.", blocker.fix)
        risks = repair_risks(ready, roster.acknowledgements)
        plan = RepairPlan(tuple(results), tuple(services), ready, skipped, risks)
        yield PreparedRepair(plan, repairer)


def repair(context: Context, prepared: PreparedRepair) -> RepairResult:
    """Executes the change sets and scans their tenants again. A blocked plan changes nothing."""
    aws, progress, plan = context.aws, context.progress, prepared.plan
    results, repairs = plan.tenants, plan.ready
    if plan.blocked:
        return RepairResult(plan, results, repairs)
    if repairs:
        repairs = tuple(prepared.repairer.execute(repairs, progress))
        scanner = Scanner(aws, progress)
        results = tuple(scanner.rescan(results, plan.tenants_to_repair, plan.services))
    remaining = not_reverted(aws, results, (*plan.skipped, *repairs))
    return RepairResult(plan, results, repairs, remaining, follow_ups(aws, repairs))
