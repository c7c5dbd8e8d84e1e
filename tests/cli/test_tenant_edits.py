"""`tenant set`, `unset`, `hold` and `unhold`."""

import codecs
import resource
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from tenantry.config.roster import load_roster
from tenantry.model.parameters import Parameter
from tenantry.model.settings import Wave

from tests.rollout.world import World, account, percent, shop
from tests.support import tenantry, write

FLEET = """\
    name: shop
    regions: [us-east-1]
    parameters:
      Tier: {default: standard, allowed: [standard, premium]}
      Beta: {default: "off"}
      Days: {type: Number, default: 30}
      Bucket: {default: ""}
      Password: {no_echo: true, default: ""}
    """
TEMPLATE = """\
    Parameters:
      Days: {Type: Number, MaxValue: 365}
      Bucket: {Type: String}
    Resources:
      Logs: {Type: AWS::Logs::LogGroup, Properties: {RetentionInDays: !Ref Days}}
      Files: {Type: AWS::S3::Bucket, Properties: {BucketName: !Ref Bucket}}
    """
ACME = '# Zürich\r\naccount: "222222222222"\nparameters:\r\n  Tier: premium  # paid\r\n'
TENANTS = {
    "acme.yaml": codecs.BOM_UTF16_BE + ACME.encode("utf-16-be"),
    "eu/bolt.json": codecs.BOM_UTF8 + b'{"account": "333333333333"}',
    "cove.yml": "{email: aws@cove.example, state: held}\n",
    "gone.yaml": 'account: "444444444444"\nstate: retired\n',
}


@pytest.fixture(scope="module")
def monorepo(tmp_path_factory):
    """One folder for all tests, so that its templates are expanded once."""
    files = {"pipeline/fleet.yaml": FLEET, "services/jobs/template.yaml": TEMPLATE}
    return write(tmp_path_factory.mktemp("edits"), files)


@pytest.fixture
def repo(monorepo):
    shutil.rmtree(monorepo / "tenant_params", ignore_errors=True)
    write(monorepo / "tenant_params", TENANTS)
    return monorepo


def saved(repo):
    files = (path for path in (repo / "tenant_params").rglob("*") if path.is_file())
    return {path.name: path.read_bytes() for path in files}


def changed(repo, *arguments):
    return tenantry(repo, "tenant", *arguments, "--json").json["tenants"]


def tenants(repo):
    return {t.name: t for t in load_roster(repo, Path("pipeline/fleet.yaml")).tenants}


def add_many(repo, numbers, name="t{}"):
    files = {f"{name.format(n)}.yaml": f'account: "{account(f"t{n}")}"\n' for n in numbers}
    write(repo / "tenant_params", files)


def test_set_and_unset_keep_each_file_as_it_was_saved(repo):
    before = saved(repo)
    assert changed(repo, "set", "Beta=010", "--tenant", "all", "--dry-run") == [
        "acme",
        "bolt",
        "cove",
    ]
    assert saved(repo) == before

    said = tenantry(repo, "tenant", "set", "Beta=010", "--tenant", "all")
    assert "Changed 3 tenant files." in said.out
    assert "as retired: gone" in said.out
    assert "held tenants: cove" in said.err
    assert saved(repo) == before | {
        "acme.yaml": before["acme.yaml"] + '  Beta: "010"\r\n'.encode("utf-16-be"),
        "bolt.json": before["bolt.json"][:-1] + b', "parameters": {"Beta": "010"}}',
        "cove.yml": b'{email: aws@cove.example, state: held, parameters: {Beta: "010"}}\n',
    }
    assert changed(repo, "set", "Beta=010", "--tenant", "all") == []
    assert changed(repo, "unset", "Beta", "--where", "Beta=010") == ["acme", "bolt", "cove"]
    assert saved(repo) == before


def test_selections_combine_and_a_hold_can_be_undone(repo):
    before = saved(repo)
    who = ("--tenant", "acme, 333333333333,gone")
    assert changed(repo, "hold", *who, "--where", "Tier=standard") == ["bolt"]
    assert changed(repo, "hold", "acme", "gone") == ["acme"]
    assert [t.state for t in tenants(repo).values()] == ["held", "held", "held", "retired"]
    assert changed(repo, "unhold", *who) == ["acme", "bolt"]
    assert saved(repo) == before


