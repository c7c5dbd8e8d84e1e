"""Finds a syntax error in source files, with parsers that need not be the runtime's own."""

import ast
import json
import shutil
import subprocess
import sys
import warnings
from collections.abc import Mapping
from functools import lru_cache

from tenantry.build.checks.faults import HandlerFault

# Reads [file, text, is an ES module] entries, and prints its version with the first error.
_CHECK_SCRIPTS = """
const vm = require("vm"), major = parseInt(process.versions.node);
for (const [file, text, isModule] of JSON.parse(require("fs").readFileSync(0))) {
  try {
    isModule ? new vm.SourceTextModule(text) : vm.compileFunction(text, [], { filename: file });
  } catch (error) {
    const line = isModule ? "" : `, line ${error.stack.split("\\n")[0].split(":").pop()}`;
    console.log(JSON.stringify([major, `${file}${line}: ${error.message}`]));
    break;
  }
}
"""
_READS_SYNTAX_OF = {20: 22, 21: 22}  # Node.js 22 brought no new syntax


@lru_cache(maxsize=512)  # many functions share a layer's modules
def parse_python(source: bytes) -> ast.Module | SyntaxError | None:
    """Parses with our own Python. None: the source is beyond what its parser takes."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError):
        return None


def python_syntax_fault(runtime: str, file: str, source: bytes) -> HandlerFault | None:
    error = parse_python(source)
    if not isinstance(error, SyntaxError):
        return None
    minor = runtime.rpartition(".")[2]
    is_newer = not minor.isdecimal() or int(minor) > sys.version_info.minor
    found = _error_in_newer_python(minor, source) if is_newer else (error.lineno, error.msg)
    if found is None:
        return None
    message = f"cannot be imported: {file}, line {found[0]}: {found[1]}"
    return HandlerFault(message, "Correct the code.")


@lru_cache(maxsize=512)
def _error_in_newer_python(minor: str, source: bytes) -> tuple[int, str] | None:
    """Asks ruff, which knows the syntax of versions that this machine may lack."""
    options = ["--isolated", "--no-cache", "--select=E9", "--output-format=json"]
    command = [
        sys.executable,
        "-P",
        "-m",
        "ruff",
        "check",
        *options,
        f"--target-version=py3{minor}",
    ]
    done = subprocess.run([*command, "-"], input=source, capture_output=True, check=False)
    errors = json.loads(done.stdout or "[]")  # it prints nothing for a version that it lacks
    return (errors[0]["location"]["row"], errors[0]["message"]) if errors else None


def node_syntax_fault(runtime: str, scripts: Mapping[str, tuple[str, bool]]) -> HandlerFault | None:
    """Checks each file's text, given whether it is an ES module. None of it is run."""
    node = shutil.which("node")
    if node is None or not scripts:
        return None
    entries = json.dumps([[file, *script] for file, script in scripts.items()])
    command = [node, "--experimental-vm-modules", "--eval", _CHECK_SCRIPTS]
    done = subprocess.run(command, input=entries.encode(), capture_output=True, check=False)
    if not done.stdout:
        return None
    ours, error = json.loads(done.stdout)
    if f"nodejs{_READS_SYNTAX_OF.get(ours, ours)}.x" >= runtime:
        return HandlerFault(f"cannot be loaded: {error}", "Correct the code.")
    fix = f"Correct the code, unless this is syntax that Node.js {ours} does not know yet."
    return HandlerFault(f"may not load: {error}", fix, is_certain=False)
