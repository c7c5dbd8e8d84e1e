"""Reads the folders in services/ and shared_layers/."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from tenantry.build.cache import open_cache
from tenantry.config.links import check_link
from tenantry.config.paths import SERVICES, SHARED_LAYERS, is_tool_folder, resolve_inside
from tenantry.config.service_settings import read_service_settings
from tenantry.config.text import read_text, relative_name
from tenantry.errors import Findings, Location
from tenantry.model.settings import Fleet, ServiceSettings
from tenantry.template.intrinsics import Scope, Unknown
from tenantry.template.nesting import ServiceStackReader, SourceStack

CDK_JSON = "cdk.json"
TEMPLATE_NAMES = ("template.yaml", "template.yml", "template.json")
TEMPLATE_SUFFIXES = (".yaml", ".yml", ".json", ".template", ".cfn")

_LOOKS_LIKE_TEMPLATE = re.compile(r"""^(Resources|\s*\{?\s*"Resources")\s*:""", re.MULTILINE)


@dataclass(frozen=True)
class Service:
    folder: Path
    settings: ServiceSettings
    stack: SourceStack

    @property
    def id(self) -> str:
        return self.settings.id

    @property
    def logical_id(self) -> str:
        return stack_logical_id(self.id)


@dataclass(frozen=True)
class SharedLayer:
    name: str
    folder: Path
    where: Location

    @property
    def logical_id(self) -> str:
        return f"{pascal_case(self.name)}Layer"

    @cached_property
    def has_node(self) -> bool:
        is_project = (self.folder / "package.json").is_file() and not self._has_python_files
        return is_project or (self.folder / "nodejs").is_dir()

    @property
    def has_python(self) -> bool:
        """Says whether it suits Python functions, as any layer does that is not only Node.js."""
        return not self.has_node or self._has_python_files

    @property
    def _has_python_files(self) -> bool:
        names = ("python", "extensions", "requirements.txt", "pyproject.toml", "*.py", "*/*.py")
        return any(any(self.folder.glob(name)) for name in names)


def stack_logical_id(service: str) -> str:
    return f"{pascal_case(service)}Stack"


def pascal_case(name: str) -> str:
    """Returns a name for use in logical ids. A change here would replace every tenant's stacks."""
    words = re.findall(r"[A-Za-z0-9]+", name)
    rest = "" if name.isascii() else hashlib.sha256(os.fsencode(name)).hexdigest()[:8]
    return "".join(word[0].upper() + word[1:] for word in words) + rest


def read_layers(root: Path, findings: Findings) -> dict[str, SharedLayer]:
    return {
        name: SharedLayer(name, folder, Location(f"{SHARED_LAYERS}/{name}"))
        for name, folder in _folders(root, SHARED_LAYERS, findings)
    }


def read_services(
    root: Path, fleet: Fleet | None, findings: Findings, cache_folder: Path | None
) -> tuple[list[Service], set[str]]:
    """Returns the services that could be read, and the ids of the others."""
    services, unread = [], set()
    for name, folder in _folders(root, SERVICES, findings):
        settings = read_service_settings(root, root / SERVICES / name, findings)
        path = _source_path(root, folder, settings, findings)
        reader = ServiceStackReader(root, fleet.name if fleet else "", findings, settings.build)
        if path and path.name == CDK_JSON:
            # Few monorepos need this package, and importing it would slow every build.
            from tenantry.build.cdk.service import synthesize_service

            with open_cache(root, cache_folder) as cache:
                made = synthesize_service(root, path, settings, fleet, cache, findings)
            reader, path = replace(reader, synthesized=made), path if made else None
        stack = path and reader.read(path, settings.id, partial(_given, settings, fleet))
        if stack:
            services.append(Service(folder, settings, stack))
        else:
            unread.add(settings.id)
    if not services and not unread:
        findings.error(
            Location(SERVICES),
            "There is no service to deploy.",
            "Run `tenantry new service NAME`, or add services/NAME/template.yaml.",
        )
    return services, unread


def _given(settings: ServiceSettings, fleet: Fleet | None, parameter: str) -> str | None:
    of_fleet = {name: Unknown.FLEET.token(name) for name in (fleet.parameters if fleet else ())}
    if wire := settings.parameters.get(parameter):
        if wire.kind == "sub":
            return Scope(settings.id, of_fleet, {}).value({"Fn::Sub": wire.target})
        return wire.target if wire.kind == "value" else Unknown(wire.kind).token(wire.target)
    return of_fleet.get(parameter)


def _folders(root: Path, parent: str, findings: Findings) -> Iterator[tuple[str, Path]]:
    check_link(root, root / parent, findings)
    for path in sorted((root / parent).glob("[!.]*")):
        where = Location(relative_name(root, path))
        if is_tool_folder(path):
            continue
        if path.is_symlink() or path.is_dir():
            folder = resolve_inside(root, root, where.file, where, findings)
            if folder and not folder.exists():
                findings.error(where, "This link's target does not exist.", "Repair or delete it.")
            elif folder and folder.is_dir() and _holds_anything(folder):
                yield path.name, folder
        elif path.name in TEMPLATE_NAMES:
            findings.error(
                where, "This template is not in a service's folder.", "Move it to services/NAME/."
            )
        elif path.suffix.lower() not in (".md", ".rst", ".py"):
            check_link(root, path, findings)  # or a linked service would vanish from the release


def _holds_anything(folder: Path) -> bool:
    """Returns whether the folder has more than the caches that git leaves of a deleted one."""
    if not os.access(folder, os.R_OK | os.X_OK):
        return True
    for _, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != "__pycache__" and name[0] != "."]
        if any(name[0] != "." for name in files):
            return True
    return False


