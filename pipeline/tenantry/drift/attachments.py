"""Finds what the release attaches to its own resources, such as a policy to a role.

CloudFormation takes an attachment from another stack for drift, and a drift-aware change set
removes it. Every service is its own stack.
"""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Any

from tenantry.aws.drift import PropertyDrift, ResourceDrift
from tenantry.aws.tenant_stacks import TenantStacks
from tenantry.drift.attaching_types import ATTACHING_TYPES, TARGET_TYPES
from tenantry.model.parameters import effective_values
from tenantry.model.records import Instance
from tenantry.model.release import Release
from tenantry.preview.evaluation.functions import rewrite
from tenantry.preview.evaluation.memoizer import InstanceValues, MemoCache, Memoizer
from tenantry.preview.evaluation.stacks import evaluate
from tenantry.preview.evaluation.values import (
    Attribute,
    Input,
    Lookup,
    Resource,
    ResourcePath,
    TemplateSource,
    Term,
    Text,
    Value,
    listed,
)
from tenantry.preview.predict import nested_template

ID_ATTRIBUTES = ("", "GroupId", "ListenerArn", "PolicyArn", "TopicArn")  # the same as Ref
PROTOCOL_NAMES = {"1": "icmp", "6": "tcp", "17": "udp", "58": "icmpv6"}

_evaluating = threading.Lock()


@dataclass(frozen=True)
class Attachment:
    source: ResourcePath  # the resource that makes it
    list_path: tuple[str, ...]
    entry: Value


class Attachments:
    """The attachments in one instance. It evaluates and reads nothing until it is asked."""

    def __init__(self, release: Release, instance: Instance, stacks: TenantStacks) -> None:
        self._release = release
        values = effective_values(
            release.parameters, instance.runs.overrides if instance.runs else {}
        )
        self._values = InstanceValues(instance.tenant, instance.key, [values])
        self._root = stacks.stack_id
        self._listing = cache(stacks.resources)

    def to(self, target: ResourcePath, kind: str) -> Iterator[Attachment]:
        """Yields what is attached to a resource, or may be, if a name is known only in AWS."""
        for rule in (each for each in ATTACHING_TYPES if each.target_type == kind):
            for source in (each for each in self._resources.values() if each.type == rule.type):
                if any(self._names(name, target) for name in listed(source.get(rule.pointer))):
                    path = tuple(rule.list_path.split("."))
                    yield from (Attachment(source.path, path, e) for e in rule.entries(source))

    def removed_from(self, drift: ResourceDrift, target: ResourcePath, kind: str) -> ResourceDrift:
        """Returns a resource's drift without the entries that the release attaches to it."""
        if drift.status != "MODIFIED" or kind not in TARGET_TYPES:
            return drift
        attachments, differences = list(self.to(target, kind)), drift.properties
        for path in dict.fromkeys(each.list_path for each in attachments):
            others = [each for each in differences if each.path[: len(path)] != path]
            # AWS pairs entries by position, so the whole lists are compared again.
            expected, actual = _entries(drift.expected, path), _entries(drift.actual, path)
            missing = {n: entry for n, entry in expected.items() if not _take(actual, entry)}
            attached = [self._resolved(a.entry) for a in attachments if a.list_path == path]
            found = sum(_take(actual, entry) for entry in attached)
            if found and len(others) < len(differences):
                differences = (
                    *others,
                    *(PropertyDrift((*path, n), _text(e), None) for n, e in missing.items()),
                    *(PropertyDrift((*path, n), None, _text(e)) for n, e in actual.items()),
                )
        explained = drift.properties and not differences
        return replace(drift, properties=differences, status="IN_SYNC" if explained else "MODIFIED")

    @cached_property
    def _resources(self) -> Mapping[ResourcePath, Resource]:
        release = self._release
        source = TemplateSource(release.root_template, partial(nested_template, release.templates))
        work = partial(evaluate, source, {name: Input(name) for name in self._values.values[0]})
        with _evaluating:
            return Memoizer(self._values, _evaluations(release.digest)).cached((), work).resources

    def _names(self, name: Value, target: ResourcePath) -> bool:
        declared = self._resources.get(target)
        named = self._resources.get(name.resource) if isinstance(name, Attribute) else None
        if named and declared and named.type == declared.type:
            return named is declared
        resolved = self._resolved(name)
        physical_id = self._physical_id(target) or ""
        if isinstance(resolved, str) and resolved.endswith(f"/{physical_id}"):  # its ARN
            return True
        own_name = declared and self._resolved(declared.get("GroupName"))
        return _matches(resolved, physical_id) or resolved == own_name

    def _resolved(self, value: Value) -> Value:
        """Fills in what is known of this instance. Any term that is left matches anything."""

        def resolve(term: Term) -> Value:
            match term:
                case Lookup(found=found) if found is not None:
                    return found
                case Attribute(resource, name) if name in ID_ATTRIBUTES:
                    return self._physical_id(resource) or term
                case Attribute(resource, "Arn") if physical_id := self._physical_id(resource):
                    return Text(("arn:", term, re.split("[/:|]", physical_id)[-1], term))
            return self._values.resolve(term)

        return rewrite(value, resolve)

    def _physical_id(self, path: ResourcePath) -> str | None:
        found: str | None = self._root
        for name in path:
            inside = self._listing(found) if found else ()
            found = next((each.physical_id for each in inside if each.logical_id == name), None)
        return found


