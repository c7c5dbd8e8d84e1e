"""Finds the pipeline's runs that wait for their turn, and what each of them waits for."""

from collections.abc import Sequence
from itertools import starmap

from tenantry.aws.pipeline import BUILD, GATE, ActionRun, Pipeline
from tenantry.aws.session import Aws
from tenantry.git import commit_of_revision
from tenantry.model.records import Rollout
from tenantry.report.fleet.queue import Awaited, QueuedRun
from tenantry.state.lock import Lock

WAY_THROUGH = (
    "To finish that rollout without its bakes, run `tenantry expedite --reason TEXT`. "
    "To end it where it is, without a rollback, run `tenantry supersede`."
)


def other_runs(aws: Aws, rollout: Rollout) -> list[str]:
    """Returns the runs that may bring the next plan: those queued, and those past Gate."""
    return [run.id for run in Pipeline(aws).running() if run.id != rollout.execution]


def read_queue(aws: Aws, rollout: Rollout | None) -> tuple[QueuedRun, ...]:
    """Returns the runs that have not passed Gate, oldest first. `rollout` is the open one."""
    pipeline, queued = Pipeline(aws), []
    runs = pipeline.running()
    for index, run in enumerate(runs):
        actions = pipeline.actions(run.id)
        if not any(each.action == GATE and each.status == "Succeeded" for each in actions):
            commits = tuple(starmap(commit_of_revision, run.revisions))
            obstacle = _obstacle(aws, actions, rollout, [each.id for each in runs[:index]])
            queued.append(QueuedRun(run.id, run.started, commits, *obstacle))
    return tuple(queued)


def _obstacle(
    aws: Aws, actions: Sequence[ActionRun], rollout: Rollout | None, earlier: Sequence[str]
) -> tuple[Awaited, str, str]:
    """Returns what a run waits for, a sentence that says so, and the way through."""
    lease = Lock(aws, "status").current()
    is_rolling_out = rollout is not None and (lease is not None or rollout.execution in earlier)
    is_ending = rollout is not None and bool(rollout.failure or rollout.outcome)
    fix = WAY_THROUGH if is_rolling_out and not is_ending else ""
    if not any(each.action == BUILD and each.status == "Succeeded" for each in actions):
        return Awaited.BUILD, "It has yet to be built and tested.", fix
    if rollout and is_rolling_out:
        ending = (
            ", which is rolling back" if rollout.going_back else ", which is ending" * is_ending
        )
        message = f"It waits for the rollout of release {rollout.release[:8]}{ending}."
        return Awaited.ROLLOUT, message, fix
    if earlier:
        return Awaited.RUN, f"It waits for the earlier run {earlier[-1]}.", ""
    if lease:
        return Awaited.LOCK, f"It waits for {lease.purpose} to release the fleet.", ""
    return Awaited.GATE, "It is next, once Gate has found the stack set idle.", ""
