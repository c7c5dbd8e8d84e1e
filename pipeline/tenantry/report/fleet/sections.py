"""Builds the sections of the fleet's status, for the terminal and for its page."""

from collections import Counter, defaultdict

from tenantry.model.plan import Notice
from tenantry.report.drift import drift_lines
from tenantry.report.fleet.calendar import calendar_section
from tenantry.report.fleet.model import (
    SEVERITY,
    Failure,
    FleetView,
    OpenRollout,
    Status,
    TenantView,
)
from tenantry.report.fleet.queue import queued_card
from tenantry.report.history import kind_text, outcome_text
from tenantry.report.outline import (
    Card,
    Line,
    Section,
    Tag,
    Tone,
    first_cards,
    first_lines,
    several,
)
from tenantry.words import abbreviate, count, duration, moment, short

TONES = {
    Status.INOPERABLE: Tone.BAD,
    Status.FAILED: Tone.BAD,
    Status.DEPLOYING: Tone.PLAIN,
    Status.BEHIND: Tone.WARN,
    Status.UNADOPTED: Tone.PLAIN,
    Status.SUSPENDED: Tone.PLAIN,
    Status.SCHEDULED: Tone.PLAIN,
    Status.CURRENT: Tone.GOOD,
}
ADVICE = {
    "interrupted": "No process is running it, so nobody watches its alarms. To finish it, run "
    "`tenantry apply` or the pipeline. To end it, run `tenantry abort`.",
    "paused": "This rollout is paused. To continue it, run `tenantry resume`.",
    "superseded": "Its tenants stay where they are until the next rollout. If no fix is coming, "
    "push this release again, or take it back with `tenantry rollback`.",
}
CLOSES = "It starts no further tenant. If no fix is coming, `tenantry supersede` closes it."
PARKED = "It is parked, so no build is running. Its alarms are read before it goes on."


def headline(fleet: FleetView) -> str:
    if fleet.filtered_from is not None and not fleet.tenants:
        return "No tenant matches the filters"
    statuses = Counter(tenant.status for tenant in fleet.tenants if tenant.state == "active")
    others = Counter(tenant.state for tenant in fleet.tenants if tenant.state != "active")
    active = statuses.total()
    if not active:
        parts = ["No active tenants"]
    else:
        parts = [f"{statuses[Status.CURRENT]:,} of {count(active, 'active tenant')} current"]
    rest = [f"{statuses[s]:,} {s}" for s in Status if statuses[s] and s is not Status.CURRENT]
    drifted = sum(tenant.drifted for tenant in fleet.tenants)
    parts += [", ".join(rest), f"{drifted:,} drifted" if drifted else ""]
    undecided = sum(tenant.undecided for tenant in fleet.tenants)
    parts += [f"{undecided:,} with unknown migrations" if undecided else ""]
    parts += [", ".join(f"{n:,} {s.replace('no_', 'with no ')}" for s, n in sorted(others.items()))]
    return "; ".join(filter(None, parts))


def progress_line(fleet: FleetView) -> str:
    doing = f"{fleet.open.step}, {fleet.open.state}" if fleet.open else "waiting for approval"
    return f"{doing}: {headline(fleet)}"


def tone(fleet: FleetView) -> Tone:
    if fleet.differences or any(tenant.failed for tenant in fleet.tenants):
        return Tone.BAD
    return Tone.WARN if any(tenant.needs_attention for tenant in fleet.tenants) else Tone.GOOD


def facts(fleet: FleetView) -> dict[str, str]:
    live = fleet.live_commit or fleet.commit
    commit = {"Commit": live[:7]} if live else {}
    found = {"Fleet": fleet.name, "Release": short(fleet.release), **commit, "At": moment(fleet.at)}
    if fleet.filtered_from is not None:
        found["Filtered"] = f"{len(fleet.tenants):,} of {count(fleet.filtered_from, 'tenant')}"
    return found


def attention(fleet: FleetView, limit: int) -> list[Section]:
    """Returns the sections on what holds plans up, what waits in the pipeline, and `--verify`."""
    found = []
    if blockers := first_cards(fleet.blockers, limit, _blocker):
        found.append(Section("blockers", "Plans are blocked", blockers))
    if calendar := calendar_section(fleet.calendar, fleet.at, limit):
        found.append(calendar)
    if approval := fleet.approval:
        decide = "Decide with `tenantry approve` or `tenantry reject`."
        notes = tuple(filter(None, (approval.link, decide)))
        card = Card(approval.text or approval.stage, notes=notes, tone=Tone.WARN)
        waited = f"{approval.stage} stage, for {duration(max(fleet.at - approval.since, 0))}"
        found.append(Section("approval", "Waiting for approval", (card,), waited))
    if queued := first_cards(fleet.queued, limit, lambda run: queued_card(run, fleet.at)):
        found.append(Section("queued", "Queued runs", queued))
    if fleet.differences:
        card = Card(lines=first_lines(fleet.differences, limit, Line), tone=Tone.BAD)
        found.append(Section("verify", "The stack set differs from the ledger", (card,)))
    elif fleet.differences is not None:
        scope = "only operations were compared, since a rollout is open" if fleet.open else ""
        found.append(Section("verify", "The stack set agrees with the ledger", (), scope))
    return found


