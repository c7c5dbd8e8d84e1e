"""`tenantry adopt`."""

import sys
from functools import cache
from typing import Annotated

import typer

from tenantry.cli.context import checkout
from tenantry.cli.options import Expedite, Html, Json, Reason, Yes
from tenantry.cli.output import PROGRESS, confirm, tell, write_file
from tenantry.cli.plan import show_plan
from tenantry.cli.rollout import Tenants, show_result, show_without_rollout
from tenantry.config.values import SECRET_REFERENCE
from tenantry.errors import UsageError
from tenantry.report import plan as report
from tenantry.words import abbreviate, count
from tenantry.workflows import adopt as workflows
from tenantry.workflows.context import Checkout

app = typer.Typer()

INTERRUPTED = """
Interrupted. Every resource is still running, in its old stack or in the fleet's.
  fix: Run the same command again. It goes on, and then takes back its wider rights."""


@app.command()
def adopt(
    ctx: typer.Context,
    tenants: Tenants = None,
    stack: Annotated[
        list[str] | None,
        typer.Option(
            metavar="SERVICE=NAME", help="The plain stack that runs a service. NAME may hold *."
        ),
    ] = None,
    stack_set: Annotated[
        list[str] | None,
        typer.Option(metavar="SERVICE=NAME", help="The stack set that runs a service."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    yes: Yes = False,
    reason: Reason = "",
    expedite: Expedite = None,
    html: Html = None,
    as_json: Json = False,
) -> None:
    """Take over the stacks that tenants already run, with their data, as the fleet's services."""
    sources, context = workflows.read_sources(stack or (), stack_set or ()), checkout(ctx)
    ask = (lambda _: None) if yes else cache(_ask_secret)
    planned = workflows.plan_adoption(context, sources, tenants or (), ask)
    plan = planned.plan
    if dry_run:
        show_plan(plan, markdown=False, html=html, details=False, as_json=as_json)
        _tell_of_files(context, planned)
        return
    if html:
        write_file(html, report.html(plan))
    if not plan.is_applicable or plan.blockers_at(context.aws.clock.now(), expedite is not None):
        workflows.remove_rights(context)  # a killed run may have left them
        show_without_rollout(plan, as_json)
        return
    tell(report.terminal(plan))
    _tell_of_files(context, planned)
    confirm("Adopt these tenants?", yes)
    try:
        result = workflows.adopt(context, planned, reason, expedite)
    except KeyboardInterrupt:
        tell(INTERRUPTED)
        raise
    show_result(result, as_json)


def _tell_of_files(context: Checkout, planned: workflows.PlannedAdoption) -> None:
    if names := [tenant.name for tenant in workflows.changed_tenants(context, planned)]:
        files = f"{count(len(names), 'tenant file')} ({abbreviate(names)})"
        tell(
            f"Adopting writes `adopt: true` and the live values into {files}.\n"
            "Commit them before you push."
        )


def _ask_secret(name: str) -> str | None:
    """Asks once for all tenants, since each has the secret in its own account."""
    PROGRESS.clear()
    question = (
        f"{name} is NoEcho, so its value cannot be read. Which secret holds it in each tenant's "
        "account?\nType a reference such as {{resolve:secretsmanager:NAME}}: "
    )
    print(question, end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline().strip().strip("\"'")
    reference = SECRET_REFERENCE.fullmatch(answer)
    if answer and not (reference and reference["account"] is None):
        raise UsageError(
            "That is not a reference to a secret by its name. Nothing was changed.",
            "Store the value in each tenant's account, and type {{resolve:secretsmanager:NAME}}.",
        )
    return answer or None
