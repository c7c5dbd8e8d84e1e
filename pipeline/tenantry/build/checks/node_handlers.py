"""Looks for a Node.js handler, and for what it imports, in a function's code and layers."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from zipfile import ZipFile

from tenantry.build.checks.faults import BUILD_IT, HandlerFault
from tenantry.template.intrinsics import dig

MAX_SCANNED_BYTES = 200_000  # a larger file is a bundle

_BUILT_IN = re.compile(
    r"node:.*|_\w+|assert|async_hooks|buffer|child_process|cluster|console|constants|crypto|dgram"
    r"|diagnostics_channel|dns|domain|events|fs|http[2s]?|inspector|module|net|os|path|perf_hooks"
    r"|process|punycode|querystring|readline|repl|stream|string_decoder|sys|timers|tls"
    r"|trace_events|tty|url|util|v8|vm|wasi|worker_threads|zlib"
)
_STRING_OR_COMMENT = re.compile(
    r"""("(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')|`(?:\\.|[^`\\])*`|//[^\n]*|/\*.*?(?:\*/|$)""",
    re.DOTALL,
)
# Only what starts a line runs for certain. An indented `require` may be in a `try`.
_IMPORT = re.compile(r"""^(?:import|export)\b(?:[\w\s{},*$]+\bfrom)?\s*["']([^"'\n]+)["']""", re.M)
_REQUIRE = re.compile(
    r"""^(?:(?:const|let|var)\b[\w\s{},:$]+=\s*)?require\(["']([^"'\n]+)["']\)""", re.MULTILINE
)
_EXPORT = re.compile(r"^export (const|let|default|async|function|class|\{)", re.MULTILINE)
_HANDLER_ENDINGS = ("", ".js", ".mjs", ".cjs", "/index.js")
_REQUIRE_ENDINGS = ("", ".js", ".json", ".node", "/index.js", "/index.json", "/package.json")


