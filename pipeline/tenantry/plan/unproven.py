"""Finds the unproven releases whose changes a plan may take to every tenant."""

from collections.abc import Iterable
from dataclasses import replace

from tenantry.model.plan import ROLLBACK_LABEL, Notice, Plan, UnprovenRelease
from tenantry.model.records import Outcome, Rollout


def with_unproven(plan: Plan, rollouts: Iterable[Rollout]) -> Plan:
    """Adds each of them with a warning. The rollouts are oldest first, with any open one last."""
    if plan.release == plan.live_release or ROLLBACK_LABEL in plan.labels or not plan.moves:
        return plan
    listed = {commit.id for commit in plan.commits}
    found = {
        UnprovenRelease(each.release, each.commit, each.commit in listed): each
        for each in _unfinished(rollouts)
        if each.release not in (plan.release, plan.live_release)
    }
    warnings = (_warning(release, rollout) for release, rollout in found.items())
    return replace(plan, unproven=tuple(found), warnings=(*warnings, *plan.warnings))


def _unfinished(rollouts: Iterable[Rollout]) -> list[Rollout]:
    """Returns those that have stopped short since the fleet's release last changed."""
    proven = None
    found: list[Rollout] = []
    for rollout in rollouts:
        if rollout.passed_waves or rollout.outcome in (Outcome.COMPLETE, Outcome.PARTIAL):
            if rollout.release != proven:
                proven, found = rollout.release, []
        elif rollout.outcome is not Outcome.ROLLED_BACK:
            found.append(rollout)
    return found


def _warning(unproven: UnprovenRelease, rollout: Rollout) -> Notice:
    if rollout.outcome:
        state = "was superseded" if rollout.superseded else "was halted"
    else:
        state = "is parked" if rollout.parked else "is still open"
    commit = f" (commit {unproven.commit[:7]})" if unproven.commit else ""
    effect = (
        "This plan includes that commit, so it ships those changes too, unless they were reverted."
        if unproven.included
        else "If this release was made on top of it, this plan ships those changes too."
    )
    return Notice(
        f"Release {unproven.release[:8]}{commit} is not proven: its rollout {state}. {effect}",
        "If they should not reach every tenant, revert them and plan again.",
    )
