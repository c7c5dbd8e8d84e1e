"""Reads the stacks of a cloud assembly, and refuses those that cannot go to every tenant."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from tenantry.build.cdk.app import LOOKUP_FIX, CdkApp
from tenantry.errors import ConstructLocation, Findings
from tenantry.template.intrinsics import dig, mapping, sequence
from tenantry.words import abbreviate, one_line, suggest

SELECT_FIX = "list those to deploy under `cdk_stacks` in service.yaml"
_MOOT_WARNING = "@aws-cdk/core:crossStackReferences"  # merged stacks have no such references


@dataclass(frozen=True)
class FileAsset:
    hash: str
    bucket: str
    key: str
    path: Path
    is_zipped: bool  # whether CDK would zip it


@dataclass(frozen=True)
class CdkStack:
    path: str  # its construct path, such as Prod/Orders
    name: str  # what it would be called in CloudFormation
    template: dict[str, Any]
    after: tuple[str, ...]  # the paths of the stacks that it depends on
    assets: tuple[FileAsset, ...]


def read_stacks(
    app: CdkApp, folder: Path, patterns: Sequence[str], findings: Findings
) -> list[CdkStack]:
    """Returns the stacks that the patterns select, or all. Raises BadInput with every refusal."""
    selected = _select(app, list(_stack_artifacts(folder)), patterns)
    for artifact in selected:
        artifact.check(app, findings)
    findings.raise_errors()
    return [artifact.stack() for artifact in selected]


@dataclass(frozen=True)
class _StackArtifact:
    folder: Path  # of its stage
    manifest: dict[str, Any]
    id: str

    @property
    def entry(self) -> dict[str, Any]:
        return mapping(self.manifest, "artifacts", self.id)

    @property
    def path(self) -> str:
        return str(self.entry.get("displayName", self.id)).split(" (")[0]

    def dependencies(self) -> Iterator["_StackArtifact"]:
        names = sequence(self.entry, "dependencies")
        return (_StackArtifact(self.folder, self.manifest, name) for name in names)

    def stack(self) -> CdkStack:
        properties = self.entry["properties"]
        return CdkStack(
            self.path,
            properties.get("stackName", self.id),
            _read(self.folder / properties["templateFile"]),
            tuple(each.path for each in self.dependencies() if each.is_stack),
            tuple(
                FileAsset(
                    digest,
                    destination["bucketName"],
                    destination["objectKey"],
                    (self.folder / asset["source"]["path"]).resolve(),
                    asset["source"].get("packaging") == "zip",
                )
                for digest, asset in self._assets("files")
                for destination in asset["destinations"].values()
            ),
        )

    @property
    def is_stack(self) -> bool:
        return self.entry.get("type") == "aws:cloudformation:stack"

    def check(self, app: CdkApp, findings: Findings) -> None:
        where = ConstructLocation(app.where.file, construct=self.path)
        environment = self.entry.get("environment", "").removeprefix("aws://").split("/")
        for what, value in zip(("account", "region"), environment, strict=False):
            if value and not value.startswith(("unknown-", "${Token[")):
                findings.error(
                    where,
                    f"This stack is fixed to the {what} {value}, and each tenant has its own.",
                    "Remove `env`, or take it from CDK_DEFAULT_ACCOUNT and CDK_DEFAULT_REGION.",
                )
        for lookup in sequence(self.manifest, "missing"):
            message = f"The app makes the lookup {lookup.get('provider')}, in one account."
            findings.error(app.where, message, LOOKUP_FIX)
        for digest, image in self._assets("dockerImages"):
            findings.error(
                where,
                f"{image.get('displayName', digest[:12])} is a Docker image asset, and Tenantry "
                "builds no image.",
                "Push it to a registry in each region that tenants can read, and use fromEcr or "
                "fromRegistry.",
            )
        self._check_metadata(app, findings)

    def _check_metadata(self, app: CdkApp, findings: Findings) -> None:
        extra = self.entry.get("additionalMetadataFile")
        metadata = mapping(self.entry, "metadata") | (_read(self.folder / extra) if extra else {})
        for construct, entries in metadata.items():
            where = ConstructLocation(app.where.file, construct=construct.lstrip("/"))
            for entry in entries:
                text = one_line(str(entry.get("data")))
                if entry["type"] == "aws:cdk:error":
                    findings.error(where, f"CDK reports an error: {text}", "Correct the construct.")
                elif entry["type"] == "aws:cdk:warning" and _MOOT_WARNING not in text:
                    fix = "Correct the construct, or use Annotations.acknowledgeWarning."
                    findings.warn(where, f"CDK warns: {text}", fix)
                elif entry["type"] == "aws:cdk:asset":
                    findings.error(
                        where,
                        "This stack's synthesizer takes its assets as parameters.",
                        "Remove `synthesizer`, so that it gets the DefaultStackSynthesizer.",
                    )

    def _assets(self, kind: str) -> Iterator[tuple[str, Any]]:
        for each in self.dependencies():
            if each.entry.get("type") == "cdk:asset-manifest":
                manifest = _read(self.folder / each.entry["properties"]["file"])
                yield from mapping(manifest, kind).items()


def _stack_artifacts(folder: Path) -> Iterator[_StackArtifact]:
    manifest = _read(folder / "manifest.json")
    for name, entry in mapping(manifest, "artifacts").items():
        if (artifact := _StackArtifact(folder, manifest, name)).is_stack:
            yield artifact
        elif dig(entry, "type") == "cdk:cloud-assembly":
            yield from _stack_artifacts(folder / entry["properties"]["directoryName"])


def _select(
    app: CdkApp, stacks: list[_StackArtifact], patterns: Sequence[str]
) -> list[_StackArtifact]:
    paths = [stack.path for stack in stacks]
    if not stacks:
        raise app.refusal("The app has no stack.", "Create one before app.synth().")
    for pattern in patterns:
        if not any(fnmatchcase(path, pattern) for path in paths):
            message = f"`cdk_stacks` names {pattern}, and the app has only {abbreviate(paths)}."
            raise app.refusal(message, suggest(pattern, paths, "Correct it in service.yaml."))
    wanted = {path for path in paths if any(fnmatchcase(path, each) for each in patterns or "*")}
    for _ in stacks:  # as with `cdk deploy`, a stack brings those that it depends on
        wanted |= {each.path for s in stacks if s.path in wanted for each in s.dependencies()}
    selected = [stack for stack in stacks if stack.path in wanted]
    if not patterns and len({stack.folder for stack in selected}) > 1:
        raise app.refusal(
            f"The app's stacks are in several stages: {abbreviate(paths)}.",
            f"A tenant gets one of them, so {SELECT_FIX}, as in `cdk_stacks: [Prod/*]`.",
        )
    return selected


def _read(path: Path) -> dict[str, Any]:
    return mapping(json.loads(path.read_bytes()))
