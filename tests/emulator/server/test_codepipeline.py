import io
import json
import zipfile

import pytest
from botocore.exceptions import ClientError

from tests.embedded import ACCOUNT, REGION, embedded
from tests.emulator.server.pipelines import (
    BUCKET,
    ROLE,
    action,
    allow,
    connection,
    deploy,
    make_bucket,
    make_role,
    pipeline,
    prepare,
    project,
    stage,
    until,
)
from tests.pipeline.repository import commit
from tests.support import write

PARAMETER = {"Type": "AWS::SSM::Parameter", "Properties": {"Type": "String", "Value": {"Ref": "V"}}}
TEMPLATE = {
    "Parameters": {"V": {"Type": "String"}},
    "Resources": {"P": PARAMETER},
    "Outputs": {"Name": {"Value": {"Ref": "P"}}},
}
FILES = {
    "greeting.txt": "hello",
    "template.json": json.dumps(TEMPLATE),
    "large.json": json.dumps(TEMPLATE | {"Metadata": {"Padding": "x" * 60_000}}),
    "parameters.json": json.dumps([{"ParameterKey": "V", "ParameterValue": "from-file"}]),
    "buildspec.yml": """
        version: 0.2
        env: {exported-variables: [ROUTE]}
        phases:
          build:
            commands:
              - mkdir -p out/deep && cp greeting.txt out/deep/ && echo "$GIVEN" > given.txt
              - ROUTE=left
        artifacts:
          secondary-artifacts:
            One: {base-directory: out, files: ["**/*"]}
            Two: {files: [given.txt]}
    """,
}


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    root = write(tmp_path_factory.mktemp("codepipeline"), FILES)
    with embedded(root) as aws:
        aws.commit = commit(root, "First words\n\nAnd more.")
        prepare(aws)
        yield aws


class Line:
    def __init__(self, aws, name, *stages, resources=None, **properties):
        self.aws, self.name = aws, name
        deploy(aws, name, {"Line": pipeline(name, *stages, **properties), **(resources or {})})

    def call(self, operation, **arguments):
        client = self.aws.client("codepipeline")
        return getattr(client, operation)(pipelineName=self.name, **arguments)

    def push(self):
        arn = f"arn:aws:codepipeline:{REGION}:{ACCOUNT}:{self.name}"
        where = {"repository": str(self.aws.root), "commit": self.aws.commit}
        return self.aws.control("codepipeline/push", pipeline=arn, **where)

    def status(self, execution):
        reply = self.call("get_pipeline_execution", pipelineExecutionId=execution)
        return reply["pipelineExecution"]["status"]

    def end(self, execution):
        until(lambda: self.status(execution) not in ("InProgress", "Stopping"))
        return self.status(execution)

    def actions(self, execution):
        reply = self.call("list_action_executions", filter={"pipelineExecutionId": execution})
        return {run["actionName"]: run for run in reversed(reply["actionExecutionDetails"])}

    def run(self, expect="Succeeded"):
        execution = self.push()
        assert self.end(execution) == expect, self.actions(execution)
        return self.actions(execution)

    def stage(self, name):
        state = self.aws.client("codepipeline").get_pipeline_state(name=self.name)
        return next(found for found in state["stageStates"] if found["stageName"] == name)

    def token(self, name="Ask"):
        return until(
            lambda: self.stage(name)["actionStates"][0].get("latestExecution", {}).get("token")
        )

    def decide(self, status="Approved", name="Ask", token=None):
        result = {"status": status, "summary": "Looked at it"}
        token = token or self.token(name)
        self.call(
            "put_approval_result", stageName=name, actionName=name, token=token, result=result
        )

    def retry(self, execution, name):
        where = {"stageName": name, "pipelineExecutionId": execution}
        self.call("retry_stage_execution", **where, retryMode="FAILED_ACTIONS")


def ask(name="Ask", **configuration):
    return stage(action(name, "Manual", **configuration))


