"""`tenantry local`, in a monorepo that is no git repository."""

import boto3
import pytest
from tenantry.emulator import launcher

from tests.dev.running import WATCHING, Dev
from tests.embedded import Embedded
from tests.support import tenantry, write

MONOREPO = {
    "pipeline/fleet.yaml": "name: insight\nregions: [eu-central-1]\n",
    "tenant_params/acme.yaml": 'account: "200000000001"\n',
    "services/orders/template.yaml": """
        Transform: AWS::Serverless-2016-10-31
        Resources:
          Table: {Type: AWS::Serverless::SimpleTable, Properties: {TableName: orders}}
          Echo:
            Type: AWS::Serverless::Function
            Properties: {CodeUri: src, Handler: app.handler, Runtime: python3.13, Timeout: 30}
    """,
    "services/orders/src/app.py": """
        def handler(event, context):
            return {"id": event["id"], "account": context.invoked_function_arn.split(":")[4]}
    """,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("commands"), MONOREPO)
    try:
        tenantry(folder, "local", "up")
        yield folder
    finally:
        launcher.stop(folder)


def client(variables, service):
    return boto3.client(
        service,
        endpoint_url=variables["AWS_ENDPOINT_URL"],
        region_name=variables["AWS_REGION"],
        aws_access_key_id=variables["AWS_ACCESS_KEY_ID"],
        aws_secret_access_key=variables["AWS_SECRET_ACCESS_KEY"],
    )


def test_a_deployed_function_answers_after_down_and_up(root):
    call = ("local", "invoke", "acme", "orders.Echo")
    assert "--local apply" in tenantry(root, *call, expect=1).err
    tenantry(root, "--local", "apply", "--yes")
    endpoint = Embedded(root).endpoint
    tenantry(root, "local", "down")
    assert launcher.find(root) is None

    variables = tenantry(root, "--local", "local", "up", "--json").json["env"]
    assert variables["AWS_ENDPOINT_URL"] == endpoint
    stacks = client(variables, "cloudformation").describe_stacks()["Stacks"]
    assert "tenantry-insight-pipeline" in {stack["StackName"] for stack in stacks}
    answer = tenantry(root, *call, "--payload", '{"id": 7}').json
    assert answer == {"id": 7, "account": "200000000001"}
    assert tenantry(root, *call, "--json", expect=1).json["error"] == "KeyError: 'id'"
    assert "It has: Echo." in tenantry(root, *call[:3], "orders.Eko", expect=2).err


def test_dev_and_the_fleet_deploy_the_same_names_and_invoke_finds_the_newer(root):
    def save(version):
        write(root, {"services/orders/src/app.py": f"def handler(*_):\n    return {version}\n"})

    def answer(*options):
        found = tenantry(root, "local", "invoke", "acme", "orders.Echo", "--json", *options).json
        return found["payload"], found["outdated"]

    save(1)
    with Dev(root) as dev:
        dev.until(WATCHING)
        dev.interrupt()
    assert answer() == (1, False)
    save(2)
    tenantry(root, "--local", "apply", "--yes")
    assert answer() == (2, False)
    assert answer("--dev") == (1, True)
    save(3)
    assert answer() == (2, True)


def test_an_account_that_a_new_file_names_exists_with_our_roles(root):
    write(root, {"tenant_params/later.yaml": 'account: "200000000002"\n'})
    try:
        variables = tenantry(root, "local", "env", "later", "--json").json["env"]
        shell = tenantry(root, "local", "env", env={"AWS_PROFILE": "real"}).out.splitlines()
    finally:
        write(root, {"tenant_params/later.yaml": None})
    role = client(variables, "iam").get_role(RoleName="tenantry-insight-execution")["Role"]
    assert role["Arn"].split(":")[4] == "200000000002"
    assert {"unset AWS_PROFILE", "export AWS_ACCESS_KEY_ID=000000000000"} <= set(shell)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("env", "acne"), "acme"),
        (("env", "acme", "--region", "us-east-1"), "Use eu-central-1"),
        (("invoke", "acme", "orders.Echo", "--payload", "{id}"), "not JSON"),
        (("invoke", "acme", "orders.Echo", "--payload-file", "none.json"), "Cannot read"),
    ],
)
def test_bad_arguments(root, arguments, message):
    assert message in tenantry(root, "local", *arguments, expect=2).err


def test_a_canary_whose_function_throws_during_the_bake_is_rolled_back(root):
    stock = """
        Transform: AWS::Serverless-2016-10-31
        Resources:
          Count:
            Type: AWS::Serverless::Function
            Properties:
              FunctionName: stock
              CodeUri: src
              Handler: app.handler
              Runtime: python3.13
              Timeout: 30
          Customer:
            Type: AWS::Serverless::Function
            Properties: {CodeUri: customer, Handler: app.handler, Runtime: python3.13, Timeout: 60}
          Failing:
            Type: AWS::CloudWatch::Alarm
            Properties:
              Namespace: AWS/Lambda
              MetricName: Errors
              Dimensions: [{Name: FunctionName, Value: !Ref Count}]
              Statistic: Sum
              Period: 60
              EvaluationPeriods: 1
              Threshold: 0
              ComparisonOperator: GreaterThanThreshold
          Detector:
            Type: AWS::CloudWatch::AnomalyDetector
            Properties: {Namespace: Shop, MetricName: Orders, Stat: Sum}
    """
    # As the health function, it is sure to call during the bake. It reports no fault itself.
    customer = """
        import boto3
        def handler(event, context):
            boto3.client("lambda").invoke(FunctionName="stock")
    """
    waves = "rollout: {waves: [{name: canary, bake: 1s}]}\n"
    good = {
        "pipeline/fleet.yaml": MONOREPO["pipeline/fleet.yaml"] + waves,
        "tenant_params/acme.yaml": MONOREPO["tenant_params/acme.yaml"] + "wave: canary\n",
        "services/stock/template.yaml": stock,
        "services/stock/service.yaml": "health: {function: Customer}",
        "services/stock/customer/app.py": customer,
        "services/stock/src/app.py": "def handler(event, context): return 'good'",
    }
    applied = tenantry(write(root, good), "--local", "apply", "--yes", "--expedite", "A test")
    assert applied.err.count("AWS::CloudWatch::AnomalyDetector: Detector") == 1

    functions = Embedded(root).client("lambda", "200000000001")
    write(root, {"services/stock/src/app.py": "def handler(event, context): raise ValueError"})
    result = tenantry(root, "--local", "apply", "--yes", "--json", expect=None)
    assert result.json["outcome"] == "rolled_back"
    assert "the alarm stock.Failing went off" in result.out
    assert functions.invoke(FunctionName="stock")["Payload"].read() == b'"good"'


def test_bad_files_start_nothing(tmp_path):
    write(tmp_path, MONOREPO | {"tenant_params/acme.yaml": "account: [\n"})
    assert "tenant_params/acme.yaml" in tenantry(tmp_path, "local", "up", expect=2).err
    assert launcher.find(tmp_path) is None
