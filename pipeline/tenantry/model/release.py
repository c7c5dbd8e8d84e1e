"""The immutable output of a build."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any

from tenantry.errors import Problem, TenantryError
from tenantry.model import formats
from tenantry.model.moves import Location, Relocation, histories
from tenantry.model.parameters import Parameter
from tenantry.model.settings import Migration

Template = Mapping[str, Any]

ROOT_DESCRIPTION = "Tenantry fleet "  # and its name
NESTED_STACK = "AWS::CloudFormation::Stack"
TEMPLATE_KEY = re.compile(r"templates/[0-9a-f]{64}\.json")


class MissingRelease(TenantryError):
    """No manifest is stored under the digest."""


@dataclass(frozen=True)
class ReleasedService:
    id: str
    logical_id: str  # of its nested stack in the root
    template: str  # an object key
    enabled_when: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    health: str | None = None
    migrations: tuple[Migration, ...] = ()
    requires: tuple[str, ...] = ()

    def enabled_for(self, values: Mapping[str, str]) -> bool:
        return all(values.get(name) in wanted for name, wanted in self.enabled_when.items())


@dataclass(frozen=True)
class Release:
    """A built monorepo. Every object's key holds its SHA-256: `templates/<sha256>.json`."""

    root: str  # the root template's key
    templates: Mapping[str, Template]  # by key: the root and every nested template
    assets: tuple[str, ...]  # the keys of everything else: zips, API definitions and the like
    parameters: Mapping[str, Parameter]
    services: tuple[ReleasedService, ...]
    layers: Mapping[str, str]  # logical id in the root -> the shared layer's name
    tags: Mapping[str, str]
    digest: str = ""
    # Of the build that first made it. They are only shown, so the digest leaves them out.
    warnings: tuple[Problem, ...] = field(default=(), compare=False)
    recovered: bool = False  # read from a stack, which does not show the release's migrations
    moved: tuple[Relocation, ...] = ()  # its services' `moved` entries

    @property
    def root_template(self) -> Template:
        return self.templates[self.root]

    @property
    def keys(self) -> tuple[str, ...]:
        return (*self.templates, *self.assets)

    @property
    def has_secrets(self) -> bool:
        return any(parameter.no_echo for parameter in self.parameters.values())

    def declares(self, place: Location) -> bool:
        found = (s.template for s in self.services if s.logical_id == place.stack)
        return any(place.logical_id in self.templates[key]["Resources"] for key in found)

    def sealed(self) -> "Release":
        """Returns it with its digest. The root's key covers the parameters and all objects."""
        services = [
            [s.id, s.health, s.requires, [[m.id, m.function, m.irreversible] for m in s.migrations]]
            for s in self.services
        ]
        moved = map(astuple, self.moved)
        return replace(self, digest=formats.digest([self.root, dict(self.tags), services, *moved]))


def relocations_between(old: Release, new: Release) -> tuple[Relocation, ...]:
    """Returns how resources change places. Either release's entries count, so a revert undoes."""
    found = []
    for places in histories((*old.moved, *new.moved)):
        before, after = ([p for p in places if each.declares(p)] for each in (old, new))
        if len(before) == len(after) == 1 and before != after:
            found.append(Relocation(*before, *after))
    return tuple(sorted(found))


def template_bytes(template: Template) -> bytes:
    return json.dumps(template, sort_keys=True, separators=(",", ":")).encode()


def template_key(template: Template) -> str:
    return object_key("templates", template_bytes(template), ".json")


CDK_ASSETS = "cdk"  # the folder of the files that any role in a tenant may read


def object_key(folder: str, content: bytes, suffix: str) -> str:
    return f"{folder}/{hashlib.sha256(content).hexdigest()}{suffix}"


def is_intact(key: str, content: bytes) -> bool:
    return key.rpartition("/")[2].partition(".")[0] == hashlib.sha256(content).hexdigest()


