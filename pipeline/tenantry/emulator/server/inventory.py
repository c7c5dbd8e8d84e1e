"""Lists what is deployed and does nothing here: whole resources, and parts of working ones."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from ministack.core.responses import request_scope
from ministack.services import cloudformation

from tenantry.emulator.server import Json, published
from tenantry.emulator.server.cloudwatch.evaluation import MetricAlarm
from tenantry.emulator.server.codepipeline import actions
from tenantry.emulator.server.json_api import from_template
from tenantry.emulator.server.stacks import inert

# ministack describes these, but they would need Docker or would have to filter traffic.
ONLY_RECORDED = """
    AWS::AutoScaling::AutoScalingGroup AWS::DocDB::DBCluster AWS::DocDB::DBInstance
    AWS::ECS::Service AWS::EKS::Cluster AWS::ElastiCache::CacheCluster
    AWS::ElastiCache::ReplicationGroup AWS::OpenSearchService::Domain AWS::RDS::DBCluster
    AWS::RDS::DBInstance AWS::WAFv2::WebACL
"""
RUNTIMES = ("python", "nodejs", "provided")
EVENT_SOURCES = ("dynamodb", "kinesis", "sqs")
RULE_TARGETS = ("codebuild", "codepipeline", "events", "lambda", "sns", "sqs", "states")


def list_inert(name: str) -> list[Json]:
    """Lists each kind once, for the stack or stack set of that name, over all accounts."""
    is_root = re.compile(rf"{re.escape(name)}|StackSet-{re.escape(name)}-[0-9a-f-]{{36}}").fullmatch
    found: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (account, region, _), record in cloudformation._stacks.all_items():
        root = record.get("RootId", record["StackId"]).split("/")[1]
        if is_root(root) and record["StackStatus"] != "DELETE_COMPLETE":
            with request_scope(account, region):
                for logical_id, resource in record.get("_resources", {}).items():
                    for part in _inert_parts(resource):
                        found[resource["ResourceType"], part].add(logical_id)
    return [
        {"type": kind, "part": part, "resources": sorted(names)}
        for (kind, part), names in sorted(found.items())
    ]


def _inert_parts(resource: Json) -> Iterator[str]:
    """Yields the parts that do nothing. An empty text stands for the whole resource."""
    kind = resource["ResourceType"]
    if not resource["PhysicalResourceId"]:
        return
    if inert.is_inert(kind) or kind in ONLY_RECORDED.split():
        yield ""
    elif kind in PARTS:
        yield from PARTS[kind](resource["Properties"])


def _function(properties: Json) -> Iterator[str]:
    runtime = properties.get("Runtime")
    if not str(runtime).startswith(RUNTIMES):
        yield f"the runtime {runtime}" if runtime else "a container image"
    for arn in filter(published.is_public_layer, properties.get("Layers") or ()):
        yield f"the public layer {arn.split(':')[-2]}"
    if properties.get("FileSystemConfigs"):
        yield "FileSystemConfigs"


def _event_source(properties: Json) -> Iterator[str]:
    source = _service(properties.get("EventSourceArn")) or "kafka"  # self-managed has no ARN
    if source not in EVENT_SOURCES:
        yield f"a source in {source}"


def _rule(properties: Json) -> Iterator[str]:
    for target in properties.get("Targets") or ():
        if (service := _service(target.get("Arn"))) not in RULE_TARGETS:
            yield f"a target in {service}"


def _pipe(properties: Json) -> Iterator[str]:
    source, target = _service(properties.get("Source")), _service(properties.get("Target"))
    if source != "dynamodb" or target not in ("sns", "states"):
        yield f"delivery from {source or 'kafka'} to {target}"
    elif properties.get("Enrichment"):
        yield "Enrichment"


def _alarm(properties: Json) -> Iterator[str]:
    if obstacle := MetricAlarm(properties).obstacle():
        yield obstacle


def _pipeline(properties: Json) -> Iterator[str]:
    for stage in from_template(properties)["stages"]:
        for kind in (action["actionTypeId"] for action in stage["actions"]):
            if not actions.can_run(kind):
                yield f"the provider {kind['provider']}"


def _service(arn: object) -> str:
    return "".join(str(arn).split(":")[2:3])


PARTS: dict[str, Callable[[Json], Iterator[str]]] = {
    "AWS::CloudWatch::Alarm": _alarm,
    "AWS::CodePipeline::Pipeline": _pipeline,
    "AWS::Events::Rule": _rule,
    "AWS::Lambda::EventSourceMapping": _event_source,
    "AWS::Lambda::Function": _function,
    "AWS::Pipes::Pipe": _pipe,
}
