"""Finds what Python code imports that neither its zips nor Lambda's runtime hold."""

import ast
import re
import sys
import warnings
from collections.abc import Collection, Iterable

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
    try:
        with warnings.catch_warnings(action="ignore"):
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    imported: list[str] = []
    for statement in statements:
        match statement:
            case ast.Import(names=names):
                imported += (each.name for each in names)
            case ast.ImportFrom(module=str(module), level=0):
                imported.append(module)
    tops = {name.partition(".")[0] for name in imported} - sys.stdlib_module_names
    return sorted(name for name in tops if name not in present and not _MAYBE_THERE.fullmatch(name))
