"""Schedules a stack set's operations, and the instances within each.

Nothing polls: each instance that finishes starts the next.
"""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

from tenantry.emulator.stacksets.context import ModelContext, StackJob, StackJobResult
from tenantry.emulator.stacksets.definition import build_definition
from tenantry.emulator.stacksets.faults import stable_random
from tenantry.emulator.stacksets.instances import InstanceUpdater
from tenantry.emulator.stacksets.shapes import ApiError, Shape
from tenantry.emulator.stacksets.state import (
    AccountRegion,
    EmulatedInstance,
    EmulatedOperation,
    EmulatedStackSet,
    InstanceResult,
    OperationKind,
    RegionProgress,
)

OVER_TOLERANCE = "Cancelled since failure tolerance has exceeded"
STOPPED = "Cancelled since the operation was stopped"
MAX_CONCURRENT_INSTANCES = 10_000  # instances in one region


class OperationEngine:
    """Queues, starts, stops and ends the operations of one stack set."""

    def __init__(self, context: ModelContext, stack_set: EmulatedStackSet) -> None:
        self.context = context
        self.stack_set = stack_set
        self._queue = OperationQueue()
        self._runners: dict[str, OperationRunner] = {}

    def submit(self, operation: EmulatedOperation) -> None:
        self.stack_set.operations.append(operation)
        self.stack_set.by_id[operation.id] = operation
        self.stack_set.unfinished += 1
        if self._join(operation):
            self._begin(operation)

    def resume(self) -> None:
        """Continues from saved records. An instance that was running is started again."""
        waiting = [o for o in self.stack_set.operations if o.ended is None]
        for operation, may_start in [(o, self._join(o)) for o in waiting]:
            if operation.status != "QUEUED":
                self._new_runner(operation).resume()
            elif may_start:
                self._begin(operation)

    def stop(self, operation: EmulatedOperation) -> None:
        if operation.status == "QUEUED" and self.context.switches.queued_operations_stop:
            self._close(operation, "STOPPED")  # it stays queued, so that the order holds
        elif operation.status == "RUNNING":
            operation.status = "STOPPING"
            self._runners[operation.id].cancel(STOPPED)
        elif operation.status != "STOPPING":
            message = f"Operation {operation.id} is {operation.status} and cannot be stopped"
            raise ApiError("InvalidOperationException", message)

    def end(self, operation: EmulatedOperation, status: str) -> None:
        self._close(operation, status)
        del self._runners[operation.id]
        ready = deque(self._queue.leave(operation))
        while ready:
            entry = ready.popleft()
            if entry.ended is None:
                self._begin(entry)
            else:
                ready.extend(self._queue.leave(entry))

    def _join(self, operation: EmulatedOperation) -> bool:
        overlap = self.context.switches.managed_execution_overlaps
        return self._queue.join(operation, overlap and self.stack_set.managed_execution)

    def _close(self, operation: EmulatedOperation, status: str) -> None:
        operation.status, operation.ended = status, self.context.clock.now()
        operation.request.pop("TemplateBody", None)  # a history of templates would be large
        self.stack_set.unfinished -= 1

    def _new_runner(self, operation: EmulatedOperation) -> "OperationRunner":
        runner = self._runners[operation.id] = OperationRunner(self, operation)
        return runner

    def _begin(self, operation: EmulatedOperation) -> None:
        operation.status = "RUNNING"
        try:
            if reason := self.context.faults.operations_fail:
                raise ApiError("ValidationError", reason)
            if operation.kind is OperationKind.UPDATE_SET:
                self._redefine(operation)
            instances = self._instances(operation)
        except ApiError as error:  # the set has changed while the request was queued
            operation.reason, operation.exceeded, instances = error.message, True, []
        self._new_runner(operation).begin(instances)

    def _redefine(self, operation: EmulatedOperation) -> None:
        stack_set, request, switches = self.stack_set, operation.request, self.context.switches
        stack_set.definition = build_definition(
            request, stack_set.definition, stack_set.service_managed, switches
        )
        stack_set.auto_deployment = request.get("AutoDeployment", stack_set.auto_deployment)
        if not request.keys() & {"TemplateBody", "Parameters"}:
            return
        for instance in stack_set.active_instances():
            if instance.status != "INOPERABLE":
                stack_set.mark(instance, "OUTDATED", "PENDING")
                if switches.marking_sets_last_operation:
                    instance.last_operation = operation.id

    def _instances(self, operation: EmulatedOperation) -> list[EmulatedInstance]:
        stack_set, kind = self.stack_set, operation.kind
        if operation.places is None:
            found = list(stack_set.active_instances())
        elif kind in (OperationKind.CREATE, OperationKind.IMPORT):
            found = [stack_set.find(*key) or self._add(*key) for key in operation.places]
        else:
            found = [i for key in operation.places if (i := stack_set.find(*key))]
        if kind is OperationKind.UPDATE_SET:
            found = [instance for instance in found if instance.status != "INOPERABLE"]
        changes = operation.overrides is not None or "Tags" in operation.request
        deploys = kind in (OperationKind.CREATE, OperationKind.UPDATE, OperationKind.UPDATE_SET)
        if self.context.switches.current_instances_skipped and deploys and not changes:
            found = [instance for instance in found if instance.status != "CURRENT"]
        return found

    def _add(self, account: str, region: str) -> EmulatedInstance:
        member = self.context.organization.accounts.get(account)
        unit = member.parent if member and self.stack_set.service_managed else None
        return self.stack_set.add(account, region, unit)


