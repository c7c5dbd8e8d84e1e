"""Lays out the packages that one project needs as a node_modules with no links to outside it.

Each package manager has its own layout: pnpm links into a store, and a workspace shares one folder
among its members. So this follows Node's own resolution through the installed copy.
"""

import json
import os
import posixpath
import re
import tempfile
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from tenantry.build.code.executables import with_executables
from tenantry.build.code.files import PACKAGE_MANAGER_FILES, Files, Selection, select_files
from tenantry.build.code.installer import LambdaTarget
from tenantry.build.code.node.managers import install
from tenantry.build.code.node.projects import (
    LOCKS,
    MANIFEST,
    PRODUCTION,
    SECTIONS,
    Manifest,
    NodeProject,
    dependencies,
)
from tenantry.build.code.zips import Entry, binary_architecture, entries_of
from tenantry.config.text import relative_name
from tenantry.errors import BadInput, Problem
from tenantry.template.intrinsics import mapping, sequence

MAX_NESTING = 30
# An addon that does not use Node-API loads only in the major version that it was compiled for.
_ABI_VERSIONS = {"nodejs18.x": 108, "nodejs20.x": 115, "nodejs22.x": 127, "nodejs24.x": 137}
_ABI = re.compile(rb"node_register_module_v(\d+)")
# node-gyp's working files, which name the folder of this build.
_GYP_FILES = re.compile(
    r"build/(?!Release/[^/]+\.(node|so[.\d]*)$).*(\.(mk|gypi|[doa]|node)|Makefile)"
)

_Place = tuple[str, ...]  # the names of a package's ancestors in node_modules, then its own


def installed_entries(
    project: NodeProject, inputs: Files, target: LambdaTarget | None, omits_dev: bool = True
) -> list[Entry]:
    """Installs the project, and returns its node_modules, for Lambda or this machine."""
    with tempfile.TemporaryDirectory(prefix="tenantry-") as name:
        scratch = Path(name).resolve()
        copy = install(project, inputs, scratch, target, omits_dev)
        entries = _entries(project, _layout(project, scratch, copy, target), target)
        if target and project.has_install_script:
            made = select_files(scratch, copy, Selection.NODE)
            own = {n: f for n, f in made.items() if relative_name(scratch, f.path) not in inputs}
            entries += entries_of({name: f for name, f in own.items() if name not in LOCKS})
        return entries


def _entries(
    project: NodeProject, layout: dict[_Place, Path], target: LambdaTarget | None
) -> list[Entry]:
    entries = []
    for place, folder in sorted(layout.items()):
        files = list(_package_files(folder))
        if target:
            _check_package(project, place[-1], folder, files, target)
        prefix = "".join(f"node_modules/{name}/" for name in place)
        entries += [entry._replace(name=prefix + entry.name) for entry in files]
        if len(place) == 1:
            entries += _command_links(place[0], folder)
    unique = {entry.name: entry for entry in reversed(entries)}  # packages may share a command
    return with_executables(sorted(unique.values()), ["node_modules/.bin/*"])


def _layout(
    project: NodeProject, scratch: Path, copy: Path, target: LambdaTarget | None
) -> dict[_Place, Path]:
    """Places each package at the top, or else below its dependent if another version is visible."""
    placed: dict[_Place, Path] = {}
    pending: deque[tuple[_Place, Path]] = deque([((), copy)])
    optional = mapping(project.manifest, "optionalDependencies")
    required = mapping(project.manifest, "dependencies").keys() - optional.keys()
    while pending:
        place, folder = pending.popleft()
        manifest = _manifest(folder)
        names = sorted(dependencies(manifest, PRODUCTION if place or target else SECTIONS))
        names += [".prisma"] if place[-1:] == ("@prisma/client",) else []  # which it generates
        for name in names:
            found = _resolve(name, folder, scratch)
            if found is None or (target and not _runs_on(_manifest(found), target)):
                if not place and name in required:
                    message = f"{name} was not installed for {target or 'this machine'}."
                    fix = "Choose a version for that platform, or list it as optional."
                    raise BadInput([Problem(project.where, message, fix)])
                continue
            visible = (placed.get((*place[:n], name)) for n in range(len(place), -1, -1))
            nearest = next(filter(None, visible), None)
            if nearest == found:
                continue
            if len(place) > MAX_NESTING:
                message = f"Versions of {name} depend on each other in an endless circle."
                raise BadInput([Problem(project.where, message, "Override one of the versions.")])
            new = (*place, name) if nearest else (name,)
            placed[new] = found
            pending.append((new, found))
    return placed