class NodeFiles:
    """The files of a function as Lambda unzips them, by their absolute paths."""

    def __init__(self, runtime: str, code: ZipFile, layers: Sequence[ZipFile]) -> None:
        self._runtime = runtime
        roots = [*(("/opt/", layer) for layer in layers), ("/var/task/", code)]
        self._files = {
            root + name: (archive, name) for root, archive in roots for name in archive.namelist()
        }
        places = (re.match(r".*node_modules/(@[^/]+/)?[^/]+", path) for path in self._files)
        self._packages = {found[0].removesuffix(".js") for found in places if found}

    def handler_fault(
        self, handler: str, externals: Sequence[str], detects_modules: bool
    ) -> HandlerFault | None:
        folder, slash, rest = handler.removeprefix("./").rpartition("/")
        module = folder + slash + rest.partition(".")[0]
        path = posixpath.join("/var/task", module)
        file = self._first(path, _HANDLER_ENDINGS)
        if file is None:
            if self._has_package(module, "/var/task/index.js") or path.startswith("/var/runtime"):
                return None
            if source := self._first(path, (".ts", ".mts", ".cts")):
                fix = "Add `Metadata: {BuildMethod: esbuild}` to the function."
                return HandlerFault(f"is in {_short(source)}, and Lambda runs no TypeScript", fix)
            message = f"needs {module}.js, which is not in the code"
            return HandlerFault(message, f"Correct it. {BUILD_IT}", True)
        for name in externals:
            if not name.startswith(".") and not self._can_import(name, file, _REQUIRE_ENDINGS):
                fix = "Take it out of External, or give the function a layer that has it."
                return HandlerFault(f"imports {name}, which is not in its bundle", fix, True)
        return next(self._import_faults(file, detects_modules), None)

    def _import_faults(self, start: str, detects_modules: bool) -> Iterator[HandlerFault]:
        files = [start]
        for file in files:
            text = self._code(file)
            imports = _IMPORT.findall(text)
            is_module = self._is_module(file)
            if (imports or _EXPORT.search(text)) and not (is_module or detects_modules):
                yield HandlerFault(
                    f"cannot be loaded: {_short(file)} is an ES module, and Lambda reads it as "
                    "CommonJS",
                    'Name it .mjs, or set "type": "module" in a package.json inside the code.',
                )
            required = _REQUIRE.findall(text)
            if is_module and required and len(required) == len(re.findall(r"\brequire\b", text)):
                yield HandlerFault(
                    f"cannot be loaded: {_short(file)} is an ES module, which has no `require`",
                    "Use `import`, or name the file .cjs.",
                )
            for name in (*imports, *required):
                endings = ("",) if name in imports else _REQUIRE_ENDINGS
                if not self._can_import(name, file, endings):
                    yield self._missing(name, file)
                elif (own := self._own_file(name, file, endings)) and own not in files:
                    files.append(own)

    def _missing(self, name: str, file: str) -> HandlerFault:
        fix = "List it under `dependencies` in a package.json at the top of the code."
        if name.startswith((".", "/")):
            fix = (
                "Correct the path, with its extension in an `import`. Tests are left out of the "
                "zip. Name code outside the folder as a `file:` dependency."
            )
        elif name == "aws-sdk":
            fix = f"{self._runtime} provides only version 3 of the SDK, @aws-sdk/*. {fix}"
        message = f"needs {name}, which {_short(file)} imports and neither the code nor a layer has"
        return HandlerFault(message, fix, True)

    def _can_import(self, name: str, file: str, endings: tuple[str, ...]) -> bool:
        if name.startswith((".", "/")):
            is_linked = "node_modules/" in name or name.startswith("/var/runtime")
            return is_linked or self._own_file(name, file, endings) is not None
        package = "/".join(name.split("/")[: 2 if name.startswith("@") else 1])
        is_old = self._runtime < "nodejs18"
        return bool(
            _BUILT_IN.fullmatch(package)
            or name.startswith(("#", "data:", "file:"))
            or (package == "aws-sdk" if is_old else name.startswith(("@aws-sdk/", "@aws/")))
            or self._has_package(package, file)
            or package == self._setting(file, "name")
        )

    def _own_file(self, name: str, file: str, endings: tuple[str, ...]) -> str | None:
        path = posixpath.normpath(posixpath.join(posixpath.dirname(file), name))
        return self._first(path, endings) if name.startswith((".", "/")) else None

    def _has_package(self, name: str, file: str) -> bool:
        package = "/".join(name.split("/")[: 2 if name.startswith("@") else 1])
        major = self._runtime.removeprefix("nodejs").partition(".")[0]
        folders = [*_parents(file), "/opt/nodejs", f"/opt/nodejs/node{major}"]
        # Lambda's NODE_PATH also has the top of the code.
        is_own = self._first(f"/var/task/{name}", _REQUIRE_ENDINGS) is not None
        return is_own or any(f"{f}/node_modules/{package}" in self._packages for f in folders)

    def _is_module(self, file: str) -> bool:
        if file.endswith(".js"):
            return self._setting(file, "type") == "module"
        return file.endswith(".mjs")

    def _setting(self, file: str, key: str) -> object:
        """Returns a setting of the package.json that is nearest to a file."""
        manifests = (f"{folder}/package.json" for folder in _parents(file))
        with suppress(StopIteration, ValueError, RecursionError):
            return dig(json.loads(self._read(next(m for m in manifests if m in self._files))), key)
        return None

    def _code(self, file: str) -> str:
        """Returns a script without its comments and template literals."""
        content = self._read(file) if file.endswith("js") else b""
        text = content.decode("utf-8-sig", "replace") if len(content) < MAX_SCANNED_BYTES else ""
        return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", text)

    def _read(self, file: str) -> bytes:
        archive, name = self._files[file]
        return archive.read(name)

    def _first(self, path: str, endings: tuple[str, ...]) -> str | None:
        return next((path + end for end in endings if path + end in self._files), None)


def _parents(file: str) -> Iterator[str]:
    while file := file.rpartition("/")[0]:
        yield file


def _short(file: str) -> str:
    return file.removeprefix("/var/task/")