class OperationRunner:
    """Runs one operation, as a sliding window over the accounts of each region."""

    def __init__(self, engine: OperationEngine, operation: EmulatedOperation) -> None:
        self._engine = engine
        self._context = engine.context
        self._operation = operation
        self._updater = InstanceUpdater(engine.context, engine.stack_set, operation)
        self._parallel = operation.preferences.get("RegionConcurrencyType") == "PARALLEL"
        self._limits: dict[str, ConcurrencyLimits] = {}

    def begin(self, instances: list[EmulatedInstance]) -> None:
        operation = self._operation
        regions: dict[str, list[EmulatedInstance]] = {}
        for instance in instances:
            regions.setdefault(instance.region, []).append(instance)
        for region in in_region_order(regions, operation.preferences):
            if not self._context.switches.accounts_in_given_order:
                regions[region].sort(
                    key=lambda instance: stable_random(operation.id, instance.account)
                )
            start = len(operation.visits)
            operation.lanes[region] = RegionProgress(start, start + len(regions[region]), start)
            for position, instance in enumerate(regions[region], start):
                operation.visits.append(
                    InstanceResult(instance.account, region, position, instance.unit)
                )
                operation.index.append("PENDING")
                self._updater.enqueue(instance)
        self.resume()

    def resume(self) -> None:
        operation = self._operation
        for region, progress in operation.lanes.items():
            self._limits[region] = ConcurrencyLimits(
                operation.preferences, progress.end - progress.start
            )
        for _, result in list(operation.index.rows(operation.visits, "RUNNING")(0)):
            self._start_instance(result)
        # Even with nothing to do, an operation ends after its call has returned.
        if not self._fill():
            self._context.clock.at(self._context.soon(), self._advance)

    def cancel(self, reason: str, only: str | None = None) -> None:
        for region, progress in self._operation.lanes.items():
            if only in (None, region):
                for result in self._operation.visits[progress.next : progress.end]:
                    result.ended = self._context.clock.now()
                    self._updater.cancel(self._instance(result), result, reason)
                progress.next = progress.end

    def _fill(self) -> bool:
        """Starts as many instances as the limits allow, and returns whether any is running."""
        busy = False
        for region, progress in self._operation.lanes.items():
            width = self._limits[region].width(progress.failures)
            while progress.next < progress.end and progress.running < width:
                progress.next += 1
                progress.running += 1
                self._start_instance(self._operation.visits[progress.next - 1])
            busy = busy or progress.running > 0
            if busy and not self._parallel:
                break
        return busy

    def _advance(self) -> None:
        if not self._fill():
            operation = self._operation
            status = "FAILED" if operation.exceeded else "SUCCEEDED"
            self._engine.end(operation, "STOPPED" if operation.status == "STOPPING" else status)

    def _start_instance(self, result: InstanceResult) -> None:
        self._operation.mark(result, "RUNNING")
        result.started = self._context.clock.now()
        work = self._updater.start_job(self._instance(result))
        if isinstance(work, StackJob):
            self._context.driver.start(work, partial(self._finish_instance, result))
        else:
            self._context.clock.at(
                self._context.soon(), partial(self._finish_instance, result, work)
            )

    def _finish_instance(self, result: InstanceResult, outcome: StackJobResult) -> None:
        result.ended = self._context.clock.now()
        self._updater.finish_job(self._instance(result), result, outcome)
        progress = self._operation.lanes[result.region]
        progress.running -= 1
        progress.failures += result.status == "FAILED"
        if progress.failures > self._limits[result.region].tolerance:
            self._operation.exceeded = True
            alone = self._parallel and not self._context.switches.failed_region_stops_others
            self.cancel(OVER_TOLERANCE, result.region if alone else None)
        self._advance()

    def _instance(self, result: InstanceResult) -> EmulatedInstance:
        return self._engine.stack_set.by_account[result.account][result.region]


