"""Rewrites CDK's templates into those of an ordinary service, whose files are in the release."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tenantry.build.cdk.app import CdkApp
from tenantry.build.cdk.cloud_assembly import CdkStack
from tenantry.build.cdk.merge import merge_stacks
from tenantry.errors import Findings
from tenantry.template.artifacts import STACK
from tenantry.template.intrinsics import dig, mapping

MAIN = "cdk.json"  # the name of the merged template

_VERSION_ID = re.compile(r"(\w*CurrentVersion[0-9A-F]{8})[0-9a-f]{32}")


def service_templates(
    app: CdkApp, stacks: Sequence[CdkStack], findings: Findings
) -> dict[str, Any]:
    """Returns the merged template and the nested ones, whose TemplateURLs become their names."""
    files = {asset.key: asset.path for stack in stacks for asset in stack.assets}
    nested: dict[str, Any] = {}
    pending = [stack.template for stack in stacks]
    for template in pending:
        _remove_bootstrap(template)
        for resource in template["Resources"].values():
            url = json.dumps(dig(resource, "Properties", "TemplateURL"))
            if resource["Type"] == STACK and (key := next((k for k in files if k in url), None)):
                resource["Properties"]["TemplateURL"] = key
                if key not in nested:
                    nested[key] = json.loads(files[key].read_bytes())
                    pending.append(nested[key])
    merged = merge_stacks(app, stacks, nested, findings)
    if not mapping(merged, "Resources"):
        raise app.refusal("The app has no resources.", "Add a construct to its stack.")
    templates = {MAIN: merged, **nested}
    text = json.dumps(templates)
    for old, new in _version_ids(templates):
        text = text.replace(old, new)
    return dict(json.loads(text))


def _remove_bootstrap(template: dict[str, Any]) -> None:
    """Removes the check for `cdk bootstrap`, and the resource that reports CDK's version."""
    resources = template.setdefault("Resources", {})
    for name in [name for name, each in resources.items() if each["Type"] == "AWS::CDK::Metadata"]:
        del resources[name]
    mapping(template, "Conditions").pop("CDKMetadataAvailable", None)
    mapping(template, "Parameters").pop("BootstrapVersion", None)
    mapping(template, "Rules").pop("CheckBootstrapVersion", None)


def _version_ids(templates: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the id of each `currentVersion`, and the same without CDK's hash of the function.

    That hash covers tests and READMEs, and misses shared layers and tenants' values. Lambda
    refuses a version of an unchanged function, so versions.py marks the version instead.
    """
    for template in templates.values():
        functions = {
            name: json.dumps(dig(each, "Properties", "FunctionName"))
            for name, each in template["Resources"].items()
            if each["Type"] == "AWS::Lambda::Version"
        }
        counts = Counter(functions.values())
        for name, function in functions.items():
            if (found := _VERSION_ID.fullmatch(name)) and counts[function] == 1:
                yield name, found[1]
