"""Matches the exports, SSM parameters and secrets that one service reads with another's."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tenantry.build.sources.services import Service
from tenantry.build.sources.wiring import always_deployed_with
from tenantry.errors import Findings, Location
from tenantry.model.settings import Fleet
from tenantry.template.artifacts import LAYER, SAM_LAYER
from tenantry.template.intrinsics import (
    TOKEN,
    Unknown,
    call,
    dig,
    known_part,
    mapping,
    readable,
    references,
    walk,
)
from tenantry.template.nesting import SourceStack

EXPORT = "export"
SSM = "SSM parameter"
SECRET = "secret"

_NAMED_TYPES = {"AWS::SSM::Parameter": SSM, "AWS::SecretsManager::Secret": SECRET}
# A colon ends a name, unless it is in a token. A piece of an Fn::Sub or Fn::Join does not match.
_NAME = rf"((?:{TOKEN}|[\w./+=@-])+)(?::[^{{}}]*)?\}}\}}"
_DYNAMIC_REFERENCES = {
    SSM: re.compile(r"\{\{resolve:ssm:(?:arn:[^}]*?:parameter)?" + _NAME),
    SECRET: re.compile(r"\{\{resolve:secretsmanager:(?:arn:[^}]*?:secret:)?" + _NAME),
}


@dataclass(frozen=True)
class Dependency:
    """One service reads a name that another one creates."""

    reader: str
    writer: str
    where: Location
    is_certain: bool  # False if the names are the same only with some values


@dataclass(frozen=True)
class _SharedName:
    """A place where a service writes or reads a name that the whole account shares."""

    kind: str
    name: str
    service: Service
    where: Location
    conditional: bool
    is_layer: bool = False


def find_dependencies(
    fleet: Fleet | None, services: Mapping[str, Service], findings: Findings
) -> Iterator[Dependency]:
    """Yields each use of another service's name, and reports the names that cannot work."""
    stacks = [
        (service, stack) for service in services.values() for stack in service.stack.with_nested()
    ]
    written = [each for pair in stacks for each in _writes(*pair)]
    by_name = _index(written, findings)
    for read in (each for pair in stacks for each in _reads(*pair)):
        same = by_name.get((read.kind, read.name), [])
        alike = [] if same else [each for each in written if _may_be_same(fleet, read, each)]
        if not same:
            _warn_of_unmatched(read, alike, findings)
        for other in same or alike:
            if other.service is not read.service:
                if same:
                    _check_match(fleet if len(same) == 1 else None, read, other, findings)
                yield Dependency(read.service.id, other.service.id, read.where, bool(same))


def mutually_exclusive(one: Service, other: Service) -> bool:
    """Returns whether no tenant can have both services."""
    theirs = other.settings.enabled_when
    return any(
        name in theirs and set(values).isdisjoint(theirs[name])
        for name, values in one.settings.enabled_when.items()
    )


def _index(
    written: Sequence[_SharedName], findings: Findings
) -> dict[tuple[str, str], list[_SharedName]]:
    """Groups the definitions by kind and name, and reports a name that a tenant gets twice."""
    by_name: dict[tuple[str, str], list[_SharedName]] = {}
    for each in written:
        if Unknown.OTHER.within(each.name):
            continue
        others = by_name.setdefault((each.kind, each.name), [])
        for other in () if each.kind == SECRET else others:  # checked with other physical names
            is_conditional = each.conditional or other.conditional
            if not is_conditional and not mutually_exclusive(each.service, other.service):
                findings.error(
                    each.where,
                    f"The {each.kind} {readable(each.name)} is also defined at {other.where}.",
                    "Rename one: a name exists once in an account and region.",
                )
        others.append(each)
    return by_name


def _may_be_same(fleet: Fleet | None, read: _SharedName, written: _SharedName) -> bool:
    """Returns whether some values of the fleet's parameters could make the two names equal."""
    if read.kind != written.kind:
        return False
    ours, theirs = (_with_defaults(fleet, each.name) for each in (read, written))
    return ours == theirs or _fits(ours, written.name) or _fits(theirs, read.name)


def _with_defaults(fleet: Fleet | None, name: str) -> str:
    for parameter, declared in fleet.parameters.items() if fleet else ():
        if declared.default is not None:
            name = name.replace(Unknown.FLEET.token(parameter), declared.default)
    return name


def _fits(name: str, pattern: str) -> bool:
    """Returns whether the name fits a pattern in which each fleet parameter is a wildcard."""
    if not any(map(str.isalnum, known_part(pattern))):
        return False  # every name would fit
    pattern = glob.escape(pattern)
    for parameter in Unknown.FLEET.within(pattern):
        pattern = pattern.replace(Unknown.FLEET.token(parameter), "*")
    return fnmatchcase(name, pattern)


