"""Simulates the schedule and the event that start the wake step. It runs no build itself."""

from collections.abc import Callable, Iterator

from tenantry.emulator.simulation.clients import ApiCall
from tenantry.emulator.simulation.clock import SimulatedClock
from tenantry.emulator.stacksets.shapes import ApiError, Shape

DELAY_SECONDS = 90  # a schedule may fire a minute late, and a build must be provisioned


class SimulatedWakes:
    def __init__(self, clock: SimulatedClock) -> None:
        self._clock = clock
        self._schedule: tuple[float, float] | None = None  # when it fires next, and how often
        self._events: list[float] = []
        self.scheduler: dict[str, Callable[[ApiCall], Shape]] = {
            "CreateSchedule": self._create,
            "UpdateSchedule": self._update,
            "DeleteSchedule": self._delete,
        }
        self.events = {"PutEvents": self._put_events}

    @property
    def next(self) -> float | None:
        """When the next build would start."""
        times = [*self._events, *(self._schedule or ())[:1]]
        return min(times) + DELAY_SECONDS if times else None

    def builds(self, until: float = float("inf")) -> Iterator[float]:
        """Sleeps until each build would start. The caller then runs the step, or not."""
        while (at := self.next) is not None and at <= until:
            self._clock.sleep(at - self._clock.now())
            fired = self._clock.now() - DELAY_SECONDS + 1e-3
            self._events = [sent for sent in self._events if sent > fired]
            if self._schedule and self._schedule[0] <= fired:
                first, every = self._schedule
                self._schedule = first + ((fired - first) // every + 1) * every, every
            yield self._clock.now()

    def _create(self, call: ApiCall) -> Shape:
        if self._schedule:
            raise ApiError("ConflictException", "The schedule already exists.")
        minutes = int(call.request["ScheduleExpression"].removeprefix("rate(").split()[0])
        self._schedule = call.request["StartDate"].timestamp(), minutes * 60
        return {"ScheduleArn": call.request["Name"]}

    def _update(self, call: ApiCall) -> Shape:
        self._delete(call)
        return self._create(call)

    def _delete(self, call: ApiCall) -> Shape:
        if self._schedule is None:
            raise ApiError("ResourceNotFoundException", "The schedule does not exist.")
        self._schedule = None
        return {}

    def _put_events(self, call: ApiCall) -> Shape:
        self._events.append(self._clock.now())
        return {"FailedEntryCount": 0, "Entries": [{}]}
