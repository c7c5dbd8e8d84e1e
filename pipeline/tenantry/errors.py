"""Expected failures, and the exit codes that they end in."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    BAD_INPUT = 2
    BLOCKED = 3
    BEHIND = 4


@dataclass(frozen=True, order=True)
class Location:
    file: str  # relative to the monorepo, with forward slashes
    line: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class ConstructLocation(Location):
    """A place in a CDK app, whose templates have no lines that a user could edit."""

    construct: str = ""  # its path, such as Orders/Table/Resource

    def __str__(self) -> str:
        return f"{self.construct} in {self.file}"


@dataclass(frozen=True, order=True)
class Problem:
    where: Location
    message: str
    fix: str

    def __post_init__(self) -> None:
        # Problems are stored and printed with a file and a line, so a construct joins the message.
        if isinstance(where := self.where, ConstructLocation):
            object.__setattr__(self, "message", f"At {where.construct}: {self.message}")
            object.__setattr__(self, "where", Location(where.file, where.line))

    def __str__(self) -> str:
        return f"{self.where}: {self.message}\n  fix: {self.fix}"


class TenantryError(Exception):
    """Shown as a message and a fix, without a traceback."""

    exit = Exit.FAILED

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(TenantryError):
    """Bad input that has no file and line, such as an argument."""

    exit = Exit.BAD_INPUT


class BadInput(TenantryError):
    exit = Exit.BAD_INPUT

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(set(problems)))
        super().__init__("\n".join(map(str, self.problems)))


class Blocked(TenantryError):
    """The plan is blocked or stale."""

    exit = Exit.BLOCKED


@dataclass
class Findings:
    """Collects problems, so that one pass reports them all."""

    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)

    def error(self, where: Location, message: str, fix: str) -> None:
        self.errors.append(Problem(where, message, fix))

    def warn(self, where: Location, message: str, fix: str) -> None:
        self.warnings.append(Problem(where, message, fix))

    def raise_errors(self) -> None:
        if self.errors:
            raise BadInput(self.errors)
