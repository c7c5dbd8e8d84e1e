"""Works out how many accounts go at once, and so how long operations take."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import ceil

from tenantry.model.plan import EXPEDITED_LABEL, Notice, Plan
from tenantry.model.records import InstanceKey, State
from tenantry.model.selftest import AT_ONCE, OVERLAP, STARTED, ProbeResult
from tenantry.model.settings import RolloutSettings

ASSUMED_TENANT_SECONDS = 300
MOST_OVERLAPPING = 200  # operations that are started together


def expedited(plan: Plan) -> Plan:
    """Returns the plan as it will go without its bakes. This copy is only for showing."""
    steps = (replace(s, seconds=s.seconds - s.bake_seconds, bake_seconds=0) for s in plan.steps)
    overridden = (Notice(f"Overridden: {b.message}") for b in plan.blockers if b.expeditable)
    return replace(
        plan,
        steps=tuple(steps),
        blockers=tuple(blocker for blocker in plan.blockers if not blocker.expeditable),
        warnings=(*overridden, *plan.warnings),
        labels=(*plan.labels, EXPEDITED_LABEL),
    )


@dataclass(frozen=True)
class Overlap:
    """How many operations `selftest` started together, and how many of them ran at once."""

    started: int
    at_once: int

    @staticmethod
    def measured(probes: Mapping[str, ProbeResult]) -> "Overlap | None":
        figures = probes[OVERLAP].figures if OVERLAP in probes else None
        return Overlap(int(figures[STARTED]), int(figures[AT_ONCE])) if figures else None

    @property
    def limit(self) -> int:
        """Returns AWS's limit if an operation had to wait, and otherwise our own."""
        return self.at_once if self.at_once < self.started else MOST_OVERLAPPING


@dataclass(frozen=True)
class Pace:
    settings: RolloutSettings
    fleet_size: int
    tenant_seconds: float = ASSUMED_TENANT_SECONDS
    overlap: Overlap | None = None

    @property
    def concurrency(self) -> int:
        # A count, because AWS would take a percentage of each operation's own few accounts.
        return max(self.settings.max_concurrent.of(self.fleet_size), 1)

    def window(self, tolerance: int | None) -> int:
        """Returns how many run at once. Strict mode never risks more failures than it tolerates."""
        strict = tolerance is not None and self.settings.concurrency_mode == "strict"
        return min(self.concurrency, (tolerance or 0) + 1) if strict else self.concurrency

    def updating(self, keys: Iterable[InstanceKey], tolerance: int | None = None) -> float:
        sizes = Counter(key.region for key in keys).values()
        return self._in_regions([ceil(size / self.window(tolerance)) for size in sizes])

    def fanning_out(self, keys: Iterable[InstanceKey]) -> float:
        """Forecasts the pipeline's action, whose percentages AWS applies to each region."""
        rounds = []
        for size in Counter(key.region for key in keys).values():
            region = Pace(self.settings, size)
            rounds.append(ceil(size / region.window(self.settings.failure_tolerance.of(size))))
        return self._in_regions(rounds)

    def overriding(self, targets: Mapping[InstanceKey, State], at_once: int) -> float:
        """Forecasts an operation for each list of overrides, if AWS runs this many at once."""
        lists = Counter((p.region, *sorted(s.overrides.items())) for p, s in targets.items())
        serial = sum(ceil(size / self.concurrency) for size in lists.values())
        overlapped = max(ceil(len(targets) / self.concurrency), ceil(serial / at_once))
        return min(serial, overlapped) * self.tenant_seconds

    def _in_regions(self, rounds: list[int]) -> float:
        parallel = self.settings.region_concurrency == "parallel"
        return (max(rounds, default=0) if parallel else sum(rounds)) * self.tenant_seconds
