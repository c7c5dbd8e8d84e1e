"""When tenants may start to update: weekly windows, and freezes. Times are seconds since 1970."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from math import floor, inf
from typing import NamedTuple
from zoneinfo import ZoneInfo

DAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
DAY_MINUTES, DAY_SECONDS = 1440, 86_400
# An operation is stopped this long before a window closes, since polling and the stop take time.
STOP_SECONDS = 120


@dataclass(frozen=True)
class Window:
    """Open whenever the clocks of its zone show one of its times, however they got there.

    Hours that daylight saving skips do not happen that day, and repeated ones happen twice.
    """

    days: tuple[str, ...] = DAYS  # on which it opens; it may close on the next
    start: int = 0  # in minutes after midnight
    minutes: int = DAY_MINUTES
    timezone: str = "UTC"

    def __str__(self) -> str:
        end = (self.start + self.minutes - 1) % DAY_MINUTES + 1
        hours = "-".join(f"{each // 60:02d}:{each % 60:02d}" for each in (self.start, end))
        return f"{'daily' if self.days == DAYS else ', '.join(self.days)} {hours} {self.timezone}"

    def is_open(self, at: float) -> bool:
        local = self._local(at)
        return self._has(local.weekday() * DAY_MINUTES + local.hour * 60 + local.minute)

    def next_change(self, at: float) -> float:
        """Returns a later time, before which it neither opens nor closes."""
        if self.days == DAYS and self.minutes == DAY_MINUTES:
            return inf
        local, second = self._local(at), floor(at)
        elapsed = local.hour * 3600 + local.minute * 60 + local.second
        edges = (self.start, self.start + self.minutes)
        ahead = min((edge * 60 - elapsed) % DAY_SECONDS or DAY_SECONDS for edge in edges)
        # The clocks may change on the way there.
        return second + bisect_left(
            range(ahead),
            True,
            key=lambda n: self._local(second + n).utcoffset() != local.utcoffset(),
        )

    def is_within(self, other: "Window") -> bool:
        """Tells whether it is surely closed whenever the other is."""
        if other.next_change(0) == inf:
            return True
        opens = (DAYS.index(day) * DAY_MINUTES + self.start for day in self.days)
        own = (first + minute for first in opens for minute in range(self.minutes))
        return self.timezone == other.timezone and all(map(other._has, own))

    def _has(self, minute_of_week: int) -> bool:
        day, minute = divmod(minute_of_week - self.start, DAY_MINUTES)
        return minute < self.minutes and DAYS[day % 7] in self.days

    def _local(self, at: float) -> datetime:
        return datetime.fromtimestamp(floor(at), ZoneInfo(self.timezone))


ALWAYS = Window()


@dataclass(frozen=True)
class Freeze:
    start: float
    end: float  # the first moment after it
    reason: str = ""
    timezone: str = "UTC"  # in which its times are shown

    def __str__(self) -> str:
        zone = ZoneInfo(self.timezone)
        start, end = (datetime.fromtimestamp(at, zone) for at in (self.start, self.end))
        reason = f" ({self.reason})" if self.reason else ""
        return f"from {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M} {self.timezone}{reason}"

    def covers(self, at: float) -> bool:
        return self.start <= at < self.end


class Period(NamedTuple):
    """A stretch of time in which tenants may start to update."""

    start: float
    end: float = inf


@dataclass(frozen=True)
class Calendar:
    """A fleet's window and freezes, and its tenants' own windows."""

    window: Window = ALWAYS
    freezes: tuple[Freeze, ...] = ()
    tenants: Mapping[str, Window] = field(default_factory=dict)  # by account

    def __bool__(self) -> bool:
        return self != Calendar()

    def window_of(self, account: str | None) -> Window:
        """Returns the tenant's own window, which takes the place of the fleet's, or else that."""
        return self.tenants.get(account or "", self.window)

    def next_period(self, at: float, account: str | None = None) -> Period:
        """Returns what is left of the present period, or else the next one.

        It ends early enough for an operation to be stopped in time.
        """
        window = self.window_of(account)
        margin = min(STOP_SECONDS, window.minutes * 60 / 4)
        while True:
            if freeze := self.freeze_at(at):
                at = freeze.end
            elif not window.is_open(at):
                at = window.next_change(at)
            elif (end := self._closing(window, at)) - margin > at:
                return Period(at, end - margin)
            else:
                at = end

    def allows(self, at: float, account: str) -> bool:
        """Tells whether the tenant may start to update then."""
        return self.next_period(at, account).start <= at

    def freeze_at(self, at: float) -> Freeze | None:
        return next((freeze for freeze in self.freezes if freeze.covers(at)), None)

    def _closing(self, window: Window, at: float) -> float:
        frozen = min((freeze.start for freeze in self.freezes if freeze.start > at), default=inf)
        while at < frozen and window.is_open(at):
            at = window.next_change(at)
        return min(at, frozen)
