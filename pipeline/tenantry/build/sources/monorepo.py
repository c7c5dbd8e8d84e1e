"""Reads a whole monorepo, and makes every check that needs no build."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tenantry.build.sources.constraints import (
    ValueConstraint,
    check_constraints,
    service_constraints,
)
from tenantry.build.sources.order import deployment_order
from tenantry.build.sources.services import Service, SharedLayer, read_layers, read_services
from tenantry.build.sources.wiring import Wiring, check_logical_ids
from tenantry.config.links import drop_link_warnings
from tenantry.config.roster import read_roster
from tenantry.errors import Findings
from tenantry.model.settings import Fleet, Roster


@dataclass(frozen=True)
class Sources:
    """The services and shared layers that a release is built from. Tenants play no part."""

    services: tuple[Service, ...]  # each after those that it waits for
    layers: Mapping[str, SharedLayer]
    waits_for: Mapping[str, tuple[str, ...]]  # by service id

    def constraints(self) -> Iterator[ValueConstraint]:
        for service in self.services:
            yield from service_constraints(service)


@dataclass(frozen=True)
class Monorepo:
    roster: Roster
    services: tuple[Service, ...]
    layers: Mapping[str, SharedLayer]


def read_monorepo(root: Path, fleet_file: Path, findings: Findings) -> Monorepo | None:
    """Reads and checks every file. The result is complete only if no error was found."""
    roster = read_roster(root, fleet_file, findings)
    sources = read_sources(root, roster.fleet if roster else None, findings)
    if roster is None:
        return None
    check_constraints(roster, sources.constraints(), findings)
    drop_link_warnings(roster.fleet, findings)
    return Monorepo(roster, sources.services, sources.layers)


def read_sources(
    root: Path, fleet: Fleet | None, findings: Findings, cache_folder: Path | None = None
) -> Sources:
    """Reads the services and layers. A CDK app is synthesized, unless the cache has the result."""
    root = root.resolve()
    layers = read_layers(root, findings)
    services, unread = read_services(root, fleet, findings, cache_folder)
    check_logical_ids(fleet, services, layers.values(), findings)
    by_id = {service.id: service for service in services}
    wiring = Wiring(fleet, by_id, unread, layers, findings)
    for service in services:
        wiring.check(service)
    waits_for = deployment_order(fleet, by_id, findings)
    return Sources(tuple(by_id[name] for name in waits_for), layers, waits_for)