def _source_path(
    root: Path, folder: Path, settings: ServiceSettings, findings: Findings
) -> Path | None:
    """Returns the service's template, or else its cdk.json."""
    paths = _templates_in(folder)
    apps = [*folder.glob(CDK_JSON)] or _in_subfolders(folder, [CDK_JSON])
    if settings.cdk_stacks and not apps:
        message = "`cdk_stacks` is set, and this service has no cdk.json."
        findings.error(settings.at("cdk_stacks"), message, "Remove it, or add the CDK app.")
    elif apps and len(paths) == 1 and not settings.cdk_stacks:
        # The app's logical ids may differ, so switching to it unasked could replace resources.
        findings.warn(
            Location(relative_name(root, apps[0])),
            f"This CDK app is not built, as the service has {relative_name(folder, paths[0])}.",
            'To deploy the app instead, delete the template or add `cdk_stacks: ["*"]` to '
            "service.yaml. Then check the plan for replaced resources.",
        )
    elif apps:
        paths = apps
    where = Location(relative_name(root, paths[0] if paths else folder))
    if len(paths) == 1:
        return resolve_inside(root, root, where.file, where, findings)
    names = ", ".join(relative_name(folder, path) for path in paths)
    if apps:
        fix = "Make a service of each."
        findings.error(where, f"This service has several CDK apps: {names}.", fix)
    elif paths:
        message = f"This service has several templates: {names}."
        findings.error(where, message, f"Make exactly one of them {folder.name}/template.yaml.")
    elif all(check_link(root, path, findings) for path in sorted(folder.glob("*"))):
        fix = "Add a template.yaml or a cdk.json, or move the folder out of services/."
        findings.error(where, "This service has no template.", fix)
    return None


def _templates_in(folder: Path) -> list[Path]:
    paths = [folder / name for name in TEMPLATE_NAMES if os.path.lexists(folder / name)] or [
        path
        for path in sorted(folder.glob("*"))
        if path.suffix in TEMPLATE_SUFFIXES
        and _LOOKS_LIKE_TEMPLATE.search(read_text(path, "", Findings()) or "")
    ]
    return paths or _in_subfolders(folder, TEMPLATE_NAMES)


def _in_subfolders(folder: Path, names: Sequence[str]) -> list[Path]:
    """Finds the files that some projects keep in a folder such as infrastructure/."""
    paths = (path for name in names for path in folder.glob(f"*/{name}"))
    return sorted(path for path in paths if not is_tool_folder(path.parent))
