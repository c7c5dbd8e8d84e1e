"""The commands that start a rollout, or steer the one that is open."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Annotated, Literal

import typer

from tenantry.cli.context import checkout
from tenantry.cli.options import Expedite, Json, Reason, Yes
from tenantry.cli.output import confirm, show, tell
from tenantry.errors import Exit, UsageError
from tenantry.model.outcome import EXITS, RolloutResult
from tenantry.model.plan import Plan, Verdict
from tenantry.model.records import Outcome
from tenantry.model.settings import Roster
from tenantry.plan.forecast import expedited
from tenantry.report import migrations
from tenantry.report import plan as report
from tenantry.words import abbreviate, count
from tenantry.workflows import apply as rollouts
from tenantry.workflows import recovery
from tenantry.workflows.context import Context
from tenantry.workflows.earlier_plans import saved_plan
from tenantry.workflows.plan import plan_release
from tenantry.workflows.queue import other_runs

app = typer.Typer()

Tenants = Annotated[list[str] | None, typer.Argument(help="Only these tenants.")]

NO_DRIVER = "No run is driving it now. Push again, or run `tenantry apply`, to go on."
INTERRUPTED = """
Interrupted. If the rollout had begun, it is still open: AWS finishes the operations that were
started, and nobody watches their alarms or rolls them back.
  fix: Run `tenantry apply` to go on with it, or `tenantry abort` to roll it back."""


@app.command()
def apply(
    ctx: typer.Context,
    plan: Annotated[
        str | None, typer.Argument(help="A plan's digest, or a file from `plan --json`.")
    ] = None,
    yes: Yes = False,
    reason: Reason = "",
    expedite: Expedite = None,
    as_json: Json = False,
) -> None:
    """Roll a plan out from here. Without one, it makes one and asks."""
    context = checkout(ctx)
    made = plan_release(context, settle=True) if plan is None else saved_plan(context, plan)
    roster = context.candidate.roster
    _ask_and_apply(context, made, yes or plan is not None, as_json, reason, expedite, roster)


@app.command()
def pause(ctx: typer.Context, reason: Reason = "", as_json: Json = False) -> None:
    """Start no further tenant until `resume`. Those under way finish."""
    _show_request(rollouts.pause(checkout(ctx), reason), as_json)


@app.command()
def resume(ctx: typer.Context, reason: Reason = "", as_json: Json = False) -> None:
    """End a pause, or confirm a wave that waits for a person."""
    _show_request(rollouts.resume(checkout(ctx), reason), as_json)


@app.command()
def abort(
    ctx: typer.Context,
    reason: Reason = "",
    keep: Annotated[bool, typer.Option("--keep", help="Leave tenants where they are.")] = False,
    as_json: Json = False,
) -> None:
    """Stop the rollout, and roll back the tenants that it touched."""
    with _explaining_interrupts():
        result = rollouts.abort(checkout(ctx), reason, keep)
    if isinstance(result, RolloutResult):
        show_result(result, as_json)
    else:
        _show_request(result, as_json)


@app.command("expedite")
def expedite_rollout(
    ctx: typer.Context,
    reason: Annotated[str, typer.Option(help="Why it cannot wait, for the history.")],
    as_json: Json = False,
) -> None:
    """Go on without bakes, the fleet's window or freezes. The waves and checks stay."""
    _show_request(rollouts.expedite(checkout(ctx), reason), as_json)


@app.command()
def supersede(
    ctx: typer.Context, reason: Reason = "", yes: Yes = False, as_json: Json = False
) -> None:
    """End the running rollout where it is, without a rollback, so that a fix can go next.

    The fix is planned from what each tenant runs, and needs its own approval. This command asks
    first if the pipeline has no other run.
    """
    context = checkout(ctx)
    rollout = rollouts.advancing_rollout(context, "superseded")
    runs = other_runs(context.aws, rollout)
    if not runs:
        question = f"No fix is on its way, so release {rollout.release[:8]} may stay half out."
        confirm(f"{question} Supersede it anyway?", yes)
    with _explaining_interrupts():
        result = rollouts.supersede(context, reason)
    driven = isinstance(result, rollouts.Requested) and result.driven
    lines = [f"The rollout of release {rollout.release[:8]} is superseded. Nobody is rolled back."]
    if driven:
        lines.append("It starts no further tenant, and ends when those under way have finished.")
    elif isinstance(result, rollouts.Requested):
        lines.append("No run is driving it now, so it stays open until the next rollout begins.")
    if runs:
        lines.append("The fix needs its own approval. Read its plan with `tenantry review`.")
    else:
        lines.append("Push the fix, or run `tenantry apply`. To go back, run `tenantry rollback`.")
    document = _request_document(rollouts.Requested("superseded", rollout, driven))
    show(as_json, document | {"next_runs": runs}, "\n".join(lines))


@app.command()
def retry(
    ctx: typer.Context,
    tenants: Tenants = None,
    release: Annotated[
        str | None,
        typer.Option(help="Instead, allow this rolled-back release to be planned again."),
    ] = None,
    yes: Yes = False,
    reason: Reason = "",
    expedite: Expedite = None,
    as_json: Json = False,
) -> None:
    """Bring the tenants that failed or were not reached to the fleet's release."""
    context = checkout(ctx)
    if release is None:
        plan = recovery.plan_retry(context, tenants or ())
        _ask_and_apply(context, plan, yes, as_json, reason, expedite)
        return
    digest = recovery.allow_release(context, release, reason)
    text = f"Release {digest[:8]} may be planned again. Push it, or run `tenantry apply`."
    show(as_json, {"allowed": digest}, text)


