"""What an upgrade of ministack must not break silently."""

import ast
import io
import subprocess
import sys
from pathlib import Path

import pytest
from tenantry.build.code.zips import Entry, write_zip
from tenantry.emulator import server
from tenantry.emulator.environment import server_environment
from tenantry.emulator.server import unzip

SOURCES = sorted(Path(server.__file__).parent.rglob("*.py"))


def run_python(folder, script):
    """Importing ministack changes the process, so it gets one of its own."""
    return subprocess.run(
        [sys.executable, "-c", script],
        cwd=folder,
        env=server_environment(folder, 0),
        capture_output=True,
        text=True,
        timeout=120,
    )


def ministack_imports(tree):
    """Maps each name that a module imports from ministack to its full name."""
    return {
        alias.asname or alias.name: f"{node.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ministack")
        for alias in node.names
    }


def ministack_attributes(path):
    tree = ast.parse(path.read_text())
    imported = ministack_imports(tree)
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in imported:
            yield f"{imported[node.value.id]}.{node.attr}", node


@pytest.mark.parametrize(
    ("module", "removal", "name", "reason"),
    [
        ("dynamodb", "_evaluate_condition", "dynamodb._evaluate_condition", "key condition"),
        ("cloudformation", "_ACTION_HANDLERS['DeleteStack']", "/DeleteStack", "in progress"),
    ],
)
def test_a_name_that_ministack_has_lost_stops_the_server_and_is_explained(
    tmp_path, module, removal, name, reason
):
    ran = run_python(
        tmp_path,
        f"from ministack.services import {module}\n"
        f"del {module}.{removal}\n"
        "from tenantry.emulator.server.__main__ import main\n"
        "main(-1)",
    )
    assert ran.returncode == 1
    assert "Traceback" not in ran.stderr
    last_line = ran.stderr.splitlines()[-1]  # which is what `local up` shows
    assert name in last_line
    assert reason in last_line
    assert "tenantry[local]" in last_line


def test_ministack_has_every_name_that_the_server_uses(tmp_path):
    names = sorted({name for path in SOURCES for name, _ in ministack_attributes(path)})
    assert "ministack.services.s3._bucket_owner_account" in names
    ran = run_python(tmp_path, f"import pkgutil\nfor name in {names}: pkgutil.resolve_name(name)")
    assert ran.returncode == 0, ran.stderr


def test_a_functions_zip_keeps_its_links_and_executable_bits(tmp_path):
    content = write_zip([Entry("link", b"tool", is_link=True), Entry("tool", b"", True)])
    with unzip.ZIPFILE.ZipFile(io.BytesIO(content)) as archive:
        archive.extractall(tmp_path)
    assert (tmp_path / "link").readlink() == Path("tool")
    assert (tmp_path / "link").stat().st_mode & 0o777 == 0o755


def test_no_module_replaces_a_name_of_ministack_outside_the_list_of_patches():
    assigned = [
        f"{path.name}:{node.lineno} {name}"
        for path in SOURCES
        for name, node in ministack_attributes(path)
        if isinstance(node.ctx, ast.Store)
    ]
    assert assigned == []


def test_a_call_that_overlaps_an_update_leaves_no_worker_with_the_old_code(tmp_path):
    ran = run_python(
        tmp_path,
        "from ministack.core import lambda_runtime as pool\n"
        "from tenantry.emulator.server.functions import acquire_worker\n"
        "def lease(revision, code):\n"
        "    arn = 'arn:aws:lambda:eu-central-1:000000000000:function:f'\n"
        "    config = {'FunctionArn': arn, 'Runtime': 'python3.13', 'RevisionId': revision}\n"
        "    worker, how = acquire_worker(pool.acquire_worker, 'f', config, code)\n"
        "    pool.release_worker(worker)\n"
        "    return how\n"
        "print(lease('1', b'a'), lease('1', b'a'), lease('2', b'a'), lease('2', b'b'))",
    )
    assert ran.stdout.split() == ["spawn", "reused", "spawn", "spawn"], ran.stderr
