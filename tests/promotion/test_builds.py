"""The build's digest, and the `promotion` setting."""

import pytest
from tenantry.build.builder import build_release
from tenantry.config.fleet import load_fleet
from tenantry.errors import BadInput, Findings
from tenantry.model.names import Names
from tenantry.plan.equivalence import first_difference

from tests.build.support import function, sam, service, wheel
from tests.support import write

SHOP = """\
name: shop
account: "111111111111"
regions: [eu-central-1]
parameters:
  Tier: {default: premium, allowed: [premium]}
"""
STAGING = """\
name: shop-test
account: "222222222222"
regions: [us-east-1, eu-west-1]
home_region: us-east-1
tenants: staging_params
tags: {stage: test}
rollout: {max_concurrent: 1}
parameters:
  Tier: {default: standard, max_length: 20}
"""
# The fleet's names reach the ids of its version, its deployment and its stage.
API = sam(
    function(
        AutoPublishAlias="live",
        FunctionName='!Sub "${AWS::StackName}-fn"',
        Environment="{Variables: {TIER: !Ref Tier, SPELLED_OUT: shop-test-runner, LV: !Ref Level}}",
        Events="{Get: {Type: Api, Properties: {Path: /, Method: get, RestApiId: !Ref Api}}}",
    )
    + "Api:\n  Type: AWS::Serverless::Api\n  Properties:\n    StageName: !Ref AWS::StackName\n"
    + "    Cors: !Sub \"'${AWS::StackName}'\"\n",
    "Parameters:\n  Tier: {Type: String}\n  Level: {Type: String}\n",
)
SETTINGS = "layers: [common]\nafter: [jobs]\nparameters: {Level: {value: INFO}}\n"
JOBS = "enabled_when: {Tier: premium}\nbuild: {Fn: 'cat src/* *.md >$ARTIFACTS_DIR/app.py'}\n"
FILES = {
    "pipeline/fleet.yaml": SHOP,
    "pipeline/staging.yaml": STAGING,
    "tenant_params/README.md": "",
    "staging_params/README.md": "",
    "shared_layers/common/common.py": "",
    "shared_layers/common/requirements.txt": "--no-index\n--find-links ../../wheels\nlib\n",
    **wheel("lib", "1.0"),
    **service("test-runner", API, SETTINGS),
    **service("jobs", sam(function()), JOBS, {"README.md": ""}),
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    cache = tmp_path_factory.mktemp("cache")

    def run(files=None, fleet="fleet"):
        root = write(tmp_path_factory.mktemp("repo"), FILES | (files or {}))
        return build_release(root, root / f"pipeline/{fleet}.yaml", Findings(), cache_folder=cache)

    return run


@pytest.fixture(scope="module")
def shop(build):
    return build()


def difference(ours, theirs):
    sides = ((each.bundle.release, each.roster.fleet.names) for each in (ours, theirs))
    return first_difference(*(part for side in sides for part in side))


def test_every_fleet_gets_the_same_build_and_an_equivalent_release_of_its_own(build, shop):
    staging = build(fleet="staging")
    assert staging.summary.build == shop.summary.build
    assert staging.summary.release != shop.summary.release
    assert difference(shop, staging) is None


def test_readmes_tests_and_tenant_files_leave_the_build_alone(build, shop):
    folders = ("", "services/test-runner/src/", "shared_layers/common/")
    files = {f"{f}{name}": "# text\n" for f in folders for name in ("README.md", "tests/test_a.py")}
    files["tenant_params/acme.yaml"] = 'account: "200000000001"'
    assert build(files).summary.build == shop.summary.build


@pytest.mark.parametrize(
    "files",
    [
        {"services/test-runner/src/more.py": ""},
        {"services/jobs/src/app.py": "def handle(event, context):\n    return 2\n"},
        {"services/jobs/README.md": "# A command may ship this."},
        {"shared_layers/common/common.py": "A = 1\n"},
        wheel("lib", "2.0"),
        {"services/jobs/template.yaml": sam(function(Timeout=9))},
        {"services/test-runner/service.yaml": SETTINGS.replace("INFO", "DEBUG")},
        {"services/test-runner/service.yaml": SETTINGS + "health: {function: Fn}\n"},
        {"services/jobs/service.yaml": JOBS.partition("\n")[2]},
    ],
    ids=["code", "command", "text", "layer", "wheel", "template", "wiring", "health", "condition"],
)
def test_code_templates_and_wiring_change_the_build_and_the_comparison(build, shop, files):
    changed = build(files)
    assert changed.summary.build != shop.summary.build
    assert difference(changed, shop)


def test_a_node_bundle_is_named_by_its_sources(build):
    template = sam(
        function(Runtime="nodejs22.x")
        + "  Metadata: {BuildMethod: esbuild, BuildProperties: {EntryPoints: [app.js]}}\n"
    )
    files = service("jobs", template, files={"src/app.js": "exports.handle = async () => 1;"})
    files["services/jobs/service.yaml"] = ""
    first = build(files)
    assert len(first.bundle.build.unpinned) == 2  # with the layer
    assert build(files | {"services/jobs/README.md": ""}).summary.build == first.summary.build
    files["services/jobs/src/app.js"] += "exports.more = 2;"
    assert build(files).summary.build != first.summary.build


def load(root, setting, staging=STAGING, more=None):
    files = {"pipeline/fleet.yaml": f"{SHOP}promotion: {setting}", "pipeline/staging.yaml": staging}
    return load_fleet(write(root, files | (more or {})), root / "pipeline/fleet.yaml")


def test_the_setting_names_the_other_fleet_despite_other_mistakes_in_its_file(tmp_path):
    fleet = load(tmp_path, r"{from: '.\pipeline\staging.yaml'}", STAGING + "notify: [nobody]")
    assert fleet.promotion.source == Names("shop-test", "222222222222", "us-east-1")
    assert (fleet.promotion.file, fleet.promotion.soak_seconds) == ("pipeline/staging.yaml", 0)


FROM = "{from: pipeline/staging.yaml}"


@pytest.mark.parametrize(
    ("setting", "staging", "message"),
    [
        ("{from: staging.yaml}", STAGING, "there is no such file"),
        ("{from: ../staging.yaml}", STAGING, "the pipeline would not have it"),
        ("{soak: 2h}", STAGING, "lacks from"),
        ("{from: pipeline/staging.yaml, soak: 2}", STAGING, "with its unit"),
        (FROM, "name: [", "not a valid fleet file"),
        (FROM, STAGING.replace('account: "222222222222"', ""), "only one of the two"),
        (FROM, STAGING.replace("us-east-1", "us-gov-west-1"), "partition"),
        ("{from: pipeline/fleet.yaml}", STAGING, "fleet.yaml -> pipeline/fleet.yaml"),
        (FROM, SHOP, "fleet.yaml -> pipeline/staging.yaml"),
        (FROM, STAGING + "promotion: {from: pipeline/dev.yaml}", "dev.yaml -> pipeline/fleet.yaml"),
    ],
)
def test_a_bad_setting_is_refused_at_its_line(tmp_path, setting, staging, message):
    dev = SHOP.replace("shop", "dev") + "promotion: {from: pipeline/fleet.yaml}"
    with pytest.raises(BadInput) as raised:
        load(tmp_path, setting, staging, {"pipeline/dev.yaml": dev})
    [problem] = (each for each in raised.value.problems if each.where.file == "pipeline/fleet.yaml")
    assert problem.where.line == 6
    assert message in str(problem)
