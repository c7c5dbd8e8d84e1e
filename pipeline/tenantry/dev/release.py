"""Adapts a built release to a developer's stack, and tells its code from the rest."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tenantry.build.versions import MARKER_VARIABLE, VERSION
from tenantry.model import formats
from tenantry.model.deployed import ResourcePath
from tenantry.model.names import DevNames, Names
from tenantry.model.release import Release, Template, nested_stacks, template_key
from tenantry.template.artifacts import FUNCTION, LAYER
from tenantry.template.intrinsics import dig, mapping, references, walk

ALIAS = "AWS::Lambda::Alias"
CODE_PROPERTY = {FUNCTION: "Code", LAYER: "Content"}
ANY_REGION = "${AWS::Region}"
SECRETS_KEY = "TenantrySecrets"  # in the root's Metadata


@dataclass(frozen=True)
class DevRelease:
    release: Release

    @property
    def shape(self) -> str:
        """A digest of all that only CloudFormation can change: everything but the zips."""
        return self._parts[0]

    @property
    def zips(self) -> Mapping[ResourcePath, str]:
        """The key of each function's and each layer's zip."""
        return self._parts[1]

    @property
    def services(self) -> dict[str, str]:
        return {service.logical_id: service.id for service in self.release.services}

    @property
    def secrets(self) -> dict[str, str]:
        """A digest of each NoEcho value, since a stack does not show the value."""
        return mapping(self.release.root_template, "Metadata", SECRETS_KEY)

    @cached_property
    def _parts(self) -> tuple[str, dict[ResourcePath, str]]:
        zips: dict[ResourcePath, str] = {}
        rest = _without_zips(self.release, self.release.root, (), zips)
        return formats.digest([rest, dict(self.release.tags)]), zips


def adapt(built: Release, fleet: Names, names: DevNames, values: Mapping[str, str]) -> DevRelease:
    """Returns the release as it is deployed for a developer.

    It has no `moved` entries. Nothing here moves a resource, so the guard must see a loss.
    """
    buckets = fleet.release_bucket(ANY_REGION), names.release_bucket(ANY_REGION)
    secrets = {
        name: formats.digest([names.account, name, value])
        for name, value in values.items()
        if built.parameters[name].no_echo
    }
    templates: dict[str, Template] = {}

    def store(key: str) -> str:
        text = json.dumps(built.templates[key]).replace(*buckets)
        for child in set(filter(None, nested_stacks(built.templates[key]).values())):
            text = text.replace(child, store(child))
        template = json.loads(text)
        _point_aliases_at_latest(template)
        if key == built.root and secrets:
            template.setdefault("Metadata", {})[SECRETS_KEY] = secrets
        templates[key := template_key(template)] = template
        return key

    root = store(built.root)
    stacks = nested_stacks(templates[root])
    services = tuple(replace(s, template=str(stacks[s.logical_id])) for s in built.services)
    adapted = replace(built, root=root, templates=templates, services=services, moved=())
    return DevRelease(adapted.sealed())


def _point_aliases_at_latest(template: dict[str, Any]) -> None:
    """Lets swapped code reach the aliases, with no version to publish and no traffic to shift."""
    resources, versions = template["Resources"], set()
    for alias in (each for each in resources.values() if each["Type"] == ALIAS):
        properties = mapping(alias, "Properties")
        targets = {name for name, _ in references(properties.get("FunctionVersion"))}
        if own := {name for name in targets if dig(resources, name, "Type") == VERSION}:
            versions |= own
            properties["FunctionVersion"] = "$LATEST"
            # Lambda allows none of these with $LATEST.
            properties.pop("ProvisionedConcurrencyConfig", None)
            properties.pop("RoutingConfig", None)
            alias.pop("UpdatePolicy", None)
    # A version that something else uses stays. It changes with the code, which is then deployed.
    words = re.findall(r"\w+", json.dumps(template)) if versions else []
    for version in (name for name in versions if words.count(name) == 1):
        for function, _ in references(dig(resources.pop(version), "Properties", "FunctionName")):
            for _, value in list(walk(dig(resources, function, "Properties", "Environment"))):
                mapping(value).pop(MARKER_VARIABLE, None)


def _without_zips(
    release: Release, key: str, above: ResourcePath, zips: dict[ResourcePath, str]
) -> Template:
    """Returns a template with its nested ones inline, and moves the zips' keys to `zips`."""
    template = release.templates[key]
    resources, children = dict(template["Resources"]), nested_stacks(template)
    for name, resource in template["Resources"].items():
        path, properties = (*above, name), mapping(resource, "Properties")
        code = CODE_PROPERTY.get(resource["Type"], "")
        if child := children.get(name):
            inline = {"TemplateURL": _without_zips(release, child, path, zips)}
            resources[name] = {**resource, "Properties": properties | inline}
        elif (zip_key := dig(properties, code, "S3Key")) in release.assets:
            zips[path] = zip_key
            # CDK also names the zip in the resource's Metadata.
            resources[name] = {
                **resource,
                "Properties": properties | {code: None},
                "Metadata": None,
            }
    return {**template, "Resources": resources}
