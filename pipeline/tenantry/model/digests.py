"""The digests that bind an approval to one plan, and a plan to what it was made from."""

from dataclasses import replace

from tenantry.model import formats
from tenantry.model.calendar import ALWAYS
from tenantry.model.plan import Plan
from tenantry.model.preview import Preview
from tenantry.model.settings import Roster

# A roster's digest always has these. It has a later setting only if that is not at its default.
FORMAT_1_SETTINGS = {
    *("waves", "max_concurrent", "failure_tolerance", "concurrency_mode", "region_concurrency"),
    *("region_order", "fan_out", "alarms", "health_sample", "max_removals", "max_change_sets"),
}
FORMAT_1_WAVE = {"name", "share", "bake_seconds", "confirm"}


def sealed(plan: Plan) -> Plan:
    """Returns the plan with its digest."""
    if _needs_format_3(plan):
        plan = replace(plan, format=3)
    content = _format_1_content(plan) if plan.format == 1 else _content(plan)
    return replace(plan, digest=formats.digest(content))


def _needs_format_3(plan: Plan) -> bool:
    """Tells whether the plan has something that a version which reads format 2 would ignore."""
    has_windows = plan.calendar or plan.calendar_changes or plan.cancels or plan.scheduled_by
    return bool(has_windows or plan.promotion) or any(
        blocker.expeditable for blocker in plan.blockers
    )


def _content(plan: Plan) -> object:
    """Returns the whole plan but for what is only shown, so that a new field is covered too.

    The preview follows from the moves. A field at its default is left out, so that adding one
    leaves the digests of stored plans alone.
    """
    acted_on = replace(
        plan,
        steps=tuple(replace(step, summary="", seconds=0) for step in plan.steps),
        preview=Preview(),
        commits=(),
        warnings=(),
        forecast_basis="",
        permits=tuple(replace(permit, reason="") for permit in plan.permits),
        commits_gap=None,
        checks=None,
        unmoved=None,
        forecast=None,
        unproven=(),
        digest="",
    )
    return [formats.plain(acted_on, defaults=False), [commit.id for commit in plan.commits[:1]]]


def _format_1_content(plan: Plan) -> object:
    moves = [
        [
            *(m.tenant, m.account, m.region, m.wave, m.delete_stack),
            *(s and [s.release, s.overrides] for s in (m.before, m.prepared, m.released, m.after)),
        ]
        for m in plan.moves
    ]
    steps = [[step.kind, step.name, step.bake_seconds, step.confirm] for step in plan.steps]
    settings = plan.settings
    pace = [
        *(str(settings.max_concurrent), str(settings.failure_tolerance), settings.concurrency_mode),
        *(settings.region_concurrency, settings.region_order),
        *(settings.alarms, settings.health_sample),
    ]
    return [
        *(plan.fleet, plan.release, plan.roster_digest, plan.fleet_digest, plan.fleet_size),
        *(plan.route, plan.verdict, plan.offline, moves, steps, plan.preview.one_way, pace),
    ]


def roster_digest(roster: Roster) -> str:
    """Covers the tenant files and the rollout settings, apart from what the calendar holds."""
    tenants = [
        [t.name, t.account, t.email, t.regions, t.state, t.wave, t.overrides]
        + ([] if t.adopt is None else [t.adopt])
        for t in roster.tenants
    ]
    acknowledged = sorted([a.resource, a.fingerprint] for a in roster.acknowledgements)
    settings = replace(roster.fleet.rollout, window=ALWAYS, freezes=())
    waves = [_settings(wave, FORMAT_1_WAVE) for wave in settings.waves]
    rollout = _settings(settings, FORMAT_1_SETTINGS) | {"waves": waves}
    return formats.digest([tenants, acknowledged, rollout])


def _settings(value: object, always: set[str]) -> dict[str, object]:
    given = always | formats.plain(value, defaults=False).keys()
    return {name: item for name, item in formats.plain(value).items() if name in given}