def rollout(fleet: FleetView) -> Section | None:
    latest = fleet.latest
    if latest is None:
        return None
    state = fleet.open.state if fleet.open else outcome_text(latest)
    tones = {"complete": Tone.GOOD, "running": Tone.PLAIN}
    tag = Tag(state.replace("_", " "), tones.get(state, Tone.WARN))
    took = duration(max((latest.ended or fleet.at) - latest.started, 0))
    notes = [
        f"Started {moment(latest.started)}, approved by {latest.approver}",
        (kind := kind_text(latest)) and f"This is a {kind}.",
        latest.expedited and f"Expedited: {latest.expedited}",
        latest.failure,
        latest.waiting if fleet.open else None,
        f"The bake ends at {moment(at)}." if (at := fleet.open and fleet.open.bake_ends) else None,
        f"{asked} {CLOSES}" if (asked := fleet.open and fleet.open.supersede) else None,
        PARKED if fleet.open and latest.parked else None,
        ADVICE.get(state),
    ]
    title = _position(fleet.open, took) if fleet.open else f"took {took}"
    # A rollback clears the failures that caused it, so only the rollout's record has them.
    groups = latest.setbacks if latest.going_back else ()
    lines = tuple(
        Line(f"{count(s.count, 'tenant')}: {s.summary}", details=(", ".join(s.tenants[:5]),))
        for s in groups
        if s.result.is_failure
    )
    card = Card(title, short(latest.release), (tag,), tuple(filter(None, notes)), lines)
    return Section("rollout", "Open rollout" if fleet.open else "Latest rollout", (card,))


def problems(fleet: FleetView, limit: int) -> list[Section]:
    drift = drift_lines([tenant.drift for tenant in fleet.tenants], limit)
    found = [
        Section("failures", "Failures by cause", first_cards(fleet.failures, limit, _failure)),
        Section("drift", "Drift", (Card(lines=drift),) if drift else (), "at the last scan"),
    ]
    return [section for section in (*found, _scheduled(fleet, limit)) if section.cards]


def _scheduled(fleet: FleetView, limit: int) -> Section:
    tenants: dict[float, list[str]] = defaultdict(list)
    for tenant in fleet.tenants:
        for at in {each.scheduled_for for each in tenant.instances if each.scheduled_for}:
            tenants[at].append(tenant.name)

    def line(at: float) -> Line:
        return Line(abbreviate(tenants[at]), moment(at), folded=several(tenants[at]))

    cards = (Card(lines=first_lines(sorted(tenants), limit, line)),) if tenants else ()
    return Section("scheduled", "Scheduled for their own windows", cards)


def listing(fleet: FleetView, limit: int) -> list[Section]:
    """Lists every tenant if they are few, and otherwise those that are not current or active."""
    tenants = fleet.tenants
    if len(tenants) > limit:
        notable = (t for t in tenants if t.status is not Status.CURRENT or t.state != "active")
        tenants = tuple(sorted(notable, key=lambda t: SEVERITY[t.status or Status.CURRENT]))
    aside = "" if tenants is fleet.tenants else "not current, or not active"
    card = Card(lines=first_lines(tenants, limit, _tenant))
    return [Section("tenants", "Tenants", (card,), aside)] if tenants else []


def _position(found: OpenRollout, took: str) -> str:
    number = min(found.rollout.step + 1, found.steps)
    return f"step {number} of {found.steps} ({found.step}), {took} so far"


def _blocker(notice: Notice) -> Card:
    return Card(notice.message, notes=(f"Fix: {notice.fix}",), tone=Tone.WARN)


def _failure(failure: Failure) -> Card:
    return Card(
        f"{count(len(failure.tenants), 'tenant')}: {failure.cause}",
        tags=(Tag(failure.resource),) if failure.resource else (),
        notes=tuple(filter(None, (abbreviate(failure.tenants), failure.detail))),
        folded=several(failure.tenants),
        tone=Tone.BAD,
    )


def _tenant(tenant: TenantView) -> Line:
    releases = ", ".join(f"{each.region} {short(each.release)}" for each in tenant.instances)
    tags = [Tag(tenant.status, TONES[tenant.status])] if tenant.status else []
    tags += [Tag(tenant.state)] if tenant.state != "active" else []
    tags += [Tag("drifted", Tone.WARN)] if tenant.drift.found else []
    return Line(releases, tenant.name, tags=tuple(tags))
