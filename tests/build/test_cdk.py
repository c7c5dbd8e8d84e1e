"""CDK services. CDK takes seconds to start, so these apps write their cloud assemblies by hand."""

import json
import shutil

import pytest

from tests.build.support import HANDLER, QUEUE, built, refused, service
from tests.support import tenantry, write

BUCKET = {"Fn::Sub": "cdk-hnb659fds-assets-${AWS::AccountId}-${AWS::Region}"}
TOPIC = {"Type": "AWS::SNS::Topic"}
APP = """\
import json, os, pathlib
context = json.loads(os.environ["CDK_CONTEXT_JSON"])
files = json.loads(pathlib.Path("assembly.json").read_text())
topic = files.get("Shop.json", {}).get("Resources", {}).get("Topic")
%s
for name, content in files.items():
    path = pathlib.Path(os.environ["CDK_OUTDIR"], name)
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
"""


def stack(name="Shop", template=None, assets=None, after=(), **entry):
    """Returns a stack's artifacts and files."""
    artifacts = {
        f"{name}.assets": {"type": "cdk:asset-manifest", "properties": {"file": f"{name}.assets"}},
        name: {
            "type": "aws:cloudformation:stack",
            "environment": "aws://unknown-account/unknown-region",
            "properties": {"templateFile": f"{name}.json"},
            "dependencies": [f"{name}.assets", *after],
        }
        | entry,
    }
    template = {"Resources": {"Topic": TOPIC}} if template is None else template
    return artifacts, {f"{name}.json": template, f"{name}.assets": assets or {}}


def assembly(*stacks, folder="", **manifest):
    artifacts = {name: entry for each, _ in stacks for name, entry in each.items()}
    files = {name: content for _, each in stacks for name, content in each.items()}
    files["manifest.json"] = {"artifacts": artifacts} | manifest
    return {folder + name: content for name, content in files.items()}


def app(name="shop", files=None, code="", settings=None, context=None, more=None):
    own = {
        "cdk.json": json.dumps({"app": "python3 app.py", "context": context or {}}, indent=1),
        "app.py": APP % code,
        "assembly.json": json.dumps(files or assembly(stack())),
        "service.yaml": settings,
    } | (more or {})
    return {f"services/{name}/{path}": text for path, text in own.items() if text is not None}


def stages():
    files, artifacts = {}, {}
    for name in ("Dev", "Prod"):
        template = {"Resources": {f"{name}Topic": TOPIC}}
        files |= assembly(stack("Shop", template, displayName=f"{name}/Shop"), folder=f"{name}/")
        artifacts[name] = {"type": "cdk:cloud-assembly", "properties": {"directoryName": name}}
    return files | {"manifest.json": {"artifacts": artifacts}}


