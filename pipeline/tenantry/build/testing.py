"""Runs the tests of each service and shared layer, as the pipeline does before it builds."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import filter as matching
from pathlib import Path

from tenantry.build.code.files import TEST_FOLDERS
from tenantry.build.code.node.managers import install, install_inputs, script_command
from tenantry.build.code.node.projects import MANIFEST, NodeProject, read_project
from tenantry.config.paths import SERVICES, SHARED_LAYERS, is_tool_folder
from tenantry.config.service_settings import read_service_settings
from tenantry.config.text import relative_name
from tenantry.errors import Findings, TenantryError
from tenantry.progress import Progress
from tenantry.template.intrinsics import dig

TEST_PACKAGES = ".tenantry/test"  # where buildspec.yml installs requirements-test.txt

_NO_PYTHON_TESTS = 5  # pytest's exit code
_NO_NODE_TESTS = "no test specified"  # in the script that `npm init` writes, which fails


@dataclass(frozen=True)
class _Suite:
    folder: str  # from the monorepo's root
    command: str | None = None  # from service.yaml
    project: NodeProject | None = None  # with neither, pytest runs


def run_tests(root: Path, progress: Progress) -> list[str]:
    """Returns the folders whose tests passed, or raises once all have run.

    They run in a copy of the monorepo, so that nothing they install or write is released.
    """
    findings = Findings()
    folders = [
        *sorted((root / SERVICES).glob("[!.]*/")),
        *sorted((root / SHARED_LAYERS).glob("[!.]*/")),
    ]
    suites = [suite for folder in folders for suite in _suites(root, folder, findings)]
    findings.raise_errors()
    failed = []
    with tempfile.TemporaryDirectory(prefix="tenantry-") as scratch:
        copy = Path(scratch, "monorepo").resolve()
        if suites:
            shutil.copytree(root, copy, symlinks=True, ignore=_tool_folders)
        for suite in suites:
            progress.note(f"Testing {suite.folder}.")
            if not _passes(suite, root, copy):
                failed.append(suite.folder)
    if failed:
        raise TenantryError(
            f"The tests of {', '.join(dict.fromkeys(failed))} failed.",
            "Make them pass in a clean checkout. If they need a command of their own, give it as "
            "`test` in service.yaml.",
        )
    return list(dict.fromkeys(suite.folder for suite in suites))


def _suites(root: Path, top: Path, findings: Findings) -> Iterator[_Suite]:
    name = relative_name(root, top)
    if top.parent.name == SERVICES:
        command = read_service_settings(root, top, findings).test
        if command is not None:
            yield from [_Suite(name, command)] if command else []
            return
    has_python_tests = False
    for path, folders, files in os.walk(top):
        folders[:] = sorted(set(folders) - {"node_modules", *_tool_folders(path, folders)})
        has_python_tests |= bool(matching(files, "test_*.py") + matching(files, "*_test.py"))
        # A package among the tests is a fixture, or needs something that is deployed.
        if MANIFEST in files and {*Path(path).relative_to(top).parts}.isdisjoint(TEST_FOLDERS):
            project = read_project(root, Path(path), findings)
            script = project and dig(project.manifest, "scripts", "test")
            if script and _NO_NODE_TESTS not in str(script):
                yield _Suite(relative_name(root, Path(path)), project=project)
    if has_python_tests:
        yield _Suite(name)


def _passes(suite: _Suite, root: Path, copy: Path) -> bool:
    folder = copy / suite.folder
    # Without CI, some test runners wait for edits.
    variables = {"CI": "true", "PYTHONPATH": str(root / TEST_PACKAGES)}
    if suite.command:
        return _run(["sh", "-c", suite.command], folder, variables) == 0
    if suite.project:
        install(suite.project, install_inputs(suite.project), copy)
        command, own = script_command(suite.project, copy, "test")
        return _run(command, folder, variables | own) == 0
    # Nothing is deployed yet, so integration tests could not pass.
    options = ["--import-mode=importlib", f"--confcutdir={copy}", "--ignore=tests/integration"]
    code = _run([sys.executable, "-m", "pytest", "-q", *options, "."], folder, variables)
    return code in (0, _NO_PYTHON_TESTS)


def _run(command: list[str], folder: Path, variables: dict[str, str]) -> int:
    """Runs the command with its output on standard error, which leaves ours for JSON."""
    return subprocess.call(
        command, cwd=folder, env=os.environ | variables, stdin=subprocess.DEVNULL, stdout=2
    )


def _tool_folders(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if is_tool_folder(Path(folder, name))]
