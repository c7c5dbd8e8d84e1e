"""`tenantry dev --account`, with the embedded AWS standing in for the real one."""

import json

import pytest
from tenantry.errors import UsageError
from tenantry.model.names import DevNames
from tenantry.workflows.context import Checkout
from tenantry.workflows.dev.host import AwsHost

from tests.dev.running import WATCHING, Dev
from tests.embedded import embedded
from tests.support import tenantry, write

OWN = "300000000001"
APP = "services/orders/src/app.py"
MONOREPO = {
    "pipeline/fleet.yaml": 'name: shop\naccount: "100000000001"\nregions: [eu-central-1]\n',
    "pipeline/staging.yaml": "name: staging\nregions: [eu-central-1]\ntenants: staging\n",
    "tenant_params/acme.yaml": f'account: "200000000001"  # it trusts {OWN}\n',
    "tenant_params/gone.yaml": 'account: "200000000002"\nstate: retired\n',
    "staging/tester.yaml": 'account: "200000000003"\nstate: held\n',
    "staging/broken.yaml": 'account: "200000000004"\nparameters: [\n',
    "services/orders/template.yaml": """
        Transform: AWS::Serverless-2016-10-31
        Resources:
          Main:
            Type: AWS::Serverless::Function
            Properties: {CodeUri: src, Handler: app.main, Runtime: python3.13, FunctionName: main}
    """,
    APP: "def main(event, context):\n    return 1\n",
}


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with embedded(tmp_path_factory.mktemp("aws")) as server:
        yield server


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write(tmp_path_factory.mktemp("own"), MONOREPO)


def refusal(aws, root, account, signed_in=None):
    env = aws.env(signed_in or account)
    text = tenantry(root, "dev", "--account", account, env=env, expect=2).err
    assert aws.client("s3", signed_in or account).list_buckets()["Buckets"] == []
    return text


@pytest.mark.parametrize(
    ("account", "message"),
    [
        ("100000000001", "is the infrastructure account"),
        ("200000000002", "is the tenant gone"),
        ("200000000003", "is the tenant tester"),
        ("200000000004", "is the tenant broken"),
    ],
)
def test_an_account_that_a_file_names_is_refused(root, account, message):
    host = AwsHost(Checkout(root, root / "pipeline/fleet.yaml"), account)
    with pytest.raises(UsageError, match=message):
        host.connect(DevNames("shop", account, "eu-central-1"))


def test_an_account_needs_its_twelve_digits(root):
    assert "is not an account id" in tenantry(root, "dev", "--account", "mine", expect=2).err


def test_credentials_of_another_account_are_refused(aws, root):
    assert "are for account 200000000001" in refusal(aws, root, OWN, "200000000001")


def test_a_tenant_that_no_file_names_is_known_by_its_role_or_its_stack(aws, root):
    iam = aws.client("iam", "400000000001")
    iam.create_role(RoleName="tenantry-shop-execution", AssumeRolePolicyDocument="{}")
    assert "is a tenant of the fleet shop" in refusal(aws, root, "400000000001")

    topic = {"Topic": {"Type": "AWS::SNS::Topic"}}
    aws.client("cloudformation", "400000000002").create_stack(
        StackName="StackSet-shop-1",
        TemplateBody=json.dumps({"Description": "Tenantry fleet shop", "Resources": topic}),
    )
    assert "is or was a tenant" in refusal(aws, root, "400000000002")


def test_it_runs_as_a_plain_stack_and_says_how_to_remove_that(aws, root):
    stacks, bucket = aws.client("cloudformation", OWN), f"dev-tenantry-{OWN}-eu-central-1"
    with Dev(root, "acme", "--account", OWN, env=aws.env(OWN)) as dev:
        dev.until(WATCHING)
        write(root, {APP: "def main(event, context):\n    print('called')\n    return 2\n"})
        dev.until("Swapped the code of orders.Main")
        assert aws.client("lambda", OWN).invoke(FunctionName="main")["Payload"].read() == b"2"
        dev.until(r"orders\.Main \| called")
        farewell = dev.interrupt()
    assert "delete-stack --stack-name dev-tenantry-shop " in farewell
    assert f"s3://{bucket} " in farewell
    assert stacks.describe_stacks(StackName="dev-tenantry-shop")["Stacks"]
    assert stacks.list_stack_sets()["Summaries"] == []
    blocks = aws.client("s3", OWN).get_public_access_block(Bucket=bucket)
    assert all(blocks["PublicAccessBlockConfiguration"].values())
    assert not (root / ".tenantry/local").exists()
