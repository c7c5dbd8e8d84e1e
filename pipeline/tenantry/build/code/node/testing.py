"""Runs the `test` script of each Node.js project in the services and shared layers."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tenantry.build.code.node.managers import install, install_inputs, run_script
from tenantry.build.code.node.projects import MANIFEST, NodeProject, read_project
from tenantry.config.paths import SERVICES, SHARED_LAYERS, is_tool_folder
from tenantry.config.text import relative_name
from tenantry.errors import Findings, TenantryError
from tenantry.progress import Progress
from tenantry.template.intrinsics import dig

_PLACEHOLDER = "no test specified"  # what `npm init` writes, and it fails


def run_tests(root: Path, progress: Progress) -> list[str]:
    """Returns the folders whose tests passed, or raises after showing those that failed."""
    passed, failed = [], []
    for project in _tested_projects(root):
        name = relative_name(root, project.folder)
        progress.note(f"Testing {name}.")
        if output := _run(project):
            progress.note(output)
        (failed if output else passed).append(name)
    if failed:
        fix = "Make the `test` script of package.json pass in a clean checkout."
        raise TenantryError(f"The tests of {', '.join(failed)} failed.", fix)
    return passed


def _tested_projects(root: Path) -> list[NodeProject]:
    findings = Findings()
    folders = (each for top in (SERVICES, SHARED_LAYERS) for each in _package_folders(root / top))
    projects = list(filter(None, (read_project(root, each, findings) for each in folders)))
    findings.raise_errors()
    scripts = ((each, dig(each.manifest, "scripts", "test")) for each in projects)
    return [each for each, script in scripts if script and _PLACEHOLDER not in str(script)]


def _package_folders(top: Path) -> Iterator[Path]:
    for folder, folders, files in os.walk(top):
        # A package among the tests is a fixture, or needs something that is deployed.
        left_out = {"node_modules", "test", "tests", "__tests__", *_tool_folders(folder, folders)}
        folders[:] = sorted(set(folders) - left_out if Path(folder) != top else folders)
        if MANIFEST in files:
            yield Path(folder)


def _run(project: NodeProject) -> str:
    """Tests a copy of the monorepo, so that what the tests install or write is never released."""
    with tempfile.TemporaryDirectory(prefix="tenantry-") as name:
        scratch = Path(name).resolve() / "monorepo"
        shutil.copytree(project.root, scratch, symlinks=True, ignore=_tool_folders)
        install(project, install_inputs(project), scratch)
        return run_script(project, scratch, "test")


def _tool_folders(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if is_tool_folder(Path(folder, name))]
