import subprocess
import sys

import pytest
import yaml

from tests.support import contents, tenantry, write


def test_a_new_monorepo_builds_and_passes_its_own_tests(tmp_path):
    repo = tmp_path / "2026 Acme Shop"
    written = tenantry(tmp_path, "init", repo, "--branch", "live", "--json").json["written"]
    assert {"buildspec.yml", "cdk.json", "pipeline/app.py", ".gitignore"} <= set(written)
    assert "node_modules/" in (repo / ".gitignore").read_text().split()
    assert len(list(repo.glob("pipeline/vendor/tenantry-*.whl"))) == 1
    fleet = yaml.safe_load((repo / "pipeline/fleet.yaml").read_text())
    assert (fleet["name"], fleet["rollout"]["waves"]) == ("acme-shop", [{"name": "canary"}])
    workflow = yaml.safe_load((repo / ".github/workflows/tenantry-plan.yml").read_text())
    commands = "\n".join(step.get("run", "") for step in workflow["jobs"]["plan"]["steps"])
    assert "tenantry plan --base origin/live --markdown" in commands

    tenantry(repo, "new", "service", "order-book")
    tenantry(repo, "new", "layer", "order-rules")
    write(repo, {"services/order-book/service.yaml": "layers: [order-rules]"})
    assert "warning" not in tenantry(repo, "build").err
    tests = [sys.executable, "-m", "pytest", "--import-mode=importlib", "services", "shared_layers"]
    assert "4 passed" in subprocess.check_output(tests, cwd=repo, text=True)


def test_init_leaves_a_project_as_it_is(tmp_path):
    files = ["buildspec.yml", "services/own/template.yaml", "tenant_params/own.yaml"]
    before = contents(write(tmp_path, dict.fromkeys(files, "# ours")))
    assert tenantry(tmp_path, "init", "--json").json["kept"] == ["buildspec.yml"]
    assert before.items() < contents(tmp_path).items()
    assert not (tmp_path / "services/hello").exists()
    assert not (tmp_path / "tenant_params/sandbox.yaml").exists()


@pytest.mark.parametrize(
    "command",
    [
        ("init", "--name", "My Fleet"),
        ("init", "--branch", "a; b"),
        ("new", "service", "../out"),
        ("new", "service", "own"),
        ("new", "layer", "json"),
    ],
)
def test_a_bad_name_writes_nothing(tmp_path, command):
    before = contents(write(tmp_path, {"pipeline/fleet.yaml": "", "services/own/a.py": ""}))
    assert "fix:" in tenantry(tmp_path, *command, expect=2).err
    assert contents(tmp_path) == before
