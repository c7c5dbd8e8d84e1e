"""Shows what a plan changes about windows and freezes, and when it will be through."""

from collections import defaultdict

from tenantry.model.calendar import ALWAYS, Calendar, Window
from tenantry.model.plan import CalendarChange, Plan
from tenantry.plan.finish import finish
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
from tenantry.words import abbreviate, moment


def calendar_section(plan: Plan, limit: int) -> Section:
    def card(change: CalendarChange) -> Card:
        if not change.loosens:
            return Card(change.message, folded=several(change.names))
        tags = (Tag("allows updates that were not allowed", Tone.BAD),)
        return Card(change.message, tags=tags, tone=Tone.WARN, folded=several(change.names))

    cards = first_cards(plan.calendar_changes, limit, card)
    return Section("calendar", "Changes to windows and freezes", cards)


def timing_cards(plan: Plan, limit: int) -> list[Card]:
    times = finish(plan)
    if times is None or plan.forecast is None:
        return []
    calendar = plan.calendar if plan.follows_calendar else Calendar()
    ahead = (
        f for f in calendar.freezes if f.end > plan.forecast.start and f.start < times.everyone
    )
    notes = [
        *([f"The fleet's window is {calendar.window}."] if calendar.window != ALWAYS else ()),
        *(f"There is a freeze {freeze}." for freeze in ahead),
        f"If it is approved at {moment(plan.forecast.start)}, its steps start at "
        f"{moment(times.start)} and end at about {moment(times.rollout)}.",
    ]
    tenants: dict[Window, set[str]] = defaultdict(set)
    for move in (move for move in plan.moves if move.scheduled):
        tenants[plan.calendar.window_of(move.account)].add(move.tenant)

    def line(window: Window) -> Line:
        own, names = Calendar(window, calendar.freezes), sorted(tenants[window])
        tag = Tag(f"scheduled for {moment(own.next_period(times.rollout).start)}")
        return Line(f"{abbreviate(names)}: {window}", tags=(tag,), folded=several(names))

    lines = first_lines(list(tenants), limit, line)
    return [Card(f"Finishes at about {moment(times.everyone)}", notes=tuple(notes), lines=lines)]