def load_release(manifest: bytes) -> Release:
    """Reads a manifest, and trusts only what its digest covers.

    Pushed code writes the manifest, and the first that is stored under a digest stays. So what
    the digest covers only through the root template is checked against it, or read from it.
    """
    release = formats.loads(Release, manifest)
    intact = all(template_key(template) == key for key, template in release.templates.items())
    if not (intact and release.sealed().digest == release.digest and _is_whole(release)):
        raise TenantryError(f"Release {release.digest} does not match its digest.", "Build again.")
    return with_declarations(release)


def with_declarations(release: Release) -> Release:
    """Returns the release with the parameters and service conditions that its root declares."""
    root = release.root_template
    declared = root.get("Parameters") or {}
    names = dict.fromkeys(name for name in (*release.parameters, *declared) if name in declared)
    return replace(
        release,
        parameters={name: Parameter.declared(declared[name]) for name in names},
        services=tuple(replace(s, enabled_when=_enabled_when(root, s)) for s in release.services),
    )


def _enabled_when(root: Template, service: ReleasedService) -> Mapping[str, tuple[str, ...]]:
    name = root["Resources"][service.logical_id].get("Condition")
    found: dict[str, tuple[str, ...]] = {}
    operands = [root.get("Conditions", {}).get(name)]
    for operand in operands:  # the list grows as it is read
        match operand:
            case {"Fn::Equals": [{"Ref": str(parameter)}, str(value)]}:
                found[parameter] = (*found.get(parameter, ()), value)
            case {"Fn::And": list(inner)} | {"Fn::Or": list(inner)}:
                operands += inner
    written = {parameter: sorted(values) for parameter, values in service.enabled_when.items()}
    is_same = written == {parameter: sorted(values) for parameter, values in found.items()}
    return service.enabled_when if is_same else found


def _is_whole(release: Release) -> bool:
    """Tells whether it has every nested template, and each service names its own stack."""
    if release.root not in release.templates:
        return False
    stacks = nested_stacks(release.root_template)
    for service in release.services:
        name = re.sub(r"[^A-Za-z0-9]", "", service.id).lower()
        if service.template != stacks.get(service.logical_id) or not re.fullmatch(
            f"{name}([0-9a-f]{{8}})?(stack)?", service.logical_id.lower()
        ):
            return False
    nested = (key for each in release.templates.values() for key in nested_stacks(each).values())
    return all(key is None or key in release.templates for key in nested)


def nested_stacks(template: Template) -> dict[str, str | None]:
    """Returns each nested stack's template key by logical id, or None if its URL is not ours."""
    return {
        logical_id: next(iter(TEMPLATE_KEY.findall(str(url))), None)
        for logical_id, resource in (template.get("Resources") or {}).items()
        if resource.get("Type") == NESTED_STACK
        for url in [resource.get("Properties", {}).get("TemplateURL")]
    }


# CloudWatch's name for each type of alarm.
ALARM_TYPES = {
    "AWS::CloudWatch::Alarm": "MetricAlarm",
    "AWS::CloudWatch::CompositeAlarm": "CompositeAlarm",
    "AWS::CloudWatch::LogAlarm": "LogAlarm",
}


def watched_services(release: Release) -> list[ReleasedService]:
    return [s for s in release.services if s.health or alarm_kinds(s, release)]


def alarm_kinds(service: ReleasedService, release: Release) -> set[str]:
    """Returns the kinds of alarm that a service has, by CloudWatch's names."""
    return _alarm_kinds(release.templates[service.template], release)


def _alarm_kinds(template: Template, release: Release) -> set[str]:
    types = {resource.get("Type") for resource in template.get("Resources", {}).values()}
    children = (release.templates[key] for key in nested_stacks(template).values() if key)
    own = {kind for name, kind in ALARM_TYPES.items() if name in types}
    return own.union(*(_alarm_kinds(child, release) for child in children))