@lru_cache(maxsize=8)
def _evaluations(release: str) -> MemoCache:
    """Lets a release's tenants share its evaluation, which a scan would repeat for thousands."""
    return MemoCache()


def _entries(properties: Any, path: Sequence[str]) -> dict[str, Any]:
    """Returns a list's entries by their positions."""
    for key in path:
        properties = _parsed(properties)
        properties = properties.get(key) if isinstance(properties, dict) else None
    return {str(number): entry for number, entry in enumerate(_as_list(properties))}


def _take(entries: dict[str, Any], wanted: Value) -> bool:
    """Removes one entry that matches, so that a lookalike beside it is still drift."""
    found = next((key for key, entry in entries.items() if _is_entry(wanted, entry)), None)
    return entries.pop(found, None) is not None if found else False


def _is_entry(wanted: Value, actual: Any) -> bool:
    if not (isinstance(wanted, dict) and isinstance(actual, dict)):
        return _matches(wanted, actual)
    if "IpProtocol" in wanted:  # EC2 names protocols, and gives a rule for all of them no ports
        protocol = PROTOCOL_NAMES.get(wanted["IpProtocol"], wanted["IpProtocol"])
        ignored = ("FromPort", "ToPort") if protocol == "-1" else ()
        wanted = {k: v for k, v in wanted.items() if k not in ignored} | {"IpProtocol": protocol}
    # AWS fills in more of an entry, such as the owner of a rule's source.
    return all(key in actual and _matches(value, actual[key]) for key, value in wanted.items())


def _matches(wanted: Value, actual: Any) -> bool:
    wanted, actual = _parsed(wanted), _parsed(actual)
    if isinstance(wanted, Text) and not isinstance(actual, list):
        parts = (re.escape(part) if isinstance(part, str) else ".*" for part in wanted.parts)
        return bool(re.fullmatch("".join(parts), _text(actual)))
    if isinstance(wanted, Term) and not isinstance(wanted, Text):
        return True
    if isinstance(wanted, list | tuple) or isinstance(actual, list):
        left = _as_list(actual)  # in any order, and a single value is a list of one
        for item in sorted(_as_list(wanted), key=lambda item: isinstance(item, Term)):
            matching = [each for each in left if _matches(item, each)]
            if not matching:
                return False
            left.remove(matching[0])
        return not left
    if isinstance(wanted, dict) and isinstance(actual, dict):
        same_keys = wanted.keys() == actual.keys()
        return same_keys and all(_matches(wanted[key], actual[key]) for key in wanted)
    return not isinstance(wanted, dict) and _text(wanted) == _text(actual)


def _parsed(value: Any) -> Any:
    """Reads a policy that is given as JSON text."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) and value.startswith("{") else value
    return value


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
