"""The records of stack sets, their instances and their operations.

The server saves them in `.tenantry/local`, so field names and enum values are stored keys. Class
names are not stored, and the indexes are rebuilt on loading.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum

from tenantry.emulator.stacksets.definition import Overrides, StackSetDefinition
from tenantry.emulator.stacksets.shapes import ApiError, Shape, StatusIndex, invalid

AccountRegion = tuple[str, str]
STACK_ID = re.compile(r"arn:[a-z-]+:cloudformation:([a-z0-9-]+):([0-9]{12}):stack/.+")
REMOVED = "REMOVED"  # an instance that keeps its row, so that page tokens stay valid


class OperationKind(StrEnum):
    CREATE = "CreateStackInstances"
    UPDATE = "UpdateStackInstances"
    UPDATE_SET = "UpdateStackSet"
    DELETE = "DeleteStackInstances"
    IMPORT = "ImportStacksToStackSet"
    DRIFT = "DetectStackSetDrift"


@dataclass(slots=True)
class EmulatedInstance:
    account: str
    region: str
    position: int
    unit: str | None = None  # its organizational unit, in a service-managed set
    stack_id: str | None = None
    status: str = "OUTDATED"
    detail: str = "PENDING"
    reason: str | None = None
    last_operation: str | None = None
    overrides: dict[str, str] = field(default_factory=dict)
    declared: tuple[str, ...] | None = None  # the parameters of the template that it runs
    imported_values: dict[str, str] | None = None
    drift: str = "NOT_CHECKED"
    drift_checked: float | None = None


@dataclass(slots=True)
class InstanceResult:
    """One operation's result for one instance."""

    account: str
    region: str
    position: int
    unit: str | None = None
    status: str = "PENDING"
    reason: str | None = None
    ended: float | None = None
    started: float | None = None  # AWS does not show it
    drift: str | None = None
    drifted_resources: tuple[Shape, ...] = ()


@dataclass
class RegionProgress:
    """An operation's progress in one region, whose results lie from `start` up to `end`."""

    start: int
    end: int
    next: int
    running: int = 0
    failures: int = 0


@dataclass
class EmulatedOperation:
    id: str
    kind: OperationKind
    request: Shape
    created: float
    fingerprint: str = ""  # of the request as it came, to recognize a replay
    places: list[AccountRegion] | None = None  # None: every instance that the set has by then
    overrides: Overrides | None = None  # None: each instance keeps its own
    status: str = "QUEUED"
    reason: str | None = None
    ended: float | None = None
    exceeded: bool = False  # whether its failure tolerance was exceeded
    visits: list[InstanceResult] = field(default_factory=list)  # a result for each instance
    lanes: dict[str, RegionProgress] = field(default_factory=dict)  # by region

    def __post_init__(self) -> None:
        self.index = StatusIndex(result.status for result in self.visits)

    @property
    def preferences(self) -> Shape:
        return self.request.get("OperationPreferences") or {}

    def mark(self, result: InstanceResult, status: str, reason: str | None = None) -> None:
        result.status, result.reason = status, reason
        self.index.set(result.position, status)


@dataclass
class EmulatedStackSet:
    name: str
    id: str
    owner: str  # the management account, if a delegated administrator made it
    region: str
    definition: StackSetDefinition
    service_managed: bool = False
    managed_execution: bool = False
    auto_deployment: Shape | None = None
    token: str | None = None
    deleted: bool = False
    units: dict[str, list[str]] = field(default_factory=dict)  # targeted units -> regions
    instances: list[EmulatedInstance] = field(default_factory=list)
    operations: list[EmulatedOperation] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.index = StatusIndex(instance.detail for instance in self.instances)
        self.by_id = {operation.id: operation for operation in self.operations}
        self.unfinished = sum(operation.ended is None for operation in self.operations)
        self.by_account: dict[str, dict[str, EmulatedInstance]] = {}
        for instance in self.active_instances():
            self.by_account.setdefault(instance.account, {})[instance.region] = instance

    def active_instances(self) -> Iterator[EmulatedInstance]:
        return (instance for instance in self.instances if instance.detail != REMOVED)

    def find(self, account: str, region: str) -> EmulatedInstance | None:
        regions = self.by_account.get(account)
        return regions.get(region) if regions else None

    def add(self, account: str, region: str, unit: str | None = None) -> EmulatedInstance:
        instance = EmulatedInstance(account, region, len(self.instances), unit)
        self.instances.append(instance)
        self.index.append(instance.detail)
        self.by_account.setdefault(account, {})[region] = instance
        return instance

    def remove(self, instance: EmulatedInstance) -> None:
        self.mark(instance, REMOVED, REMOVED)
        del self.by_account[instance.account][instance.region]
        if not self.by_account[instance.account]:
            del self.by_account[instance.account]

    def mark(
        self, instance: EmulatedInstance, status: str, detail: str, reason: str | None = None
    ) -> None:
        instance.status, instance.detail, instance.reason = status, detail, reason
        self.index.set(instance.position, detail)


def no_instance(stack_set: EmulatedStackSet, account: str, region: str) -> ApiError:
    message = f"Stack instance with [{account}, {region}] not found in stack set {stack_set.name}"
    return ApiError("StackInstanceNotFoundException", message, 404)


def imported_stacks(request: Shape) -> dict[AccountRegion, str]:
    return {account_and_region(stack_id): stack_id for stack_id in request["StackIds"]}


def account_and_region(stack_id: str) -> AccountRegion:
    parts = STACK_ID.fullmatch(stack_id)
    if not parts:
        raise invalid(f"{stack_id} is not a stack's ARN")
    return parts[2], parts[1]
