"""Decides which of a checkout's Node.js projects the build installs.

A node_modules that was committed on purpose ships as it is. One that a developer installed never
does, so it cannot change a release.
"""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenantry.build.code.files import is_git_ignored
from tenantry.build.code.node.projects import MANIFEST, NodeProject, dependencies, read_project
from tenantry.config.paths import is_tool_folder
from tenantry.config.text import relative_name
from tenantry.errors import Findings, Location
from tenantry.git import run_git
from tenantry.template.intrinsics import dig, mapping


@dataclass
class NodeCheckout:
    root: Path
    findings: Findings
    _projects: dict[Path, NodeProject | None] = field(default_factory=dict)
    _installed: dict[Path, frozenset[Path]] = field(default_factory=dict)

    def project(self, folder: Path) -> NodeProject | None:
        if folder not in self._projects:
            self._projects[folder] = read_project(self.root, folder, self.findings)
        return self._projects[folder]

    def to_install(self, top: Path, folder: Path) -> NodeProject | None:
        """Returns the project of a folder in the code at `top`, if it needs an installation."""
        modules = folder / "node_modules"
        if modules.is_dir() and modules not in self.installed_modules(top):
            return None
        project = self.project(folder)
        return project if project and dependencies(project.manifest) else None

    def installed_modules(self, top: Path) -> frozenset[Path]:
        """Returns each node_modules below `top` that a package manager made for a developer."""
        if top not in self._installed:
            self._installed[top] = frozenset(_installed_modules(self.root, top, self.findings))
        return self._installed[top]


def _installed_modules(root: Path, top: Path, findings: Findings) -> Iterator[Path]:
    for parent, folders, files in os.walk(top):
        folder = Path(parent)
        if (
            "node_modules" in folders
            and MANIFEST in files
            and not _is_vendored(root, folder, findings)
        ):
            yield folder / "node_modules"
        folders[:] = [f for f in folders if f != "node_modules" and not is_tool_folder(folder / f)]


def _is_vendored(root: Path, folder: Path, findings: Findings) -> bool:
    """Asks git where it can. The pipeline's source zip has only the ignore files to go by."""
    is_ignored = is_git_ignored(root, folder, "node_modules/")
    manifest = _json(folder / MANIFEST)
    if not _is_tracked(folder, MANIFEST):
        is_for_tools = dig(manifest, "devDependencies") and not dig(manifest, "dependencies")
        return not (is_ignored or is_for_tools or _outdated(folder, manifest))
    if not _is_tracked(folder, "node_modules"):
        return False
    where = Location(relative_name(root, folder / MANIFEST))
    if name := _outdated(folder, manifest):
        message = f"The committed node_modules lacks this project's {name}, so it is not used."
        findings.warn(where, message, "Install the dependencies and commit them, or delete it.")
    elif is_ignored:
        message = (
            "node_modules is committed, but a .gitignore covers it. A pipeline that gets its "
            "source as a zip will install the dependencies instead."
        )
        findings.warn(where, message, "Add `!node_modules/` to a .gitignore in this folder.")
    return not name


def _is_tracked(folder: Path, name: str) -> bool:
    return bool(shutil.which("git") and run_git(folder, "ls-files", "--", name))


def _outdated(folder: Path, manifest: Any) -> str | None:
    """Returns a dependency that node_modules lacks, or holds in another version than the lock."""
    lock = _json(folder / "package-lock.json")
    for name in mapping(manifest, "dependencies"):
        path = folder / "node_modules" / name
        if not os.path.lexists(path):
            if name == "aws-sdk" or name.startswith("@aws-sdk/"):
                continue  # people leave out what the runtime provides
            return name
        real = path.resolve()
        is_in_shared_store = "node_modules" in real.parts and not real.is_relative_to(folder)
        locked = dig(lock, "packages", f"node_modules/{name}", "version")
        version = dig(_json(path / MANIFEST), "version")
        if is_in_shared_store or (locked and version and locked != version):
            return name
    return None


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None  # reading the project reports it
