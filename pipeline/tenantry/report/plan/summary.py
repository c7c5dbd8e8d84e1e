"""Sums a plan up: its headline, and what it does to each instance."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from tenantry.config.values import MASK
from tenantry.model.plan import Move, Plan, StepKind, Verdict
from tenantry.model.preview import Action
from tenantry.report.outline import Tone
from tenantry.report.plan.data_loss import deletions, tenants_at_risk, why_no_rollback
from tenantry.report.plan.findings import finding_headlines
from tenantry.words import abbreviate, clip, count, noun, one_line

MAX_HEADLINE_LENGTH = 300  # leaves room in the 500 characters of an approval's text
VERBS = {"update": "update", "onboard": "onboard", "adopt": "join", "remove": "leave"}
VERDICTS = {Verdict.EMPTY: "Nothing to do", Verdict.READY: "Ready", Verdict.BLOCKED: "Blocked"}


@dataclass(frozen=True)
class OverrideChange:
    parameter: str
    before: str | None  # None: the fleet's default
    after: str | None


def action(move: Move) -> Literal["update", "onboard", "adopt", "remove"]:
    if move.takeover:
        return "adopt"
    if move.after is None:
        return "remove"
    return "onboard" if move.before is None else "update"


def changed_overrides(move: Move, secrets: Collection[str]) -> list[OverrideChange]:
    if move.after is None:
        return []
    before, after = move.before.overrides if move.before else {}, move.after.overrides

    def masked(name: str, value: str | None) -> str | None:
        return MASK if value is not None and name in secrets else value

    return [
        OverrideChange(name, masked(name, before.get(name)), masked(name, after.get(name)))
        for name in sorted({*before, *after})
        if before.get(name) != after.get(name)
    ]


def step_of(move: Move, plan: Plan) -> str | None:
    """Names the step that does most to an instance. Its wave, if it has one."""
    if move.scheduled:
        return StepKind.SCHEDULE
    if move.takeover:
        return move.wave
    own = {"update": move.step_name, "onboard": StepKind.ONBOARD, "remove": StepKind.REMOVE}
    upkeep = (StepKind.MIGRATE, StepKind.CHECK)
    wanted = (*upkeep, own["update"]) if move.before == move.after else (own[action(move)],)
    names = [step.name for step in plan.steps]
    return next((name for name in (move.wave, StepKind.REPAIR, *wanted) if name in names), None)


def tone(plan: Plan) -> Tone:
    """A plan is green only if it is ready, and neither loses data nor has a serious finding."""
    if plan.verdict is not Verdict.READY:
        return Tone.BAD if plan.verdict is Verdict.BLOCKED else Tone.PLAIN
    is_risky = _loosens(plan) or tenants_at_risk(plan) or any(finding_headlines(plan.preview))
    return Tone.WARN if is_risky or why_no_rollback(plan) else Tone.GOOD


def headline(plan: Plan) -> str:
    """Returns the verdict and the summary, in one line."""
    labels = f" ({', '.join(plan.labels)})" if plan.labels else ""
    unless = " unless it is expedited" if plan.blockers and plan.is_applicable else ""
    text = f"{VERDICTS[plan.verdict]}{unless}{labels}. {summary(plan)}."
    return clip(one_line(text), MAX_HEADLINE_LENGTH)


def summary(plan: Plan) -> str:
    """Says what the plan does in one sentence, with the most dangerous fact first."""
    parts = [*_dangers(plan), _tenants(plan), *_caveats(plan)]
    text = "; ".join(filter(None, parts)) or "no tenant changes"
    return text[0].upper() + text[1:]


def tenants_by_action(plan: Plan) -> dict[str, int]:
    tenants: dict[str, set[str]] = {name: set() for name in VERBS}
    for move in plan.moves:
        tenants[action(move)].add(move.tenant)
    if _only_migrates(plan):
        tenants["update"].clear()
    return {name: len(names) for name, names in tenants.items()}


def _only_migrates(plan: Plan) -> bool:
    """Tells whether the tenants that stay get migrations, and no change to their stacks."""
    groups = (group for group in plan.preview.groups if not group.onboarding)
    return bool(plan.migrations) and not any(g.changes or g.interim or g.other for g in groups)


def _loosens(plan: Plan) -> bool:
    return any(change.loosens for change in plan.calendar_changes)


def _dangers(plan: Plan) -> Iterator[str]:
    if _loosens(plan):
        yield "lifts or loosens a freeze or a window"
    if deleted := [clip(risk.tenants[0], 40) for risk in deletions(plan)]:
        who = f"{count(len(deleted), 'tenant')} ({abbreviate(deleted, 2)})"
        yield f"deletes the stack and data of {who}"
    for verb, removes in (("removes", True), ("replaces", False)):
        risks = [
            r for r in plan.preview.risks if r.blocks and (r.action is Action.REMOVE) == removes
        ]
        if risks:
            nouns = {noun(risk.type) for risk in risks}
            kind = clip(nouns.pop(), 30) if len(nouns) == 1 else "stateful resource"
            what = count(len({risk.resource for risk in risks}), kind)
            tenants = {name for risk in risks for name in risk.tenants}
            yield f"{verb} {what} in {count(len(tenants), 'tenant')}"
    if losing_data := {risk.resource for risk in plan.preview.risks if risk.in_place}:
        yield f"a setting deletes data in {count(len(losing_data), 'resource')}"
    yield from finding_headlines(plan.preview)
    if why := why_no_rollback(plan):
        yield f"automatic rollback is off, {clip(why, 70)}"
    if widened := {change.resource for change in plan.preview.access if change.widens}:
        concerns = ", ".join(sorted({c for change in plan.preview.access for c in change.concerns}))
        yield f"widens access in {count(len(widened), 'resource')}{concerns and f' ({concerns})'}"


def _tenants(plan: Plan) -> str:
    if StepKind.REPAIR in plan.labels and plan.moves:
        return f"repairs {count(len({move.tenant for move in plan.moves}), 'tenant')}"
    sizes = [(n, VERBS[name]) for name, n in tenants_by_action(plan).items() if n]
    return ", ".join(
        f"{f'{n:,}' if index else count(n, 'tenant')} {verb}{'s' if n == 1 else ''}"
        for index, (n, verb) in enumerate(sizes)
    )


def _caveats(plan: Plan) -> Iterator[str]:
    for verb, included in (("includes", True), ("may include", False)):
        if found := [each.release[:8] for each in plan.unproven if each.included == included]:
            yield f"{verb} unproven release{'s' * (len(found) > 1)} {abbreviate(found, 2)}"
    if moved := {c.name for group in plan.preview.groups for c in group.changes if c.moved_from}:
        yield f"moves {count(len(moved), 'resource')}"
    if plan.migrations:
        irreversible = sum(migration.irreversible for migration in plan.migrations)
        how = f" ({irreversible} irreversible)" if irreversible else ""
        most = max(migration.tenants for migration in plan.migrations)
        who = f" in {count(most, 'tenant')}" if _only_migrates(plan) else ""
        yield f"runs {count(len(plan.migrations), 'migration')}{how}{who}"
    if scheduled := {move.tenant for move in plan.moves if move.scheduled}:
        yield f"{count(len(scheduled), 'tenant')} scheduled"
    if plan.calendar_changes and not _loosens(plan):
        yield "adds or tightens a freeze or a window"
    if plan.left_out:
        yield f"{count(len({left.tenant for left in plan.left_out}), 'tenant')} left out"
    if disputed := sum(g.confirmation.status == "disagrees" for g in plan.preview.groups):
        yield f"CloudFormation disagrees about {count(disputed, 'group')}"
    if services := changed_services(plan):
        yield f"changes {abbreviate(services, 4)}"


def changed_services(plan: Plan) -> list[str]:
    groups = (group for group in plan.preview.groups if not group.onboarding)
    return sorted({c.service for group in groups for c in group.changes if c.service})
