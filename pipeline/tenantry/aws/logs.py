"""Reads functions' log events from CloudWatch Logs, once or as they arrive."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tenantry.aws.session import Api, AwsError
from tenantry.model.deployed import LogEvent, LogSource

LATE_SECONDS = 30  # an event can be found this long after its timestamp
GROUPS_PER_POLL = 8  # AWS reads one group in a call, and allows only a few calls a second
ACTIVE_SECONDS = 120
ACTIVE_WEIGHT = 20


def read_events(logs: Api, sharing: Sequence[LogSource], since: float) -> list[LogEvent]:
    """Returns the events of functions that share one log group, oldest first."""
    found = logs.items(
        "filter_log_events", "events", logGroupName=sharing[0].group, startTime=int(since * 1000)
    )
    try:
        return [
            LogEvent(each["timestamp"] / 1000, source.service, source.function, each["message"])
            for each in found
            if (source := _writer(sharing, each["logStreamName"]))
        ]
    except AwsError as error:
        if error.code != "ResourceNotFoundException":  # Lambda makes it at the first call
            raise
        return []


def _writer(sharing: Sequence[LogSource], stream: str) -> LogSource | None:
    """Finds whose stream this is. Outside a function's default group, it has the name in it."""
    named = (each for each in sharing if f"/{each.physical_id}[" in stream)
    owning = (each for each in sharing if each.group == f"/aws/lambda/{each.physical_id}")
    return next(named, None) or (next(owning, None) if "/[" in stream else None)


@dataclass
class _Cursor:
    read_at: float
    active_at: float = 0
    seen: Counter[LogEvent] = field(default_factory=Counter)

    def urgency(self, now: float) -> float:
        is_active = now - self.active_at < ACTIVE_SECONDS
        return (now - self.read_at) * (ACTIVE_WEIGHT if is_active else 1)


class LogTail:
    """Follows any number of functions, and reads the ones in use more often than the others.

    One thread may poll while another calls `follow`.
    """

    def __init__(self, logs: Api, since: float) -> None:
        self._logs = logs
        self._since = since
        self._groups: dict[str, list[LogSource]] = {}
        self._cursors: dict[str, _Cursor] = defaultdict(lambda: _Cursor(since))

    def follow(self, sources: Iterable[LogSource], active: Iterable[LogSource] = ()) -> None:
        """Sets the functions to follow. `active` are those that are likely to be called soon."""
        groups = defaultdict(list)
        for source in sources:
            groups[source.group].append(source)
        self._groups = groups
        for source in active:
            self._cursors[source.group].active_at = self._logs.clock.now()

    def poll(self) -> list[LogEvent]:
        """Returns new events from the groups that are most due."""
        now, groups = self._logs.clock.now(), self._groups
        due = sorted(groups, key=lambda group: -self._cursors[group].urgency(now))
        found = [each for group in due[:GROUPS_PER_POLL] for each in self._read(groups[group])]
        return sorted(found, key=lambda event: event.time)

    def _read(self, sharing: Sequence[LogSource]) -> list[LogEvent]:
        cursor, now = self._cursors[sharing[0].group], self._logs.clock.now()
        events = read_events(self._logs, sharing, max(cursor.read_at - LATE_SECONDS, self._since))
        # Counted, because a function can print the same line twice in a millisecond.
        seen: Counter[LogEvent] = Counter()
        new = []
        for event in events:
            seen[event] += 1
            if seen[event] > cursor.seen[event]:
                new.append(event)
        cursor.read_at, cursor.seen = now, seen
        if new:
            cursor.active_at = now
        return new
