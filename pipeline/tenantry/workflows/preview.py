"""Previews a draft: its way forward, the stacks that it deletes, and its way back."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from tenantry.model.plan import Move, Notice, Stage
from tenantry.model.preview import Action, Finding, Kind, Preview, Risk, Transition
from tenantry.model.release import Release
from tenantry.plan import relocations
from tenantry.plan.diagnostics import notice
from tenantry.plan.fallback import fallback, kept_resources
from tenantry.plan.planner import DraftPlan, deployments
from tenantry.preview.deletions import deleted_resources
from tenantry.preview.predict import predict
from tenantry.preview.retained import (
    importable,
    left_behind,
    not_reattached,
    reattachments,
    without_solved,
)
from tenantry.rollout.rollback import destroyed
from tenantry.words import abbreviate


def previewed(drafted: DraftPlan, transitions: Sequence[Transition]) -> tuple[DraftPlan, Preview]:
    """Returns the draft's preview, and the draft with a fallback wherever one loses nothing."""
    preview = predict(transitions, drafted.roster.acknowledgements)
    preview = replace(preview, deleted=deleted_resources(drafted.deletions()))
    if preview.risks and (replaced := drafted.replaced_transitions()):
        approved = frozenset(risk.fingerprint for risk in predict(replaced, ()).risks)
        drafted = replace(drafted, approved_losses=approved)
    drafted = drafted.with_notices(warnings=_kept_earlier(drafted, preview))
    drafted = replace(drafted, plan=relocations.with_relocations(drafted.plan, preview))
    drafted = _with_retained(drafted, transitions, preview)
    left = relocations.retained(drafted.plan.moves, drafted.releases)
    back = relocations.reattached(drafted.plan.moves, drafted.releases)
    drafted = drafted.with_notices(warnings=relocations.reattachment_notices(back))
    drafted = drafted.with_notices(warnings=_not_coming_back(drafted, transitions))
    preview = without_solved(preview, left, back)
    moves, releases = _with_fallbacks(drafted, preview)
    if not moves:
        return drafted, preview
    safe, one_way = {move.key: move for move in moves}, set(preview.one_way)
    rest = predict(
        [each for each in transitions if each.key in one_way and each.key not in safe], ()
    )
    used = {digest for move in moves for digest in (move.fallbacks or {}).values()}
    plan = replace(drafted.plan, moves=tuple(safe.get(m.key, m) for m in drafted.plan.moves))
    releases = {**drafted.releases, **{digest: releases[digest] for digest in sorted(used)}}
    groups = (group for group in preview.groups if not safe.keys().isdisjoint(group.places))
    added = {c.name for group in groups for c in group.changes if c.action is Action.ADD}
    return replace(drafted, plan=plan, releases=releases), replace(
        preview,
        one_way=rest.one_way,
        one_way_resources=rest.one_way_resources,
        kept_on_rollback=tuple(name for name in preview.one_way_resources if name in added),
    )


def _with_retained(
    drafted: DraftPlan, transitions: Sequence[Transition], preview: Preview
) -> DraftPlan:
    """Notes in each move what it leaves behind, and what it takes back."""
    if drafted.plan.adoption:  # what that leaves behind still belongs to its old stack
        return drafted
    keeping = {name for risk in preview.risks if risk.kept_by == "Retain" for name in risk.tenants}
    instances, probes = drafted.snapshot.instances, drafted.snapshot.probes
    known = {key: importable(i, probes) for key, i in instances.items() if i.retained}
    left = left_behind([each for each in transitions if each.tenant in keeping])
    back = reattachments([each for each in transitions if each.start and each.key in known], known)
    if not (left or back):
        return drafted
    moves = tuple(
        replace(move, retains=left.get(move.key, ()), reattaches=back.get(move.key, ()))
        for move in drafted.plan.moves
    )
    return replace(drafted, plan=replace(drafted.plan, moves=moves))


def _not_coming_back(drafted: DraftPlan, transitions: Sequence[Transition]) -> list[Notice]:
    instances, moves = drafted.snapshot.instances, {move.key: move for move in drafted.plan.moves}
    keeping = [t for t in transitions if t.key in instances and instances[t.key].retained]
    return [
        notice(
            f"{name} was retained in {abbreviate(tenants)}, and does not come back with its data.",
            "It does so only with `DeletionPolicy: Retain`, with no change that could replace it, "
            "and if `tenantry selftest` has not found that AWS refuses the import.",
            tenants,
        )
        for name, tenants in sorted(not_reattached(keeping, moves, instances).items())
    ]


def _kept_earlier(drafted: DraftPlan, preview: Preview) -> list[Notice]:
    """Explains a loss or a failure in a resource that only an earlier rollback left behind."""
    kept = {digest: kept_resources(release) for digest, release in drafted.releases.items()}
    has = {move.tenant: kept[move.before.release] for move in drafted.plan.moves if move.before}
    failing = (finding for finding in preview.findings if finding.kind is Kind.WILL_FAIL)
    troubles: list[Risk | Finding] = [*destroyed(preview), *failing]
    found = {
        (each.resource, tenant)
        for each in troubles
        for tenant in each.tenants
        if each.resource in has.get(tenant, ())
    }
    if not found:
        return []
    resources, tenants = {resource for resource, _ in found}, {tenant for _, tenant in found}
    message = f"A rollback kept {abbreviate(resources)} in {abbreviate(tenants)}, with the data."
    fix = "To go on keeping the data, push a release that has the same definitions."
    return [notice(message, fix, tenants)]


def _with_fallbacks(drafted: DraftPlan, preview: Preview) -> tuple[list[Move], dict[str, Release]]:
    """Returns the one-way moves that fallbacks make safe, and the releases that they need."""
    releases, one_way = dict(drafted.releases), set(preview.one_way)

    @cache
    def fallback_of(old: str, new: str) -> str:
        made = fallback(releases[old], releases[new])
        return releases.setdefault(made.digest, made).digest if made else ""

    moves, ways_back = [], []
    for move in drafted.plan.moves:
        if move.key in one_way and move.released and move.after:
            old = {stop.release for stop in move.stops[: Stage.RELEASED] if stop}
            found = {digest: fallback_of(digest, move.after.release) for digest in sorted(old)}
            if all(found.values()):
                moves.append(kept := replace(move, fallbacks=found))
                start, *stops = deployments(kept.way_back(move.after), releases)
                ways_back.append(
                    Transition(move.tenant, move.key, start, tuple(filter(None, stops)))
                )
    back = predict(ways_back, ())
    failing = [finding for finding in back.findings if finding.kind is Kind.WILL_FAIL]
    unsafe = {name for risk in destroyed(back) for name in risk.tenants}
    unsafe.update(*(each.tenants for each in back.faults), *(each.tenants for each in failing))
    return [move for move in moves if move.tenant not in unsafe], releases
