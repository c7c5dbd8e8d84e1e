"""Finds what works in one stack of one account, and fails in a fleet."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenantry.build.sources.constraints import ValueConstraint
from tenantry.build.sources.shared_names import mutually_exclusive
from tenantry.build.tree import NestedNode
from tenantry.errors import Findings, Location
from tenantry.model.parameters import Parameter
from tenantry.model.settings import Fleet
from tenantry.template.artifacts import FUNCTION, LAYER
from tenantry.template.intrinsics import (
    Unknown,
    dig,
    known_part,
    mapping,
    readable,
    references,
    sequence,
)
from tenantry.template.reader import KeyPath

MAX_STACK_NAME = 128
SET_STACK_EXTRA = 46  # StackSet-<set>-<uuid>
NESTED_EXTRA = 15  # <parent>-<logical id>-<13 random characters>

# Each name exists once in an account and region. Many schemas leave out its longest length.
NAME_PROPERTIES = {
    "AWS::CloudWatch::Alarm": ("AlarmName", 255),
    "AWS::DynamoDB::Table": ("TableName", 255),
    "AWS::ElasticLoadBalancingV2::LoadBalancer": ("Name", 32),
    "AWS::ElasticLoadBalancingV2::TargetGroup": ("Name", 32),
    "AWS::Events::EventBus": ("Name", 256),
    "AWS::IAM::Group": ("GroupName", 128),
    "AWS::IAM::InstanceProfile": ("InstanceProfileName", 128),
    "AWS::IAM::ManagedPolicy": ("ManagedPolicyName", 128),
    "AWS::IAM::Role": ("RoleName", 64),
    "AWS::IAM::User": ("UserName", 64),
    "AWS::Kinesis::Stream": ("Name", 128),
    "AWS::Lambda::Function": ("FunctionName", 64),
    "AWS::Logs::LogGroup": ("LogGroupName", 512),
    "AWS::RDS::DBCluster": ("DBClusterIdentifier", 63),
    "AWS::RDS::DBInstance": ("DBInstanceIdentifier", 63),
    "AWS::S3::Bucket": ("BucketName", 63),
    "AWS::SNS::Topic": ("TopicName", 256),
    "AWS::SQS::Queue": ("QueueName", 80),
    "AWS::SecretsManager::Secret": ("Name", 256),
    "AWS::StepFunctions::StateMachine": ("StateMachineName", 80),
    "AWS::Cognito::UserPoolDomain": ("Domain", 63),
}
# These exist once among all accounts.
GLOBALLY_UNIQUE = ("AWS::S3::Bucket", "AWS::Cognito::UserPoolDomain")
_SCHEDULES = ("AWS::Events::Rule", "AWS::Scheduler::Schedule")
_CDK_STORAGE = re.compile(r'\bcdk-[\w-]{1,10}-(container-)?assets-(?=\$\{|\d{12}|")')
_REGION = re.compile(r"^arn:[\w-]+:lambda:([\w-]+):|\.dkr\.ecr\.([\w-]+)\.amazonaws")


@dataclass(frozen=True)
class _PhysicalName:
    node: NestedNode
    resource: str
    key: str
    value: str

    @property
    def type(self) -> str:
        return str(self.node.resources[self.resource]["Type"])

    @property
    def where(self) -> Location:
        return self.node.locate("Resources", self.resource, "Properties", self.key)

    @property
    def is_conditional(self) -> bool:
        node = self.node
        return "Condition" in node.resources[self.resource] or isinstance(node.parent, NestedNode)

    def __str__(self) -> str:
        return f"{self.key} {readable(self.value)}"


def check_names(
    fleet: Fleet,
    nodes: list[NestedNode],
    lengths: Mapping[str, Mapping[str, int]],
    findings: Findings,
) -> list[ValueConstraint]:
    """Checks physical names, and returns the constraints that they put on tenants' values."""
    constraints: list[ValueConstraint] = []
    taken: dict[tuple[str, str], list[_PhysicalName]] = {}
    for node in nodes:
        for resource, kind in ((name, each["Type"]) for name, each in node.resources.items()):
            unique = dict([NAME_PROPERTIES[kind]] if kind in NAME_PROPERTIES else [])
            limits = {**lengths.get(kind, {}), **unique}
            for name in _names(node, resource, limits):
                _check_length(fleet, name, limits[name.key], findings)
                if name.key in unique:
                    _check_uniqueness(fleet, name, findings)
                    _check_clash(name, taken.setdefault((kind, name.value), []), findings)
                    constraints += _name_constraints(name, limits[name.key])
    return constraints


