"""Generates the root template: the fleet's parameters, and a nested stack for each service."""

from collections.abc import Mapping
from typing import Any

from tenantry.build.sources.monorepo import Sources
from tenantry.build.sources.services import Service
from tenantry.build.sources.wiring import always_deployed_with
from tenantry.model.parameters import Parameter
from tenantry.model.release import ROOT_DESCRIPTION
from tenantry.model.settings import Fleet
from tenantry.template.artifacts import STACK
from tenantry.template.intrinsics import VARIABLE, sub_call

MAX_OPERANDS = 10  # of Fn::And and Fn::Or


def root_template(fleet: Fleet, sources: Sources) -> dict[str, Any]:
    """Returns the root template. Later stages add the layers and the nested templates' URLs."""
    services = {service.id: service for service in sources.services}
    sections = {
        "AWSTemplateFormatVersion": "2010-09-09",
        "Description": ROOT_DESCRIPTION + fleet.name,
        "Parameters": {name: _declaration(each) for name, each in fleet.parameters.items()},
        "Conditions": {
            _condition_name(service): _condition(service.settings.enabled_when)
            for service in sources.services
            if service.settings.enabled_when
        },
        "Resources": {
            service.logical_id: _stack(fleet, service, services)
            | _ordering(fleet, service, [services[name] for name in sources.waits_for[service.id]])
            for service in sources.services
        },
    }
    return {name: section for name, section in sections.items() if section}


def fleet_value(fleet: Fleet, name: str) -> Any:
    """Returns a fleet parameter as a string, which is how a nested stack takes even a list."""
    value = {"Ref": name}
    return {"Fn::Join": [",", value]} if fleet.parameters[name].is_list else value


def _declaration(parameter: Parameter) -> dict[str, Any]:
    def number(value: float | None) -> float | None:
        return int(value) if value is not None and value == int(value) else value

    fields = {
        "Type": parameter.type,
        "Default": parameter.default,
        "Description": parameter.description,
        "AllowedValues": list(parameter.allowed) or None,
        "AllowedPattern": parameter.pattern,
        "MinLength": parameter.min_length,
        "MaxLength": parameter.max_length,
        "MinValue": number(parameter.min_value),
        "MaxValue": number(parameter.max_value),
        "NoEcho": parameter.no_echo or None,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _stack(fleet: Fleet, service: Service, services: Mapping[str, Service]) -> dict[str, Any]:
    passed: dict[str, Any] = {}
    for name in service.stack.parameters:
        wire = service.settings.parameters.get(name)
        if wire is None and name in fleet.parameters:
            passed[name] = fleet_value(fleet, name)
        elif wire and wire.kind == "value":
            passed[name] = wire.target
        elif wire and wire.kind == "sub":
            passed[name] = _substitution(fleet, wire.target)
        elif wire and wire.kind == "output":
            owner, _, output = wire.target.rpartition(".")
            if owner in services:
                passed[name] = {"Fn::GetAtt": [services[owner].logical_id, f"Outputs.{output}"]}
    resource: dict[str, Any] = {
        "Type": STACK,
        "Properties": {"Parameters": passed} if passed else {},
    }
    if service.settings.enabled_when:
        resource["Condition"] = _condition_name(service)
    return resource


def _substitution(fleet: Fleet, text: str) -> Any:
    """Returns the Fn::Sub of a `sub:`. It takes only strings, so a list is joined first."""
    lists = {
        name: fleet_value(fleet, name)
        for name, parameter in fleet.parameters.items()
        if parameter.is_list and name in VARIABLE.findall(text)
    }
    return sub_call(text, lists)


def _ordering(fleet: Fleet, service: Service, earlier: list[Service]) -> dict[str, Any]:
    """Returns the attributes that deploy the service after the `earlier` ones.

    DependsOn may not name a stack that a tenant lacks, so a conditional Ref in Metadata is used.
    """
    wires = service.settings.parameters.values()
    implied = {wire.target.rpartition(".")[0] for wire in wires if wire.kind == "output"}
    always, sometimes = [], []
    for other in earlier:
        if not always_deployed_with(fleet, service, other):
            sometimes.append({"Fn::If": [_condition_name(other), {"Ref": other.logical_id}, ""]})
        elif other.id not in implied:
            always.append(other.logical_id)
    return ({"DependsOn": always} if always else {}) | (
        {"Metadata": {"After": sometimes}} if sometimes else {}
    )


def _condition_name(service: Service) -> str:
    return f"{service.logical_id}Enabled"


def _condition(enabled_when: Mapping[str, tuple[str, ...]]) -> Any:
    return _combined(
        "Fn::And",
        [
            _combined(
                "Fn::Or", [{"Fn::Equals": [{"Ref": name}, value]} for value in sorted(values)]
            )
            for name, values in sorted(enabled_when.items())
        ],
    )


def _combined(function: str, operands: list[Any]) -> Any:
    if len(operands) > MAX_OPERANDS:
        starts = range(0, len(operands), MAX_OPERANDS)
        return _combined(
            function, [_combined(function, operands[i : i + MAX_OPERANDS]) for i in starts]
        )
    return operands[0] if len(operands) == 1 else {function: operands}
