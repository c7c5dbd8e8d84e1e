"""Finds a plan that was made earlier, and decides whether it still holds."""

import json
import re
from dataclasses import replace
from pathlib import Path

from tenantry.errors import Blocked, UsageError
from tenantry.model.digests import roster_digest
from tenantry.model.plan import Plan
from tenantry.model.records import InstanceKey
from tenantry.model.snapshot import Snapshot, calendar_of
from tenantry.plan.finish import starting_at
from tenantry.plan.planner import DraftPlan
from tenantry.rollout.promotion import rechecked
from tenantry.state.store import Store, find_plan, load_plan
from tenantry.workflows.context import Context
from tenantry.workflows.promotion import bind_candidate

PLAN_DIGEST = re.compile(r"[0-9a-f]{32}")


def saved_plan(context: Context, digest_or_file: str) -> Plan:
    """Loads a plan that was made earlier, and refuses it if the checkout has changed since."""
    digest, candidate = _digest_in(digest_or_file), context.candidate
    plan = load_plan(context.store, digest)
    if plan.adoption:
        raise UsageError(f"Plan {digest} is an adoption.", "Run `tenantry adopt` to carry it out.")
    if (plan.promotion and plan.promotion.setting) != candidate.roster.fleet.promotion:
        raise Blocked(f"Plan {digest} is stale: `promotion` has changed since.", "Plan again.")
    if plan.release != bind_candidate(context).release.digest:
        raise Blocked(f"Plan {digest} is stale: the release has changed since.", "Plan again.")
    if plan.roster_digest != roster_digest(candidate.roster):
        raise Blocked(
            f"Plan {digest} is stale: the tenant files have changed since.", "Plan again."
        )
    accounts = {each.email.lower(): each.account for each in context.ledger.accounts.all()}
    if plan.calendar != calendar_of(candidate.roster, accounts):
        raise Blocked(f"Plan {digest} is stale: a window or a freeze has changed.", "Plan again.")
    return starting_at(rechecked(context.aws, context.store, plan), context.aws.clock.now())


def _digest_in(argument: str) -> str:
    """Returns the argument if it is a plan's digest, or the digest in the file that it names."""
    if PLAN_DIGEST.fullmatch(argument):
        return argument
    neither = UsageError(
        f"{argument} is neither a plan's digest nor a file that `plan --json` wrote.",
        "Give all 32 digits of the digest, as the plan prints it.",
    )
    try:
        document = json.loads(Path(argument).read_bytes())
        digest, verdict = str(document["plan"]), document["verdict"]
        is_applicable = verdict == "ready" or document.get("expeditable")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise neither from error
    if not is_applicable:
        raise Blocked(f"That plan is {verdict}, so it cannot be applied.")
    if not PLAN_DIGEST.fullmatch(digest):
        raise neither
    return digest


def continued_plan(store: Store, drafted: DraftPlan) -> Plan | None:
    """Returns the open rollout's plan, if it does all that the draft asks of the tenants."""
    plan = open_plan(store, drafted.snapshot)
    return plan if plan and not plan.adoption and _finishes(plan, drafted) else None


def open_plan(store: Store, snapshot: Snapshot) -> Plan | None:
    """Returns the plan of the open rollout, unless the fleet has changed behind its back."""
    rollout, found = snapshot.head.rollout, snapshot.stack_set
    if rollout is None or found.is_ahead or found.unverified or found.unmanaged:
        return None
    plan = None if found.foreign or found.forgotten else find_plan(store, rollout.plan)
    if plan is None or plan.scheduled_by:
        return None
    label = "resumes its rollback" if rollout.going_back else "resumed"
    # Its approval has overridden any blockers, and has put a calendar in force.
    plan = replace(plan, blockers=(), calendar=snapshot.calendar, calendar_changes=())
    return starting_at(replace(plan, labels=(*plan.labels, label)), snapshot.at)


def _finishes(plan: Plan, drafted: DraftPlan) -> bool:
    """Tells whether finishing the open rollout's plan does all that a new draft asks for."""
    new, snapshot = drafted.plan, drafted.snapshot
    if (plan.release, plan.roster_digest) != (new.release, new.roster_digest):
        return False
    if snapshot.head.rollout and snapshot.head.rollout.going_back:
        return True
    ends = {
        InstanceKey(snapshot.accounts.get(move.account, move.account), move.region): move
        for move in plan.moves
    }
    if any(m.scheduled and m.key in ends and not ends[m.key].scheduled for m in new.moves):
        return False  # a tenant that it would update has been given a window since
    wanted = {move.key: move.after for move in new.moves}
    left_out = {each.tenant for each in new.left_out}
    for key, move in ends.items():
        instance = snapshot.instances.get(key)
        runs = instance.runs if instance else None
        if move.after != wanted.get(key, runs) and move.tenant not in left_out:
            return False
    known = {move.tenant for move in plan.moves} | {x.tenant for x in plan.left_out if x.counts}
    return (
        wanted.keys() <= ends.keys()
        and all(each.tenant in known for each in new.left_out if each.counts)
        and not plan.is_maintenance
    )
