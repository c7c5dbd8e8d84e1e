"""Presents a synthesized app as templates and artifacts, for ServiceStackReader to read."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenantry.build.cache import Cache
from tenantry.build.cdk.app import CdkApp, read_app
from tenantry.build.cdk.assets import Asset
from tenantry.build.cdk.synthesis import Synthesis, synthesize
from tenantry.build.cdk.workspace import SourceTree
from tenantry.errors import BadInput, ConstructLocation, Findings, Location
from tenantry.model.settings import Fleet, ServiceSettings
from tenantry.template.artifacts import (
    KEY_PLACEHOLDER,
    Artifact,
    Content,
    PathProperty,
    path_properties,
)
from tenantry.template.intrinsics import dig, mapping, walk
from tenantry.template.nesting import SynthesizedTemplate
from tenantry.template.reader import Document, KeyPath
from tenantry.template.sam import REGION_PLACEHOLDER

_CDK_METADATA = re.compile(r"aws:(cdk|asset):.*")


def synthesize_service(
    root: Path,
    cdk_json: Path,
    settings: ServiceSettings,
    fleet: Fleet | None,
    cache: Cache,
    findings: Findings,
) -> dict[Path, SynthesizedTemplate]:
    """Returns the app's templates, or none after an error. The first has the path of cdk.json."""
    try:
        app = read_app(root, cdk_json)
        tree = SourceTree(root, fleet.tenants if fleet else Fleet.tenants)
        synthesis = synthesize(app, settings.cdk_stacks, tree, cache)
    except BadInput as error:
        findings.errors += error.problems
        return {}
    findings.warnings += synthesis.warnings
    bucket = fleet.names.release_bucket(REGION_PLACEHOLDER) if fleet else "releases"
    converter = _Converter(root, app, synthesis, bucket, cache)
    return {converter.path_of(name): converter.template(name) for name in synthesis.templates}


@dataclass(frozen=True)
class _Converter:
    root: Path
    app: CdkApp
    synthesis: Synthesis
    bucket: str
    cache: Cache

    def path_of(self, template: str) -> Path:
        return self.root / self.app.folder / Path(template).name

    def template(self, name: str) -> SynthesizedTemplate:
        text = json.dumps(self.synthesis.templates[name])
        for bucket in self.synthesis.buckets:
            text = text.replace(bucket, self.bucket)
        body = json.loads(text)
        document = Document(body, self.app.where.file, dict(self._locations(body)))
        for resource in body["Resources"].values():
            metadata = mapping(resource.pop("Metadata", None))
            if kept := {k: v for k, v in metadata.items() if not _CDK_METADATA.fullmatch(k)}:
                resource["Metadata"] = kept
        return SynthesizedTemplate(document, tuple(self._take_artifacts(body)))

    def _locations(self, body: Any) -> Iterator[tuple[KeyPath, Location]]:
        for section in ("Parameters", "Conditions", "Resources", "Outputs"):
            for name, entry in mapping(body, section).items():
                construct = dig(entry, "Metadata", "aws:cdk:path") or name
                yield (section, name), ConstructLocation(self.app.where.file, construct=construct)

    def _take_artifacts(self, body: Any) -> Iterator[Artifact]:
        """Yields the artifacts, and takes out CDK's keys, which hash tests and READMEs too."""
        known: dict[KeyPath, PathProperty] = {}
        for key_path, prop, value in path_properties(body):
            known[key_path] = prop
            if prop.content is Content.TEMPLATE and str(value) in self.synthesis.templates:
                dig(body, *key_path[:-1])[key_path[-1]] = KEY_PLACEHOLDER
                yield Artifact(key_path, prop, self.path_of(value))
        assets = self.synthesis.assets
        keys = re.compile("|".join(map(re.escape, assets)))
        for key_path, value in list(walk(body)) if assets else ():
            if isinstance(value, str) and keys.search(value):
                dig(body, *key_path[:-1])[key_path[-1]] = keys.sub(KEY_PLACEHOLDER, value)
                above = (prop for at, prop in known.items() if key_path[: len(at)] == at)
                prop = _asset_property(body, key_path, next(above, None))
                for key in keys.findall(value):
                    yield self._artifact(key_path, prop, assets[key])

    def _artifact(self, key_path: KeyPath, prop: PathProperty, asset: Asset) -> Artifact:
        if asset.folder is None:
            return Artifact(key_path, prop, self.cache.object_path(str(asset.object)), True)
        excluded = frozenset(self.root / name for name in asset.excluded)
        return Artifact(key_path, prop, self.root / asset.folder, True, excluded)


def _asset_property(body: Any, key_path: KeyPath, known: PathProperty | None) -> PathProperty:
    """Says who reads an asset at this place: Lambda, CloudFormation, or a role of the app's."""
    if known is None or dig(body, *key_path[:2], "Type") == "AWS::Glue::Job":
        return PathProperty(str(key_path[-1]), Content.ASSET)
    # Any other folder is zipped already.
    return PathProperty(known.name, Content.FILE) if known.content is Content.ARCHIVE else known
