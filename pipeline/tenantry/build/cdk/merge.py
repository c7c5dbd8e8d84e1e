"""Merges an app's stacks into one template.

A resource is then known by its service and logical id alone. So adding a stack, renaming one, or
moving a construct between two of them moves no resource.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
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
    for path in TopologicalSorter({stack.path: stack.after for stack in stacks}).static_order():
        stack = by_path[path]
        earlier = [name for each in stack.after for name in _last_resources(by_path[each])]
        template = _waiting_for(stack.template, earlier, mapping(merged, "Resources"))
        for section, entries in template.items():
            if section == "Transform":
                names = [*sequence(merged, section), *(sequence(entries) or [entries])]
                merged[section] = [name for i, name in enumerate(names) if name not in names[:i]]
            elif section not in SECTIONS:
                merged.setdefault(section, entries)
            for name, entry in entries.items() if section in SECTIONS else ():
                # CDK makes these outputs only for the app's other stacks.
                if section == "Outputs" and name.startswith(_GENERATED_OUTPUTS) and stacks[1:]:
                    continue
                first = merged.setdefault(section, {}).setdefault(name, entry)
                owner = owners.setdefault((section, name), path)
                if owner != path and not _share(section, first, entry):
                    findings.error(
                        app.where,
                        f"The stacks {owner} and {path} both have {name} in {section}, and "
                        "a service's stacks are deployed as one.",
                        "Give the newer construct another id. If the stacks are alternatives, "
                        f"such as Dev and Prod, {SELECT_FIX}.",
                    )
    return dict(resolver.resolve(merged))


def _share(section: str, first: Any, second: Any) -> bool:
    """Makes the first entry serve both stacks, or returns False if it cannot."""
    if section != "Resources":
        return bool(first == second)

    def essence(resource: Any) -> object:
        properties = mapping(resource, "Properties") | {"Description": "", "PolicyDocument": ""}
        return resource["Type"], resource.get("Condition"), properties

    if first["Type"] not in _SHAREABLE or essence(first) != essence(second):
        return False
    ours, theirs = (
        sequence(each, "Properties", "PolicyDocument", "Statement") for each in (first, second)
    )
    ours += [statement for statement in theirs if statement not in ours]
    return True


def _depends_on(resource: Any) -> list[str]:
    stated = resource.get("DependsOn", [])
    return [stated] if isinstance(stated, str) else list(stated)


def _needs(resource: Any) -> set[str]:
    return {*_depends_on(resource), *(name for name, _ in references(resource))}


def _last_resources(stack: CdkStack) -> list[str]:
    """Returns the resources that are complete only when all of the stack's are."""
    resources = {
        name: each
        for name, each in mapping(stack.template, "Resources").items()
        if "Condition" not in each
    }
    return sorted(resources.keys() - {name for each in resources.values() for name in _needs(each)})


def _waiting_for(
    template: dict[str, Any], earlier: list[str], shared: Collection[str]
) -> dict[str, Any]:
    """Returns the template with its first resources, and so all, waiting for the earlier ones."""
    resources = dict(mapping(template, "Resources"))
    own = resources.keys() - shared
    for name in own if earlier else ():
        if not _needs(resources[name]) & own:
            needed = {*earlier, *_depends_on(resources[name])}
            resources[name] = resources[name] | {"DependsOn": sorted(needed)}
    return template | {"Resources": resources}


@dataclass(frozen=True)
class _ImportResolver:
    """Replaces what one stack imports from another with the value itself."""

    stacks: Sequence[CdkStack]
    nested: dict[str, Any]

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
