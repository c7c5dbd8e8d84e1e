"""`tenantry drift`, its repair, and the scheduled scan."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from tenantry.cli.context import checkout
from tenantry.cli.options import Expedite, Json, Yes, add_group
from tenantry.cli.output import PROGRESS, confirm, show, tell, write_file
from tenantry.errors import Exit, UsageError
from tenantry.model.drift import TenantDrift
from tenantry.report import drift as report
from tenantry.report.console import draw
from tenantry.words import count
from tenantry.workflows import drift as workflow
from tenantry.workflows.pipeline import PipelineStep

app = typer.Typer()
drift_app = add_group(app, "drift")
step_app = typer.Typer()

Tenants = Annotated[
    list[str] | None,
    typer.Option("--tenant", metavar="NAME", help="Only this tenant or account. Repeatable."),
]
Services = Annotated[
    list[str] | None, typer.Option("--service", metavar="ID", help="Only this service. Repeatable.")
]


@drift_app.callback(invoke_without_command=True)
def drift(
    ctx: typer.Context,
    tenants: Tenants = None,
    services: Services = None,
    stack_set: Annotated[
        bool, typer.Option("--stack-set", help="Also run the stack set's own detection.")
    ] = False,
    restart: Annotated[
        bool, typer.Option("--restart", help="Do not resume an interrupted scan.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Find what was changed by hand in each service's stack. It changes nothing."""
    if ctx.invoked_subcommand:
        # Ignoring them would repair every tenant when one was meant.
        if tenants or services or stack_set or restart:
            raise UsageError(
                "The options of a repair must come after `repair`.",
                "Write, for example, `tenantry drift repair --tenant NAME`.",
            )
        return
    results, detection = workflow.scan(
        checkout(ctx), tenants or (), services or (), stack_set=stack_set, resume=not restart
    )
    document = report.scan_document(results, detection)
    show(as_json, document, draw(report.scan_report(results, detection)))
    raise typer.Exit(_exit_code(results))


@drift_app.command()
def repair(
    ctx: typer.Context,
    tenants: Tenants = None,
    services: Services = None,
    known: Annotated[
        bool, typer.Option("--known", help="Only the tenants in which a scan has found drift.")
    ] = False,
    yes: Yes = False,
    expedite: Expedite = None,
    as_json: Json = False,
) -> None:
    """Scan, preview, revert each drifted service stack, and check the result."""
    context = checkout(ctx)
    with workflow.plan_repair(
        context, tenants or (), services or (), known=known, expedite=expedite
    ) as prepared:
        plan = prepared.plan
        if plan.tenants_to_repair:
            tell(draw(report.repair_preview(plan)))
            confirm(f"Repair {count(len(plan.tenants_to_repair), 'tenant')}?", yes)
        result = workflow.repair(context, prepared)
    show(as_json, report.repair_document(result), draw(report.repair_report(result)))
    if plan.blocked:
        tell("Nothing was repaired, because it would destroy data that nobody has acknowledged.")
    raise typer.Exit(Exit.BLOCKED if plan.blocked else _exit_code(result.tenants))


@step_app.command("drift")
def scheduled_scan(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write drift.json.")],
    as_json: Json = False,
) -> None:
    """Scan the fleet, store its page, and send a notification if there is new drift."""
    scan = workflow.scheduled_scan(PipelineStep(out, out, PROGRESS))
    document = report.scan_document(scan.tenants)
    document |= {"page": scan.page, "newly_drifted": scan.newly_drifted}
    write_file(out / "drift.json", json.dumps(document, indent=2))
    # Drift does not fail the build: the notification and the metric report it.
    show(as_json, document, draw(report.scan_report(scan.tenants)))


def _exit_code(results: Sequence[TenantDrift]) -> Exit:
    active = [result for result in results if result.tenant.active]
    if any(result.found for result in active):
        return Exit.BEHIND
    return Exit.FAILED if any(result.incomplete for result in active) else Exit.DONE
