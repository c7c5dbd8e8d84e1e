"""Finds what intrinsic functions refer to, and evaluates them as far as a build can.

A value is text in which each unknown part is a marked token, such as a tenant's parameter. Two
values that read the same are the same in every tenant, which is how an import finds its export.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from tenantry.template.reader import KeyPath

VARIABLE = re.compile(r"\$\{([^!}][^}]*)\}")
TOKEN = "\ue000[^\ue001]*\ue001"  # the pattern of any token, between private-use characters
_TOKEN = re.compile("\ue000([a-z]+):([^\ue001]*)\ue001")


class Unknown(StrEnum):
    FLEET = "fleet"  # a fleet parameter
    OUTPUT = "output"  # another service's output
    LAYER = "layer"  # a shared layer's ARN
    PSEUDO = "pseudo"  # the account, the region and the like
    OTHER = "other"

    def token(self, name: str) -> str:
        return f"\ue000{self}:{name}\ue001"

    def within(self, value: str) -> list[str]:
        return [name for kind, name in _TOKEN.findall(value) if kind == self]

    def alone(self, value: str) -> str | None:
        """Returns the token's name, if the value is one token of this kind and nothing else."""
        found = _TOKEN.fullmatch(value)
        return found[2] if found and found[1] == self else None


def is_known(value: str) -> bool:
    return not _TOKEN.search(value)


def known_part(value: str) -> str:
    return _TOKEN.sub("", value)


def readable(value: str) -> str:
    return _TOKEN.sub(r"${\2}", value)


def walk(value: Any, key_path: KeyPath = ()) -> Iterator[tuple[KeyPath, Any]]:
    """Yields the value and everything in it, outermost first, each with its key path."""
    pending = [(key_path, value)]
    while pending:
        key_path, value = pending.pop()
        yield key_path, value
        if isinstance(value, dict):
            pending += [((*key_path, key), value[key]) for key in reversed(value)]
        elif isinstance(value, list):
            pending += [((*key_path, index), value[index]) for index in reversed(range(len(value)))]


def map_children(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns a list or mapping with each of its values changed, and any other value as it is."""
    if isinstance(value, dict):
        return {key: change(item) for key, item in value.items()}
    return list(map(change, value)) if isinstance(value, list) else value


def dig(value: Any, *key_path: str | int) -> Any:
    """Returns the value at the key path, or None, since users' templates may have any shape."""
    for step in key_path:
        if isinstance(value, dict):
            value = value.get(step)
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
        else:
            return None
    return value


def mapping(value: Any, *key_path: str | int) -> dict[str, Any]:
    found = dig(value, *key_path)
    return found if isinstance(found, dict) else {}


def sequence(value: Any, *key_path: str | int) -> list[Any]:
    found = dig(value, *key_path)
    return found if isinstance(found, list) else []


def call(value: Any) -> tuple[str, Any]:
    """Returns an intrinsic function's name and argument, or an empty name for other values."""
    if isinstance(value, dict) and len(value) == 1:
        [(name, argument)] = value.items()
        if name == "Ref" or name.startswith("Fn::"):
            return name, argument
    return "", None


def references(value: Any) -> Iterator[tuple[str, str]]:
    """Yields each name that the value refers to, with the attribute, which is empty for a Ref."""
    for _, item in walk(value):
        name, argument = call(item)
        if name == "Ref" and isinstance(argument, str):
            yield argument, ""
        elif name == "Fn::GetAtt":
            parts = argument if isinstance(argument, list) else [argument]
            target, _, attribute = ".".join(map(str, parts)).partition(".")
            yield target, attribute
        elif name == "Fn::Sub":
            pattern, variables = sub_parts(argument)
            for variable in VARIABLE.findall(pattern):
                if variable not in variables:
                    target, _, attribute = variable.strip().partition(".")
                    yield target, attribute


def sub_parts(argument: Any) -> tuple[str, dict[str, Any]]:
    pattern = dig(argument, 0) if isinstance(argument, list) else argument
    return (pattern if isinstance(pattern, str) else ""), mapping(argument, 1)


def sub_call(pattern: str, variables: Mapping[str, Any]) -> Any:
    """Returns an Fn::Sub of the pattern, or the plain text if it has nothing to substitute."""
    if "${" not in pattern:
        return pattern
    return {"Fn::Sub": [pattern, variables] if variables else pattern}


def as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Scope:
    """Evaluates expressions with one stack's parameter values and mappings."""

    stack: str
    values: Mapping[str, str]  # of its parameters
    mappings: Mapping[str, Any]

    def known(self, expression: Any) -> str | None:
        """Returns the value, if it is the same in every tenant."""
        value = self.value(expression)
        return value if expression is not None and is_known(value) else None

    def value(self, expression: Any) -> str:
        if isinstance(expression, list):
            return ",".join(map(self.value, expression))
        if not isinstance(expression, dict):
            return as_text(expression)
        match call(expression):
            case "Ref", str(name):
                return self._named(name)
            case "Fn::Sub", argument:
                return self._substituted(*sub_parts(argument))
            case "Fn::Join", [str(separator), list(items)]:
                return separator.join(map(self.value, items))
            case "Fn::FindInMap", [_, _, _] as keys:
                found = dig(self.mappings, *map(self.value, keys))
                if found is not None and not isinstance(found, dict):
                    return self.value(found)
        parts = (self._named(name) for name, _ in references(expression))
        return Unknown.OTHER.token(call(expression)[0]) + "".join(
            p for p in parts if not is_known(p)
        )

    def _named(self, name: str) -> str:
        if name in self.values:
            return self.values[name]
        if name in ("AWS::AccountId", "AWS::Region", "AWS::Partition", "AWS::URLSuffix"):
            return Unknown.PSEUDO.token(name)
        return Unknown.OTHER.token(f"{self.stack}.{name}")

    def _substituted(self, pattern: str, variables: Mapping[str, Any]) -> str:
        def replacement(found: re.Match[str]) -> str:
            name = found[1].strip()
            return self.value(variables[name]) if name in variables else self._named(name)

        return VARIABLE.sub(replacement, pattern).replace("${!", "${")
