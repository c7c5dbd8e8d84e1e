"""Gives a rule on a custom event bus the physical id that AWS gives it: `bus|name`."""

from typing import Any

from ministack.services.cloudformation import provisioners

from tenantry.emulator.server import Json, Original

RULE = "AWS::Events::Rule"


def changes_bus(old: Json, new: Json) -> bool:
    return bool(provisioners._eb_rule_bus_name(old) != provisioners._eb_rule_bus_name(new))


def create(original: Original, logical_id: str, properties: Json, stack: str) -> tuple[str, Json]:
    name, attributes = original(logical_id, properties, stack)
    return _physical_id(name, properties), attributes


def update(original: Original, physical_id: str, old: Json, new: Json, *rest: Any) -> Any:
    name, attributes = original(_name(physical_id), old, new, *rest)
    # Older state has ids without the bus. A new id would pass for a replacement, and the cleanup
    # would then delete the rule.
    return physical_id if name == _name(physical_id) else _physical_id(name, new), attributes


def by_name(original: Original, physical_id: str, properties: Json) -> Any:
    return original(_name(physical_id), properties)


def _physical_id(name: str, properties: Json) -> str:
    bus = provisioners._eb_rule_bus_name(properties)
    return name if bus == "default" else f"{bus}|{name}"


def _name(physical_id: str) -> str:
    return physical_id.rpartition("|")[2]
