"""Decides where each of an app's file assets is taken from.

A function's or a layer's folder is taken from the monorepo, as a CodeUri is. So its dependencies
are installed, and an edit to it needs no new synthesis. Any other asset is stored as CDK made it.
"""

import json
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenantry.build.cache import Cache
from tenantry.build.cdk.app import CdkApp
from tenantry.build.cdk.cloud_assembly import FileAsset
from tenantry.build.cdk.process import AppOutput
from tenantry.build.cdk.workspace import Workspace
from tenantry.build.code.packer import Packer
from tenantry.build.code.specs import ZipSpec
from tenantry.config.paths import is_tool_folder
from tenantry.config.text import relative_name
from tenantry.errors import Findings
from tenantry.model.release import object_key
from tenantry.progress import SILENT
from tenantry.template.artifacts import FUNCTION, LAYER
from tenantry.template.intrinsics import dig, references

CODE_PROPERTIES = {FUNCTION: "Code", LAYER: "Content"}


@dataclass(frozen=True)
class Asset:
    """Has either a folder in the monorepo, or an object in the cache."""

    folder: str | None = None
    excluded: Collection[str] = ()  # the folder's files that the app leaves out
    object: str | None = None


@dataclass(frozen=True)
class AssetCollector:
    app: CdkApp
    workspace: Workspace
    output: AppOutput
    templates: Mapping[str, Any]
    cache: Cache

    def collect(self, assets: Collection[FileAsset]) -> tuple[dict[str, Asset], set[str]]:
        """Returns the assets in use by CDK's keys, and the files whose hashes shape a template."""
        text = json.dumps(list(self.templates.values()))
        as_code = Counter(
            str(dig(each, "Properties", CODE_PROPERTIES[each["Type"]], "S3Key"))
            for _, each in self._resources()
            if each["Type"] in CODE_PROPERTIES
        )
        found, independent = {}, set()
        for asset in (each for each in assets if each.key in text):
            sources = sorted(p for digest, p in self.output.fingerprints if digest == asset.hash)
            is_code = sources and text.count(asset.key) == as_code[asset.key]
            in_monorepo = self._in_monorepo(asset.path, sources[0]) if is_code else None
            found[asset.key] = in_monorepo or Asset(object=self._store(asset))
            # CDK makes one asset of equal folders, and an app may use an asset's hash as a value.
            is_hash_used = text.count(asset.hash[:8]) > as_code[asset.key]
            if in_monorepo and len(sources) == 1 and not is_hash_used:
                independent.add(asset.hash)
        if self._names_a_version():
            independent.clear()
        hashed = {path for digest, path in self.output.fingerprints if digest not in independent}
        names = (relative_name(self.workspace.root, path) for path in hashed)
        return found, {file for name in names for file in self.workspace.below(name)}

    def _resources(self) -> Iterator[tuple[str, Any]]:
        for template in self.templates.values():
            yield from template["Resources"].items()

    def _names_a_version(self) -> bool:
        """Says whether a version is used other than by an alias. CDK hashes it into other ids."""
        versions = {name for name, e in self._resources() if e["Type"] == "AWS::Lambda::Version"}
        users = [each for _, each in self._resources() if each["Type"] != "AWS::Lambda::Alias"]
        return any(name in versions for name, _ in references(users))

    def _in_monorepo(self, staged: Path, source: Path) -> Asset | None:
        """Returns the asset as a folder of the monorepo, unless the app made any of its files."""
        workspace = self.workspace
        # The app's own folder lists CDK among its dependencies, which no function wants.
        if not source.is_dir() or (workspace.root / self.app.folder).is_relative_to(source):
            return None
        folder = relative_name(workspace.root, source)
        copied = set(workspace.below(folder))
        taken = {f"{folder}/{name}" for name in _files_in(staged)}
        if taken <= copied and all(map(workspace.is_unchanged, copied)):
            return Asset(folder, sorted(copied - taken))
        return None

    def _store(self, asset: FileAsset) -> str:
        scratch = self.workspace.root.parent
        if not asset.path.is_relative_to(scratch) or not asset.path.exists():
            message = f"The asset {asset.path.name} is missing, or is outside the monorepo."
            raise self.app.refusal(message, "Name it by a path inside the monorepo.")
        if asset.is_zipped and asset.path.is_dir():
            spec, findings = ZipSpec(asset.path, self.app.where), Findings()
            packages = Packer(scratch, self.cache).pack_all([spec], findings, SILENT)
            findings.raise_errors()
            return packages[spec].key
        content = asset.path.read_bytes()
        key = object_key("files", content, Path(asset.key).suffix)
        self.cache.put_object(key, content)
        return key


def _files_in(folder: Path) -> Iterator[str]:
    """Yields a staged folder's files, without those that installing and importing leave behind."""
    for parent, folders, files in os.walk(folder):
        files += [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [
            name
            for name in folders
            if name != "node_modules" and not is_tool_folder(Path(parent, name))
        ]
        yield from (relative_name(folder, Path(parent, name)) for name in files)
