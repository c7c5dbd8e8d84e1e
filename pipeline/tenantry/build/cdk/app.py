"""Reads a CDK app's cdk.json and cdk.context.json."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenantry.config.text import read_text, relative_name
from tenantry.errors import BadInput, Findings, Location, Problem

LOOKUP_FIX = (
    "Take the value from a CfnParameter, or from SSM in each tenant with "
    "StringParameter.valueForStringParameter, and import the resource by its attributes."
)

_LOOKUP_KEY = re.compile(r"[\w-]+:(.*:)?account=")
# These run Python in an environment of the developer's, and the build makes its own.
_LAUNCHER = re.compile(
    r"^(?:(?:uv|poetry|pipenv|pdm) run (?:python3? )?|\S*(?:bin|Scripts)[/\\]python\S* )"
    r"|^(?=\S+\.py$)"
)


@dataclass(frozen=True)
class CdkApp:
    folder: str  # relative to the monorepo
    command: str
    context: Mapping[str, Any]
    where: Location

    @property
    def is_python(self) -> bool:
        return bool(re.search(r"\bpython[\d.]*\s|\.py\b", self.command))

    def refusal(self, message: str, fix: str) -> BadInput:
        return BadInput([Problem(self.where, message, fix)])


def read_app(root: Path, cdk_json: Path) -> CdkApp:
    """Returns the app's settings, or raises BadInput."""
    settings = _JsonFile.read(root, cdk_json)
    command, before = settings.values.get("app"), settings.values.get("build")
    if not isinstance(command, str) or not command.strip():
        fix = 'Add the command that runs it, as in "app": "python3 app.py".'
        raise BadInput([Problem(settings.at("app"), "This file names no app.", fix)])
    context = settings.values.get("context") or {}
    if not isinstance(context, dict):
        fix = 'Write it as "context": {"key": "value"}.'
        raise BadInput([Problem(settings.at("context"), "The context is not an object.", fix)])
    lookups = settings.lookups(context)
    if (path := cdk_json.with_name("cdk.context.json")).exists():
        cached = _JsonFile.read(root, path)
        lookups += cached.lookups(cached.values)
        context = cached.values | context
    if lookups:
        raise BadInput(lookups)
    command = _LAUNCHER.sub("python3 ", command.strip())
    command = f"{before} && {command}" if before else command
    return CdkApp(relative_name(root, cdk_json.parent), command, context, Location(settings.name))


@dataclass(frozen=True)
class _JsonFile:
    name: str
    text: str
    values: dict[str, Any]

    @staticmethod
    def read(root: Path, path: Path) -> "_JsonFile":
        name, findings = relative_name(root, path), Findings()
        text = read_text(path, name, findings) or ""
        findings.raise_errors()
        try:
            values = json.loads(text)
        except (ValueError, RecursionError) as error:
            where = Location(name, getattr(error, "lineno", 1))
            message = f"This is not valid JSON: {error}."
            raise BadInput([Problem(where, message, "Correct it.")]) from error
        if not isinstance(values, dict):
            fix = "Put its keys between { and }."
            raise BadInput([Problem(Location(name), "This is not a JSON object.", fix)])
        return _JsonFile(name, text, values)

    def at(self, key: str) -> Location:
        start = max(self.text.find(json.dumps(key, ensure_ascii=False)), 0)
        return Location(self.name, self.text.count("\n", 0, start) + 1)

    def lookups(self, context: Mapping[str, Any]) -> list[Problem]:
        return [
            Problem(
                self.at(key),
                f"This is the result of the lookup {key.partition(':')[0]} in one account, and "
                "every tenant would get it.",
                f"Delete the entry. If the app still makes the lookup, replace it. {LOOKUP_FIX}",
            )
            for key in context
            if _LOOKUP_KEY.match(key)
        ]