def only_if(value, result, variable="#{Build.ROUTE}"):
    kind = {"Category": "Rule", "Owner": "AWS", "Provider": "VariableCheck", "Version": "1"}
    check = {"Variable": variable, "Operator": "EQ", "Value": value}
    rule = {"Name": "Check", "RuleTypeId": kind, "Configuration": check}
    return {"Conditions": [{"Result": result, "Rules": [rule]}]}


def summary(run):
    return run["output"]["executionResult"].get("externalExecutionSummary", "")


def files_of(aws, artifact):
    body = aws.client("s3").get_object(Bucket=BUCKET, Key=artifact["s3location"]["key"])["Body"]
    archive = zipfile.ZipFile(io.BytesIO(body.read()))
    return {name: archive.read(name).decode().strip() for name in archive.namelist()}


def test_artifacts_variables_run_orders_and_conditions(aws):
    given = json.dumps([{"name": "GIVEN", "value": "#{Source.CommitId}"}])
    build = action(
        "Build",
        "CodeBuild",
        ["Code"],
        ["One", "Two"],
        ProjectName="builds",
        EnvironmentVariables=given,
    )
    joins = """
        version: 0.2
        phases:
          build:
            commands:
              - cat deep/greeting.txt "$CODEBUILD_SRC_DIR_Two/given.txt" > joined.txt
        artifacts: {files: [joined.txt]}
    """
    join = action(
        "Join",
        "CodeBuild",
        ["Two", "One"],
        ["Joined"],
        {"RunOrder": 2},
        ProjectName="joins",
        PrimarySource="One",
    )
    line = Line(
        aws,
        "flow",
        stage(build, join),
        ask("Right") | {"BeforeEntry": only_if("right", "SKIP")},
        ask("Left") | {"BeforeEntry": only_if("left", "SKIP")},
        ask("Never") | {"BeforeEntry": only_if("right", "FAIL")},
        resources={"Builds": project("builds"), "Joins": project("joins", joins)},
    )
    execution = line.push()
    line.decide(name="Left")
    assert line.end(execution) == "Failed"
    runs = line.actions(execution)
    assert list(runs) == ["Source", "Build", "Join", "Left"]
    assert (
        runs["Source"]["output"]["outputVariables"]["CommitMessage"] == "First words\n\nAnd more."
    )
    assert runs["Build"]["output"]["outputVariables"] == {"ROUTE": "left"}
    assert aws.commit in runs["Build"]["input"]["resolvedConfiguration"]["EnvironmentVariables"]
    (joined,) = runs["Join"]["output"]["outputArtifacts"]
    assert files_of(aws, joined) == {"joined.txt": f"hello{aws.commit}"}
    statuses = [
        line.stage(name)["latestExecution"]["status"] for name in ("Right", "Left", "Never")
    ]
    assert statuses == ["Skipped", "Succeeded", "Failed"]


@pytest.mark.parametrize(
    ("mode", "middle"), [("SUPERSEDED", "Superseded"), ("QUEUED", "Succeeded")]
)
def test_a_stage_takes_one_execution_at_a_time(aws, mode, middle):
    line = Line(aws, mode, ask(), ExecutionMode=mode)
    executions = []
    for _ in range(3):
        executions.append(line.push())
        until(lambda: line.stage("Source")["latestExecution"]["status"] == "Succeeded")
    for execution in executions:
        if line.status(execution) == "InProgress":
            assert line.stage("Ask")["latestExecution"]["pipelineExecutionId"] == execution
            line.decide()
    assert [line.end(execution) for execution in executions] == ["Succeeded", middle, "Succeeded"]


