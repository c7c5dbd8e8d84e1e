"""Starts a monorepo, a service or a layer from templates/, whose paths are templates too."""

import keyword
import re
import sys
from collections.abc import Mapping
from enum import StrEnum
from importlib import metadata
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from tenantry.build.sources.services import pascal_case
from tenantry.config.fleet import FLEET_NAME
from tenantry.config.rewrite import scalar
from tenantry.config.shapes import InvalidValue, Scalar, matching
from tenantry.config.values import REGION
from tenantry.errors import UsageError
from tenantry.model.names import MAX_FLEET_NAME
from tenantry.model.settings import Fleet

PART_NAME = matching(
    "[a-z]([a-z0-9_-]{0,38}[a-z0-9])?",
    "up to 40 lower-case letters, digits, hyphens and underscores, a letter first",
)
BRANCH = matching(r"\w[\w./-]*", "a branch's name")
# A layer's package comes before these on Lambda, and would hide them.
TAKEN_PACKAGES = {*sys.stdlib_module_names, *keyword.kwlist, "boto3", "botocore", "tests"}


class CdkLanguage(StrEnum):
    PYTHON = "python"
    TYPESCRIPT = "typescript"


def monorepo_files(root: Path, name: str | None, region: str, branch: str) -> dict[str, bytes]:
    """Renders a new monorepo's files, with samples only where it has nothing of its own."""
    files = _render(
        "monorepo",
        name=_checked("The name", FLEET_NAME, _name_from(root) if name is None else name),
        region=_checked("The region", REGION, region),
        branch=_checked("The branch", BRANCH, branch),
    )
    if (root / Fleet.file).exists() or any((root / Fleet.tenants).glob("*")):
        files = {path: data for path, data in files.items() if not path.startswith(Fleet.tenants)}
    if not any(root.glob("services/*/")):
        if not (root / "shared_layers/common").exists():
            files |= _layer_files("common")
        has_layer = "shared_layers/conftest.py" in files
        files |= _render("service", name="hello", layer=has_layer, cdk=None)
    return files


def new_service(root: Path, name: str, cdk: CdkLanguage | None = None) -> list[str]:
    """Starts a SAM service, or a CDK app in the given language."""
    _check_free(root, "services", name)
    files = _render("service", name=name, layer=False, cdk=cdk)
    if cdk:
        kept = ("service.yaml", ".py") if cdk is CdkLanguage.PYTHON else ("service.yaml",)
        files = {path: data for path, data in files.items() if path.endswith(kept)}
        versions = {each: metadata.version(each) for each in ("aws-cdk-lib", "constructs")}
        files |= _render(f"cdk-{cdk}", name=name, stack=pascal_case(name), versions=versions)
    return write_new(root, files)


def new_layer(root: Path, name: str) -> list[str]:
    _check_free(root, "shared_layers", name)
    return write_new(root, _layer_files(name))


def write_new(root: Path, files: Mapping[str, bytes]) -> list[str]:
    """Writes the files that do not exist yet, and returns their paths."""
    written = []
    for name, data in sorted(files.items()):
        path = root / name
        if path.exists() or path.is_symlink():
            continue
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
        except OSError as error:
            message = f"{path} cannot be written: {error.strerror}."
            raise UsageError(message, "Fix that, and run the command again.") from error
        written.append(name)
    return written


def _layer_files(name: str) -> dict[str, bytes]:
    package = name.replace("-", "_")
    if package in TAKEN_PACKAGES:
        raise UsageError(f"Python or Lambda already uses the name {package}.", "Pick another name.")
    return _render("layer", name=name, package=package)


def _render(kind: str, **values: object) -> dict[str, bytes]:
    jinja = Environment(
        loader=PackageLoader("tenantry.scaffold", f"templates/{kind}"),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    jinja.filters["yaml"] = scalar
    files = {}
    for template in jinja.list_templates(extensions=["j2"]):
        # Packaging tools skip hidden files, so their templates start with dot- instead.
        path = template.removesuffix(".j2").replace("dot-", ".").format(**values)
        files[path] = jinja.get_template(template).render(values).encode()
    return files


def _name_from(root: Path) -> str:
    words = re.sub("[^a-z0-9]+", "-", root.resolve().name.lower()).lstrip("-0123456789")
    return words[:MAX_FLEET_NAME].rstrip("-") or "fleet"


def _check_free(root: Path, parent: str, name: str) -> None:
    _checked("The name", PART_NAME, name)
    if (root / parent / name).exists():
        raise UsageError(f"{parent}/{name} exists already.", "Pick another name.")


def _checked(what: str, shape: Scalar, text: str) -> str:
    try:
        shape.parse(text)
    except InvalidValue as error:
        raise UsageError(f"{what} {error.reason}.", error.fix) from None
    return text
