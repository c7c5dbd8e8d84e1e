"""Runs the CLI on scratch monorepos."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent

from tenantry.errors import Findings
from tenantry.template.reader import read_template

CHECKOUT = Path(__file__).parent.parent


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def tenantry(folder, *arguments, expect=0, env=None, stdin=""):
    """Runs a command as a user would. `expect=None` accepts any exit code."""
    done = subprocess.run(
        [sys.executable, "-m", "tenantry", *map(str, arguments)],
        cwd=folder,
        env=os.environ | (env or {}),
        input=stdin,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return Ran(done.returncode, done.stdout, done.stderr)


def write(folder, files):
    """Writes text (dedented) or bytes to each relative path. None deletes the file."""
    for name, content in files.items():
        path = Path(folder) / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content if isinstance(content, bytes) else dedent(content).encode())
    return Path(folder)


def load_template(path):
    findings = Findings()
    template = read_template(path, str(path), findings)
    findings.raise_errors()
    return template.body


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
