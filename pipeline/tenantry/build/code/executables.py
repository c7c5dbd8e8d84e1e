"""Makes the files that Lambda executes able to start, whichever system saved them.

Git on Windows drops the executable bit and adds carriage returns, and Linux takes one of those, or
a byte order mark, for part of the interpreter's name.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from glob import escape

from tenantry.build.code.zips import Entry, modes_in, read_zip, write_zip
from tenantry.config.text import decode
from tenantry.template.nesting import Function, SourceStack

WRAPPER = "AWS_LAMBDA_EXEC_WRAPPER"
TASK_ROOT, LAYER_ROOT = "/var/task/", "/opt/"

_STARTS_A_PROGRAM = re.compile(rb"(\xef\xbb\xbf)?#!|\xff\xfe#\x00!|\xfe\xff\x00#\x00!|\x7fELF")
_ALWAYS_STARTED = re.compile(r"bootstrap|extensions/[^/]+")
_OWN_BIN = "bin/?*"  # a function's, which unlike a layer's is not on PATH
_WORD = re.compile(rb"[\w.+-]+")


def function_executables(stack: SourceStack, function: Function) -> frozenset[str]:
    """Returns patterns for the files that Lambda may execute in a function's own zip."""
    named = [path for path in _named_paths(stack, function) if not path.startswith(LAYER_ROOT)]
    return frozenset(
        ["bootstrap", _OWN_BIN, "node_modules/.bin/*", *(p.removeprefix(TASK_ROOT) for p in named)]
    )


def layer_executables(stacks: Iterable[SourceStack]) -> frozenset[str]:
    """Returns the same for a layer, which any function of these stacks may take."""
    paths = (path for s in stacks for f in s.functions.values() for path in _named_paths(s, f))
    named = (path.removeprefix(LAYER_ROOT) for path in paths if path.startswith(LAYER_ROOT))
    return frozenset(["bootstrap", "bin/*", "extensions/*", "nodejs/node_modules/.bin/*", *named])


def _named_paths(stack: SourceStack, function: Function) -> Iterator[str]:
    wrapper = stack.scope.known(stack.variable(function.id, WRAPPER))
    is_custom = (function.runtime or "").startswith(("provided", "go"))
    if wrapper:
        yield escape(posixpath.normpath(wrapper))
    if function.handler and (wrapper or is_custom):
        handler = escape(posixpath.normpath(function.handler))
        yield handler  # such as the Lambda Web Adapter's run.sh
        if is_custom:  # by convention, `function.handler` is in function.sh
            module = handler.rpartition(".")[0] or handler
            yield from (module, f"{module}.*")


def with_executables(entries: Sequence[Entry], patterns: Collection[str]) -> list[Entry]:
    """Repairs the programs that the patterns match, and those that their scripts name."""
    repaired = dict(_repair(entries, patterns))
    return [repaired.get(entry.name, entry) for entry in entries]


def zip_with_executables(content: bytes, patterns: Collection[str]) -> bytes:
    """Does the same to a finished zip, which keeps its bytes if it needs no repair."""
    modes = [mode for name, mode in modes_in(content).items() if _matches(name, patterns)]
    if not modes:
        return content
    entries = read_zip(content)
    repaired = with_executables(entries, patterns)
    is_private = any(mode & 0o101 == 0o100 for mode in modes)  # Lambda runs as another user
    return write_zip(repaired) if is_private or repaired != entries else content


def _repair(entries: Sequence[Entry], patterns: Collection[str]) -> Iterator[tuple[str, Entry]]:
    waiting = {entry.name: entry for entry in entries}
    pending = [name for name in waiting if _matches(name, patterns)]
    while pending:
        entry = waiting.pop(pending.pop(), None)
        if entry is None:
            continue
        if entry.is_link:
            folder = posixpath.dirname(entry.name)
            target = posixpath.join(folder, entry.content.decode(errors="replace"))
            pending.append(posixpath.normpath(target))
            continue
        is_program = bool(
            _STARTS_A_PROGRAM.match(entry.content) or _ALWAYS_STARTED.fullmatch(entry.name)
        )
        content = entry.content
        if is_program or entry.name.endswith(".sh"):  # a script that is sourced has no #! line
            content = _unix_text(content)
            if b"\0" not in content and "node_modules/" not in entry.name:
                words = {word.decode() for word in _WORD.findall(content)}
                pending += [name for name in waiting if posixpath.basename(name) in words]
        is_executable = entry.is_executable or is_program or entry.name in patterns
        yield entry.name, Entry(entry.name, content, is_executable)


def _matches(name: str, patterns: Collection[str]) -> bool:
    # In bin/ these are a project's own tools, which its runtime loads as modules.
    is_module = name.endswith((".py", ".js", ".mjs", ".cjs", ".ts", ".rb"))
    return any(fnmatchcase(name, p) for p in patterns if not (is_module and p == _OWN_BIN))


def _unix_text(content: bytes) -> bytes:
    """Returns a script as UTF-8 with plain newlines, and a binary as it is."""
    if content.startswith((b"\xff\xfe", b"\xfe\xff")):
        with suppress(UnicodeError):
            return decode(content).encode()
    if b"\0" in content:
        return content
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