def test_an_approval_is_announced_decided_once_and_can_be_retried(aws):
    topic = aws.client("sns").create_topic(Name="notices")["TopicArn"]
    queue = aws.client("sqs").create_queue(QueueName="notices")["QueueUrl"]
    endpoint = f"arn:aws:sqs:{REGION}:{ACCOUNT}:notices"
    aws.client("sns").subscribe(TopicArn=topic, Protocol="sqs", Endpoint=endpoint)
    line = Line(aws, "asks", ask(NotificationArn=topic, CustomData="On #{Source.BranchName}"))
    first, token = line.push(), line.token()
    (message,) = until(lambda: aws.client("sqs").receive_message(QueueUrl=queue).get("Messages"))
    notice = json.loads(json.loads(message["Body"])["Message"])["approval"]
    assert (notice["token"], notice["customData"]) == (token, "On deploy")

    with pytest.raises(ClientError, match="InvalidApprovalToken"):
        line.decide(token="00000000-0000-0000-0000-000000000000")
    line.decide("Rejected")
    with pytest.raises(ClientError, match="ApprovalAlreadyCompleted"):
        line.decide(token=token)
    rejected = line.actions(first)["Ask"]
    assert (line.end(first), summary(rejected)) == ("Failed", "Looked at it")
    assert rejected["updatedBy"] == f"arn:aws:iam::{ACCOUNT}:root"

    line.retry(first, "Ask")
    assert line.token() != token
    line.decide("Rejected")
    line.push()
    line.decide()
    with pytest.raises(ClientError, match="NotLatestPipelineExecution"):
        line.retry(first, "Ask")


def test_stopping_waits_for_an_action_unless_it_abandons_it(aws):
    line = Line(aws, "stops", ask())
    execution, token = line.push(), line.token()
    line.call("stop_pipeline_execution", pipelineExecutionId=execution)
    assert line.status(execution) == "Stopping"
    with pytest.raises(ClientError, match="DuplicatedStopRequest"):
        line.call("stop_pipeline_execution", pipelineExecutionId=execution)
    line.call("stop_pipeline_execution", pipelineExecutionId=execution, abandon=True)
    assert (line.end(execution), line.actions(execution)["Ask"]["status"]) == (
        "Stopped",
        "Abandoned",
    )
    with pytest.raises(ClientError, match="InvalidApprovalToken"):
        line.decide(token=token)


def test_an_approval_times_out(aws):
    line = Line(aws, "times", stage(action("Ask", "Manual", options={"TimeoutInMinutes": 5})))
    with aws.switched(timeout_minute_seconds=0.1):
        asked = line.run("Failed")["Ask"]
    assert (summary(asked), asked.get("updatedBy")) == ("The action timed out.", None)


def test_an_update_cancels_what_runs_and_restarts(aws):
    line = Line(aws, "updates", ask())
    first, _ = line.push(), line.token()
    Line(aws, "updates", ask("Again"), RestartExecutionOnUpdate=True)
    line.decide(name="Again")
    summaries = line.call("list_pipeline_executions")["pipelineExecutionSummaries"]
    assert [found["status"] for found in summaries] == ["Succeeded", "Cancelled"]
    assert summaries[0]["sourceRevisions"][0]["revisionId"] == aws.commit
    assert summaries[1]["pipelineExecutionId"] == first


def test_a_provider_that_cannot_run_here_deploys_and_fails_its_action(aws):
    ran = Line(aws, "elsewhere", stage(action("Ship", "ECS"))).run("Failed")
    assert "cannot run the provider ECS" in summary(ran["Ship"])


def test_an_invalid_pipeline_is_refused(aws):
    early = action("Early", "CodeBuild", ["Missing"], ProjectName="#{Late.NAME}" + "x" * 1000)
    resources = {"Line": pipeline("bad", stage(early, action("Late", "Lambda")))}
    reasons = deploy(aws, "bad", resources, expect="ROLLBACK_COMPLETE")
    for words in ("takes Missing", "uses #{Late.NAME}", "1 to 1000", "no provider Lambda"):
        assert words in reasons
    unresolved = Line(aws, "unresolved", ask(CustomData="#{Source.Nothing}")).run("Failed")
    assert "could not be resolved" in summary(unresolved["Ask"])


