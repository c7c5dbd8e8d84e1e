"""CDK services that run the real CDK."""

import json
import re
import subprocess
import sys

import pytest

from tests.build.support import HANDLER, built, wheel
from tests.embedded import embedded
from tests.support import tenantry

APP = """\
import os

import aws_cdk as cdk
from aws_cdk import aws_lambda as lambda_, aws_s3_assets as assets, aws_sqs as sqs
from aws_cdk import aws_s3 as s3, aws_s3_deployment as deployment
from settings import TIMEOUT

with open(%r, "a") as runs:
    runs.write(".")
env = cdk.Environment(
    account=os.environ["CDK_DEFAULT_ACCOUNT"], region=os.environ["CDK_DEFAULT_REGION"]
)
app = cdk.App()
data, api = cdk.Stack(app, "Data", env=env), cdk.Stack(app, "Api")
queue = sqs.Queue(data, "Jobs", queue_name=f"jobs-{env.account}")


def function(scope, name, code, **options):
    options["runtime"] = lambda_.Runtime.PYTHON_3_13
    made = lambda_.Function(scope, name, handler="app.handle", code=code, **options)
    made.node.default_child.override_logical_id(name)
    return made


layer = lambda_.LayerVersion(api, "Layer", code=lambda_.Code.from_asset("../../libs/layer"))
site = assets.Asset(api, "Site", path="site")
code = lambda_.Code.from_asset("src", exclude=["*.notes"])
main = function(api, "Main", code, layers=[layer], environment={"SITE": site.s3_object_url})
main.add_alias("live")
site.grant_read(main)
nested = cdk.NestedStack(api, "Workers")
worker = function(
    nested, "Worker", lambda_.Code.from_asset("settings"), timeout=cdk.Duration.seconds(TIMEOUT)
)
worker.add_environment("QUEUE", queue.queue_url)
sources = [deployment.Source.asset("site")]
bucket = s3.Bucket(nested, "Web")
deployment.BucketDeployment(nested, "Upload", sources=sources, destination_bucket=bucket)
app.synth()
"""


def test_assets_and_nested_stacks_go_into_the_release(tmp_path):
    root, runs = tmp_path / "repo", tmp_path / "runs"
    own = {
        "cdk.json": '{"app": "python3 app.py"}',
        "app.py": APP % str(runs),
        "service.yaml": "health: {function: Main}\nlayers: [common]",
        "src/app.py": HANDLER,
        "src/README.md": "first",
        "src/private.notes": "",
        "src/requirements.txt": "../../../wheels/money-1.0-py3-none-any.whl",
        "settings/__init__.py": "TIMEOUT = 5",
        "settings/app.py": HANDLER,
        "site/index.html": "<p>",
    }
    files = {f"services/shop/{path}": text for path, text in own.items()} | wheel("money", "1.0")
    files |= {"libs/layer/python/shared.py": "", "shared_layers/common/common.py": ""}
    first = built(root, files)
    assert not first.warnings
    assert not re.search(r"hnb659|aws:cdk|Token\[|ImportValue", json.dumps(first.release.templates))

    def of_type(result, kind):
        [found] = [each for each in result.resources("shop").values() if each["Type"] == kind]
        return found

    def worker(result):
        nested = result.nested(of_type(result, "AWS::CloudFormation::Stack"))
        return nested["Resources"]["Worker"]["Properties"]

    main = first.properties("shop", "Main")
    assert {"app.py", "money/__init__.py"} <= first.files(main["Code"]).keys()
    assert "private.notes" not in first.files(main["Code"])
    assert len(main["Layers"]) == 2
    assert "python/shared.py" in first.files(of_type(first, "AWS::Lambda::LayerVersion"))
    assert first.files(main["Environment"]["Variables"]["SITE"]) == {"index.html": b"<p>"}
    assert "/cdk/" in json.dumps(main["Environment"])
    assert main["Code"]["S3Bucket"]["Fn::Sub"] in json.dumps(of_type(first, "AWS::IAM::Policy"))
    queue_name = of_type(first, "AWS::SQS::Queue")["Properties"]["QueueName"]
    assert queue_name == {"Fn::Join": ["", ["jobs-", {"Ref": "AWS::AccountId"}]]}
    passed = of_type(first, "AWS::CloudFormation::Stack")["Properties"]["Parameters"]
    queue = passed[worker(first)["Environment"]["Variables"]["QUEUE"]["Ref"]]["Ref"]
    assert first.resources("shop")[queue]["Type"] == "AWS::SQS::Queue"

    nested = first.nested(of_type(first, "AWS::CloudFormation::Stack"))["Resources"].values()
    [upload] = [each for each in nested if each["Type"] == "Custom::CDKBucketDeployment"]
    assert first.files(upload["Properties"]["SourceObjectKeys"]) == {"index.html": b"<p>"}

    # An edit to a handler needs no synthesis, and still publishes a version.
    edited = built(root, {"services/shop/src/app.py": HANDLER + "# edited"})
    assert b"# edited" in edited.files(edited.properties("shop", "Main")["Code"])["app.py"]
    assert of_type(edited, "AWS::Lambda::Version") != of_type(first, "AWS::Lambda::Version")
    assert runs.read_text() == "."

    # This file is in an asset too, but the app itself imports it.
    slower = built(root, {"services/shop/settings/__init__.py": "TIMEOUT = 9"})
    assert worker(slower)["Timeout"] == 9

    elsewhere = {"src/app.py": HANDLER + "# edited", "src/README.md": "second"}
    files |= {f"services/shop/{path}": text for path, text in elsewhere.items()}
    files["services/shop/settings/__init__.py"] = "TIMEOUT = 9"
    assert built(tmp_path / "other", files).release.digest == slower.release.digest
    here, there = (tenantry(tmp_path / each, "build", "--json").json for each in ("repo", "other"))
    assert here["build"] == there["build"]


@pytest.fixture
def monorepo(tmp_path):
    tenantry(tmp_path, "init")
    with embedded(tmp_path):
        yield tmp_path


def test_the_starters_deploy_and_answer(monorepo):
    tenantry(monorepo, "new", "service", "py", "--cdk")
    tenantry(monorepo, "new", "service", "ts", "--cdk", "--typescript")
    tests = [sys.executable, "-m", "pytest", "--import-mode=importlib", "services/py"]
    assert "1 passed" in subprocess.check_output(tests, cwd=monorepo, text=True)
    tenantry(monorepo, "local", "up")
    tenantry(monorepo, "--local", "apply", "--yes")
    for name in ("py", "ts"):
        call = ("local", "invoke", "sandbox", f"{name}.Main", "--payload", '{"name": "Acme"}')
        assert "Hello, Acme" in tenantry(monorepo, *call).out
    assert not (monorepo / "services/ts/node_modules").exists()
