"""Merges an app's stacks into one template.

A resource is then known by its service and logical id alone. So adding a stack, renaming one, or
moving a construct between two of them moves no resource.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenantry.build.cdk.app import CdkApp
from tenantry.build.cdk.cloud_assembly import SELECT_FIX, CdkStack
from tenantry.errors import Findings
from tenantry.model import formats
from tenantry.template.artifacts import FUNCTION, LAYER, STACK
from tenantry.template.intrinsics import call, dig, map_children, mapping, references, sequence

SECTIONS = ("Parameters", "Mappings", "Conditions", "Rules", "Resources", "Outputs")

# CDK puts one copy of a custom resource's provider in each stack that needs it.
_SHAREABLE = (FUNCTION, LAYER, "AWS::IAM::Role", "AWS::IAM::Policy")
_GENERATED_OUTPUTS = ("ExportsOutput", "PublishOutput")


def merge_stacks(
    app: CdkApp, stacks: Sequence[CdkStack], nested: dict[str, Any], findings: Findings
) -> dict[str, Any]:
    """Returns one template. Changes those in `nested`, by name, if they import from a stack."""
    merged: dict[str, Any] = {}
    owners: dict[tuple[str, str], str] = {}
    by_path = {stack.path: stack for stack in stacks}
    resolver = _ImportResolver(stacks, nested)
    for stack in stacks:
        earlier = [name for path in stack.after for name in _last_resources(by_path[path])]
        for section, entries in _waiting_for(stack.template, earlier).items():
            if section == "Transform":
                names = [*sequence(merged, section), *(sequence(entries) or [entries])]
                merged[section] = [name for i, name in enumerate(names) if name not in names[:i]]
            elif section not in SECTIONS:
                merged.setdefault(section, entries)
            for name, entry in entries.items() if section in SECTIONS else ():
                if section == "Outputs" and resolver.is_internal(stack, name):
                    continue
                first = merged.setdefault(section, {}).setdefault(name, entry)
                owner = owners.setdefault((section, name), stack.path)
                if owner != stack.path and not _is_shared(section, name, first, entry):
                    findings.error(
                        app.where,
                        f"The stacks {owner} and {stack.path} both have {name} in {section}, and "
                        "a service's stacks are deployed as one.",
                        "Give the newer construct another id. If the stacks are alternatives, "
                        f"such as Dev and Prod, {SELECT_FIX}.",
                    )
    return dict(resolver.resolve(merged))


def _is_shared(section: str, name: str, first: Any, second: Any) -> bool:
    if section != "Resources":
        return bool(first == second)
    is_same = all(first.get(key) == second.get(key) for key in ("Type", "Properties", "Condition"))
    return is_same and first["Type"] in _SHAREABLE


def _needs(resource: Any) -> set[str]:
    depends_on = sequence(resource, "DependsOn") or [resource.get("DependsOn")]
    return {*filter(None, depends_on), *(name for name, _ in references(resource))}


def _last_resources(stack: CdkStack) -> list[str]:
    """Returns the resources that are complete only when all of the stack's are."""
    resources = {
        name: each
        for name, each in mapping(stack.template, "Resources").items()
        if "Condition" not in each
    }
    return sorted(resources.keys() - {name for each in resources.values() for name in _needs(each)})


def _waiting_for(template: dict[str, Any], earlier: list[str]) -> dict[str, Any]:
    """Returns the template with its first resources, and so all, waiting for the earlier ones."""
    resources = dict(mapping(template, "Resources"))
    for name, resource in resources.items():
        if earlier and not _needs(resource) & resources.keys():
            resources[name] = resource | {"DependsOn": [each for each in earlier if each != name]}
    return template | {"Resources": resources}


@dataclass(frozen=True)
class _ImportResolver:
    """Replaces what one stack imports from another with the value itself."""

    stacks: Sequence[CdkStack]
    nested: dict[str, Any]

    def is_internal(self, stack: CdkStack, output: str) -> bool:
        """Says whether CDK made this output only for another of the app's stacks."""
        return len(self.stacks) > 1 and output.startswith(_GENERATED_OUTPUTS)

    def resolve(self, template: dict[str, Any], passed: dict[str, Any] | None = None) -> Any:
        """Resolves a template's imports. A nested one gets parameters, which go in `passed`."""
        for resource in mapping(template, "Resources").values():
            child = dig(resource, "Properties", "TemplateURL")
            if resource["Type"] == STACK and isinstance(child, str) and child in self.nested:
                needed: dict[str, Any] = {}
                self.nested[child] = self.resolve(self.nested[child], needed)
                if needed:
                    resource["Properties"].setdefault("Parameters", {}).update(needed)
        resolved = self._resolved(template, passed)
        for name in passed or ():
            resolved.setdefault("Parameters", {})[name] = {"Type": "String"}
        return resolved

    def _resolved(self, value: Any, passed: dict[str, Any] | None) -> Any:
        output = self._imported(value)
        if output is None:
            return map_children(value, lambda each: self._resolved(each, passed))
        if passed is None:
            return self._resolved(output["Value"], None)
        name = f"Import{formats.digest(value, 10)}"
        passed[name] = value
        return {"Ref": name}

    def _imported(self, value: Any) -> Mapping[str, Any] | None:
        function, argument = call(value)
        for stack in self.stacks if function in ("Fn::ImportValue", "Fn::GetStackOutput") else ():
            for name, output in mapping(stack.template, "Outputs").items():
                place = dig(argument, "StackName"), dig(argument, "OutputName")
                if place == (stack.name, name) or argument == dig(output, "Export", "Name"):
                    return mapping(output)
        return None
