import json

import boto3
import pytest
from botocore.exceptions import ClientError

from tests.embedded import ACCOUNT, REGION, embedded
from tests.emulator.server.pipelines import allow, deploy, make_bucket, make_role, policy

OTHER = "222222222222"
TEMPLATE = json.dumps({"Resources": {"Q": {"Type": "AWS::SQS::Queue"}}})


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with embedded(tmp_path_factory.mktemp("iam")) as aws:
        yield aws


def denied(words=""):
    return pytest.raises(ClientError, match=f"AccessDenied.*{words}")


def test_identity_policies_decide_and_calls_are_recorded(aws):
    make_bucket(aws, "files")
    role = make_role(
        aws,
        "files",
        allow(["s3:GetObject", "s3:PutObject"], "arn:aws:s3:::files/own/*"),
        allow(
            "s3:ListBucket", "arn:aws:s3:::files", Condition={"StringLike": {"s3:prefix": "own/*"}}
        ),
        allow("s3:*", "arn:aws:s3:::files/own/sealed") | {"Effect": "Deny"},
    )
    s3 = aws.client("s3", role=role)
    aws.control("iam/calls", clear=True)
    s3.put_object(Bucket="files", Key="own/a")
    with denied("no policy allows it"):
        s3.put_object(Bucket="files", Key="b")
    call = {"caller": role, "action": "s3:PutObject", "count": 1}
    assert aws.control("iam/calls") == {
        "allowed": [call | {"resource": "arn:aws:s3:::files/own/a"}],
        "denied": [call | {"resource": "arn:aws:s3:::files/b"}],
    }
    assert s3.list_objects_v2(Bucket="files", Prefix="own/")["KeyCount"] == 1
    with denied():
        s3.list_objects_v2(Bucket="files")
    with denied("explicit deny"):
        s3.put_object(Bucket="files", Key="own/sealed")
    with denied("s3:GetObject"):
        s3.copy_object(Bucket="files", Key="own/c", CopySource="files/b")
    with denied("only s3:ListBucket may learn"):
        s3.get_object(Bucket="files", Key="own/missing")


def test_a_bucket_policy_can_forbid_overwriting_even_to_an_administrator(aws):
    make_bucket(aws, "releases")
    unconditional = {"Null": {"s3:if-none-match": "true"}}
    rule = allow("s3:PutObject", "arn:aws:s3:::releases/*", Principal="*", Condition=unconditional)
    s3 = aws.client("s3")
    s3.put_bucket_policy(Bucket="releases", Policy=json.dumps(policy(rule | {"Effect": "Deny"})))
    s3.put_object(Bucket="releases", Key="a", IfNoneMatch="*")
    with denied("explicit deny"):
        s3.put_object(Bucket="releases", Key="a")


def test_a_bucket_policy_can_admit_another_account_by_a_condition(aws):
    make_bucket(aws, "assets")
    member = {"StringEquals": {"aws:PrincipalAccount": [OTHER]}}
    rule = allow("s3:GetObject", "arn:aws:s3:::assets/cdk/*", Principal="*", Condition=member)
    s3, theirs = aws.client("s3"), aws.client("s3", OTHER)
    s3.put_public_access_block(
        Bucket="assets", PublicAccessBlockConfiguration={"RestrictPublicBuckets": True}
    )
    s3.put_bucket_policy(Bucket="assets", Policy=json.dumps(policy(rule)))
    for key in ("cdk/a", "code/a"):
        s3.put_object(Bucket="assets", Key=key, Body=b"data")
    assert theirs.get_object(Bucket="assets", Key="cdk/a")["Body"].read() == b"data"
    with denied():
        theirs.get_object(Bucket="assets", Key="code/a")


