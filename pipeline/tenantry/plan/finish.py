"""Forecasts the date and time at which a plan is through, given its windows and freezes."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import groupby
from math import ceil, inf

from tenantry.model.calendar import Calendar, Window
from tenantry.model.plan import Move, Plan
from tenantry.plan.forecast import Pace


@dataclass(frozen=True)
class Finish:
    start: float  # of the first step that waits for the window
    rollout: float  # of its steps, if each confirmation comes at once
    everyone: float  # with the tenants that have windows of their own


def starting_at(plan: Plan, now: float) -> Plan:
    """Returns a stored plan with its forecast counted from now. That leaves its digest alone."""
    return replace(plan, forecast=plan.forecast and replace(plan.forecast, start=now))


def finish(plan: Plan) -> Finish | None:
    """Returns None if the plan has no forecast. Nobody can tell how long a repair takes."""
    if plan.forecast is None or plan.is_maintenance or not plan.moves:
        return None
    pace = Pace(plan.settings, plan.fleet_size, plan.forecast.tenant_seconds)
    calendar = plan.calendar if plan.follows_calendar else Calendar()
    at, starts = plan.forecast.start, []
    for step in plan.steps:
        if work := step.seconds - step.bake_seconds:
            starts.append(calendar.next_period(at).start)
            at = _after(work, at, calendar, pace)
        at += step.bake_seconds
    waiting: dict[Window, list[Move]] = defaultdict(list)
    for move in (move for move in plan.moves if move.scheduled):
        waiting[plan.calendar.window_of(move.account)].append(move)
    own = (
        _after(_seconds(moves, pace), at, Calendar(window, calendar.freezes), pace)
        for window, moves in waiting.items()
    )
    return Finish(min(starts, default=plan.forecast.start), at, max(own, default=at))


def forecast_seconds(plan: Plan) -> float:
    """Returns how long it is until every tenant has the change, with the waits for windows."""
    times = finish(plan)
    return times.everyone - plan.forecast.start if times and plan.forecast else plan.seconds


def _seconds(moves: list[Move], pace: Pace) -> float:
    updates = max(len(list(groupby(move.stops))) - 1 for move in moves)
    return updates * pace.updating(move.key for move in moves)


def _after(work: float, at: float, calendar: Calendar, pace: Pace) -> float:
    """Returns when work ends that begins at `at`. Tenants that start in a period finish past it."""
    each = pace.tenant_seconds
    while True:
        start, end = calendar.next_period(at)
        possible = inf if end == inf else ceil((end - start) / each) * each
        if work <= possible:
            return start + work
        work, at = work - possible, start + possible