def _name_constraints(name: _PhysicalName, limit: int) -> Iterator[ValueConstraint]:
    if Unknown.FLEET.within(name.value) and not name.is_conditional:
        yield ValueConstraint(
            name.value.replace(Unknown.PSEUDO.token("AWS::AccountId"), "0" * 12),
            Parameter(max_length=limit),
            tuple(name.node.service.settings.enabled_when.items()),
            f"the {name.key} of {name.node.service.id}.{name.resource}",
            name.where,
            "Give each tenant a value that makes a valid name.",
            is_unique=name.type in GLOBALLY_UNIQUE and not Unknown.PSEUDO.within(name.value),
        )


def _names(node: NestedNode, resource: str, keys: Iterable[str]) -> Iterator[_PhysicalName]:
    def branches(value: Any) -> list[Any]:
        choice = sequence(value, "Fn::If")
        return [branch for each in choice[1:] for branch in branches(each)] if choice else [value]

    properties = mapping(node.resources, resource, "Properties")
    for key in properties.keys() & keys:
        for value in dict.fromkeys(map(node.stack.scope.value, branches(properties[key]))):
            if value:
                yield _PhysicalName(node, resource, key, value)


def _stack_name_length(fleet: Fleet, node: NestedNode) -> int:
    parent = node.parent
    above = (
        _stack_name_length(fleet, parent)
        if isinstance(parent, NestedNode)
        else SET_STACK_EXTRA + len(fleet.names.stack_set)
    )
    return min(above + len(node.logical_id) + NESTED_EXTRA, MAX_STACK_NAME)


def _check_length(fleet: Fleet, name: _PhysicalName, limit: int, findings: Findings) -> None:
    if "{{resolve:" in name.value:
        return
    pseudo = {"AWS::AccountId": 12, "AWS::Region": max(map(len, fleet.regions))}
    length = len(known_part(name.value))
    length += sum(pseudo.get(each, 0) for each in Unknown.PSEUDO.within(name.value))
    short = name.node.stack.short_name or ""
    uses = name.value.count(short) if short else 0
    real = _stack_name_length(fleet, name.node)
    if length > limit:
        findings.error(
            name.where,
            f"{name} would have at least {length} characters, and {limit} are allowed.",
            f"Shorten it, or remove {name.key} to get a generated one.",
        )
    elif length + uses * (real - len(short)) > limit:
        findings.warn(
            name.where,
            f"{name.key} would overflow its {limit} characters with the real stack name, which "
            f"has {real} in a StackSet. It is {readable(name.value)} instead.",
            f"Write {short} in place of AWS::StackName, or remove {name.key}.",
        )


def _check_uniqueness(fleet: Fleet, name: _PhysicalName, findings: Findings) -> None:
    pseudo = Unknown.PSEUDO.within(name.value)
    if any(kind.within(name.value) for kind in (Unknown.OUTPUT, Unknown.OTHER)):
        return
    varies = "AWS::AccountId" in pseudo or Unknown.FLEET.within(name.value) or "{{" in name.value
    is_global = name.type.startswith(("AWS::IAM::", "AWS::S3::"))
    if name.type in GLOBALLY_UNIQUE and not varies:
        findings.error(
            name.where,
            f"{name} can exist only once among all AWS accounts, so a second tenant would fail.",
            _uniqueness_fix(name),
        )
    elif len(fleet.regions) > 1 and is_global and "AWS::Region" not in pseudo:
        findings.warn(
            name.where,
            f"{name} is not regional, so a tenant's second region would fail.",
            "Add -${AWS::Region} with Fn::Sub, or let AWS choose the name.",
        )


def _uniqueness_fix(name: _PhysicalName) -> str:
    node = name.node
    written = dig(node.resources, name.resource, "Properties", name.key)
    used = [each for each, _ in references(written) if each in node.stack.parameters]
    if used and node.stack is node.service.stack:
        wire = '{sub: "NAME-${AWS::AccountId}-${AWS::Region}"}'
        return f"Write `{used[0]}: {wire}` under `parameters` in {node.service.settings.file}."
    return (
        "Add -${AWS::AccountId}-${AWS::Region} with Fn::Sub, take it from a fleet parameter "
        "that each tenant sets, or let AWS choose the name."
    )


