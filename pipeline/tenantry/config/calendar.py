"""Describes and reads windows and freezes."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from tenantry.config.shapes import (
    FileReader,
    InvalidValue,
    Key,
    ListOf,
    Record,
    Scalar,
    matching,
    quoted,
)
from tenantry.config.values import NON_EMPTY
from tenantry.config.zones import TIME_ZONE, check_zone
from tenantry.model.calendar import DAY_MINUTES, DAYS, Freeze, Window

DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
SHORTEST_MINUTES = 15
CLOCK = "([01]?[0-9]|2[0-3]):[0-5][0-9]"
HOURS_PATTERN = f"{CLOCK} ?[-\N{EN DASH}] ?({CLOCK}|24:00)"
TIME_PATTERN = r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9:.]+(Z|[+-][0-9:]+)?)?"


def _day(text: str) -> str:
    if text.lower() not in (*DAYS, *DAY_NAMES):
        fix = f"List each day by itself, as in [mon, tue]. Use {', '.join(DAYS)}."
        raise InvalidValue(f"cannot be {quoted(text)}", fix)
    return text[:3].lower()


def _hours(text: str) -> tuple[int, int]:
    """Returns the start and the length, in minutes."""
    start, end = (int(h) * 60 + int(m) for h, m in re.findall("([0-9]+):([0-9]+)", text))
    if start == end:
        fix = 'Give it a later end. For whole days, write "00:00-24:00" or leave the hours out.'
        raise InvalidValue("ends when it begins, so the window would never open", fix)
    return start, (end - start) % DAY_MINUTES or DAY_MINUTES


def _window(
    days: tuple[str, ...] = DAYS, hours: tuple[int, int] = (0, DAY_MINUTES), timezone: str = "UTC"
) -> Window:
    return Window(tuple(day for day in DAYS if day in days), *hours, timezone)


def check_window(window: Window | None, path: str, reader: FileReader) -> None:
    if window:
        check_zone(window.timezone, f"{path}.timezone", reader)
    if window and window.minutes < SHORTEST_MINUTES:
        reader.findings.warn(
            reader.at(f"{path}.hours"),
            "This window may be over before AWS has started the build that would use it.",
            f"Make it at least {SHORTEST_MINUTES} minutes long.",
        )


def _time(text: str) -> date | datetime:
    if not text.startswith("2"):
        fix = "Correct the year. For a freeze with no end in sight, write `until: 2999-12-31`."
        raise InvalidValue(f"cannot be {quoted(text)}: the year must be from 2000 to 2999", fix)
    return (datetime if ":" in text else date).fromisoformat(text)


@dataclass(frozen=True)
class WrittenFreeze:
    """A freeze as its file has it. Its zone may be that of the fleet's window."""

    keys: dict[str, Any]

    def resolved(self, default_zone: str) -> Freeze:
        zone = self.keys.get("timezone", default_zone)
        start = _instant(self.keys["from"], zone, timedelta(), min)
        end = _instant(self.keys["until"], zone, timedelta(days=1), max)
        return Freeze(start, end, self.keys.get("reason", ""), zone)


def _instant(written: date, zone: str, after: timedelta, choose: Callable[..., float]) -> float:
    """A date stands for the midnight `after` its start. A repeated time is read in the safe way."""
    at = written if isinstance(written, datetime) else datetime.combine(written + after, time())
    at = at if at.tzinfo else at.replace(tzinfo=ZoneInfo(zone))
    return choose(at.replace(fold=fold).timestamp() for fold in (0, 1))


TIME = matching(
    TIME_PATTERN, "a date such as 2026-12-20, or a time such as 2026-12-20 18:00", _time
)

WINDOW = Record(
    {
        "days": Key(
            ListOf(Scalar(_day, {"enum": list(DAYS)}), at_least_one=True),
            "The days on which it opens. Default: every day.",
        ),
        "hours": Key(
            matching(HOURS_PATTERN, 'two times such as "08:00-16:00" or "22:00-02:00"', _hours),
            "When it opens and closes, which may be on the next day. Default: the whole day.",
        ),
        "timezone": Key(TIME_ZONE, "An IANA name, such as Europe/Berlin. Default: UTC."),
    },
    _window,
)

FREEZE = Record(
    {
        "from": Key(TIME, "Its first day, or the time at which it begins.", required=True),
        "until": Key(TIME, "Its last day, or the time at which it ends.", required=True),
        "reason": Key(NON_EMPTY, "What a blocked plan says."),
        "timezone": Key(TIME_ZONE, "Default: that of the fleet's window, or else UTC."),
    },
    lambda **keys: WrittenFreeze(keys),
)