def test_across_accounts_both_the_caller_and_the_trust_policy_must_allow(aws):
    trusted = make_role(aws, "trusted", allow("sts:AssumeRole"))
    stranger = make_role(aws, "stranger", allow("sts:AssumeRole"))
    idle = make_role(aws, "idle")
    target = make_role(
        aws,
        "target",
        account=OTHER,
        trusts={"AWS": f"arn:aws:iam::{ACCOUNT}:root"},
        Condition={"ArnEquals": {"aws:PrincipalArn": [trusted, idle]}},
    )

    def assume(caller, role=target):
        return aws.client("sts", role=caller).assume_role(RoleArn=role, RoleSessionName="test")

    assert OTHER in assume(trusted)["AssumedRoleUser"]["Arn"]
    for refused in ((stranger,), (idle,), (None,), (trusted, f"{target}-x"), (None, f"{idle}-x")):
        with denied("sts:AssumeRole"):
            assume(*refused)


def test_leading_keys_limit_every_kind_of_table_call(aws):
    aws.client("dynamodb").create_table(
        TableName="ledger",
        KeySchema=[{"AttributeName": "shelf", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "shelf", "AttributeType": "S"}],
        BillingMode="PAY_PER_REQUEST",
    )
    own = {"ForAllValues:StringEquals": {"dynamodb:LeadingKeys": ["own"]}}
    arn = f"arn:aws:dynamodb:{REGION}:{ACCOUNT}:table/ledger"
    role = make_role(
        aws,
        "shelves",
        allow("dynamodb:*Item", arn, Condition=own),
        allow("dynamodb:Query", arn, Condition=own),
    )
    table = aws.client("dynamodb", role=role)
    calls = [
        lambda key: table.put_item(TableName="ledger", Item=key),
        lambda key: table.batch_write_item(
            RequestItems={"ledger": [{"PutRequest": {"Item": key}}]}
        ),
        lambda key: table.transact_write_items(
            TransactItems=[{"Delete": {"TableName": "ledger", "Key": key}}]
        ),
        lambda key: table.query(
            TableName="ledger",
            KeyConditionExpression="#s = :s",
            ExpressionAttributeNames={"#s": "shelf"},
            ExpressionAttributeValues={":s": key["shelf"]},
        ),
    ]
    for call in calls:
        call({"shelf": {"S": "own"}})
        with denied():
            call({"shelf": {"S": "other"}})


def test_change_sets_by_name_and_passing_a_role(aws):
    deploy(aws, "app", {"T": {"Type": "AWS::SNS::Topic"}})
    stack = f"arn:aws:cloudformation:{REGION}:{ACCOUNT}:stack/app/*"
    named = {"StringLike": {"cloudformation:ChangeSetName": "preview-*"}}
    role = make_role(
        aws, "previews", allow("cloudformation:CreateChangeSet", stack, Condition=named)
    )
    client = aws.client("cloudformation", role=role)
    change = {"StackName": "app", "TemplateBody": TEMPLATE}
    made = client.create_change_set(**change, ChangeSetName="preview-1")["Id"]
    with denied("CreateChangeSet"):
        client.create_change_set(**change, ChangeSetName="other")
    with denied("iam:PassRole"):
        client.create_change_set(**change, ChangeSetName="preview-2", RoleARN=role)
    with denied("ExecuteChangeSet on resource: .*stack/app/"):
        client.execute_change_set(ChangeSetName=made)


def test_metrics_are_limited_to_a_namespace(aws):
    ours = {"StringEquals": {"cloudwatch:namespace": "Ours"}}
    role = make_role(aws, "metrics", allow("cloudwatch:PutMetricData", Condition=ours))
    data = [{"MetricName": "Count", "Value": 1}]
    aws.client("cloudwatch", role=role).put_metric_data(Namespace="Ours", MetricData=data)
    with denied():
        aws.client("cloudwatch", role=role).put_metric_data(Namespace="Theirs", MetricData=data)


def test_an_unknown_session_is_not_taken_for_an_administrator(aws):
    keys = {"aws_access_key_id": "ASIAUNKNOWN000000000", "aws_secret_access_key": "testing"}
    sts = boto3.client("sts", REGION, endpoint_url=aws.endpoint, **keys)
    with pytest.raises(ClientError, match="InvalidClientTokenId"):
        sts.get_caller_identity()