def _check_clash(name: _PhysicalName, earlier: list[_PhysicalName], findings: Findings) -> None:
    if Unknown.OTHER.within(name.value) or name.is_conditional:
        return
    for other in earlier:
        is_same = (other.node, other.resource) == (name.node, name.resource)
        if not is_same and not mutually_exclusive(name.node.service, other.node.service):
            findings.error(
                name.where,
                f"{name} is also used at {other.where}, and both go into one account.",
                "Rename one, or let AWS choose the name.",
            )
            break
    earlier.append(name)


def check_regions_and_schedules(fleet: Fleet, nodes: list[NestedNode], findings: Findings) -> None:
    """Checks for code that is tied to one region or bucket, and for simultaneous schedules."""
    for node in nodes:
        for name, resource in node.resources.items():
            if resource["Type"] in _SCHEDULES:
                _check_schedule(node, name, findings)
            elif resource["Type"] in (FUNCTION, LAYER):
                _check_external_code(fleet, node, name, findings)
        for artifact in node.stack.artifacts:
            if artifact.prop.name == "Command.ScriptLocation":
                findings.warn(
                    node.locate(*artifact.key_path),
                    "Glue reads this script when the job runs, with a role that may not read "
                    "releases.",
                    "Copy it to a bucket in the tenant's account, and name that.",
                )


def check_cdk_bootstrap(nodes: list[NestedNode], findings: Findings) -> None:
    """Checks for the output of `cdk synth`, which needs what `cdk bootstrap` and `deploy` make."""
    for node in nodes:
        fix = (
            "Name the file with an Asset construct, which puts it in the release."
            if node.stack.is_synthesized
            else "This template comes from `cdk synth`. Delete it, and put the CDK app itself in "
            "the service's folder, with its cdk.json. Or name the code by a local path."
        )
        for name, resource in node.resources.items():
            if found := _CDK_STORAGE.search(json.dumps(resource.get("Properties"))):
                findings.error(
                    node.locate("Resources", name),
                    f"{name} uses CDK's asset storage {found[0]}..., which only `cdk deploy` "
                    "fills, and which tenants do not have.",
                    fix,
                )
        default = dig(node.body, "Parameters", "BootstrapVersion", "Default")
        if str(default).startswith("/cdk-bootstrap/"):
            findings.warn(
                node.locate("Parameters", "BootstrapVersion"),
                f"This reads {default}, which exists only where `cdk bootstrap` has run.",
                "Remove it and the rule CheckBootstrapVersion, or make the CDK app the service.",
            )


def _check_schedule(node: NestedNode, name: str, findings: Findings) -> None:
    """Warns of a fixed time. A rate() counts from each tenant's deployment, so it is spread."""
    properties = mapping(node.resources, name, "Properties")
    expression = node.stack.scope.known(properties.get("ScheduleExpression")) or ""
    is_spread = dig(properties, "FlexibleTimeWindow", "Mode") == "FLEXIBLE"
    is_off = properties.get("State") == "DISABLED"
    if re.match(r"cron\((?!\* |[*0]/1 )|at\(", expression) and not is_spread and not is_off:
        findings.warn(
            node.locate("Resources", name, "Properties", "ScheduleExpression"),
            f"The schedule {expression} fires in every tenant in the same minute.",
            "If it calls anything that tenants share, use ScheduleV2 with a FlexibleTimeWindow, "
            "or take the minute from a tenant's parameter.",
        )


def _check_external_code(fleet: Fleet, node: NestedNode, name: str, findings: Findings) -> None:
    """Checks code, images and layers, which Lambda takes only from the function's own region."""
    known, properties = node.stack.scope.known, mapping(node.resources, name, "Properties")
    for key in ("Code", "Content"):
        if bucket := known(dig(properties, key, "S3Bucket")):
            findings.warn(
                node.locate("Resources", name, "Properties", key, "S3Bucket"),
                f"{name} takes its code from the bucket {bucket}, outside the release. "
                "Every tenant must be able to read it, and must be in its region.",
                "Name the code by a local path.",
            )
    key_paths: list[KeyPath] = [("Layers", i) for i in range(len(sequence(properties, "Layers")))]
    for key_path in [*key_paths, ("Code", "ImageUri")]:
        if found := _REGION.search(known(dig(properties, *key_path)) or ""):
            region = found[1] or found[2]
            if others := [each for each in fleet.regions if each != region]:
                (findings.warn if region in fleet.regions else findings.error)(
                    node.locate("Resources", name, "Properties", *key_path),
                    f"{name} takes a layer or an image from {region}, "
                    f"which Lambda refuses in {', '.join(others)}.",
                    "Write the region as ${AWS::Region} with Fn::Sub, or look it up in a mapping.",
                )
