"""Tells the user what the embedded AWS has deployed and cannot run."""

from dataclasses import dataclass

from tenantry.emulator.launcher import Server
from tenantry.words import abbreviate

HEADING = "The embedded AWS cannot run these, so they are deployed and do nothing:"


@dataclass(frozen=True)
class Inert:
    type: str
    part: str  # what does nothing, or empty if the whole resource does nothing
    resources: tuple[str, ...]  # logical ids

    def __str__(self) -> str:
        what = f"{self.type}, {self.part}" if self.part else self.type
        return f"{what}: {abbreviate(self.resources)}"


def read_inert(server: Server, name: str) -> list[Inert]:
    """Returns each kind once, for a stack set or a stack, however many tenants have it."""
    listed = server.control("inert", name=name)
    return [Inert(each["type"], each["part"], tuple(each["resources"])) for each in listed]


def inert_notice(server: Server, name: str) -> str:
    """Returns that list as text, which is empty if everything runs."""
    found = read_inert(server, name)
    return "\n  ".join([HEADING, *map(str, found)]) if found else ""
