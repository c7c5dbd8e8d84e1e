"""Finds what Python code imports that neither its zips nor Lambda's runtime hold."""

import ast
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate
from zipfile import ZipFile

from tenantry.build.checks.syntax import parse_python

IN_RUNTIME = {"boto3", "botocore", "s3transfer", "jmespath", "dateutil", "urllib3", "six"}
# Only some runtimes have these, or the Python that runs the build may lack them.
_MAYBE_THERE = re.compile(
    r"awslambdaric|aws_durable_\w+|snapshot_restore_py|simplejson|pip|setuptools|pkg_resources"
    r"|annotationlib|compression"
)


def module_names(files: Iterable[str]) -> set[str]:
    """Returns the name of every folder, module and distribution, since code may extend its path."""
    steps = {step for file in files for step in file.split("/")}
    return {re.split(r"\.|-\d", step)[0] for step in steps}


def missing_imports(source: bytes, present: Collection[str]) -> list[str]:
    """Returns the absent modules among those that a file imports unconditionally."""
    tops = {name.partition(".")[0] for name in _imports(source)} - {"", *sys.stdlib_module_names}
    return sorted(name for name in tops if name not in present and not _MAYBE_THERE.fullmatch(name))


def imported_sources(
    file: str, source: bytes, search_path: Sequence[tuple[ZipFile, str]]
) -> Iterator[tuple[str, bytes]]:
    """Yields the monorepo's own modules that a file always imports, directly or not."""
    own = _own_modules(search_path)
    found = [(file, source)]
    for importer, text in found:
        for module in _imports(text):
            name = module.lstrip(".")
            above = importer.split("/")[: len(name) - len(module)] if name != module else []
            for path in accumulate([*above, *name.split(".")], "{}/{}".format):
                for each in (f"{path}/__init__.py", f"{path}.py"):
                    if read := own.pop(each, None):
                        found.append((each, read()))
                        yield found[-1]


def _own_modules(search_path: Sequence[tuple[ZipFile, str]]) -> dict[str, Callable[[], bytes]]:
    """Returns a reader for each module that no installed distribution brought."""
    modules: dict[str, Callable[[], bytes]] = {}
    for archive, prefix in reversed(search_path):
        names = [
            name.removeprefix(prefix) for name in archive.namelist() if name.startswith(prefix)
        ]
        records = (archive.read(prefix + name) for name in names if name.endswith("-info/RECORD"))
        installed = {line.partition(b",")[0] for text in records for line in text.splitlines()}
        own = (name for name in names if name.endswith(".py") and name.encode() not in installed)
        modules |= {name: partial(archive.read, prefix + name) for name in own}
    return modules


def _imports(source: bytes) -> Iterator[str]:
    """Yields what a file imports unconditionally. A relative name begins with its dots."""
    tree = parse_python(source)
    for statement in tree.body if isinstance(tree, ast.Module) else ():
        match statement:
            case ast.Import(names=names):
                yield from (each.name for each in names)
            case ast.ImportFrom(module=module, names=names, level=level):
                package = "." * level + (f"{module}." if module else "")
                yield from (package + each.name for each in names)
