#!/usr/bin/env python3
"""Time reading, checking and editing the reference monorepo's tenant files."""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from make_fleet import make_fleet
from tenantry.config.roster import load_roster


def measure(tenants: int, runs: int) -> tuple[float, float]:
    """The wall and CPU seconds of the fastest run."""
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        make_fleet(root, services=0, tenants=tenants)
        timings = []
        for _ in range(runs):
            wall, cpu = time.perf_counter(), time.process_time()
            assert len(load_roster(root, root / "pipeline/fleet.yaml").tenants) == tenants
            timings.append((time.perf_counter() - wall, time.process_time() - cpu))
        return min(timings)


def measure_commands(tenants: int, runs: int) -> None:
    """Whole commands, with Python's start and the 20 services."""
    with tempfile.TemporaryDirectory() as folder:
        make_fleet(Path(folder), tenants=tenants)
        days = itertools.count(1)  # so that every run changes every selected file
        edits = (f"tenant set RetentionDays={{days}} --share {share}" for share in ("10%", "100%"))
        for command in ("validate", "tenant list", "tenant list --json", *edits):
            timings = []
            for _ in range(runs):
                started, cpu = time.perf_counter(), sum(os.times()[2:4])  # of child processes
                arguments = command.format(days=next(days)).split()
                line = [sys.executable, "-m", "tenantry", *arguments]
                subprocess.run(line, cwd=folder, check=True, capture_output=True)
                timings.append((time.perf_counter() - started, sum(os.times()[2:4]) - cpu))
            wall, cpu = min(timings)
            print(f"{tenants:,} tenants: {wall:.2f} s, {cpu:.2f} s of CPU for `tenantry {command}`")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tenants", type=int, nargs="+", default=[6000, 60_000])
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    for size in arguments.tenants:
        wall, cpu = measure(size, arguments.runs)
        print(f"{size:,} tenants: {wall:.2f} s, {cpu:.2f} s of CPU, {1e6 * cpu / size:.0f} µs each")
    measure_commands(arguments.tenants[0], arguments.runs)
