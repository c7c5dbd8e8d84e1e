"""Reads AWS's resource schemas from cfn-lint's files, because importing cfn-lint is slow."""

import importlib.util
import json
from functools import cache
from pathlib import Path
from typing import Any

from tenantry.emulator.server import Json
from tenantry.model.release import NESTED_STACK

# Between them, these have every type.
REGIONS = ("cn-north-1", "us-gov-west-1", "eu-west-1", "us-west-2", "us-east-1")


@cache
def all_types() -> dict[str, str]:
    """Returns the digest of each type's schema."""
    return {kind: digest for region in REGIONS for kind, digest in types_in(region).items()}


@cache
def types_in(region: str) -> dict[str, str]:
    """Returns the types of a region, or all types for a region that cfn-lint does not know."""
    path = _folder() / "providers" / f"{region}.json"
    return dict(json.loads(path.read_bytes())) if path.exists() else all_types()


@cache
def schema(kind: str) -> Json:
    """Returns a type's schema, which is empty for a custom resource."""
    if kind not in all_types() or kind == "AWS::CloudFormation::CustomResource":
        return {}
    return dict(json.loads((_folder() / "resources" / f"{all_types()[kind]}.json").read_bytes()))


def names(pointers: list[str]) -> list[str]:
    """Turns pointers such as /properties/Dns/Http into names such as Dns.Http."""
    return [".".join(pointer.split("/")[2:]) for pointer in pointers]


def attributes(kind: str) -> list[str]:
    return names(schema(kind).get("readOnlyProperties", []))


def has_attribute(kind: str, name: str) -> bool:
    if name in attributes(kind):
        return True
    # Older types have attributes that only cfn-lint's code knows.
    from cfnlint.schema import Schema

    return Schema(schema(kind)).get_atts.get(name) is not None


def definition(kind: str, name: str) -> Json:
    """Returns the schema of one property or attribute."""
    entry = document = schema(kind)
    for key in name.split("."):
        entry = entry.get("properties", {}).get(key, {})
        while "$ref" in entry:
            entry = document.get("definitions", {}).get(entry["$ref"].rpartition("/")[2], {})
    return entry


def requires_recreation(kind: str, name: str, old: Any, new: Any) -> str:
    """Returns whether changing a property replaces its resource."""
    if kind == NESTED_STACK:
        return "Never"
    if not schema(kind):  # a custom resource decides for itself
        return "Conditionally"
    for key, answer in (
        ("createOnlyProperties", "Always"),
        ("conditionalCreateOnlyProperties", "Conditionally"),
    ):
        for pointer in schema(kind).get(key, ()):
            first, *rest = pointer.split("/")[2:]
            if first == name and (not rest or value_at(old, rest) != value_at(new, rest)):
                return answer
    return "Never"


def value_at(value: Any, path: list[str]) -> Any:
    if not path:
        return value
    if isinstance(value, list):
        return [value_at(member, path[1:] if path[0] == "*" else path) for member in value]
    return value_at(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def _folder() -> Path:
    package = importlib.util.find_spec("cfnlint")
    assert package and package.origin
    return Path(package.origin).parent / "data" / "schemas"