def test_a_share_is_stable_and_grows_by_inclusion(repo):
    def share(size):
        names = changed(repo, "hold", "--share", size, "--dry-run")
        return {int(name[1:]) for name in names if name[1:].isdigit()}

    shutil.rmtree(repo / "tenant_params")
    add_many(repo, range(400))
    small, large = share("10%"), share("50%")
    assert small < large
    assert (len(small), len(large)) == (40, 200)
    assert sorted(small)[:3] == [23, 25, 29]  # another hash would move users' flags

    shutil.rmtree(repo / "tenant_params")
    add_many(repo, range(401), name="r{}")
    assert small < share("10%")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("set Beta=on", "No tenants are selected"),
        ("hold --tenant=", "names nobody"),
        ("hold --share=", "from 0% to 100%"),
        ("hold --share 10", "from 0% to 100%"),
        ("hold --tenant acne", "Did you mean acme?"),
        ("hold --where Tier=premum", "Did you mean premium?"),
        ("unset Bta --tenant all", "Did you mean Beta?"),
        ("unset Password=hunter2 --tenant all", "names without values"),
        ("set Password=hunter2 --tenant acme", "only a dynamic reference"),
        (
            "set Password={{resolve:secretsmanager:arn:aws:secretsmanager:us-east-1:"
            "222222222222:secret:hunter2}} --tenant all",
            "outside the tenant's own account",
        ),
        ("set Beta=on Days=400 --tenant all", "more than 365. The same holds for 2 more files."),
        ("set Bucket=files --tenant all", "would be that of both acme and bolt"),
    ],
)
def test_what_is_unclear_or_would_not_build_changes_nothing(repo, arguments, message):
    before = saved(repo)
    said = tenantry(repo, "tenant", *arguments.split(), expect=2).err
    assert message in said
    assert "hunter2" not in said
    assert saved(repo) == before


def test_an_edit_may_correct_values_but_needs_every_file_to_be_readable(repo):
    old = 'account: "555555555555"\nparameters: {Tier: gold, Dropped: x}\n'
    write(repo, {"tenant_params/dune.yaml": old})
    correct = ("set", "Tier=premium", "--where", "Tier=gold")
    assert "Dropped is not a parameter" in tenantry(repo, "tenant", *correct, expect=2).err
    write(repo, {"tenant_params/dune.yaml": old.replace("Tier: gold, ", "")})
    assert changed(repo, "unset", "Dropped", "--tenant", "all") == ["dune"]
    write(repo, {"tenant_params/dune.yaml": old.replace(", Dropped: x", "")})
    assert changed(repo, *correct) == ["dune"]

    write(repo, {"tenant_params/dune.yaml": 'account: "555555555555"\nparameters: [a]\n'})
    assert "dune.yaml:2" in tenantry(repo, "tenant", "hold", "all", expect=2).err


def test_a_read_only_file_or_a_full_disk_changes_nothing(repo):
    write(repo, {"tenant_params/last.yaml": f'account: "555555555555"  # {"long " * 1000}\n'})
    before = saved(repo)
    full = subprocess.run(
        [sys.executable, "-B", "-m", "tenantry", "tenant", "hold", "all"],
        cwd=repo,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
        check=False,
    )
    assert (full.returncode, b"last.yaml cannot be written" in full.stderr) == (1, True)
    (repo / "tenant_params/last.yaml").chmod(0o444)
    assert "last.yaml is read-only" in tenantry(repo, "tenant", "hold", "all", expect=1).err
    assert saved(repo) == before


@pytest.mark.parametrize("is_replacing", [False, True])
def test_ctrl_c_leaves_all_files_changed_or_none(repo, is_replacing):
    add_many(repo, range(300))
    first, before = repo / "tenant_params/t0.yaml", saved(repo)
    command = [sys.executable, "-m", "tenantry", "tenant", "hold", "all"]
    with subprocess.Popen(command, cwd=repo, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not (
            "held" in first.read_text() if is_replacing else any(first.parent.glob(".t0.*"))
        ):
            continue
        process.send_signal(signal.SIGINT)
    assert saved(repo).keys() == before.keys()
    states = {tenant.state for name, tenant in tenants(repo).items() if name.startswith("t")}
    assert states == {"held"} or (states == {"active"} and not is_replacing)


def test_a_value_for_a_share_goes_through_the_waves(repo):
    shutil.rmtree(repo / "tenant_params")
    add_many(repo, range(60))
    chosen = set(changed(repo, "set", "Beta=on", "--share", "50%"))
    release = shop(1, {"Beta": Parameter(default="off")})
    world = World(60, release, waves=(Wave("early", percent(20), bake_seconds=600),))
    for name, tenant in tenants(repo).items():
        world.tenants[name] = replace(world.tenants[name], overrides=tenant.overrides)
    during_bake = []
    world.later(500, lambda: during_bake.extend(world.having(Beta="on")))

    result = world.apply()

    assert [span.name for span in result.rollout.timeline] == ["early", "early bake", "rest"]
    assert set() < set(during_bake) < chosen == world.having(Beta="on") == world.touched
