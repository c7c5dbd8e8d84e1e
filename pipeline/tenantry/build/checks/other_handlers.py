"""Looks for the code of a Ruby, Java, .NET or custom runtime in a function's zips."""

import re
from collections.abc import Sequence
from zipfile import ZipFile

from tenantry.build.checks.faults import BUILD_IT, HandlerFault

_COMPILED = {"java": (".class", ".jar"), "dotnet": (".dll", ".exe", "bootstrap")}
# A source project, which the build does not compile, and a command that does.
_PROJECTS = {
    r"go\.mod": 'GOOS=linux go build -o "$ARTIFACTS_DIR/bootstrap"',
    r"Cargo\.toml": "cargo lambda build --release",
    r"pom\.xml": "mvn package",
    r"build\.gradle(\.kts)?": "gradle build",
    r"[^/]+\.[cf]sproj": 'dotnet publish -o "$ARTIFACTS_DIR"',
}


def other_handler_fault(
    runtime: str, handler: str, code: ZipFile, layers: Sequence[ZipFile]
) -> HandlerFault | None:
    names = code.namelist()
    fixes = (
        f"Tenantry does not build from {name}. Add a command under `build:` in service.yaml, "
        f"such as `{command}`."
        for pattern, command in _PROJECTS.items()
        for name in names
        if re.fullmatch(pattern, name)
    )
    fix = next(fixes, None)
    if runtime.startswith("provided"):
        if not any("bootstrap" in archive.namelist() for archive in (code, *layers)):
            message = f"needs a file called bootstrap for {runtime}"
            return HandlerFault(message, fix or BUILD_IT, True)
    elif runtime.startswith("ruby") and not layers and not handler.startswith("/"):
        folder, slash, rest = handler.removeprefix("./").rpartition("/")
        if (file := f"{folder}{slash}{rest.partition('.')[0]}.rb") not in names:
            message = f"needs {file}, which is not in the code"
            return HandlerFault(message, f"Correct it. {BUILD_IT}", True)
    if fix:  # Lambda loads nothing from a project's output folders, nor the jar of Gradle's wrapper
        names = [n for n in names if not re.match(r"(target|build|bin|obj|gradle|\.mvn)/", n)]
    for family, endings in _COMPILED.items():
        if runtime.startswith(family) and not any(name.endswith(endings) for name in names):
            message = f"needs compiled code, and there is no {endings[0]} file"
            return HandlerFault(message, fix or BUILD_IT, not fix)
    return None
