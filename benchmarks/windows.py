#!/usr/bin/env python3
"""Ships a release through windows in ten time zones, across a change of daylight saving."""

import argparse
import gc
import sys
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from zoneinfo import ZoneInfo

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tenantry.emulator.simulation import Simulation
from tenantry.model.calendar import DAYS, Window
from tenantry.model.settings import Wave
from tenantry.plan.finish import finish
from tenantry.words import duration
from tenantry.workflows.wake import wake

from tests.rollout.world import World, account, percent, shop

ZONES = (
    *("Europe/Berlin", "Europe/London", "America/New_York", "America/Los_Angeles", "Asia/Tokyo"),
    *("Australia/Sydney", "Asia/Kolkata", "America/Sao_Paulo", "Pacific/Auckland", "Africa/Cairo"),
)
FLEET_WINDOW = Window(DAYS[:4], 8 * 60, 8 * 60, "Europe/Berlin")
# A Thursday. Europe's clocks go forward on the 28th, and Sydney's and Auckland's back a week later.
START = datetime(2027, 3, 25, 11, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class Measured:
    updated: int
    outside: int  # updates that began outside their tenant's window
    builds: int
    idle_builds: int  # that began no update
    longest_idle: float  # of the times in which a build ran, and no window of its work was open
    build_seconds: float
    seconds: float
    forecast_error: float  # as a share of `seconds`
    steps_error: float  # the same, for the waves alone
    clock_changes: int  # zones whose offset changed on the way


def own_window(number):
    """Each differs from the others. Some span midnight, and some the hour of a clock change."""
    turn = number // len(ZONES)
    start = (22 * 60 + 75 * (turn // 7) + 130 * (turn % 3)) % 1440
    return Window((DAYS[(6 + turn) % 7],), start, 180, ZONES[number % len(ZONES)])


def is_inside(window, at):
    """Asks the zone's wall clock, and none of the code that is measured."""
    wall = datetime.fromtimestamp(at, ZoneInfo(window.timezone)).replace(tzinfo=None)
    midnight = wall.replace(hour=0, minute=0, second=0, microsecond=0)
    opened = (midnight + timedelta(days=-back, minutes=window.start) for back in (0, 1))
    return any(
        DAYS[each.weekday()] in window.days
        and each <= wall < each + timedelta(minutes=window.minutes)
        for each in opened
    )


def measure(tenants, windows, own=None):
    waves = (Wave("canary", bake_seconds=1800), Wave("early", percent(5), bake_seconds=3600))
    world = World(
        tenants,
        waves=waves,
        window=FLEET_WINDOW,
        max_concurrent=percent(1),
        simulation=partial(Simulation, start=START),
    )
    for number in range(own or windows):
        world.edit(f"t{number + 1}", window=own_window(number % windows))
    clock, release = world.sim.clock, shop(2)
    plan = world.plan(release)
    forecast, began = finish(plan), clock.now()
    results = [world.carry_out_through_pipeline(plan, release)]
    builds = [(began, clock.now())]
    for started in world.sim.wakes.builds():
        results += wake(world.context())
        builds.append((started, clock.now()))

    window_of = {account(t.name): t.window or FLEET_WINDOW for t in world.tenants.values()}
    visits = [v for each in world.sim.stack_set.operations for v in each.visits if v.started]
    visits = [visit for visit in visits if visit.account in window_of]
    work = [{window_of[v.account] for v in visits if a <= v.started <= b} for a, b in builds]
    closed_minutes = (
        sum(not any(is_inside(w, at) for w in used) for at in range(int(a), int(b), 60))
        for (a, b), used in zip(builds, work, strict=True)
    )
    ended = max(visit.ended for visit in visits)
    proven = next(each.rollout.ended for each in results if each.outcome == "complete")
    offsets = [
        {datetime.fromtimestamp(at, ZoneInfo(zone)).utcoffset() for at in (began, ended)}
        for zone in ZONES
    ]
    return Measured(
        updated=len(world.on(release)),
        outside=sum(not is_inside(window_of[visit.account], visit.started) for visit in visits),
        builds=len(builds),
        idle_builds=sum(not used for used in work),
        longest_idle=60 * max(closed_minutes),
        build_seconds=sum(end - start for start, end in builds),
        seconds=ended - began,
        forecast_error=(forecast.everyone - ended) / (ended - began),
        steps_error=(forecast.rollout - proven) / (proven - began),
        clock_changes=sum(len(each) > 1 for each in offsets),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, default=6000)
    parser.add_argument("--windows", type=int, default=200)
    parser.add_argument("--own", type=int, help="tenants that have one; default: one for each")
    gc.set_threshold(200_000, 2, 2)  # or each collection walks the simulated fleet
    given, started = parser.parse_args(), time.process_time()
    found = measure(given.tenants, given.windows, given.own)
    print(
        f"{found.updated:,} of {given.tenants:,} tenants updated, {found.outside} outside their "
        f"windows, in {duration(found.seconds)}. Clocks changed in {found.clock_changes} zones.\n"
        f"{found.builds} builds ran for {duration(found.build_seconds)}, {found.idle_builds} for "
        f"nothing, and at most {duration(found.longest_idle)} outside their windows.\n"
        f"The forecast was off by {found.forecast_error:+.2%}, and by {found.steps_error:+.2%} for "
        f"the waves.\nIt took {time.process_time() - started:.0f} s of CPU time."
    )