def test_a_full_clone_needs_the_build_role_to_be_allowed_it(aws):
    rights = allow(["s3:*", "logs:*", "codecommit:GitPull"])
    role = make_role(aws, "clones", rights, trusts={"Service": "codebuild.amazonaws.com"})
    buildspec = f"""
        version: 0.2
        phases: {{build: {{commands: ['test "$(git rev-parse HEAD)" = {aws.commit}']}}}}
    """
    build = stage(action("Build", "CodeBuild", ["Code"], ProjectName="clones"))
    clone = {"OutputArtifactFormat": "CODEBUILD_CLONE_REF"}
    repository = action(
        "Source", "CodeCommit", [], ["Code"], RepositoryName="r", BranchName="deploy", **clone
    )
    resources = {"Clones": project("clones", buildspec, role)}
    runs = Line(aws, "commit", build, source=repository, resources=resources).run()
    assert runs["Source"]["output"]["outputVariables"]["RepositoryName"] == "r"
    refused = Line(aws, "connects", build, source=connection(**clone)).run("Failed")
    assert "codeconnections:UseConnection" in summary(refused["Build"])


def test_an_upload_starts_the_pipeline_through_its_rule(aws):
    make_bucket(aws, "source")
    s3 = aws.client("s3")
    s3.put_bucket_versioning(Bucket="source", VersioningConfiguration={"Status": "Enabled"})
    s3.put_bucket_notification_configuration(
        Bucket="source", NotificationConfiguration={"EventBridgeConfiguration": {}}
    )
    target = {"Id": "Run", "Arn": {"Fn::GetAtt": ["Line", "Arn"]}, "RoleArn": ROLE}
    pattern = {"source": ["aws.s3"], "detail-type": ["Object Created"]}
    rule = {
        "Type": "AWS::Events::Rule",
        "Properties": {"EventPattern": pattern, "Targets": [target]},
    }
    source = action("Source", "S3", [], ["Code"], S3Bucket="source", S3ObjectKey="a.zip")
    line = Line(
        aws, "s3", ask(CustomData="#{Source.VersionId}"), source=source, resources={"R": rule}
    )
    version = s3.put_object(Bucket="source", Key="a.zip", Body=b"PK")["VersionId"]
    line.token()
    asked = line.call("list_action_executions")["actionExecutionDetails"][0]
    assert asked["input"]["resolvedConfiguration"]["CustomData"] == version


def test_cloudformation_actions(aws):
    def step(name, mode, order, **more):
        where = {"StackName": "app", "ChangeSetName": "next", "ActionMode": mode}
        return action(name, "CloudFormation", ["Code"], [], {"RunOrder": order}, **where, **more)

    def template(value):
        overrides = json.dumps({"V": value})
        return {"TemplatePath": "Code::template.json", "ParameterOverrides": overrides}

    steps = [
        step("Prepare", "CHANGE_SET_REPLACE", 1, **template("one")),
        step("Execute", "CHANGE_SET_EXECUTE", 2),
        step("Nothing", "CHANGE_SET_REPLACE", 3, **template("one")),
        step("ExecuteNothing", "CHANGE_SET_EXECUTE", 4),
        step("Update", "CREATE_UPDATE", 5, **template("after #{Execute.Name}")),
    ]
    name = Line(aws, "stacks", stage(*steps)).run()["Update"]["output"]["outputVariables"]["Name"]
    assert aws.client("ssm").get_parameter(Name=name)["Parameter"]["Value"] == f"after {name}"


