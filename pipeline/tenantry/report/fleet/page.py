"""Renders the fleet's page, whose script draws a map with a cell for each tenant."""

from typing import Any

from tenantry.report.fleet import sections
from tenantry.report.fleet.model import FleetView, Status, TenantView
from tenantry.report.outline import bars, first_texts
from tenantry.report.page import Texts, render
from tenantry.words import moment, one_line, short

LIMIT = 30
MAX_NOTES = 3  # for each tenant


def html(fleet: FleetView) -> str:
    texts = Texts()
    return render(
        "fleet",
        _index(fleet, texts),
        texts,
        fleet=fleet,
        headline=sections.headline(fleet),
        tone=sections.tone(fleet),
        facts=sections.facts(fleet),
        current=sum(t.state == "active" and t.status is Status.CURRENT for t in fleet.tenants),
        attention=sections.attention(fleet, LIMIT),
        rollout=sections.rollout(fleet),
        bars=bars(fleet.latest.timeline, fleet.at) if fleet.latest else [],
        problems=sections.problems(fleet, LIMIT),
    )


def _index(fleet: FleetView, texts: Texts) -> dict[str, Any]:
    """Returns the data for fleet.js."""
    number = texts.number
    rows = [
        [
            number(tenant.name),
            tenant.account or "",
            *map(number, (tenant.state, tenant.wave, tenant.status, tenant.drift.status)),
            [list(map(number, (i.region, short(i.release), i.status))) for i in tenant.instances],
            [number(note) for note in _notes(tenant)],
        ]
        for tenant in fleet.tenants
    ]
    return {
        "rows": rows,
        "waves": list(map(one_line, fleet.waves)),
        "release": short(fleet.release),
    }


def _notes(tenant: TenantView) -> list[str]:
    drift = tenant.drift
    notes = [
        *(instance.cause.summary for instance in tenant.instances if instance.cause),
        *{f"scheduled for {moment(at)}" for i in tenant.instances if (at := i.scheduled_for)},
        *(summary for finding in drift.found for summary in finding.summaries),
        *(f"accepted: {summary}" for finding in drift.accepted for summary in finding.summaries),
        *(f"drift not checked: {gap}" for _, gap in drift.gaps),
    ]
    scanned = [f"scanned {moment(drift.checked)[:10]}"] if drift.checked else []
    return [*first_texts(notes, MAX_NOTES), *scanned]
