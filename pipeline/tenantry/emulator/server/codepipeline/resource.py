"""Validates, creates, updates and deletes AWS::CodePipeline::Pipeline resources."""

import json
import re
import uuid
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

from tenantry.emulator.server import Json
from tenantry.emulator.server.codepipeline import engine
from tenantry.emulator.server.codepipeline.actions import can_run
from tenantry.emulator.server.codepipeline.engine import MAX_VALUE_LENGTH, OPERATORS, REFERENCE
from tenantry.emulator.server.codepipeline.model import EmulatedPipeline
from tenantry.emulator.server.json_api import from_template, own_arn

NOT_DECLARED = ("restartExecutionOnUpdate", "disableInboundStageTransitions", "tags")

NAME = re.compile(r"[A-Za-z0-9.@_-]{1,100}")
MAX_INPUTS = {"CodeBuild": 5, "CloudFormation": 10, "CloudFormationStackSet": 3}
# AWS's providers that do not run here, by category. Their actions deploy, and fail when they start.
OTHER_PROVIDERS = {
    "Source": "ECR",
    "Build": "ECRBuildAndPublish",
    "Test": "DeviceFarm",
    "Compute": "Commands",
    "Invoke": "CodePipeline InspectorScan Lambda StepFunctions",
    "Deploy": "AppConfig CloudFormationStackInstances CodeDeploy CodeDeployToECS EC2 ECS EKS "
    "ElasticBeanstalk OpsWorks S3 ServiceCatalog",
}


def _create(logical_id: str, properties: Json, stack: str) -> tuple[str, Json]:
    """Creates a pipeline. Unlike AWS it starts no execution, which would fail without a push."""
    name = properties.get("Name") or f"{stack}-{logical_id}-{uuid.uuid4().hex[:12]}"[-100:]
    arn = own_arn("codepipeline", name)
    with engine.lock:
        if arn in engine.state.pipelines:
            raise ValueError(f"A pipeline with the name '{name}' already exists")
        engine.state.pipelines[arn] = EmulatedPipeline(arn, _declaration(name, 1, properties))
    return name, {"Arn": arn, "Version": "1"}


def _update(name: str, old: Json, new: Json, stack: str) -> tuple[str, Json]:
    if new.get("Name", name) != name:
        return _create(name, new, stack)
    with engine.lock:
        pipeline = engine.state.pipelines[own_arn("codepipeline", name)]
        engine.redefine(pipeline, _declaration(name, pipeline.version + 1, new))
        if _text(new.get("RestartExecutionOnUpdate")) == "true" and pipeline.executions:
            engine.start(
                pipeline, {"triggerType": "StartPipelineExecution", "triggerDetail": stack}
            )
    return name, {"Arn": pipeline.arn, "Version": str(pipeline.version)}


def _delete(name: str, properties: Json) -> None:
    with engine.lock:
        if pipeline := engine.state.pipelines.pop(own_arn("codepipeline", name), None):
            for execution in pipeline.active:
                engine.stop(pipeline, execution, abandon=True, reason="The pipeline was deleted.")


def _declaration(name: str, version: int, properties: Json) -> Json:
    given = from_template(properties, verbatim=frozenset({"Configuration"}))
    declaration = {key: value for key, value in given.items() if key not in NOT_DECLARED}
    for action in (action for stage in declaration["stages"] for action in stage["actions"]):
        action["runOrder"] = int(action.get("runOrder", 1))
        action["configuration"] = {k: _text(v) for k, v in action.get("configuration", {}).items()}
        action.setdefault("inputArtifacts", [])
        action.setdefault("outputArtifacts", [])
    if found := list(_problems(declaration)):
        raise ValueError(f"InvalidStructureException: {' '.join(found)}")
    return declaration | {"name": name, "version": version}


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _problems(declaration: Json) -> Iterator[str]:
    """Yields why AWS would refuse this pipeline, or why the embedded AWS cannot run it."""
    stages = declaration["stages"]
    if not 2 <= len(stages) <= 50:
        yield "A pipeline has 2 to 50 stages."
    if declaration.get("pipelineType", "V1") == "V1" and (
        declaration.get("executionMode", "SUPERSEDED") != "SUPERSEDED"
        or declaration.get("variables")
        or any("beforeEntry" in stage for stage in stages)
    ):
        yield "Execution modes, pipeline variables and conditions need a pipeline of type V2."
    yield from _names(stage["name"] for stage in stages)
    namespaces, artifacts = {"codepipeline", "variables"}, set[str]()
    for stage in stages:
        yield from _names(action["name"] for action in stage["actions"])
        yield from _conditions(stage, namespaces)
        ordered = sorted(stage["actions"], key=lambda action: action["runOrder"])
        for _, group in groupby(ordered, key=lambda action: action["runOrder"]):
            together = list(group)
            for action in together:
                if (action["actionTypeId"]["category"] == "Source") != (stage is stages[0]):
                    yield "Source actions, and only they, belong in the first stage."
                yield from _action(action, namespaces, artifacts)
            namespaces |= {action["namespace"] for action in together if "namespace" in action}
            made = [
                artifact["name"] for action in together for artifact in action["outputArtifacts"]
            ]
            yield from _names([*artifacts, *made])
            artifacts.update(made)


def _names(names: Iterable[str]) -> Iterator[str]:
    seen = set()
    for name in names:
        if name in seen or not NAME.fullmatch(name):
            yield f"The name {name} is invalid, or used twice."
        seen.add(name)


def _conditions(stage: Json, namespaces: set[str]) -> Iterator[str]:
    if stage.keys() & {"onSuccess", "onFailure"}:
        yield f"{stage['name']}: the embedded AWS runs entry conditions only."
    for condition in stage.get("beforeEntry", {}).get("conditions", ()):
        if condition.get("result") not in ("SKIP", "FAIL"):
            yield f"{stage['name']}: an entry condition's result is SKIP or FAIL."
        for rule in condition["rules"]:
            if rule["configuration"].get("Operator") not in OPERATORS:
                yield f"{stage['name']}: the embedded AWS runs valid VariableCheck rules only."
            yield from _configuration(stage["name"], rule["configuration"], namespaces)


def _action(action: Json, namespaces: set[str], artifacts: set[str]) -> Iterator[str]:
    name, kind = action["name"], action["actionTypeId"]
    provider = kind["provider"]
    if not can_run(kind):
        if (
            kind["owner"] == "AWS"
            and provider not in OTHER_PROVIDERS.get(kind["category"], "").split()
        ):
            yield f"{name}: the category {kind['category']} has no provider {provider}."
    elif len(action["inputArtifacts"]) > MAX_INPUTS.get(provider, 0):
        yield f"{name} has too many input artifacts."
    for artifact in action["inputArtifacts"]:
        if artifact["name"] not in artifacts:
            yield f"{name} takes {artifact['name']}, which no earlier action outputs."
    yield from _configuration(name, action["configuration"], namespaces)


def _configuration(name: str, configuration: Json, namespaces: set[str]) -> Iterator[str]:
    for key, text in configuration.items():
        if not 1 <= len(text) <= MAX_VALUE_LENGTH:
            yield f"{name}: {key} must have 1 to {MAX_VALUE_LENGTH} characters."
        for reference in REFERENCE.finditer(text):
            if reference[1] not in namespaces:
                yield f"{name} uses {reference[0]}, which no earlier action outputs."


RESOURCE_HANDLER = {"create": _create, "update": _update, "delete": _delete}