@app.command()
def rollback(
    ctx: typer.Context,
    to: Annotated[
        str | None,
        typer.Option(
            metavar="RELEASE", help="Default: undo the last release, or the last change of values."
        ),
    ] = None,
    yes: Yes = False,
    reason: Reason = "",
    expedite: Expedite = None,
    as_json: Json = False,
) -> None:
    """Take back a release or a change of values, with a preview and the guard."""
    context = checkout(ctx)
    _ask_and_apply(context, recovery.plan_rollback(context, to), yes, as_json, reason, expedite)


@app.command()
def repair(
    ctx: typer.Context,
    tenants: Tenants = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            metavar="STACK.RESOURCE", help="A resource that CloudFormation need not roll back."
        ),
    ] = None,
    yes: Yes = False,
    reason: Reason = "",
    expedite: Expedite = None,
    as_json: Json = False,
) -> None:
    """Fix instances that are INOPERABLE or in UPDATE_ROLLBACK_FAILED. It deletes no stack."""
    context = checkout(ctx)
    plan = recovery.plan_repair(context, tenants or (), skip or ())
    _ask_and_apply(context, plan, yes, as_json, reason, expedite)


@app.command()
def migrate(
    ctx: typer.Context,
    tenants: Tenants = None,
    retry: Annotated[bool, typer.Option("--retry", help="Run those that are unfinished.")] = False,
    assume: Annotated[
        Literal["finished", "pending"] | None,
        typer.Option(metavar="finished|pending", help="Decide those whose progress was lost."),
    ] = None,
    yes: Yes = False,
    reason: Reason = "",
    expedite: Expedite = None,
    as_json: Json = False,
) -> None:
    """Show how far each migration has come. With --retry, go on with the unfinished."""
    context = checkout(ctx)
    if assume:
        if retry:
            raise UsageError("--assume and --retry exclude each other.", "Run one after the other.")
        _assume(context, tenants or (), assume, yes, reason, as_json)
        return
    if retry:
        plan = recovery.plan_migrations(context, tenants or ())
        _ask_and_apply(context, plan, yes, as_json, reason, expedite)
        return
    rows = recovery.read_migrations(context, tenants or ())
    show(as_json, migrations.document(rows), migrations.text(rows))
    raise typer.Exit(Exit.BEHIND if any(row.unfinished for row in rows) else Exit.DONE)


def show_result(result: RolloutResult, as_json: bool) -> None:
    """Prints how a rollout ended, and exits unless it is complete."""
    show(as_json, result.document(), "\n".join(result.lines()))
    if EXITS[result.outcome]:
        raise typer.Exit(EXITS[result.outcome])


def _assume(
    context: Context, tenants: Sequence[str], state: str, yes: bool, reason: str, as_json: bool
) -> None:
    who = abbreviate(context.tenant_names(tenants) or ()) or "every tenant"
    confirm(f"Record the unknown migrations of {who} as {state}?", yes)
    decided = recovery.assume_migrations(context, tenants, state == "finished", reason)
    text = f"Recorded the unknown migrations of {count(len(decided), 'tenant')} as {state}."
    if not decided:
        text = "No migration is unknown there, so nothing was recorded."
    elif state == "pending":
        text += " To run them, push or run `tenantry migrate --retry`."
    show(as_json, {"assumed": state, "tenants": decided}, text)


def _ask_and_apply(
    context: Context,
    plan: Plan,
    yes: bool,
    as_json: bool,
    reason: str,
    expedite: str | None = None,
    roster: Roster | None = None,
) -> None:
    if not plan.is_applicable or plan.blockers_at(context.aws.clock.now(), expedite is not None):
        show_without_rollout(plan, as_json)
        return
    tell(report.terminal(plan if expedite is None else expedited(plan)))
    confirm("Apply this plan?", yes)
    with _explaining_interrupts():
        result = rollouts.apply_plan(context, plan, reason, expedite, roster)
    if notice := context.deployment_notice():
        tell(notice)
    show_result(result, as_json)


def show_without_rollout(plan: Plan, as_json: bool) -> None:
    outcome = Outcome.PARTIAL if any(left.counts for left in plan.left_out) else Outcome.COMPLETE
    blocked = plan.verdict is Verdict.BLOCKED
    if as_json:
        show(True, report.document(plan) | {"outcome": Outcome.HALTED if blocked else outcome}, "")
    else:
        show(False, {}, report.terminal(plan))
    raise typer.Exit(Exit.BLOCKED if blocked else EXITS[outcome])


def _show_request(request: rollouts.Requested, as_json: bool) -> None:
    text = f"The rollout of release {request.rollout.release[:8]} is {request.action}."
    show(as_json, _request_document(request), text if request.driven else f"{text} {NO_DRIVER}")


def _request_document(request: rollouts.Requested) -> dict[str, object]:
    return {
        "action": request.action,
        "plan": request.rollout.plan,
        "release": request.rollout.release,
        "driven": request.driven,
    }


@contextmanager
def _explaining_interrupts() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        tell(INTERRUPTED)
        raise