def test_the_stack_set_action(aws):
    first, second = "100000000001", "100000000002"
    aws.control("accounts", infrastructure=ACCOUNT, accounts={first: "first", second: "second"})
    trusts = {"Service": "cloudformation.amazonaws.com"}
    administration = make_role(aws, "administration", allow("sts:AssumeRole"), trusts=trusts)
    for account in (first, second):
        make_role(aws, "execution", allow("*"), account=account, trusts={"AWS": administration})
    settings = {
        "StackSetName": "fleet",
        "AdministrationRoleArn": administration,
        "ExecutionRoleName": "execution",
        "FailureTolerancePercentage": "50",
        "MaxConcurrentPercentage": "100",
    }

    def line(**more):
        fan_out = action("FanOut", "CloudFormationStackSet", ["Code"], **settings, **more)
        return Line(aws, "sets", stage(fan_out))

    def values():
        found = (aws.client("ssm", account).describe_parameters() for account in (first, second))
        return [
            aws.client("ssm", account).get_parameter(Name=names["Parameters"][0]["Name"])[
                "Parameter"
            ]["Value"]
            for account, names in zip((first, second), found, strict=True)
        ]

    line(
        TemplatePath="Code::template.json",
        Parameters="Code::parameters.json",
        DeploymentTargets=f"{first},{second}",
        Regions=REGION,
    ).run()
    assert values() == ["from-file", "from-file"]

    everyone = line(TemplatePath="Code::large.json", Parameters="ParameterKey=V,ParameterValue=new")
    aws.control("faults", breaks=[{"accounts": [second]}])
    variables = everyone.run()["FanOut"]["output"]["outputVariables"]
    assert (values(), sorted(variables)) == (["new", "from-file"], ["OperationId", "StackSetId"])
    with aws.switched(stack_set_action_fails_within_tolerance=True):
        assert "failed in 1 stack instances" in summary(everyone.run("Failed")["FanOut"])
    aws.control("faults")
    with aws.switched(stack_set_action_seconds=0):
        assert summary(everyone.run("Failed")["FanOut"]) == "The action timed out."
    until(lambda: values() == ["new", "new"])  # the operation carries on


def test_approvals_and_history_survive_a_restart(aws):
    sleeps = project("sleeps", "{version: 0.2, phases: {build: {commands: [sleep 600]}}}")
    build = stage(action("Build", "CodeBuild", ["Code"], ProjectName="sleeps"))
    building = Line(aws, "building", build, resources={"Sleeps": sleeps})
    waiting = Line(aws, "waiting", ask())
    cut_short, kept, token = building.push(), waiting.push(), waiting.token()
    until(lambda: aws.client("codebuild").list_builds_for_project(projectName="sleeps")["ids"])
    aws.restart()
    waiting.decide(token=token)
    assert (building.end(cut_short), waiting.end(kept)) == ("Failed", "Succeeded")
    assert summary(building.actions(cut_short)["Build"]) == "The embedded AWS was stopped."


def test_each_build_calls_with_a_session_of_its_own(aws):
    role = make_role(aws, "silent", trusts={"Service": "codebuild.amazonaws.com"})
    build = stage(action("Build", "CodeBuild", ["Code"], ProjectName="silent"))
    line = Line(aws, "sessions", build, resources={"Silent": project("silent", role=role)})
    for _ in range(2):
        run = line.run("Failed")["Build"]
        build_id = run["output"]["executionResult"]["externalExecutionId"]
        assert f"silent/AWSCodeBuild-{build_id.partition(':')[2]}" in summary(run)


def test_the_last_pipeline_and_project_stay_deleted_after_a_restart(tmp_path):
    with embedded(tmp_path) as aws:
        Line(aws, "last", ask(), resources={"Last": project("last")})
        aws.restart()
        aws.client("cloudformation").delete_stack(StackName="last")
        until(lambda: not aws.client("codebuild").list_projects()["projects"])
        until(lambda: not aws.client("codepipeline").list_pipelines()["pipelines"])
        aws.restart()
        assert aws.client("codepipeline").list_pipelines()["pipelines"] == []
        assert aws.client("codebuild").list_projects()["projects"] == []
