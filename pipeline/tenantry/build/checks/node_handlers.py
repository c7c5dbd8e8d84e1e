"""Looks for a Node.js handler, and for what it imports, in a function's code and layers."""

import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from zipfile import ZipFile

from tenantry.build.checks.faults import BUILD_IT, HandlerFault
from tenantry.build.checks.syntax import node_syntax_fault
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
_COMMONJS_EXPORT = re.compile(r"^(module\.)?exports(\.\w+)? *=", re.MULTILINE)
# These may export a name that the file does not spell.
_COMPUTED_EXPORT = re.compile(
    rb"export\s*\*|module\[|^this\.|\bexports\b(?!\.\w|\s*=\s*\{[\w\s,:]*\})", re.MULTILINE
)
_HANDLER_ENDINGS = ("", ".js", ".mjs", ".cjs", "/index.js")
_REQUIRE_ENDINGS = ("", ".js", ".json", ".node", "/index.js", "/index.json", "/package.json")


class NodeFiles:
    """The files of a function as Lambda unzips them, by their absolute paths."""

    def __init__(
        self, runtime: str, options: str, code: ZipFile, layers: Sequence[ZipFile]
    ) -> None:
        self._runtime = runtime
        # Lambda turns these two defaults of Node.js off, unless NODE_OPTIONS names them.
        self._detects_modules = "--experimental-detect-module" in options
        self._requires_modules = "--experimental-require-module" in options
        roots = [*(("/opt/", layer) for layer in layers), ("/var/task/", code)]
        self._files = {
            root + name: (archive, name) for root, archive in roots for name in archive.namelist()
        }
        places = (re.match(r".*node_modules/(@[^/]+/)?[^/]+", path) for path in self._files)
        self._packages = {found[0].removesuffix(".js") for found in places if found}

    def handler_fault(self, handler: str, externals: Sequence[str]) -> HandlerFault | None:
        """Returns why the handler cannot start, and prefers a reason that no layer could cure."""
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
        fix = "Take it out of External, or give the function a layer that has it."
        faults = [
            HandlerFault(f"imports {name}, which is not in its bundle", fix, True)
            for name in externals
            if not name.startswith(".") and not self._can_import(name, file, _REQUIRE_ENDINGS)
        ]
        faults += self._import_faults(file)
        function = "".join(rest.split(".")[1:2])
        if _lacks_export(self._read(file), function):
            fix = f"Export {function} there, or correct the name."
            faults.append(HandlerFault(f"is not exported by {_short(file)}", fix))
        return min(faults, key=lambda f: (not f.is_certain, f.is_missing), default=None)

    def _import_faults(self, start: str) -> Iterator[HandlerFault]:
        files = [start]
        for file in files:
            text = self._code(file)
            imports = _IMPORT.findall(text)
            is_module = self._is_module(file)
            if (imports or _EXPORT.search(text)) and not (is_module or self._detects_modules):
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
            elif is_module and _COMMONJS_EXPORT.search(text) and not _EXPORT.search(text):
                yield HandlerFault(
                    f"cannot be loaded: {_short(file)} is an ES module, which has no `exports`",
                    "Use `export`, or name the file .cjs.",
                )
            for name in filter(self._cannot_be_required, required):
                yield HandlerFault(
                    f"cannot be loaded: {_short(file)} requires {name}, which is only an ES module",
                    "Use `import`, take a version that has CommonJS, or put "
                    "--experimental-require-module in the function's NODE_OPTIONS.",
                )
            for name in (*imports, *required):
                endings = ("",) if name in imports else _REQUIRE_ENDINGS
                if not self._can_import(name, file, endings):
                    yield self._missing(name, file)
                elif (own := self._own_file(name, file, endings)) and own not in files:
                    files.append(own)
        # With detection on, a file may be of either kind.
        texts = {file: self._text(file) for file in files if not self._detects_modules}
        scripts = {_short(f): (text, self._is_module(f)) for f, text in texts.items() if text}
        if fault := node_syntax_fault(self._runtime, scripts):
            yield fault

    def _missing(self, name: str, file: str) -> HandlerFault:
        fix = "List it under `dependencies` in a package.json at the top of the code."
        if name.startswith((".", "/")):
            fix = (
                "Correct the path, with its extension in an `import`. Tests are left out of the "
                "zip. Name code outside the folder as a `file:` dependency."
            )
        elif name == "aws-sdk":
            fix = f"{self._runtime} provides only version 3 of the SDK, @aws-sdk/*. {fix}"
        message = f"needs {name}, which {_short(file)} imports and the monorepo does not supply"
        is_in_code = name.startswith((".", "/")) and _path(name, file).startswith("/var/task/")
        return HandlerFault(message, fix, not is_in_code)

    def _cannot_be_required(self, package: str) -> bool:
        """Says whether a package in the code holds nothing but ES modules."""
        folder = f"/var/task/node_modules/{package}/"
        manifest = f"{folder}package.json"
        if self._requires_modules or manifest not in self._files:
            return False
        others = (f for f in self._files if f.startswith(folder) and f != manifest)
        return self._setting(manifest, "type") == "module" and not any(
            each.endswith((".cjs", ".node", "/package.json", "/index.json")) for each in others
        )

    def _can_import(self, name: str, file: str, endings: tuple[str, ...]) -> bool:
        if name.startswith((".", "/")):
            # A path may lead through a link, into the runtime, or to a mounted file system.
            is_unseen = "node_modules/" in name or name.startswith(("/var/runtime", "/mnt/"))
            return is_unseen or self._own_file(name, file, endings) is not None
        package = _package(name)
        is_old = self._runtime < "nodejs18"
        return bool(
            _BUILT_IN.fullmatch(package)
            or name.startswith(("#", "data:", "file:"))
            or (package == "aws-sdk" if is_old else name.startswith(("@aws-sdk/", "@aws/")))
            or self._has_package(package, file)
            or package == self._setting(file, "name")
        )

    def _own_file(self, name: str, file: str, endings: tuple[str, ...]) -> str | None:
        return self._first(_path(name, file), endings) if name.startswith((".", "/")) else None

    def _has_package(self, name: str, file: str) -> bool:
        package = _package(name)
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
        return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", self._text(file))

    def _text(self, file: str) -> str:
        content = self._read(file) if file.endswith("js") else b""
        return content.decode("utf-8-sig", "replace") if len(content) < MAX_SCANNED_BYTES else ""

    def _read(self, file: str) -> bytes:
        archive, name = self._files[file]
        return archive.read(name)

    def _first(self, path: str, endings: tuple[str, ...]) -> str | None:
        return next((path + end for end in endings if path + end in self._files), None)


def _lacks_export(content: bytes, function: str) -> bool:
    """Goes by the words in a file. One with neither of them may be obfuscated, and passes."""
    is_named, has_exports = function.encode() in content, b"export" in content
    return is_named != has_exports and not _COMPUTED_EXPORT.search(content)


def _package(name: str) -> str:
    return "/".join(name.split("/")[: 2 if name.startswith("@") else 1])


def _path(name: str, importer: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(importer), name))


def _parents(file: str) -> Iterator[str]:
    while file := file.rpartition("/")[0]:
        yield file


def _short(file: str) -> str:
    return file.removeprefix("/var/task/")
