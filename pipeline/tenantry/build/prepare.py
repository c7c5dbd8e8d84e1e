"""Prepares each template for SAM by replacing local paths with S3 addresses.

A zip's key is a placeholder until the build is bound. So the prepared template, and its cached
expansion and lint, stay the same when only code changes.
"""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from tenantry.build.code.node.build_properties import adapt_function
from tenantry.build.code.specs import ZipSpec, ZipSpecFactory
from tenantry.build.sources.services import Service
from tenantry.build.tree import NestedNode, TemplateNode
from tenantry.config.paths import is_local
from tenantry.errors import Findings
from tenantry.model.names import Names
from tenantry.model.release import CDK_ASSETS, object_key
from tenantry.template.artifacts import (
    KEY_PLACEHOLDER,
    Artifact,
    Content,
    PathProperty,
    path_properties,
)
from tenantry.template.intrinsics import dig, mapping
from tenantry.template.nesting import SourceStack
from tenantry.template.openapi import API_DEFINITIONS, bundled_file
from tenantry.template.sam import REGION_PLACEHOLDER, convert_layers_and_applications

MAX_FILE_BYTES = 250 * 1024**2
_SUFFIX = re.compile(r"\.[a-zA-Z0-9]+")


def template_url(names: Names, key: str) -> dict[str, str]:
    return {"Fn::Sub": names.object_url("${AWS::Region}", key)}


def _placeholder_key(folder: str, name: str, suffix: str) -> str:
    return object_key(folder, f"placeholder for {name}".encode(), suffix)


_TEMPLATE_PLACEHOLDER = _placeholder_key("templates", "", ".json")


@dataclass
class TemplatePreparer:
    """Prepares templates, and collects the zips and files that they name."""

    names: Names
    specs: ZipSpecFactory
    findings: Findings
    zips: dict[str, ZipSpec] = field(default_factory=dict)  # by placeholder
    files: dict[str, bytes] = field(default_factory=dict)  # by key
    code: dict[str, ZipSpec] = field(default_factory=dict)  # by stack.LogicalId

    def add(
        self, parent: TemplateNode, logical_id: str, service: Service, stack: SourceStack
    ) -> None:
        """Adds a prepared copy of the stack's template, and of those it nests, to the tree."""
        node = NestedNode(
            json.loads(json.dumps(stack.template.body)), parent, logical_id, service, stack
        )
        parent.children[logical_id] = node
        node.properties["TemplateURL"] = template_url(self.names, _TEMPLATE_PLACEHOLDER)
        artifacts = {artifact.key_path: artifact for artifact in stack.artifacts}
        for key_path, prop, value in list(path_properties(node.body)):
            if prop.content is Content.TEMPLATE or is_local(value):
                dig(node.body, *key_path[:-1])[key_path[-1]] = self._s3_address(
                    node, prop, artifacts.get(key_path)
                )
        for asset in stack.artifacts:
            if asset.is_cdk_asset:
                holder, last = dig(node.body, *asset.key_path[:-1]), asset.key_path[-1]
                holder[last] = holder[last].replace(KEY_PLACEHOLDER, self._key(node, asset), 1)
        convert_layers_and_applications(node.body)
        _remove_unwanted(node, self.findings)
        for name, child in stack.children.items():
            self.add(node, name, service, child)

    def zip_key(self, name: str, spec: ZipSpec) -> str:
        key = _placeholder_key("code", name, ".zip")
        self.zips[key] = self.code[name] = spec
        return key

    def _s3_address(self, node: NestedNode, prop: PathProperty, artifact: Artifact | None) -> Any:
        if prop.content is Content.TEMPLATE:
            return template_url(self.names, _TEMPLATE_PLACEHOLDER)
        # A missing one is already refused, and the rest of the template can still be checked.
        key = self._key(node, artifact) if artifact else _placeholder_key("code", "", ".zip")
        bucket = self.names.release_bucket(REGION_PLACEHOLDER)
        if prop.fields is None:
            return f"s3://{bucket}/{key}"
        return dict(zip(prop.fields, (bucket, key), strict=True))

    def _key(self, node: NestedNode, artifact: Artifact) -> str:
        if artifact.prop.content in (Content.FILE, Content.ASSET):
            return self._file_key(node, artifact)
        spec = self.specs.of(node.service, node.stack, artifact)
        spec = replace(spec, without=spec.without | artifact.excluded)
        if spec.esbuild:
            function = node.stack.functions[artifact.resource]
            properties = mapping(node.resources, function.id, "Properties")
            adapt_function(spec.esbuild, node.stack, function, properties)
        return self.zip_key(f"{node.stack.scope.stack}.{artifact.resource}", spec)

    def _file_key(self, node: NestedNode, artifact: Artifact) -> str:
        """Returns the file's real key: SAM redeploys an API only when that key changes."""
        content = b""
        try:
            with artifact.path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            fault = f"is over {MAX_FILE_BYTES >> 20} MiB" if len(content) > MAX_FILE_BYTES else ""
        except OSError as error:
            fault = f"cannot be read: {error.strerror}"
        if fault:
            where = node.stack.template.at(*artifact.key_path)
            self.findings.error(
                where, f"{artifact.path.name} {fault}.", "Name a smaller file that you can read."
            )
        suffix = artifact.path.suffix
        is_api = dig(node.resources, artifact.resource, "Type") in API_DEFINITIONS
        is_source = is_api and not artifact.is_cdk_asset  # CDK's copy has no files beside it
        if is_source and (bundled := bundled_file(self.specs.root, artifact.path, self.findings)):
            content, suffix = bundled, ".json"
        folder = CDK_ASSETS if artifact.prop.content is Content.ASSET else "files"
        key = object_key(folder, content, suffix if _SUFFIX.fullmatch(suffix) else ".bin")
        self.files[key] = content
        return key


def _remove_unwanted(node: NestedNode, findings: Findings) -> None:
    """Removes empty sections, and AlwaysDeploy."""
    body = node.body
    for section in [
        name for name, value in body.items() if value in (None, {}) and name != "Resources"
    ]:
        del body[section]
    apis = [
        ("Resources", name, "Properties")
        for name, each in node.resources.items()
        if each["Type"] == "AWS::Serverless::Api"
    ]
    for key_path in (*apis, ("Globals", "Api")):
        if mapping(body, *key_path).pop("AlwaysDeploy", False):
            findings.warn(
                node.stack.template.at(*key_path, "AlwaysDeploy"),
                "AlwaysDeploy is left out, since it would make every build a new release.",
                "Remove it. The API is deployed whenever its definition changes.",
            )
