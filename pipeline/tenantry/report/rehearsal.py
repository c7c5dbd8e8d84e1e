"""What a rehearsal found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from tenantry.model.outcome import RolloutResult
from tenantry.model.plan import Plan, StepKind
from tenantry.model.records import Outcome
from tenantry.plan.finish import forecast_seconds
from tenantry.words import count, duration

if TYPE_CHECKING:
    from rich.console import RenderableType


@dataclass(frozen=True)
class RehearsalResult:
    plan: Plan
    rollout_result: RolloutResult | None  # None: there was nothing to do
    on_new_release: int
    ever_touched: int
    simulated_seconds: float
    stackset_calls: int
    all_calls: int

    @property
    def outcome(self) -> Outcome:
        return self.rollout_result.outcome if self.rollout_result else Outcome.COMPLETE


def exposure(plan: Plan) -> int:
    """The most tenants that a release reaches if it deploys everywhere and is unhealthy."""
    return next((step.tenants for step in plan.steps if step.kind is StepKind.WAVE), 0)


def document(result: RehearsalResult) -> dict[str, object]:
    return (result.rollout_result.document() if result.rollout_result else {}) | {
        "outcome": result.outcome,
        "on_new_release": result.on_new_release,
        "ever_touched": result.ever_touched,
        "simulated_seconds": round(result.simulated_seconds, 1),
        "forecast_seconds": round(forecast_seconds(result.plan), 1),
        "stackset_calls": result.stackset_calls,
        "api_calls": result.all_calls,
        "bad_release_reaches": exposure(result.plan),
    }


def terminal(result: RehearsalResult) -> "RenderableType":
    from rich.console import Group

    from tenantry.report.console import timeline

    if result.rollout_result is None:
        return "Nothing to roll out."
    lines = [
        *result.rollout_result.lines(),
        f"It took {duration(result.simulated_seconds)}; the plan forecast "
        f"{duration(forecast_seconds(result.plan))}.",
        f"It touched {count(result.ever_touched, 'tenant')}, and {result.on_new_release:,} "
        "ended on the new release.",
        f"It made {result.all_calls:,} API calls, {result.stackset_calls:,} of them to StackSets.",
        f"A release that is bad everywhere reaches {count(exposure(result.plan), 'tenant')}.",
    ]
    return Group("\n".join(lines), "", timeline(result.rollout_result.rollout.timeline))