def _resolve(name: str, folder: Path, scratch: Path) -> Path | None:
    for each in (folder, *folder.parents):
        if each.is_relative_to(scratch) and (found := each / "node_modules" / name).is_dir():
            return found.resolve()
    return None


def _manifest(folder: Path) -> Manifest:
    try:
        return mapping(json.loads((folder / MANIFEST).read_bytes()))
    except (OSError, ValueError):
        return {}


def _runs_on(manifest: Manifest, target: LambdaTarget) -> bool:
    """Reads a package's `os`, `cpu` and `libc`, where `!name` excludes one."""
    for key, ours in (("os", "linux"), ("cpu", target.cpu), ("libc", "glibc")):
        listed = [str(each) for each in sequence(manifest, key)]
        allowed = {each for each in listed if not each.startswith("!")}
        if f"!{ours}" in listed or (allowed and not allowed & {ours, "any"}):
            return False
    return True


def _package_files(folder: Path) -> Iterator[Entry]:
    is_compiled = (folder / "build/config.gypi").exists()
    for parent, folders, files in os.walk(folder):
        if parent == str(folder):
            folders[:] = filter(_is_own, folders)
            files[:] = filter(_is_own, files)
        for path in (Path(parent, name) for name in files):
            name = path.relative_to(folder).as_posix()
            is_junk = path.name == ".npmrc" or (is_compiled and _GYP_FILES.fullmatch(name))
            if path.is_file() and not is_junk:
                yield Entry(name, path.read_bytes(), bool(path.stat().st_mode & 0o100))


def _is_own(name: str) -> bool:
    """Leaves out a local package's lock and settings, which may name a registry or a token."""
    return not (name == "node_modules" or name in LOCKS or PACKAGE_MANAGER_FILES.fullmatch(name))


def _command_links(name: str, folder: Path) -> Iterator[Entry]:
    stated = _manifest(folder).get("bin")
    for command, file in ({name: stated} if isinstance(stated, str) else mapping(stated)).items():
        inside = posixpath.normpath(f"/{file}").lstrip("/")
        if (folder / inside).is_file():
            link = f"node_modules/.bin/{posixpath.basename(command)}"
            yield Entry(link, f"../{name}/{inside}".encode(), is_link=True)


def _check_package(
    project: NodeProject, name: str, folder: Path, files: list[Entry], target: LambdaTarget
) -> None:
    """Refuses a local package that is not built, and an addon compiled for another machine."""
    local = {project.manifests[each].get("name") for each in project.packages}
    manifest = _manifest(folder)
    main = manifest.get("main")
    if manifest.get("name") in local and isinstance(main, str) and "exports" not in manifest:
        is_there = any((folder / f"{main}{end}").is_file() for end in ("", ".js", "/index.js"))
        if main.endswith(".ts") or not (is_there or (folder / "index.js").is_file()):
            message = f"The local package {name} starts at {main}, which is not built JavaScript."
            fix = "Commit its build, or point `main` at its source and use `BuildMethod: esbuild`."
            raise BadInput([Problem(project.where, message, fix)])
    addons = [each for each in files if re.fullmatch(r"(build|lib/binding)/.*\.node", each.name)]
    faults = [_addon_fault(each.content, target) for each in addons]
    if faults and all(faults):
        message = f"{name} was compiled for {faults[0]}, and the function runs {target}."
        fix = (
            "Choose a version of it that has prebuilt binaries for Lambda, or build on Linux with "
            "the function's architecture and version of Node.js."
        )
        raise BadInput([Problem(project.where, message, fix)])


def _addon_fault(content: bytes, target: LambdaTarget) -> str | None:
    """Returns what an addon was compiled for, unless Lambda can load it."""
    architecture = binary_architecture(content)
    if architecture not in (None, target.architecture):
        return architecture
    abi, wanted = _ABI.search(content), _ABI_VERSIONS.get(target.runtime)
    return "another version of Node.js" if abi and wanted and int(abi[1]) != wanted else None
