"""Makes every change reach Lambda aliases and REST API stages, which serve snapshots."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tenantry.build.binding import DerivedDigests
from tenantry.build.root import fleet_value
from tenantry.build.sources.constraints import ValueConstraint
from tenantry.build.tree import NestedNode, TemplateNode
from tenantry.errors import Findings
from tenantry.model.parameters import Parameter
from tenantry.model.settings import Fleet
from tenantry.template.artifacts import FUNCTION, Content
from tenantry.template.intrinsics import Unknown, call, dig, mapping, references, walk

MARKER_VARIABLE = "TENANTRY_LAYERS"
MAX_DESCRIPTION = 256
_SAM_DIGEST_LENGTH = 10  # at the end of a Deployment's logical id
VERSION = "AWS::Lambda::Version"
UNVERSIONED = ("Tags", "ReservedConcurrentExecutions")
# A change to one of these properties does not change what a Ref to its resource returns.
_IGNORED_PROPERTIES = {
    *UNVERSIONED,
    "Code",
    "Policies",
    "ManagedPolicyArns",
    "AssumeRolePolicyDocument",
    "Environment",
}


def mark_versions(
    fleet: Fleet, root: TemplateNode, derived: DerivedDigests, findings: Findings
) -> list[ValueConstraint]:
    """Makes each aliased function publish a version exactly when it changes.

    CloudFormation publishes only when a Version resource is new or replaced, and Lambda refuses to
    publish a function that has not changed. So both get the same marker:

    - a digest of everything that the function's settings depend on, through parameters, outputs
      and layers, which covers whatever a build can change;
    - the values of the fleet parameters among those, which covers a tenant's own change.

    The function holds it in an environment variable. The version holds the digest in its logical
    id, and the values in its Description, a change to which replaces it. Returns the limits that
    those descriptions put on tenants' values.
    """
    # Every marker is worked out first, so that none depends on another.
    markers = [
        _VersionMarker.of(node, version, function, derived)
        for node in root.descendants()
        for version, function in _aliased_versions(node)
    ]
    constraints = [constraint for marker in markers for constraint in marker.apply(fleet, findings)]
    for marker in markers:
        if marker.is_generated:
            marker.node.rename(marker.version, f"{marker.function}Version{marker.digest}")
    return constraints


def _aliased_versions(node: NestedNode) -> Iterator[tuple[str, str]]:
    """Yields each version that an alias points at, with its function, if it has no other.

    CDK's `currentVersion` must follow its function too, whatever uses it.
    """
    versions, targets = {}, set()
    for name, resource in node.resources.items():
        if resource["Type"] == "AWS::Lambda::Alias":
            targets |= {
                ref for ref, _ in references(dig(resource, "Properties", "FunctionVersion"))
            }
        if resource["Type"] == VERSION:
            for function, _ in references(dig(resource, "Properties", "FunctionName")):
                if dig(node.resources, function, "Type") == FUNCTION:
                    versions[name] = function
    if node.stack.is_synthesized:
        targets |= {name for name in versions if "CurrentVersion" in name}
    counts = Counter(versions.values())
    return ((name, f) for name, f in versions.items() if name in targets and counts[f] == 1)


@dataclass(frozen=True)
class _VersionMarker:
    node: NestedNode
    version: str
    function: str
    settings: str  # a digest of all but our own zip
    digest: str
    parameters: tuple[str, ...]
    at_edge: bool

    @staticmethod
    def of(
        node: NestedNode, version: str, function: str, derived: DerivedDigests
    ) -> "_VersionMarker":
        properties = mapping(node.resources, function, "Properties")
        settings = {key: value for key, value in properties.items() if key not in UNVERSIONED}
        is_packed = any(
            artifact.resource == function and artifact.prop.content is Content.FUNCTION
            for artifact in node.stack.artifacts
        )
        code = settings.pop("Code", None) if is_packed else None
        roles = [node.resources.get(name) for name, _ in references(settings.get("Role"))]
        at_edge = "edgelambda.amazonaws.com" in json.dumps(roles)
        inputs = _Inputs()
        if at_edge:  # Lambda@Edge allows no variable, so only a certain change may publish
            inputs.found.append(settings)
        else:
            publishing = mapping(node.resources, version, "Properties")
            inputs.follow(node, [version, settings, publishing.get("Description")])
        digest = derived.digest(inputs.found, 16)
        whole = derived.digest([digest, code], 10)
        return _VersionMarker(
            node, version, function, digest, whole, tuple(sorted(inputs.parameters)), at_edge
        )

    @property
    def is_generated(self) -> bool:
        return self.version not in self.node.stack.resources

    def apply(self, fleet: Fleet, findings: Findings) -> Iterator[ValueConstraint]:
        node, stack = self.node, self.node.stack
        where = node.locate("Resources", self.function)
        names = [name for name in self.parameters if not fleet.parameters[name].no_echo]
        for secret in set(self.parameters) - set(names):
            findings.warn(
                where,
                f"A tenant's new {secret} reaches the alias of {self.function} only with the "
                "function's next change, since a version's description must not hold a secret.",
                "Pass the secret's name instead, and read the secret in the function.",
            )
        values = [node.pass_down(f"Value{name}", fleet_value(fleet, name)) for name in names]
        function = mapping(node.resources, self.function, "Properties")
        if not self.at_edge:
            marked = _joined([self.settings, *values])
            function["Environment"] = _with_value(
                function.get("Environment"), ["Variables", MARKER_VARIABLE], marked
            )
        self._set_deletion_policy(function)
        version = mapping(node.resources, self.version, "Properties")
        own = [version["Description"]] if "Description" in version else []
        own += [] if self.is_generated else [self.digest]
        if own or values:
            version["Description"] = _joined([*own, *values])
        if values:
            yield ValueConstraint(
                "|".join([*map(stack.scope.value, own), *map(Unknown.FLEET.token, names)]),
                Parameter(max_length=MAX_DESCRIPTION),
                tuple(node.service.settings.enabled_when.items()),
                f"the description that publishes a version of {node.service.id}.{self.function}",
                where,
                "Shorten the values, or keep the long one in an SSM parameter that the code reads.",
            )

    def _set_deletion_policy(self, function: dict[str, Any]) -> None:
        """Deletes replaced versions, except where Lambda@Edge or durable executions use them."""
        version = self.node.resources[self.version]
        if not self.is_generated:
            return
        if self.node.stack.setting(self.function, "VersionDeletionPolicy") is None:
            in_use = self.at_edge or "DurableConfig" in function
            asked = dig(self.node.stack.resources, self.function, "DeletionPolicy")
            version["DeletionPolicy"] = asked or ("Retain" if in_use else "Delete")
        if version.get("DeletionPolicy") in ("Retain", "Delete"):
            version.setdefault("UpdateReplacePolicy", version["DeletionPolicy"])


def _joined(parts: list[Any]) -> Any:
    return parts[0] if len(parts) == 1 else {"Fn::Join": ["|", parts]}


def _with_value(container: Any, keys: list[str], value: Any) -> Any:
    """Returns the container with the value set under the keys, in each branch of any Fn::If."""
    if not keys:
        return value
    name, argument = call(container)
    if name == "Fn::If" and isinstance(argument, list):
        return {
            name: [*argument[:1], *(_with_value(branch, keys, value) for branch in argument[1:])]
        }
    entries = {} if name else mapping(container)
    return entries | {keys[0]: _with_value(entries.get(keys[0]), keys[1:], value)}


def mark_deployments(root: TemplateNode, derived: DerivedDigests, findings: Findings) -> None:
    """Deploys a REST API again when a value that its definition uses changes.

    A stage serves the definition as it was when its Deployment was made. SAM names that resource
    after the definition's text, which a new value leaves the same.
    """
    for node in root.descendants():
        for name, resource in list(node.resources.items()):
            is_generated = name not in node.stack.resources
            if is_generated and resource["Type"] == "AWS::ApiGateway::Deployment":
                _mark_deployment(node, name, derived, findings)


def _mark_deployment(
    node: NestedNode, deployment: str, derived: DerivedDigests, findings: Findings
) -> None:
    api = str(dig(node.resources, deployment, "Properties", "RestApiId", "Ref"))
    inputs = _Inputs(without=(node,))
    inputs.follow(node, mapping(node.resources, api, "Properties", "Body"))
    for name in sorted(inputs.parameters):
        findings.warn(
            node.locate("Resources", api),
            f"A tenant's new {name} reaches the stage of {api} only with the API's next change, "
            "since no parameter can make CloudFormation deploy a REST API again.",
            "Pass it in a stage variable or to the function, if tenants will change it.",
        )
    if len(inputs.found) > 1:
        digest = derived.digest([deployment, inputs.found[1:]], _SAM_DIGEST_LENGTH)
        node.rename(deployment, deployment[:-_SAM_DIGEST_LENGTH] + digest)


@dataclass
class _Inputs:
    """Collects everything that an expression's value depends on, across templates."""

    without: tuple[TemplateNode, ...] = ()  # templates whose own resources are not followed
    found: list[Any] = field(default_factory=list)
    parameters: set[str] = field(default_factory=set)  # of the fleet
    _seen: set[tuple[TemplateNode, str, str]] = field(default_factory=set)

    def follow(self, node: TemplateNode, expression: Any) -> None:
        pending = [(node, expression)]
        while pending:
            node, expression = pending.pop()
            expression = json.loads(json.dumps(expression, sort_keys=True))
            self.found.append(expression)
            for name, attribute in _mentions(expression):
                if (node, name, attribute) not in self._seen:
                    self._seen.add((node, name, attribute))
                    pending += self._definition(node, name, attribute)

    def _definition(
        self, node: TemplateNode, name: str, attribute: str
    ) -> list[tuple[TemplateNode, Any]]:
        if attribute in ("[Conditions]", "[Mappings]"):
            section = mapping(node.body, attribute[1:-1])
            return [(node, section.get(name, section))]
        if name in mapping(node.body, "Parameters"):
            if not isinstance(node, NestedNode):
                self.parameters.add(name)
                return []
            default = dig(node.body, "Parameters", name, "Default")
            return [(node.parent, mapping(node.properties, "Parameters").get(name, default))]
        if child := node.children.get(name):
            output = attribute.removeprefix("Outputs.")
            return [(child, dig(child.body, "Outputs", output, "Value"))]
        if node in self.without:
            return []
        properties = mapping(node.resources, name, "Properties")
        if dig(node.resources, name, "Type") == VERSION:
            function = next(references(properties.get("FunctionName")), ("", ""))[0]
            return [(node, mapping(node.resources, function, "Properties"))]
        kept = {key: value for key, value in properties.items() if key not in _IGNORED_PROPERTIES}
        return [(node, kept)]


def _mentions(expression: Any) -> Iterator[tuple[str, str]]:
    yield from references(expression)
    for _, item in walk(expression):
        match item:
            case {"Fn::If": [str(name), *_]} | {"Condition": str(name)}:
                yield name, "[Conditions]"
            case {"Fn::FindInMap": [name, *_]}:
                yield str(name), "[Mappings]"
