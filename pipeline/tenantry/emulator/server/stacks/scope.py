"""Evaluates a template's expressions, strictly where ministack is more lenient than AWS."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ministack.services.cloudformation import engine

from tenantry.emulator.server import Json
from tenantry.emulator.server.stacks.placeholders import Attributes
from tenantry.emulator.server.stacks.protocol import as_text

NESTED = "AWS::CloudFormation::Stack"


class _StrictResources(ChainMap[str, Any]):
    """Fails on a reference to a missing resource, which ministack would take for a string."""

    def __contains__(self, name: object) -> bool:
        return True

    def __getitem__(self, name: str) -> Json:
        resource: Json = super().__getitem__(name)
        is_deployed = "ResourceType" in resource  # a change set has its own attributes
        return resource | {"Attributes": Attributes(resource)} if is_deployed else resource

    def __missing__(self, name: str) -> Json:
        raise ValueError(
            f"Template format error: Unresolved resource dependencies [{name}] "
            "in the Resources block of the template"
        )


@dataclass(frozen=True)
class TemplateScope:
    stack_id: str
    template: Json
    parameters: Json
    conditions: Mapping[str, bool]
    resources: dict[str, Json]

    def resolve(self, expression: Any) -> Any:
        return engine._resolve_refs(
            expression,
            _StrictResources(self.resources),
            self.parameters,
            self.conditions,
            self.template.get("Mappings", {}),
            self.stack_id.split("/")[1],
            self.stack_id,
        )

    def order(self) -> list[str]:
        """Returns the resources whose condition holds, each after those that it depends on."""
        return list(engine._topological_sort(self.template.get("Resources", {}), self.conditions))

    def definition(self, logical_id: str) -> Json:
        return dict(self.template.get("Resources", {}).get(logical_id, {}))

    def properties(self, logical_id: str) -> Json:
        written = self.definition(logical_id).get("Properties") or {}
        resolved = {name: self.resolve(value) for name, value in written.items()}
        return {name: value for name, value in resolved.items() if value is not engine._NO_VALUE}

    def policy(self, logical_id: str, attribute: str) -> str:
        return str(self.resolve(self.definition(logical_id).get(attribute, "Delete")))

    def outputs(self) -> list[Json]:
        outputs = []
        for key, output in self.template.get("Outputs", {}).items():
            if not self.conditions.get(output.get("Condition"), True):
                continue
            value = self.resolve(output["Value"])
            if isinstance(value, list | dict):
                raise ValueError(
                    "Template format error: "
                    "The Value field of every Outputs member must evaluate to a String."
                )
            entry = {"OutputKey": key, "OutputValue": as_text(value)}
            entry["Description"] = output.get("Description", "")
            if "Export" in output:
                entry["ExportName"] = as_text(self.resolve(output["Export"]["Name"]))
            outputs.append(entry)
        return outputs


def evaluate_conditions(template: Json, parameters: Json) -> dict[str, bool]:
    """Evaluates conditions, including pseudo parameters, mappings and string functions."""
    written = template.get("Conditions", {})
    known: dict[str, bool] = {}
    scope = TemplateScope("stack//", template, parameters, known, {})

    def named(name: str) -> bool:
        if name not in written:
            raise ValueError(f"Template format error: Unresolved dependencies [{name}]")
        if name not in known:
            known[name] = holds(written[name])
        return known[name]

    def holds(condition: Any) -> bool:
        match condition:
            case {"Condition": name}:
                return named(name)
            case {"Fn::Not": [operand]}:
                return not holds(operand)
            case {"Fn::And": operands}:
                return all(map(holds, operands))
            case {"Fn::Or": operands}:
                return any(map(holds, operands))
            case {"Fn::Equals": [left, right]}:
                return as_text(scope.resolve(left)) == as_text(scope.resolve(right))
        return as_text(scope.resolve(condition)) == "true"

    return {name: named(name) for name in written}


def resolve_parameters(template: Json, given: list[Json], previous: Json | None = None) -> Json:
    declared = template.get("Parameters", {})
    if unknown := [entry["Key"] for entry in given if entry["Key"] not in declared]:
        raise ValueError(f"Parameters: [{', '.join(unknown)}] do not exist in the template")
    for entry in given:
        if entry.get("UsePreviousValue") and entry["Key"] not in (previous or {}):
            raise ValueError(
                f"Invalid input for parameter key {entry['Key']}. Cannot specify usePreviousValue "
                "as true for a parameter key not in the previous template"
            )
    required = {name for name, parameter in declared.items() if "Default" not in parameter}
    if missing := sorted(required - {entry["Key"] for entry in given}):
        raise ValueError(f"Parameters: [{', '.join(missing)}] must have values")
    as_written = {name: _with_text_values(parameter) for name, parameter in declared.items()}
    return dict(engine._resolve_parameters({"Parameters": as_written}, given, previous))


def _with_text_values(parameter: Json) -> Json:
    """Turns defaults and allowed values into text, so that `true` does not become "True"."""
    texts = dict(parameter)
    if isinstance(texts.get("Default"), bool):
        texts["Default"] = as_text(texts["Default"])
    if "AllowedValues" in texts:
        texts["AllowedValues"] = [as_text(value) for value in texts["AllowedValues"]]
    return texts


def child_parameters(properties: Json) -> dict[str, str]:
    """Returns the parameter values that a nested stack's resource passes to it."""
    values = properties.get("Parameters") or {}
    if any(isinstance(value, list | dict) for value in values.values()):
        raise ValueError(
            "Value of property Parameters must be an object with String (or simple type) properties"
        )
    return {name: as_text(value) for name, value in values.items()}
