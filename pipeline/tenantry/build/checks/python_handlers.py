"""Looks for a Python handler in a function's code and layers."""

import ast
import re
from collections.abc import Iterator, Sequence
from zipfile import ZipFile

from tenantry.build.checks.faults import HandlerFault
from tenantry.build.checks.python_imports import (
    IN_RUNTIME,
    imported_sources,
    missing_imports,
    module_names,
)
from tenantry.build.checks.syntax import parse_python, python_syntax_fault
from tenantry.words import suggest


def python_handler_fault(
    runtime: str, handler: str, code: ZipFile, layers: Sequence[ZipFile]
) -> HandlerFault | None:
    module, _, function = handler.rpartition(".")
    path = module.removeprefix("./").replace(".", "/")
    if not module:
        return HandlerFault("does not name a function", "Write it as MODULE.FUNCTION.")
    sites = ("python/", f"python/lib/{runtime}/site-packages/")
    search_path = [(code, ""), *((layer, site) for layer in layers for site in sites)]
    for archive, prefix in search_path:
        names = archive.namelist()
        for file in (f"{prefix}{path}/__init__.py", f"{prefix}{path}.py"):
            if file in names:
                source = archive.read(file)
                imported = imported_sources(file.removeprefix(prefix), source, search_path)
                faults = filter(None, (python_syntax_fault(runtime, *each) for each in imported))
                fault = source_fault(runtime, file, source, function) or next(faults, None)
                return fault or _import_fault(file, source, [code, *layers])
        if any(re.fullmatch(rf"{re.escape(prefix + path)}\.(.*\.)?(so|pyc)", n) for n in names):
            return None
    files = [name for name in code.namelist() if name.endswith(".py")]
    fix = "Correct it. Tests and ignored files are left out; `!NAME` in .tenantryignore keeps one."
    fix = suggest(f"{path}.py", files, fix)
    return HandlerFault(f"needs {path}.py, which is not in the code", fix, True)


def _import_fault(file: str, source: bytes, zips: Sequence[ZipFile]) -> HandlerFault | None:
    present = module_names(name for each in zips for name in each.namelist()) | IN_RUNTIME
    if not (missing := missing_imports(source, present)):
        return None
    message = f"needs {missing[0]}, which {file} imports and the monorepo does not supply"
    fix = "List its package in a requirements.txt at the top of the code, or add a layer."
    # AWS does not promise what its Python runtimes hold, and code may extend its own path.
    return HandlerFault(message, fix, is_missing=True, is_certain=False)


def source_fault(runtime: str, file: str, source: bytes, function: str) -> HandlerFault | None:
    tree = parse_python(source)
    if not isinstance(tree, ast.Module):
        # It may be syntax that only a newer Python knows, so go by the text.
        is_named = re.search(rb"\b%b\b|import \*" % re.escape(function.encode()), source)
        unnamed = (
            None if is_named else HandlerFault(f"is not defined in {file}", "Correct its name.")
        )
        return python_syntax_fault(runtime, file, source) or unnamed
    names = set(_defined_names(tree))
    if names & {function, "*", "__getattr__", "globals"}:
        return None
    return HandlerFault(
        f"is not defined in {file}", suggest(function, sorted(names), "Define it there.")
    )


def _defined_names(node: ast.AST) -> Iterator[str]:
    """Yields the names that a module binds, in any branch."""
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                yield child.name
                yield from (
                    n for g in ast.walk(child) if isinstance(g, ast.Global) for n in g.names
                )
            case ast.alias():
                yield child.asname or child.name
            case ast.Name(ctx=ast.Store()) | ast.Name(id="globals"):
                yield child.id
            case _:
                yield from _defined_names(child)
