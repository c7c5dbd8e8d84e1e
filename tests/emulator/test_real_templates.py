"""What real templates hold beside the resources that the embedded AWS runs."""

import json
import re

import pytest
from botocore.exceptions import ClientError
from tenantry.emulator import launcher
from tenantry.emulator.inert import read_inert

from tests.embedded import ACCOUNT, REGION, embedded
from tests.emulator.stack_support import (
    Bucket,
    Stack,
    attribute,
    function,
    ref,
    resource,
    table,
    template,
)

ECHO = "def handler(event, context): return event"
PUBLIC_LAYER = f"arn:aws:lambda:{REGION}:017000801446:layer:Powertools:7"


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with embedded(tmp_path_factory.mktemp("templates")) as server:
        yield server


@pytest.fixture
def new_stack(aws):
    return lambda name=None: Stack(aws.client("cloudformation"), name)


def activity(name, attributes=None):
    return resource("StepFunctions::Activity", attributes, Name=name)


def archive(name, attributes=None, bus="default", **properties):
    source = f"arn:aws:events:{REGION}:{ACCOUNT}:event-bus/{bus}"
    return resource("Events::Archive", attributes, ArchiveName=name, SourceArn=source, **properties)


def rule(bus, **properties):
    return resource("Events::Rule", EventBusName=bus, EventPattern={"source": ["a"]}, **properties)


def changes(change_set):
    rows = (change["ResourceChange"] for change in change_set["Changes"])
    return {row["LogicalResourceId"]: row.get("Replacement") for row in rows}


def drift(stack):
    stack.client.detect_stack_drift(StackName=stack.name)
    found = stack.client.describe_stack_resource_drifts(StackName=stack.name)
    return {
        d["LogicalResourceId"]: d["StackResourceDriftStatus"] for d in found["StackResourceDrifts"]
    }


def test_an_inert_resource_is_created_updated_replaced_and_deleted(new_stack):
    def version(metric, days, **more):
        detector = resource("CloudWatch::AnomalyDetector", Namespace="Shop", MetricName=metric)
        resources = {"D": detector, "A": archive("log", RetentionDays=days), "T": activity("work")}
        name = {"Fn::Select": [6, {"Fn::Split": [":", attribute("T.Arn")]}]}
        outputs = {"Archive": attribute("A.Arn"), "Activity": ref("T"), "Name": name}
        return template(resources | more, outputs)

    stack = new_stack().create(version("Orders", 1))
    ids, outputs = stack.ids, stack.outputs
    assert ids["A"] == "log"
    assert outputs == {
        "Archive": f"arn:aws:events:{REGION}:{ACCOUNT}:archive/log",
        "Activity": f"arn:aws:states:{REGION}:{ACCOUNT}:activity:work",
        "Name": "work",
    }
    assert changes(stack.change_set(version("Refunds", 2))) == {"D": "True", "A": "False"}
    broken = resource("SSM::Parameter", {"DependsOn": ["A", "D"]}, Type="Wrong", Value="a")
    stack.update(version("Refunds", 2, Broken=broken), "UPDATE_ROLLBACK_COMPLETE")
    assert stack.ids == ids
    stack.update(version("Refunds", 2))
    assert stack.ids["D"] != ids["D"]
    assert (stack.ids["A"], stack.outputs) == ("log", outputs)
    assert set(drift(stack).values()) <= {"NOT_CHECKED"}
    stack.delete()
    new_stack().create(version("Orders", 1))  # its names are free again


def test_what_aws_refuses_still_fails(new_stack):
    def failure(definition):
        return new_stack().create(template({"R": definition}), "ROLLBACK_COMPLETE").failures()["R"]

    owner = new_stack().create(template({"R": archive("taken"), "T": activity("taken")}))
    assert "already exists" in failure(archive("taken"))
    assert "already exists" in failure(activity("taken"))
    assert (
        "Validation"
        in new_stack()
        .create(template({"Q": resource("SQS::Queue")}))
        .change_set(template({"R": archive("taken")}))["StatusReason"]
    )
    moved = owner.update(template({"R": archive("taken", bus="b")}), "UPDATE_ROLLBACK_COMPLETE")
    assert "custom-named" in moved.failures()["R"]
    assert "required key [SourceArn]" in failure(resource("Events::Archive"))
    assert "extraneous key [Days]" in failure(archive("new", Days=1))
    for layer in (
        PUBLIC_LAYER.replace(REGION, "us-west-1"),
        PUBLIC_LAYER.replace("017000801446", ACCOUNT),
    ):
        assert "layer attachment failed" in failure(function(ECHO, Layers=[layer]))
    for kind in ("Events::Archives", "Serverless::Function"):
        with pytest.raises(ClientError, match="Unrecognized resource types"):
            new_stack().create(template({"R": resource(kind)}))
    for definition, name in ((archive("other"), "Url"), (table(), "StreamArn")):
        wrong = template({"R": definition}, {"Value": attribute(f"R.{name}")})
        assert f"attribute {name} does not exist" in str(
            new_stack().create(wrong, "ROLLBACK_COMPLETE").events()
        )


