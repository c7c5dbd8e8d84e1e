"""Runs an action with its provider, which returns a summary or raises `ActionFailed`."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from botocore.exceptions import ClientError

from tenantry.emulator.server import Json
from tenantry.emulator.server.codebuild import api as codebuild
from tenantry.emulator.server.codebuild.container import CloneReference
from tenantry.emulator.server.codepipeline import stack_actions
from tenantry.emulator.server.codepipeline.job import ActionJob, parse_json
from tenantry.emulator.server.codepipeline.model import ActionFailed, Revision
from tenantry.emulator.server.iam.authorizer import Denied
from tenantry.emulator.server.iam.policy import Access
from tenantry.emulator.server.switches import switches
from tenantry.emulator.source import LocalCommit
from tenantry.errors import TenantryError

MAX_SUBJECT_LENGTH = 100
COMMIT_FIELDS = {
    "AuthorDate": "%aI",
    "CommitterDate": "%cI",
    "AuthorDisplayName": "%an",
    "AuthorEmail": "%ae",
    "CommitMessage": "%B",
}


def perform(job: ActionJob) -> str | None:
    for name, key in job.run.inputs.items():
        if not key:
            raise ActionFailed(f"The input artifact {name} was not made in this execution.")
    if not can_run(job.run.declaration["actionTypeId"]):
        raise ActionFailed(f"The embedded AWS cannot run the provider {job.run.provider}.")
    return PROVIDERS[job.run.provider](job)


def can_run(kind: Json) -> bool:
    return kind["provider"] in PROVIDERS and (kind["category"], kind["provider"]) != (
        "Deploy",
        "S3",
    )


def describe_failure(error: Exception) -> tuple[str, str]:
    """Returns the summary and the error code of an action that raised this error."""
    if isinstance(error, ActionFailed):
        return str(error), error.code
    if isinstance(error, Denied):
        return str(error), "PermissionError"
    if isinstance(error, ClientError):
        denied = error.response["ResponseMetadata"]["HTTPStatusCode"] == 403
        return str(error), "PermissionError" if denied else "JobFailed"
    if isinstance(error, TenantryError):
        return error.message, "JobFailed"
    logging.exception("An action failed unexpectedly")
    return repr(error), "SystemUnavailable"


def _fetch_connection(job: ActionJob) -> str:
    arn = job.setting("ConnectionArn")
    # The service was renamed, and a policy may use either prefix.
    prefixes = ("codeconnections", "codestar-connections")
    use = job.require(*(Access(f"{prefix}:UseConnection", arn) for prefix in prefixes))
    commit = _deliver(job, use)
    del commit["CommitterDate"]
    job.run.variables = commit | {
        "ConnectionArn": arn,
        "FullRepositoryName": job.setting("FullRepositoryId"),
    }
    return commit["CommitMessage"]


def _fetch_code_commit(job: ActionJob) -> str:
    name = job.setting("RepositoryName")
    arn = f"{job.pipeline.arn.rpartition(':')[0].replace('codepipeline', 'codecommit')}:{name}"
    fetching = (
        ["GetRepository"] if _wants_clone(job) else ["UploadArchive", "GetUploadArchiveStatus"]
    )
    for action in ("GetBranch", "GetCommit", *fetching):
        job.require(Access(f"codecommit:{action}", arn))
    if switches.code_commit_source_lists_bucket:
        job.require(Access("s3:ListBucket", job.arn_of("").rstrip("/")))
    commit = _deliver(job, Access("codecommit:GitPull", arn))
    del commit["AuthorDisplayName"], commit["AuthorEmail"]
    job.run.variables = commit | {"RepositoryName": name}
    return commit["CommitMessage"]


def _fetch_s3(job: ActionJob) -> str:
    bucket, key = job.setting("S3Bucket"), job.setting("S3ObjectKey")
    if job.client("s3").get_bucket_versioning(Bucket=bucket).get("Status") != "Enabled":
        raise ActionFailed(f"The source bucket '{bucket}' is not versioned.", "ConfigurationError")
    stored = job.client("s3").get_object(Bucket=bucket, Key=key)
    job.write_output(stored["Body"].read())
    version = stored["VersionId"]
    default = f"Amazon S3 version id: {version}"
    summary: str = stored["Metadata"].get("codepipeline-artifact-revision-summary", default)
    job.run.revision, job.run.external_id = Revision(version, summary), version
    job.run.variables = {
        "BucketName": bucket,
        "ObjectKey": key,
        "ETag": stored["ETag"].strip('"'),
        "VersionId": version,
    }
    return summary


def _wants_clone(job: ActionJob) -> bool:
    return job.configuration.get("OutputArtifactFormat") == "CODEBUILD_CLONE_REF"


def _deliver(job: ActionJob, cloning: Access) -> dict[str, str]:
    """Writes the artifact, and returns the variables that describe its commit."""
    branch, push = job.setting("BranchName"), job.execution.push
    if push is None:
        raise ActionFailed(f"No branch [{branch}] was found. Run `tenantry local push`.")
    local = LocalCommit(Path(push.repository), push.commit)
    reference = CloneReference(push.repository, push.commit, cloning.action, cloning.resource)
    job.write_output(reference.encode() if _wants_clone(job) else local.archive())
    values = local.show("%x00".join(COMMIT_FIELDS.values())).split("\0")
    commit = dict(zip(COMMIT_FIELDS, values, strict=True))
    job.run.revision = Revision(push.commit, commit["CommitMessage"])
    job.run.external_id = push.commit
    return commit | {"BranchName": branch, "CommitId": push.commit}


def _run_build(job: ActionJob) -> None:
    client = job.client("codebuild")
    started = client.start_build(
        projectName=job.setting("ProjectName"),
        environmentVariablesOverride=_variables(job),
        **job.settings(buildspecOverride="BuildspecOverride"),
        **_sources(job),
        **_artifacts(job),
    )["build"]
    job.run.external_id = started["id"]
    codebuild.wait_for(started["arn"])
    (build,) = client.batch_get_builds(ids=[started["id"]])["builds"]
    if build["buildStatus"] != "SUCCEEDED":
        reasons = [
            f"Phase: {phase['phaseType']}, Message: {context['message']}"
            for phase in build["phases"]
            for context in phase["contexts"]
        ]
        ending = f"Build terminated with state: {build['buildStatus']}"
        raise ActionFailed(". ".join([ending, *reasons[:1]]))
    job.run.variables = {v["name"]: v["value"] for v in build["exportedEnvironmentVariables"]}


def _variables(job: ActionJob) -> list[Json]:
    given = parse_json(job.configuration.get("EnvironmentVariables", "[]"), "EnvironmentVariables")
    revisions = (run.revision.id for run in job.execution.runs if run.revision)
    return [
        *given,
        {"name": codebuild.INITIATOR, "value": f"codepipeline/{job.pipeline.name}"},
        {"name": codebuild.COMMIT, "value": next(revisions, "")},
    ]


def _sources(job: ActionJob) -> Json:
    inputs = dict(job.run.inputs)
    primary = job.setting("PrimarySource") if len(inputs) > 1 else next(iter(inputs))
    return {
        "sourceVersion": job.arn_of(inputs.pop(primary)),
        "secondarySourcesOverride": [
            {"type": "S3", "sourceIdentifier": name, "location": job.arn_of(key)}
            for name, key in inputs.items()
        ],
    }


def _artifacts(job: ActionJob) -> Json:
    """Maps one output to the buildspec's `artifacts`, and several to `secondary-artifacts`."""
    outputs = [
        {"type": "CODEPIPELINE", "artifactIdentifier": name, "location": job.arn_of(key)}
        for name, key in job.run.outputs.items()
    ]
    if len(outputs) == 1:
        return {"artifactsOverride": outputs[0]}
    return {"secondaryArtifactsOverride": outputs}


