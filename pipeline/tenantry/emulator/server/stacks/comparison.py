"""Computes the rows of a change set. As on AWS, what a changed resource yields is unknown."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ministack.services.cloudformation import engine, provisioners

from tenantry.emulator.server import Json
from tenantry.emulator.server.stacks import placeholders, schemas
from tenantry.emulator.server.stacks.protocol import as_text, map_scalars
from tenantry.emulator.server.stacks.resources import is_checked, live_properties
from tenantry.emulator.server.stacks.scope import NESTED, TemplateScope
from tenantry.emulator.server.stacks.stack import LiveStack

UNKNOWN = "{{changeSet:KNOWN_AFTER_APPLY}}"
ATTRIBUTES = ("Metadata", "CreationPolicy", "UpdatePolicy", "DeletionPolicy", "UpdateReplacePolicy")

# Makes a nested stack's change set from its logical id and its properties, first with old values
# for unknown ones and then without. Returns its id, and whether it changes anything.
CreateNested = Callable[[str, Json, Json], tuple[str, bool]]

# CloudFormation turns every scalar into text, so that 30 equals "30".
_texts = partial(map_scalars, as_text)


class _Attributes(dict[str, Any]):
    """Answers for any attribute, with UNKNOWN where the resource has none."""

    def __init__(self, resource: Json | None = None) -> None:
        self._known = placeholders.Attributes(resource) if resource else {}

    def __contains__(self, name: object) -> bool:
        return True

    def __missing__(self, name: str) -> Any:
        return self._known[name] if name in self._known else UNKNOWN  # noqa: SIM401 (placeholders)


class _ScopeWithUnknowns(TemplateScope):
    def resolve(self, expression: Any) -> Any:
        """An unknown value may be any text, so a function such as Fn::Select cannot fail on it."""
        try:
            return super().resolve(expression)
        except ValueError:
            used = (
                {"Fn::GetAtt": [name, attribute]} if attribute else {"Ref": name}
                for name, attribute in engine._intrinsic_references(expression)
                if name in self.resources or name in self.parameters
            )
            if is_unknown(super().resolve(list(used))):
                return UNKNOWN
            raise


def is_unknown(value: Any) -> bool:
    return UNKNOWN in str(value)


@dataclass
class StackComparison:
    stack: LiveStack
    target: TemplateScope
    unknown_parameters: Collection[str]
    retagged: bool
    revert_drift: bool
    create_nested: CreateNested | None

    def __post_init__(self) -> None:
        self._old, target = self.stack.scope(), self.target
        # Two readings of the target: if no unknown value changes, and if each of them may.
        self._if_same: dict[str, Json] = {}
        self._if_changed: dict[str, Json] = {}
        unknown = {
            name: target.parameters[name] | {"Value": UNKNOWN} for name in self.unknown_parameters
        }
        self._optimistic = _ScopeWithUnknowns(**vars(replace(target, resources=self._if_same)))
        self._pessimistic = replace(
            self._optimistic, resources=self._if_changed, parameters=target.parameters | unknown
        )
        self._replacements: dict[str, str] = {}  # of each resource that changes

    def rows(self) -> list[Json]:
        order = self._optimistic.order()
        rows = [self._row(logical_id) for logical_id in order]
        rows += [self._removal(name) for name in self.stack.resources.keys() - set(order)]
        return sorted(filter(None, rows), key=lambda row: row["LogicalResourceId"])

    def changes_anything(self) -> bool:
        """Returns whether anything changes. Call it after `rows`.

        A nested stack that is only listed does not count, but an output does.
        """
        removes = self.stack.resources.keys() - self._if_same.keys()
        outputs = self._pessimistic.outputs() != self.stack.record["Outputs"]
        return bool(self._replacements or removes or outputs)

    def _row(self, logical_id: str) -> Json | None:
        existing = self.stack.resources.get(logical_id)
        live = live_properties(self.stack, existing) if existing and self.revert_drift else {}
        kind = self._optimistic.definition(logical_id)["Type"]
        optimistic = self._optimistic.properties(logical_id)
        pessimistic = self._pessimistic.properties(logical_id)
        row: Json = {"LogicalResourceId": logical_id, "ResourceType": kind, "_after": pessimistic}
        changes = kind == NESTED and self.create_nested is None
        if kind == NESTED and self.create_nested:
            row["ChangeSetId"], changes = self.create_nested(logical_id, optimistic, pessimistic)
        if existing and self.revert_drift:
            status = "DELETED" if live is None else "MODIFIED" if live else "IN_SYNC"
            row["ResourceDriftStatus"] = status if is_checked(existing) else "UNSUPPORTED"
        if existing is None or live is None:
            self._record_references(logical_id, None, "True")
            return row | {"Action": "Add", "Scope": [], "Details": []}
        row["_before"] = self._old.properties(logical_id)
        details = list(self._details(row, optimistic, live))
        replacement = _replacement(details)
        self._record_references(logical_id, existing, replacement if details or changes else None)
        if kind == NESTED and not details:
            details = [_detail({"Attribute": "Properties"}, "Dynamic", "Automatic")]
        if not details:
            return None
        if replacement == "True":
            policy = self._optimistic.policy(logical_id, "UpdateReplacePolicy")
            row["PolicyAction"] = f"ReplaceAnd{policy}"
        return row | {
            "Action": "Modify",
            "PhysicalResourceId": existing["PhysicalResourceId"],
            "Replacement": replacement,
            "Scope": list(dict.fromkeys(detail["Target"]["Attribute"] for detail in details)),
            "Details": details,
        }

    def _record_references(
        self, logical_id: str, existing: Json | None, replacement: str | None
    ) -> None:
        """Records what references to a resource yield. With no `replacement` it is unchanged."""
        physical_id = existing["PhysicalResourceId"] if existing else UNKNOWN
        attributes = _Attributes(existing)
        self._if_same[logical_id] = {"PhysicalResourceId": physical_id, "Attributes": attributes}
        self._if_changed[logical_id] = self._if_same[logical_id]
        if replacement:
            self._replacements[logical_id] = replacement
            self._if_changed[logical_id] = {
                "PhysicalResourceId": physical_id if replacement == "False" else UNKNOWN,
                "Attributes": _Attributes(),
            }

    def _details(self, row: Json, optimistic: Json, live: Json) -> Iterator[Json]:
        logical_id, kind = row["LogicalResourceId"], row["ResourceType"]
        old, pessimistic = row["_before"], row["_after"]
        was, will_be = self._old.definition(logical_id), self._optimistic.definition(logical_id)
        for name in sorted(old.keys() | pessimistic.keys() | live.keys()):
            before, after = live.get(name, old.get(name)), pessimistic.get(name)
            if name not in live and _texts(before) == _texts(after):
                continue
            target = {
                "Attribute": "Properties",
                "Name": name,
                "RequiresRecreation": schemas.requires_recreation(kind, name, before, after),
                "_values": self._values(name, old.get(name), before, after, name in live),
            }
            causes = list(self._causes((will_be.get("Properties") or {}).get(name)))
            if name in live or _texts(before) != _texts(optimistic.get(name)):
                yield _detail(target, "Static", "DirectModification")
            elif not causes:
                yield _detail(target, "Dynamic", "DirectModification")
            yield from (_detail(target, *cause) for cause in causes)
        for attribute in ATTRIBUTES:
            if self._old.resolve(was.get(attribute)) != self._optimistic.resolve(
                will_be.get(attribute)
            ):
                yield _detail({"Attribute": attribute}, "Static", "DirectModification")
        if self.retagged and (kind == NESTED or kind in provisioners._STACK_TAG_PROPERTY):
            yield _detail({"Attribute": "Tags"}, "Static", None)

    def _causes(self, expression: Any) -> Iterator[tuple[str, str, str]]:
        for name, attribute in dict.fromkeys(engine._intrinsic_references(expression)):
            replacement = self._replacements.get(name)
            evaluation = "Static" if replacement == "True" else "Dynamic"
            if name in self._pessimistic.parameters:
                value = self._pessimistic.parameters[name]["Value"]
                if value != self._old.parameters.get(name, {}).get("Value"):
                    yield "Dynamic" if is_unknown(value) else "Static", "ParameterReference", name
            elif replacement and attribute:
                yield evaluation, "ResourceAttribute", f"{name}.{attribute}"
            elif replacement and replacement != "False":
                yield evaluation, "ResourceReference", name

    def _values(self, name: str, deployed: Any, before: Any, after: Any, drifted: bool) -> Json:
        change = "Add" if before is None else "Remove" if after is None else "Modify"
        values = {
            "Path": f"/Properties/{name}",
            "BeforeValue": _shown(before),
            "AfterValue": _shown(after),
            "AttributeChangeType": change,
        }
        if self.revert_drift:
            source = "ACTUAL_STATE" if drifted else "PREVIOUS_DEPLOYMENT_STATE"
            values |= {"BeforeValueFrom": source, "AfterValueFrom": "TEMPLATE"}
        found = {"PreviousValue": _shown(deployed), "ActualValue": _shown(before)}
        return {**values, "Drift": found if drifted else None}

    def _removal(self, logical_id: str) -> Json:
        resource = self.stack.resources[logical_id]
        policy = self._old.policy(logical_id, "DeletionPolicy")
        return {
            **{k: resource[k] for k in ("LogicalResourceId", "PhysicalResourceId", "ResourceType")},
            "Action": "Remove",
            "PolicyAction": policy.removesuffix("ExceptOnCreate"),
            "Scope": [],
            "Details": [],
            "_before": self._old.properties(logical_id),
        }


def _detail(target: Json, evaluation: str, source: str | None, cause: str | None = None) -> Json:
    return {
        "Target": {"RequiresRecreation": "Never", **target},
        "Evaluation": evaluation,
        "ChangeSource": source,
        "CausingEntity": cause,
    }


def _replacement(details: list[Json]) -> str:
    found = {(detail["Target"]["RequiresRecreation"], detail["Evaluation"]) for detail in details}
    if ("Always", "Static") in found:
        return "True"
    return "Conditional" if any(answer != "Never" for answer, _ in found) else "False"


def _shown(value: Any) -> str | None:
    texts = _texts(value)
    return json.dumps(texts, sort_keys=True) if isinstance(texts, dict | list) else texts
