"""Names a build by its sources, leaving out everything that depends on the fleet."""

import json
import re
from collections.abc import Mapping
from dataclasses import astuple

from tenantry.build.tree import NestedNode, TemplateNode
from tenantry.model import formats
from tenantry.model.names import Names
from tenantry.template.sam import REGION_PLACEHOLDER

_OBJECT_KEY = re.compile(r"\w+/[0-9a-f]{64}\.\w+")


def describe_templates(names: Names, root: TemplateNode) -> dict[str, object]:
    """Returns what the digest covers of the prepared templates and their wiring, by stack."""
    bucket = names.release_bucket(REGION_PLACEHOLDER)  # a synthesized template has it already
    return {
        node.stack.scope.stack: [
            node.stack.written.replace(bucket, ""),
            _OBJECT_KEY.findall(json.dumps(node.body, sort_keys=True)),
            _wiring(node) if node.parent is root else None,
        ]
        for node in root.descendants()
    }


def build_digest(templates: Mapping[str, object], zips: Mapping[str, str]) -> str:
    """Returns the digest. `zips` has each one's origin, or its key if its bytes cannot vary."""
    return formats.digest([templates, zips])


def _wiring(node: NestedNode) -> object:
    settings = node.service.settings
    return [
        json.dumps(node.properties.get("Parameters"), sort_keys=True),
        {name: sorted(values) for name, values in settings.enabled_when.items()},
        *(settings.layers, sorted(settings.after), settings.health, settings.requires),
        [astuple(migration) for migration in settings.migrations],
        settings.moved,
    ]
