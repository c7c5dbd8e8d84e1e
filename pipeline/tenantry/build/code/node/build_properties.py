"""Translates SAM's `BuildProperties` into esbuild's options, with SAM's defaults."""

import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tenantry.build.code.node.projects import NodeProject, dependencies
from tenantry.errors import Findings, Location
from tenantry.template.intrinsics import call, dig, mapping, sequence
from tenantry.template.nesting import Function, SourceStack

_SOURCE_MAPS = "--enable-source-maps"
_DEFAULTS = {"target": "es2020", "format": "cjs", "minify": True}
_NOT_OPTIONS = ("entry-points", "use-npm-ci", "bundle", "platform", "outdir", "metafile")
_SUFFIXES = (".ts", ".js", ".mts", ".mjs", ".cts", ".cjs", ".tsx")
# Without `require`, a CommonJS dependency in an ES module fails when it loads one of Node's own.
_REQUIRE = (
    'import{createRequire as __tenantryRequire}from"module";'
    "const require=__tenantryRequire(import.meta.url);"
)


@dataclass(frozen=True)
class Esbuild:
    """Says how to bundle one function."""

    entry_points: tuple[str, ...]  # relative to its code
    options: tuple[str, ...]
    sources: Path  # the folder whose files it may import
    project: NodeProject | None
    where: Location = field(compare=False)

    def handler(self, written: str) -> str:
        """Returns the handler in the bundle. esbuild drops the folder that entry points share."""
        folder, _, name = posixpath.normpath(written).rpartition("/")
        stated = (each.partition("=")[2] for each in self.options if each.startswith("--outbase="))
        shared = posixpath.commonpath([posixpath.dirname(each) for each in self.entry_points])
        base = posixpath.normpath(next(stated, shared))
        outputs = [posixpath.splitext(posixpath.relpath(e, base))[0] for e in self.entry_points]
        module = name.partition(".")[0]
        if written.startswith("/") or posixpath.join(folder, module) in outputs:
            return written
        inside = posixpath.relpath(folder or ".", base)
        return f"{inside}/{name}" if f"{inside}/{module}" in outputs else name


def read_esbuild(
    stack: SourceStack,
    function: Function,
    code: Path,
    sources: Path,
    project: NodeProject | None,
    findings: Findings,
) -> Esbuild | None:
    """Returns the function's settings, or None after reporting an error."""
    key_path = ("Resources", function.id, "Metadata", "BuildProperties")
    where, errors = stack.template.at(*key_path), len(findings.errors)
    settings: dict[str, Any] = {}
    for key, value in mapping(stack.template.body, *key_path).items():
        known = _known(stack, value)
        if known is None and value is not None:
            findings.error(
                stack.template.at(*key_path, key),
                f"{key} must be a text, a boolean or a list of texts that is known at build time.",
                "Write it out, or set its parameter with `value:` in service.yaml.",
            )
        settings[re.sub(r"(?<=[a-z0-9])(?=[A-Z])|_", "-", key).lower()] = known
    folder, slash, name = (function.handler or "").rpartition("/")
    stated = settings.get("entry-points") or folder + slash + name.partition(".")[0]
    entry_points = []
    for each in map(str, sequence(stated) or [stated]):
        names = (posixpath.normpath(each.replace("\\", "/") + end) for end in ("", *_SUFFIXES))
        if found := next((n for n in names if n[0] != "/" and (code / n).is_file()), None):
            entry_points.append(found)
        else:
            message = f"The entry point {each!r} of {function.id} is not in its code."
            findings.error(where, message, "List it in EntryPoints, relative to CodeUri.")
    if settings.get("sourcemap") is None and _SOURCE_MAPS in str(_node_options(stack, function)):
        settings["sourcemap"] = True
    if len(findings.errors) > errors:
        return None
    return Esbuild(tuple(entry_points), _options(settings, project), sources, project, where)


def _known(stack: SourceStack, value: Any) -> Any:
    if isinstance(value, list):
        items = [stack.scope.known(each) for each in value]
        return None if None in items else items
    if isinstance(value, dict) and not call(value)[0]:
        return None
    known = value if value is None or isinstance(value, bool) else stack.scope.known(value)
    return {"true": True, "false": False}.get(str(known), known)


def _options(stated: dict[str, Any], project: NodeProject | None) -> tuple[str, ...]:
    settings = _DEFAULTS | {k: v for k, v in stated.items() if k not in _NOT_OPTIONS}
    if isinstance(settings.get("external"), str):
        settings["external"] = [settings["external"]]
    if "./node_modules/*" in sequence(settings, "external"):
        settings["external"] = sorted(dependencies(project.manifest) if project else ())
    if settings["format"] == "esm":
        # The zip has no package.json, so Lambda would read a .js file as CommonJS.
        settings.setdefault("out-extension", [".js=.mjs"])
        banners = sequence(settings, "banner")
        script = "".join(each[3:] for each in banners if each.startswith("js="))
        if not re.search(r"\brequire\b", script):
            settings["banner"] = [*banners, f"js={script}\n{_REQUIRE}"]
    options = []
    for name, value in settings.items():
        if isinstance(value, list):
            options += [f"--{name}:{each}" for each in value]
        elif value:
            options.append(f"--{name}" if value is True else f"--{name}={value}")
    return tuple(options)


def adapt_function(
    esbuild: Esbuild, stack: SourceStack, function: Function, properties: dict[str, Any]
) -> None:
    """Points a function's properties at its bundle and source map, as `sam build` does."""
    if function.handler and (handler := esbuild.handler(function.handler)) != function.handler:
        properties["Handler"] = handler
    options = _node_options(stack, function)
    has_map = any(each.startswith("--sourcemap") for each in esbuild.options)
    environment = properties.get("Environment")
    is_plain = not call(environment)[0] and not call(dig(environment, "Variables"))[0]
    if has_map and is_plain and _SOURCE_MAPS not in str(options):
        joined: Any = {"Fn::Join": [" ", [options, _SOURCE_MAPS]]}
        if not isinstance(options, dict):
            joined = f"{options or ''} {_SOURCE_MAPS}".strip()
        variables = mapping(environment, "Variables") | {"NODE_OPTIONS": joined}
        properties["Environment"] = mapping(environment) | {"Variables": variables}


def _node_options(stack: SourceStack, function: Function) -> Any:
    return stack.variable(function.id, "NODE_OPTIONS")