def _request_approval(job: ActionJob) -> None:
    """Sends the SNS notice. The action stays in progress until it is decided or times out."""
    run, pipeline = job.run, job.pipeline
    run.external_id = run.id
    if "NotificationArn" not in job.configuration:
        return
    wait = timedelta(minutes=run.timeout_minutes)
    console = (
        "https://console.aws.amazon.com/codesuite/codepipeline/pipelines/"
        f"{pipeline.name}/view?region={pipeline.region}"
    )
    approval = {
        "pipelineName": pipeline.name,
        "stageName": run.stage,
        "actionName": run.name,
        "token": run.id,
        "expires": f"{datetime.fromtimestamp(run.started, UTC) + wait:%Y-%m-%dT%H:%MZ}",
        "externalEntityLink": job.configuration.get("ExternalEntityLink"),
        "approvalReviewLink": f"{console}#/{run.stage}/{run.name}/approve/{run.id}",
        "customData": job.configuration.get("CustomData"),
    }
    subject = f"APPROVAL NEEDED: AWS CodePipeline {pipeline.name} for action {run.name}"
    job.client("sns").publish(
        TopicArn=job.configuration["NotificationArn"],
        Subject=subject[:MAX_SUBJECT_LENGTH],
        Message=json.dumps(
            {"region": pipeline.region, "consoleLink": console, "approval": approval}
        ),
    )


PROVIDERS: dict[str, Callable[[ActionJob], str | None]] = {
    "CodeStarSourceConnection": _fetch_connection,
    "CodeCommit": _fetch_code_commit,
    "S3": _fetch_s3,
    "CodeBuild": _run_build,
    "Manual": _request_approval,
    "CloudFormation": stack_actions.deploy_stack,
    "CloudFormationStackSet": lambda job: stack_actions.StackSetAction(job).perform(),
}