def _warn_of_unmatched(read: _SharedName, alike: Sequence[_SharedName], findings: Findings) -> None:
    name = readable(read.name)
    if alike:
        findings.warn(
            read.where,
            f"{name} is the {read.kind} {readable(alike[0].name)} of {alike[0].service.id} only "
            "with some values of the fleet's parameters. A tenant with others would lack it.",
            "Build both names from the same fleet parameters, with Fn::Sub in the template or "
            "`{sub: TEXT}` in service.yaml.",
        )
    elif read.kind == EXPORT and not Unknown.OUTPUT.within(read.name):
        findings.warn(
            read.where,
            f"No service exports {name}, so each tenant must already have it.",
            "If a service creates it, pass it as `{output: SERVICE.Output}` in service.yaml.",
        )
    elif read.kind == SSM and Unknown.FLEET.within(read.name) and known_part(read.name):
        findings.warn(
            read.where,
            f"No service creates the SSM parameter {name}, so each tenant must already have it.",
            "If one does, spell its name alike in both, so that it is deployed first.",
        )


def _check_match(
    fleet: Fleet | None, read: _SharedName, written: _SharedName, findings: Findings
) -> None:
    owner = written.service.id
    may_be_missing = fleet and not always_deployed_with(fleet, read.service, written.service)
    if may_be_missing and not read.conditional:
        findings.error(
            read.where,
            f"The {read.kind} {readable(read.name)} comes from {owner}, "
            f"which some tenants of {read.service.id} do not have.",
            f"Give {read.service.id} the same `enabled_when` as {owner}.",
        )
    if written.is_layer:
        findings.error(
            read.where,
            f"This imports a layer of {owner}. An export cannot change while it is imported, "
            "so the layer's next version would fail in every tenant.",
            f"Move it to shared_layers/, or pass it as `{{output: {owner}.OUTPUT}}`.",
        )


def _writes(service: Service, stack: SourceStack) -> Iterator[_SharedName]:
    nested = stack is not service.stack  # it may be conditional as a whole
    for name, output in mapping(stack.template.body, "Outputs").items():
        if (export := dig(output, "Export", "Name")) is not None:
            types = [
                dig(stack.resources, ref, "Type") for ref, _ in references(output.get("Value"))
            ]
            yield _SharedName(
                EXPORT,
                stack.scope.value(export),
                service,
                stack.template.at("Outputs", name, "Export"),
                conditional=nested or "Condition" in output,
                is_layer=LAYER in types or SAM_LAYER in types,
            )
    for name, resource in stack.resources.items():
        kind, given = _NAMED_TYPES.get(resource["Type"]), dig(resource, "Properties", "Name")
        if kind and given is not None:
            where = stack.template.at("Resources", name, "Properties", "Name")
            conditional = nested or "Condition" in resource
            yield _SharedName(kind, stack.scope.value(given), service, where, conditional)


def _reads(service: Service, stack: SourceStack) -> Iterator[_SharedName]:
    body, nested = stack.template.body, stack is not service.stack
    for parameter, value in stack.scope.values.items():
        wire = None if nested else service.settings.parameters.get(parameter)
        where = wire.where if wire else stack.template.at("Parameters", parameter)
        must_exist = stack.parameters[parameter].type == "AWS::SSM::Parameter::Name"
        for kind, name in [(SSM, value)] if must_exist else _resolved(value):
            yield _SharedName(kind, name, service, where, nested)
    text = repr(body)
    if "Fn::ImportValue" not in text and "{{resolve:" not in text:
        return
    for key_path, value in walk(body):
        if len(key_path) < 3 or key_path[0] not in ("Resources", "Globals", "Outputs"):
            continue
        function, argument = call(value)
        found = []
        if function == "Fn::ImportValue":
            found = [(EXPORT, stack.scope.value(argument))]
        elif function in ("Fn::Sub", "Fn::Join") or isinstance(value, str):
            found = _resolved(stack.scope.value(value)) if "{{resolve:" in repr(value) else []
        conditional = "Fn::If" in key_path or "Condition" in mapping(body, *key_path[:2])
        for kind, name in found:
            where = stack.template.at(*key_path)
            yield _SharedName(kind, name, service, where, conditional or nested)


def _resolved(text: str) -> list[tuple[str, str]]:
    """Returns the kind and the name of each dynamic reference in the text."""
    return [
        (kind, name)
        for kind, pattern in _DYNAMIC_REFERENCES.items()
        for name in pattern.findall(text)
    ]
