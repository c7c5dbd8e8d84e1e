"""What a tenant's stack has deployed, named as in the monorepo: `service.LogicalId`."""

from dataclasses import dataclass

ResourcePath = tuple[str, ...]  # logical ids, from the root stack down


@dataclass(frozen=True)
class DeployedResource:
    path: ResourcePath
    service: str | None  # None: the root stack
    type: str
    physical_id: str

    @property
    def logical_id(self) -> str:
        """Its id in its service, which is dotted below the service's own nested stacks."""
        return ".".join(self.path[1:] if self.service else self.path)

    @property
    def name(self) -> str:
        return f"{self.service}.{self.logical_id}" if self.service else self.logical_id


@dataclass(frozen=True)
class Output:
    service: str
    name: str
    value: str


@dataclass(frozen=True)
class Endpoint:
    resource: str  # an API or a function URL
    url: str


@dataclass(frozen=True)
class LogSource:
    service: str
    function: str  # its logical id
    physical_id: str
    group: str

    @staticmethod
    def of(function: DeployedResource, group: str) -> "LogSource":
        return LogSource(function.service or "", function.logical_id, function.physical_id, group)


@dataclass(frozen=True)
class LogEvent:
    time: float
    service: str
    function: str
    message: str