def test_each_kind_that_does_nothing_is_listed_once(aws):
    stream = f"arn:aws:kinesis:{REGION}:{ACCOUNT}:stream/clicks"
    resources = {
        "Address": resource("EC2::EIP"),
        "Api": resource("AppSync::GraphQLApi", Name="api", AuthenticationType="API_KEY"),
        "Works": function(ECHO, Layers=[PUBLIC_LAYER]),
        "Java": function(ECHO, Runtime="java21"),
        "Rule": rule("default", Targets=[{"Id": "a", "Arn": stream}]),
    }
    outputs = {
        "Ip": ref("Address"),
        "Api": attribute("Api.GraphQLEndpointArn"),
        "Image": ref("Image"),
    }
    image = {
        "Type": "AWS::SSM::Parameter::Value<String>",
        "Default": "/aws/service/ami-windows-latest/2022",
    }
    document = template(resources, outputs) | {"Parameters": {"Image": image}}
    for account in ("200000000001", ACCOUNT):
        stack = Stack(aws.client("cloudformation", account), "listed").create(document)
    assert list(map(str, read_inert(aws.server, "listed"))) == [
        "AWS::EC2::EIP: Address",
        "AWS::Events::Rule, a target in kinesis: Rule",
        "AWS::Lambda::Function, the public layer Powertools: Works",
        "AWS::Lambda::Function, the runtime java21: Java",
    ]
    assert re.fullmatch(
        r"[\d.]+ arn:aws:appsync:\S+ ami-\w+", " ".join(map(stack.outputs.get, outputs))
    )
    answer = aws.client("lambda").invoke(FunctionName=stack.ids["Works"], Payload="7")
    assert json.load(answer["Payload"]) == 7
    assert drift(stack)["Works"] == "IN_SYNC"


def test_a_change_set_can_select_from_an_unknown_value(new_stack):
    def version(name):
        part = {"Fn::Select": [6, {"Fn::Split": [":", ref("T")]}]}
        value = resource("SSM::Parameter", Type="String", Value=part)
        return template({"T": activity(name), "P": value})

    stack = new_stack().create(version("one"))
    assert changes(stack.change_set(version("two"))) == {"T": "True", "P": "False"}


def test_a_change_set_compares_references_to_secrets_and_not_their_values(aws, new_stack):
    aws.client("secretsmanager").create_secret(Name="token", SecretString="hidden")
    reader = function(ECHO, Environment={"Variables": {"TOKEN": ref("Token")}})
    bucket = Bucket(aws)

    def version(seconds, secret="token"):
        resources = {"F": reader, "Q": resource("SQS::Queue", DelaySeconds=seconds)}
        child = template(resources, parameters=["Token"])
        return template(
            {"S": bucket.nested(child, Token=f"{{{{resolve:secretsmanager:{secret}}}}}")}
        )

    def nested_changes(document):
        [row] = stack.change_set(document, IncludeNestedStacks=True)["Changes"]
        name = row["ResourceChange"]["ChangeSetId"]
        return set(changes(stack.client.describe_change_set(ChangeSetName=name)))

    stack = new_stack().create(version(1))
    assert nested_changes(version(2)) == {"Q"}
    assert nested_changes(version(1, "other")) == {"F"}


def test_a_rule_on_a_custom_bus_has_the_bus_in_its_id(aws, new_stack):
    def version(bus, **more):
        buses = {name: resource("Events::EventBus", Name=name) for name in ("one", "two")}
        rules = {"R": rule(bus, Name="mine"), "Plain": rule("default", Name="plain")}
        return template(buses | rules | more, {"R": ref("R"), "Plain": ref("Plain")})

    def rules(bus):
        return [r["Name"] for r in aws.client("events").list_rules(EventBusName=bus)["Rules"]]

    stack = new_stack().create(version(attribute("one.Arn")))
    assert stack.outputs == {"R": "one|mine", "Plain": "plain"}
    assert drift(stack)["R"] == "IN_SYNC"
    broken = resource("SSM::Parameter", {"DependsOn": "R"}, Type="Wrong", Value="a")
    stack.update(version(ref("two"), Broken=broken), "UPDATE_ROLLBACK_COMPLETE")
    assert (rules("one"), rules("two")) == (["mine"], [])
    stack.update(version(ref("two")))
    assert (rules("one"), rules("two"), stack.outputs["R"]) == ([], ["mine"], "two|mine")
    aws.client("events").delete_rule(Name="mine", EventBusName="two")
    assert drift(stack)["R"] == "DELETED"


def test_saved_state_keeps_inert_resources_and_rules_with_older_ids(aws):
    def version(description):
        kept = archive("kept", {"DeletionPolicy": "Retain"}, Description=description)
        resources = {
            "Bus": resource("Events::EventBus", Name="older"),
            "R": rule(ref("Bus"), Name="rule", Description=description),
            "A": kept,
        }
        return template(resources, {"Arn": attribute("A.Arn")})

    stack = Stack(aws.client("cloudformation"), "saved").create(version("a"))
    outputs = stack.outputs
    launcher.stop(aws.root)
    saved = launcher.state_folder(aws.root) / "state" / "cloudformation.json"
    saved.write_text(saved.read_text().replace("older|rule", "rule"))
    aws.restart()

    stack.client = aws.client("cloudformation")
    stack.update(version("b"))
    assert (stack.outputs, stack.ids["R"]) == (outputs, "rule")
    assert (
        aws.client("events").describe_rule(Name="rule", EventBusName="older")["Description"] == "b"
    )
    assert [each.type for each in read_inert(aws.server, "saved")] == ["AWS::Events::Archive"]
    stack.delete()
    again = Stack(stack.client).create(version("a"), "ROLLBACK_COMPLETE")
    assert "already exists" in again.failures()["A"]

    owner, document = Stack(stack.client), version("b")
    imported = {"ResourceType": "AWS::Events::Archive", "LogicalResourceId": "A"}
    change_set = owner.change_set(
        {"Resources": {"A": document["Resources"]["A"]}},
        ChangeSetType="IMPORT",
        ResourcesToImport=[imported | {"ResourceIdentifier": {"ArchiveName": "kept"}}],
    )
    owner.client.execute_change_set(ChangeSetName=change_set["ChangeSetId"])
    assert owner.wait("IMPORT_COMPLETE").update(document).outputs == outputs
