"""Reports the fleet's approved window and freezes, as they stand at one time."""

from math import inf

from tenantry.model.calendar import ALWAYS, Calendar, Freeze
from tenantry.report.outline import Card, Json, Section, Tone, first_cards
from tenantry.words import moment, timestamp


def calendar_document(calendar: Calendar, now: float) -> Json:
    period, freeze = calendar.next_period(now), calendar.freeze_at(now)
    return {
        "window": None if calendar.window == ALWAYS else str(calendar.window),
        "freeze": freeze and _freeze_document(freeze),
        "freezes": list(map(_freeze_document, _remaining(calendar, now))),
        "open": period.start <= now,
        "opens_at": timestamp(period.start) if period.start > now else None,
        "closes_at": timestamp(period.end) if period.end < inf else None,
    }


def calendar_section(calendar: Calendar, now: float, limit: int) -> Section | None:
    def card(freeze: Freeze) -> Card:
        if freeze.covers(now):
            return Card(f"A freeze is in force {freeze}.", tone=Tone.WARN)
        return Card(f"There will be a freeze {freeze}.")

    cards = first_cards(_remaining(calendar, now), limit, card)
    if calendar.window != ALWAYS:
        cards += (Card(f"The fleet's window is {calendar.window}."),)
    if not cards:
        return None
    start, end = calendar.next_period(now)
    if start > now:
        aside = f"updates wait until {moment(start)}"
    else:
        aside = f"updates may start until {moment(end)}" if end < inf else ""
    return Section("calendar", "Window and freezes", cards, aside)


def _remaining(calendar: Calendar, now: float) -> list[Freeze]:
    return sorted((each for each in calendar.freezes if each.end > now), key=lambda f: f.start)


def _freeze_document(freeze: Freeze) -> Json:
    times = {"starts_at": timestamp(freeze.start), "ends_at": timestamp(freeze.end)}
    return times | {"reason": freeze.reason or None}