BAD_QUEUE = {
    "Type": "AWS::SQS::Queue",
    "Properties": {"Colour": "red"},
    "Metadata": {"aws:cdk:path": "Shop/Jobs/Resource"},
}
ERROR = {"/Shop/Api": [{"type": "aws:cdk:error", "data": "It has no method."}]}
SYNTHESIZED = {
    "Parameters": {
        "BootstrapVersion": {
            "Type": "AWS::SSM::Parameter::Value<String>",
            "Default": "/cdk-bootstrap/hnb659fds/version",
        }
    },
    "Resources": {
        "Layer": {
            "Type": "AWS::Lambda::LayerVersion",
            "Properties": {"Content": {"S3Bucket": BUCKET, "S3Key": "abc.zip"}},
        }
    },
}
REFUSED = {
    "account": (
        app("account", assembly(stack(environment="aws://111111111111/unknown-region"))),
        "cdk.json:1: At Shop: This stack is fixed to the account 111111111111",
    ),
    "region": (
        app("region", assembly(stack(environment="aws://unknown-account/us-east-1"))),
        "fixed to the region us-east-1",
    ),
    "lookup": (
        app("lookup", assembly(stack(), missing=[{"provider": "vpc-provider"}])),
        "the lookup vpc-provider, in one account.\n  fix: Take the value from a CfnParameter",
    ),
    "agnostic": (
        app("agnostic", code="raise Exception('Cannot retrieve value from context provider ssm')"),
        'one account and region.\n    File "services/agnostic/app.py", line 5, in <module>\n  fix:',
    ),
    "cached": (
        app("cached", more={"cdk.context.json": '{\n"ssm:account=1:parameterName=a": "b"}'}),
        "cdk.context.json:2: This is the result of the lookup ssm",
    ),
    "image": (
        app("image", assembly(stack(assets={"dockerImages": {"abc": {"displayName": "Web"}}}))),
        "Web is a Docker image asset",
    ),
    "docker": (
        app("docker", code="import subprocess; subprocess.run([os.environ['CDK_DOCKER']])"),
        "bundles an asset in Docker",
    ),
    "annotation": (
        app("annotation", assembly(stack(metadata=ERROR))),
        "At Shop/Api: CDK reports an error: It has no method.",
    ),
    "crash": (
        app("crash", code="1 / 0"),
        'File "services/crash/app.py", line 5, in <module>',
    ),
    "silent": (app("silent", code="raise SystemExit"), "wrote no cloud assembly"),
    "garbled": (app("garbled", code="del files['Shop.json']"), "cloud assembly cannot be read"),
    "empty": (app("empty", assembly(stack(template={}))), "The app has no resources."),
    "json": (app("json", more={"cdk.json": '{\n"app": }'}), "cdk.json:2: This is not valid JSON"),
    "no-app": (app("no-app", more={"cdk.json": "{}"}), "This file names no app."),
    "lint": (
        app("lint", assembly(stack(template={"Resources": {"Jobs": BAD_QUEUE}}))),
        "cdk.json:1: At Shop/Jobs/Resource: Additional properties are not allowed ('Colour'",
    ),
    "twins": (
        app("twins", assembly(stack("Dev"), stack("Prod"))),
        "The stacks Dev and Prod both have Topic in Resources",
    ),
    "stages": (app("stages", stages()), "in several stages: Dev/Shop"),
    "typo": (app("typo", settings="cdk_stacks: [Shpo]"), "`cdk_stacks` names Shpo"),
    "synth-output": (
        service("synth-output", json.dumps({"Resources": SYNTHESIZED["Resources"]})),
        "only `cdk deploy` fills, and which tenants do not have.\n  fix: This template comes from",
    ),
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    files = {path: text for each, _ in REFUSED.values() for path, text in each.items()}
    return refused(tmp_path_factory.mktemp("refused"), files).errors


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_go_to_every_tenant_is_refused_with_its_cause(errors, name):
    [error] = [each for each in errors if each.where.file.startswith(f"services/{name}/")]
    assert REFUSED[name][1] in str(error)


def test_a_template_that_checks_for_the_bootstrap_gets_a_warning(tmp_path):
    template = json.dumps(SYNTHESIZED | {"Resources": {"Topic": TOPIC}})
    warnings = built(tmp_path, service("shop", template)).warnings
    assert any("where `cdk bootstrap` has run" in each.message for each in warnings)


def test_an_app_on_cdk_v1_builds_with_a_warning_and_lists_its_assets_as_v2_does(tmp_path):
    more = {
        "package.json": '{"dependencies": {"@aws-cdk/core": "file:core"}}',
        "core/package.json": '{"name": "@aws-cdk/core", "version": "1.0.0"}',
        "cdk.json": '{"app": "sh synth.sh"}',
        "synth.sh": "python3 app.py",
    }
    code = "assert context['@aws-cdk/core:newStyleStackSynthesis']"
    warnings = built(tmp_path, app(code=code, more=more)).warnings
    assert any("@aws-cdk/core belongs to CDK v1" in each.message for each in warnings)


def test_an_app_is_wired_like_a_template_and_nothing_of_the_bootstrap_remains(tmp_path):
    template = {
        "Parameters": SYNTHESIZED["Parameters"] | {"Greeting": {"Type": "String"}},
        "Rules": {"CheckBootstrapVersion": {}},
        "Conditions": {"CDKMetadataAvailable": {"Fn::Equals": [1, 1]}},
        "Resources": {
            "Topic": TOPIC
            | {
                "Properties": {"DisplayName": {"Ref": "Greeting"}},
                "Metadata": {"aws:cdk:path": "Shop/Topic"},
            },
            "CDKMetadata": {"Type": "AWS::CDK::Metadata", "Condition": "CDKMetadataAvailable"},
        },
        "Outputs": {"Arn": {"Value": {"Ref": "Topic"}}},
    }
    consumer = "Parameters: {Arn: {Type: String}}\nOutputs: {Arn: {Value: !Ref Arn}}\n" + QUEUE
    files = app("shop/infra", assembly(stack(template=template)))
    files |= service("billing", consumer, "parameters: {Arn: {output: shop.Arn}}")
    result = built(tmp_path, files)
    assert not result.warnings
    assert not any(word in json.dumps(result.template("shop")) for word in ("cdk", "CDK", "Boot"))
    assert result.root["Resources"]["ShopStack"]["Properties"]["Parameters"].keys() == {"Greeting"}
    assert [each.id for each in result.release.services] == ["shop", "billing"]


def test_a_second_stack_moves_nothing_and_waits_for_the_first(tmp_path):
    alone = built(tmp_path, app()).resources("shop")
    export = {"Value": {"Ref": "Topic"}, "Export": {"Name": "Shop:Topic"}}
    first = stack("Shop", {"Resources": {"Topic": TOPIC}, "Outputs": {"ExportsOutputRef": export}})
    named = TOPIC | {"Properties": {"DisplayName": {"Fn::ImportValue": "Shop:Topic"}}}
    second = stack("Alerts", {"Resources": {"Alert": named, "Other": TOPIC}}, after=["Shop"])
    both = built(tmp_path, app(files=assembly(second, first))).template("shop")
    assert both["Resources"]["Topic"] == alone["Topic"]
    assert both["Resources"]["Alert"]["Properties"] == {"DisplayName": {"Ref": "Topic"}}
    assert both["Resources"]["Other"]["DependsOn"] == ["Topic"]
    assert "Outputs" not in both


def test_stacks_share_a_providers_role_and_each_keeps_its_grants(tmp_path):
    def granting(action):
        statement = {"Effect": "Allow", "Action": action, "Resource": "*"}
        document = {"Version": "2012-10-17", "Statement": [statement]}
        properties = {"PolicyName": "P", "Roles": ["provider"], "PolicyDocument": document}
        return {"Resources": {"Policy": {"Type": "AWS::IAM::Policy", "Properties": properties}}}

    second = stack("B", granting("s3:PutObject"), after=["A"])
    result = built(tmp_path, app(files=assembly(second, stack("A", granting("s3:GetObject")))))
    statements = result.properties("shop", "Policy")["PolicyDocument"]["Statement"]
    assert [each["Action"] for each in statements] == ["s3:GetObject", "s3:PutObject"]


def test_service_yaml_selects_a_stage(tmp_path):
    result = built(tmp_path, app(files=stages(), settings="cdk_stacks: [Prod/*]"))
    assert result.resources("shop").keys() == {"ProdTopic"}


def test_a_template_beside_an_app_stays_the_service_until_the_app_is_chosen(tmp_path):
    result = built(tmp_path, app() | service("shop", QUEUE))
    assert result.resources("shop").keys() == {"Queue"}
    assert "This CDK app is not built" in result.warnings[0].message
    chosen = built(tmp_path, {"services/shop/service.yaml": 'cdk_stacks: ["*"]'})
    assert chosen.resources("shop").keys() == {"Topic"}


def test_the_app_gets_its_context_and_nothing_of_the_users_account(tmp_path, monkeypatch):
    for name in ("CDK_DEFAULT_ACCOUNT", "CDK_DEFAULT_REGION", "AWS_PROFILE", "AWS_REGION", "STAGE"):
        monkeypatch.setenv(name, "testing")
    code = """
assert "testing" not in os.environ.values()
pathlib.Path("litter").touch()
topic["Properties"] = {"DisplayName": context["a"] + context["b"]}"""
    saved = b'\xef\xbb\xbf{\r\n"a": "hidden", "b": "2"}'
    result = built(tmp_path, app(code=code, context={"a": "1"}, more={"cdk.context.json": saved}))
    assert result.properties("shop", "Topic") == {"DisplayName": "12"}
    assert not (tmp_path / "services/shop/litter").exists()


def test_the_app_runs_again_only_when_what_it_read_has_changed(tmp_path):
    root, runs = tmp_path / "repo", tmp_path / "runs"
    code = f"""
with open({str(runs)!r}, "a") as file:
    file.write(".")
shared = [pathlib.Path("../../libs", name) for name in ("name", "optional")]
shared.append(pathlib.Path("../users/name"))
topic["Properties"] = {{"DisplayName": "".join(p.read_text() for p in shared if p.exists())}}"""
    files = app(code=code, more={"README.md": "a"}) | {"libs/name": "a", "libs/other": ""}
    files |= service("users", QUEUE, files={"name": "b"}) | service("billing", QUEUE)

    def after(edits):
        name = built(root, edits).properties("shop", "Topic")["DisplayName"]
        return name, len(runs.read_text())

    assert after(files) == ("ab", 1)
    unrelated = {
        "services/shop/README.md": "b",
        "services/billing/src/new.py": HANDLER,
        "services/users/src/app.py": HANDLER + "# edited",
        "libs/other": "edited",
        "tenant_params/acme.yaml": "account: '111111111111'",
    }
    assert after(unrelated) == ("ab", 1)
    assert after({"libs/name": "A"}) == ("Ab", 2)
    assert after({"services/users/name": "B"}) == ("AB", 3)
    assert after({"libs/optional": "-"}) == ("A-B", 4)

    base = shutil.copytree(root, tmp_path / "base", ignore=shutil.ignore_patterns(".tenantry"))
    write(root, {"libs/name": "new"})
    tenantry(root, "validate")
    assert "shop.Topic" in tenantry(root, "plan", "--base", base).out
    assert len(runs.read_text()) == 5