@dataclass(eq=False)
class _QueueEntry:
    operation: EmulatedOperation
    waits_for: int = 0
    followers: list["_QueueEntry"] = field(default_factory=list)
    finished: bool = False


class OperationQueue:
    """Decides which operations may run together under managed execution.

    Two operations conflict if they share an instance, or if one concerns the whole set.
    """

    def __init__(self) -> None:
        self._entries: dict[str, _QueueEntry] = {}
        self._barrier: _QueueEntry | None = None
        self._since_barrier: list[_QueueEntry] = []
        self._last_at: dict[AccountRegion, _QueueEntry] = {}

    def join(self, operation: EmulatedOperation, overlap: bool) -> bool:
        """Adds an operation, and returns whether it may start at once."""
        entry = self._entries[operation.id] = _QueueEntry(operation)
        ahead = [self._barrier]
        if not overlap or operation.kind in (OperationKind.UPDATE_SET, OperationKind.DRIFT):
            ahead += self._since_barrier
            self._barrier, self._since_barrier, self._last_at = entry, [], {}
        else:
            for key in operation.places or ():
                ahead.append(self._last_at.get(key))
                self._last_at[key] = entry
            self._since_barrier.append(entry)
        for other in dict.fromkeys(ahead):
            if other and not other.finished:
                other.followers.append(entry)
                entry.waits_for += 1
        return not entry.waits_for

    def leave(self, operation: EmulatedOperation) -> list[EmulatedOperation]:
        """Removes an operation, and returns those that may now start, oldest first."""
        entry = self._entries.pop(operation.id)
        entry.finished = True
        for follower in entry.followers:
            follower.waits_for -= 1
        return [follower.operation for follower in entry.followers if not follower.waits_for]


class ConcurrencyLimits:
    """How many of a region's instances may run at once, and how many may fail."""

    def __init__(self, preferences: Shape, accounts: int) -> None:
        self.tolerance = _amount(preferences, "FailureTolerance", accounts, 0)
        self.max_concurrent = max(_amount(preferences, "MaxConcurrent", accounts, 1), 1)
        self.strict = preferences.get("ConcurrencyMode") != "SOFT_FAILURE_TOLERANCE"

    def width(self, failures: int) -> int:
        shrunk = self.tolerance + 1 - failures if self.strict else self.max_concurrent
        return min(self.max_concurrent, shrunk, MAX_CONCURRENT_INSTANCES)


def in_region_order(regions: Iterable[str], preferences: Shape) -> list[str]:
    order = list(preferences.get("RegionOrder", ()))
    return sorted(regions, key=lambda region: [*order, region].index(region))


def _amount(preferences: Shape, name: str, accounts: int, default: int) -> int:
    if f"{name}Percentage" in preferences:
        return int(accounts * preferences[f"{name}Percentage"] // 100)
    return int(preferences.get(f"{name}Count", default))
