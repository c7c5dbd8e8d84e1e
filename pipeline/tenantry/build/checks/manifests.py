"""Finds the dependencies that a manifest lists, but that the build does not install."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple
from zipfile import ZipFile

from tenantry.build.checks.python_imports import IN_RUNTIME, missing_imports, module_names
from tenantry.build.code.projects import canonical_name
from tenantry.config.text import decode
from tenantry.template.intrinsics import mapping

_EXPORT = "Write them to a requirements.txt at the top of the code"
_FIXES = {
    "Pipfile": f"{_EXPORT}, with `pipenv requirements > requirements.txt`.",
    "setup.py": f"{_EXPORT}, with `uv pip compile setup.py -o requirements.txt`.",
    "setup.cfg": f"{_EXPORT}, with `uv pip compile setup.cfg -o requirements.txt`.",
    "requirements.in": f"{_EXPORT}, with `uv pip compile requirements.in -o requirements.txt`.",
    "requirements.txt": f"{_EXPORT}.",
    "environment.yml": f"{_EXPORT}.",
    "environment.yaml": f"{_EXPORT}.",
    "Gemfile": "Add a command under `build:` in service.yaml that runs `bundle install` with the "
    "path vendor/bundle.",
}
_NAME = r"([A-Za-z0-9][\w.-]*)"


class Uninstalled(NamedTuple):
    manifest: str  # its name in the zip
    names: str
    fix: str
    is_needed: bool  # whether the code imports something that is not there


def uninstalled(runtime: str, part: ZipFile, parts: Sequence[ZipFile]) -> Iterator[Uninstalled]:
    """Yields what the manifests of one zip list, and no zip of the function holds."""
    is_ruby = runtime.startswith("ruby")
    for file in part.namelist():
        kind = file.removeprefix("python/").removeprefix("ruby/")
        if kind not in _FIXES or (kind == "Gemfile") != is_ruby:
            continue
        files = [name for archive in parts for name in archive.namelist()]
        text = _text(part, file)
        present = _gems(files) if is_ruby else module_names(files) | _from_runtime(text)
        known = set(map(canonical_name, present))
        listed = {n for n in _listed(kind, text) if canonical_name(n) not in known}
        missing = sorted(n for n in listed if not re.match(r"aws-sdk|python(-dateutil)?$|pip$", n))
        if missing:
            is_needed = any(
                _requires(each, missing) if is_ruby else _imports_others(each, present)
                for each in (part, parts[0])  # a layer's packages are there for the code to import
            )
            yield Uninstalled(file, ", ".join(missing), _FIXES[kind], is_needed)


def _listed(kind: str, text: str) -> list[str]:
    match kind:
        case "Pipfile":
            with suppress(tomllib.TOMLDecodeError, RecursionError):
                return list(mapping(tomllib.loads(text), "packages"))
            return ["packages"]
        case "setup.py":
            found = re.search(r"install_requires\s*=\s*(\[.*?\]\s*[,)]|\w+)", text, re.DOTALL)
            if found and not found[1].startswith("["):
                return ["install_requires"]  # which its code computes
            return re.findall(rf"[\[,]\s*[\"']{_NAME}", found[1] if found else "")
        case "setup.cfg":
            found = re.search(r"^install_requires\s*=(.*(\n[ \t]+.*)*)", text, re.MULTILINE)
            return re.findall(rf"^[ \t]*{_NAME}", found[1] if found else "", re.MULTILINE)
        case "Gemfile":
            return re.findall(rf"^gem[ (]*[\"']{_NAME}(?!.*group)", text, re.MULTILINE)
        case "environment.yml" | "environment.yaml":
            return re.findall(rf"- +{_NAME}", text.partition("dependencies:")[2])
    return re.findall(rf"^{_NAME}(?![\w.-]|.*[;/])", text, re.MULTILINE)


def _from_runtime(manifest: str) -> set[str]:
    """Returns the runtime's packages, without those of which the manifest pins a version."""
    return {n for n in IN_RUNTIME if not re.search(rf"\b{n}\b[^\n,]*==", manifest)}


def _gems(files: list[str]) -> set[str]:
    return {found[1] for file in files if (found := re.search(r"gems/([^/]+?)-\d[^/]*/", file))}


def _imports_others(part: ZipFile, present: set[str]) -> bool:
    sources = (n for n in part.namelist() if n.endswith(".py") and not n.endswith("setup.py"))
    known = present | {"boto3", "botocore"}
    return any(missing_imports(part.read(file), known) for file in sources)


def _requires(part: ZipFile, gems: list[str]) -> bool:
    text = "\n".join(_text(part, file) for file in part.namelist() if file.endswith(".rb"))
    required = re.findall(r"^require[ (]*[\"']([\w/-]+)", text, re.MULTILINE)
    wanted = {re.sub(r"[-_]", "", gem) for gem in gems} - {"json", "base64", "logger"}
    return any(re.sub(r"[-_]|/.*", "", name) in {*wanted, "bundler"} for name in required)


def _text(archive: ZipFile, name: str) -> str:
    with suppress(UnicodeDecodeError):
        return decode(archive.read(name))
    return archive.read(name).decode(errors="replace")
