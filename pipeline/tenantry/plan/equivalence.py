"""Compares releases of two fleets, apart from what binding a build to a fleet puts in.

Pushed code states its build's digest. It is this comparison that shows that two releases hold the
same code, templates and wiring.
"""

import json
import re
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from tenantry.model.names import Names
from tenantry.model.release import Release, Template, nested_stacks, template_bytes
from tenantry.template.artifacts import LAYER
from tenantry.template.stack_name import short_stack_name

# SAM and the build end these resources' logical ids with a digest, which covers the fleet's names.
_HASHED_TYPES = re.compile(
    r"AWS::(ApiGateway(V2)?::\w+|Lambda::(Version|Permission)|Route53::RecordSetGroup"
    r"|StepFunctions::StateMachineVersion)"
)
_HASHED_ID = re.compile(r"(\w+)[0-9a-f]{10}")
_DESCRIBED_BY_HASH = ("AWS::Lambda::Version", "AWS::ApiGateway::Deployment")
_VERSION_MARKER = re.compile(r'("TENANTRY_LAYERS":(?:\{"Fn::Join":\["\|",\[)?")[0-9a-f]{16}')


def first_difference(ours: Release, names: Names, theirs: Release, other: Names) -> str | None:
    """Names a part in which the releases differ, or returns None if they are equivalent."""
    fleets = (names.fleet, other.fleet)
    first, second = dict(_parts(ours, names, fleets)), dict(_parts(theirs, other, fleets))
    return next((name for name in first | second if first.get(name) != second.get(name)), None)


def _parts(release: Release, names: Names, fleets: tuple[str, str]) -> Iterator[tuple[str, Any]]:
    def stacks(name: str, key: str, service: str) -> Iterator[tuple[str, Any]]:
        template = release.templates[key]
        # Both names are taken out of both, since a template may spell one of them out.
        short = sorted({short_stack_name(fleet, service) for fleet in fleets}, key=len)
        text = re.sub("|".join(reversed(short)), "<stack>", _unbound(template, names))
        yield f"the code or template of {name}", _parsed(text)
        for logical_id, child in nested_stacks(template).items():
            yield from stacks(f"{name}/{logical_id}", child, service) if child else ()

    for each in release.services:
        yield from stacks(each.id, each.template, each.id)
        yield f"the settings of {each.id}", (each.health, each.migrations, each.requires)
    yield "the shared layers or the wiring", _parsed(_unbound(_bare_root(release), names))
    yield "the moved resources", set(release.moved)


def _bare_root(release: Release) -> Template:
    """Returns the root without the fleet's parameters, and the order that follows from them."""
    root = json.loads(template_bytes(release.root_template))
    for section in ("Description", "Parameters"):
        root.pop(section, None)
    for resource in root["Resources"].values():
        resource.pop("DependsOn", None)
        if resource.get("Metadata", {}).keys() == {"After"}:
            del resource["Metadata"]
        if resource.get("Type") == LAYER:
            resource.get("Properties", {}).pop("LayerName", None)
    return dict(root)


def _unbound(template: Template, names: Names) -> str:
    """Returns the template as JSON, without the bucket and the digests that depend on the fleet."""
    body, renamed = json.loads(template_bytes(template)), {}
    for name, resource in body.get("Resources", {}).items():
        if resource.get("Type") in _DESCRIBED_BY_HASH:
            resource.get("Properties", {}).pop("Description", None)
        if _HASHED_TYPES.fullmatch(str(resource.get("Type"))) and (
            id := _HASHED_ID.fullmatch(name)
        ):
            renamed[name] = f"{id[1]}<digest>"
    text = _VERSION_MARKER.sub(r"\1", template_bytes(body).decode())
    renamed |= dict.fromkeys(filter(None, nested_stacks(template).values()), "<template>")
    for old, new in {**renamed, names.release_bucket(""): "<bucket>"}.items():
        text = text.replace(old, new)
    return text


def _parsed(text: str) -> Any:
    """Parses JSON, and keeps both of two keys that have become equal."""
    return json.loads(text, object_pairs_hook=lambda pairs: (*sorted(pairs, key=itemgetter(0)),))
