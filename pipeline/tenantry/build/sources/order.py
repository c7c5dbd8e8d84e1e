"""Works out the order in which services are deployed."""

from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from tenantry.build.sources.services import Service
from tenantry.build.sources.shared_names import find_dependencies
from tenantry.errors import Findings, Location
from tenantry.model.settings import Fleet


def deployment_order(
    fleet: Fleet | None, services: Mapping[str, Service], findings: Findings
) -> dict[str, tuple[str, ...]]:
    """Returns each service's id with the ids that it waits for, in deployment order."""
    # Each dependency has the place that makes it, or None if it is only possible.
    waits_for: dict[str, dict[str, Location | None]] = {
        name: {other: where for other, where in _stated(service).items() if other in services}
        for name, service in services.items()
    }
    for each in find_dependencies(fleet, services, findings):
        own = waits_for[each.reader]
        own[each.writer] = own.get(each.writer) or (each.where if each.is_certain else None)
    while True:
        try:
            order = TopologicalSorter({name: sorted(waits_for[name]) for name in sorted(waits_for)})
            return {name: tuple(sorted(waits_for[name])) for name in order.static_order()}
        except CycleError as error:
            cycle = error.args[1][::-1]
            # A dependency that is only possible gives way, since it may not be one at all.
            reader, writer = min(pairwise(cycle), key=lambda e: waits_for[e[0]][e[1]] is not None)
            if where := waits_for[reader].pop(writer):
                findings.error(
                    where,
                    f"These services wait for each other in a cycle: {' -> '.join(cycle)}.",
                    "Drop one dependency, or move what they share into a service of its own.",
                )


def _stated(service: Service) -> dict[str, Location]:
    """Returns the services that service.yaml names, in `after` or for their outputs."""
    settings = service.settings
    stated = {other: settings.at(f"after.{i}") for i, other in enumerate(settings.after)}
    for wire in settings.parameters.values():
        if wire.kind == "output":
            stated[wire.target.rpartition(".")[0]] = wire.where
    return stated
