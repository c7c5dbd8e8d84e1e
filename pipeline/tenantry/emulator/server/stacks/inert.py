"""Deploys the types that AWS has and ministack lacks. Such a resource has an id, and does nothing.

Its schema decides what is refused, what replaces it, and which names must be unique.
"""

import re
import uuid
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ministack.core.responses import get_account_id, get_region
from ministack.services.cloudformation import provisioners

from tenantry.emulator.server import Json, Original
from tenantry.emulator.server.stacks import schemas
from tenantry.emulator.server.stacks.placeholders import placeholder

# Ref gives the parts of an identifier with bars between them. These give something else.
REF_PARTS = {
    "AWS::ApiGatewayV2::Deployment": "DeploymentId",
    "AWS::ApiGatewayV2::IntegrationResponse": "IntegrationResponseId",
    "AWS::ApiGatewayV2::Model": "ModelId",
    "AWS::ApiGatewayV2::RouteResponse": "RouteResponseId",
    "AWS::Batch::JobDefinition": "JobDefinitionArn",
    "AWS::CodeDeploy::DeploymentGroup": "DeploymentGroupName",
    "AWS::Cognito::UserPoolIdentityProvider": "ProviderName",
    "AWS::Cognito::UserPoolUser": "Username",
    "AWS::EC2::EIP": "PublicIp",
    "AWS::Events::EventBusPolicy": "StatementId",
}
PARENT = re.compile("(Id|Identifier|Arn|ARN|Name)$")


@dataclass
class SavedNames:
    """The physical id that has each name. A retained resource keeps its name, as on AWS."""

    owners: dict[str, str] = field(default_factory=dict)


state = SavedNames()


def add_types(handlers: Json) -> Json:
    """Adds the types that ministack lacks to its table of handlers, so that it accepts them."""
    for kind in schemas.all_types().keys() - handlers.keys():
        handlers[kind] = {"inert": True, "import": partial(_import, kind)}
    return handlers


def is_inert(kind: str) -> bool:
    return "inert" in provisioners._RESOURCE_HANDLERS.get(kind, {})


def create(resource: Json, properties: Json) -> None:
    kind = resource["ResourceType"]
    validate(kind, properties)
    generated = f"{resource['LogicalResourceId'][:40]}-{uuid.uuid4().hex[:12]}"
    name = next((properties[key] for key in _name_properties(kind) if key in properties), None)
    parts = {}
    for key in [REF_PARTS[kind]] if kind in REF_PARTS else _identifier(kind):
        given = schemas.value_at(properties, key.split("."))
        own = name if name and key.upper().endswith("ARN") else generated
        parts[key] = placeholder(kind, key, own) if given is None else given
    resource["PhysicalResourceId"] = "|".join(map(str, parts.values())) or generated
    resource["Attributes"] = {key: parts[key] for key in schemas.attributes(kind) if key in parts}
    state.owners[_own_key(resource, properties)] = resource["PhysicalResourceId"]


def _import(kind: str, identifier: Json) -> tuple[str, Json]:
    name = given_name(kind, identifier)
    if _key(kind, name) not in state.owners:
        raise ValueError(f"Resource of type '{kind}' with identifier '{name}' was not found.")
    return state.owners[_key(kind, name)], {}


def update(resource: Json, old: Json, new: Json) -> None:
    kind = resource["ResourceType"]
    validate(kind, new)
    if replaces(kind, old, new):
        create(resource, new)


def delete(resource: Json) -> None:
    key = _own_key(resource, resource["Properties"])
    if state.owners.get(key) == resource["PhysicalResourceId"]:
        del state.owners[key]


def validate(kind: str, properties: Json) -> None:
    if kind not in schemas.types_in(get_region()):
        raise ValueError(f"Template format error: Unrecognized resource types: [{kind}]")
    schema = schemas.schema(kind)
    missing = sorted(schema.get("required", []) - properties.keys())
    unknown = sorted(properties.keys() - schema["properties"].keys())
    problems = [f"required key [{key}] not found" for key in missing]
    problems += [f"extraneous key [{key}] is not permitted" for key in unknown]
    if problems:
        raise ValueError(f"Model validation failed (#: {'; '.join(problems)})")


def replaces(kind: str, old: Json, new: Json) -> bool:
    return any(
        schemas.requires_recreation(kind, name, old.get(name), new.get(name)) == "Always"
        for name in old.keys() | new.keys()
        if old.get(name) != new.get(name)
    )


def given_name(kind: str, properties: Json) -> str | None:
    """Returns what identifies the resource, if the template gives all of it."""
    keys, names = _identifier(kind), _name_properties(kind)
    if names and len(keys) == 1 and keys[0].upper().endswith("ARN"):
        # The ARN is made from the name, and from whatever the resource belongs to.
        parents = [key for key in _fixed(kind) if key in properties and PARENT.search(key)]
        keys = list(dict.fromkeys([*parents, names[0]]))
    parts = [schemas.value_at(properties, key.split(".")) for key in keys]
    return "|".join(map(str, parts)) if parts and None not in parts else None


def kept_name(kind: str, old: Json, new: Json) -> str | None:
    """Returns the name that a replacement would need while the old resource still has it."""
    name = given_name(kind, new)
    return name if name == given_name(kind, old) and not _deletes_first(kind) else None


def _deletes_first(kind: str) -> bool:
    return schemas.schema(kind).get("replacementStrategy") == "delete_then_create"


def taken_name(kind: str, properties: Json) -> str | None:
    name = given_name(kind, properties)
    return name if _key(kind, name) in state.owners else None


def database_connection(original: Original, kind: str, physical_id: str) -> Any:
    """Returns what a SecretTargetAttachment adds to its secret."""
    if is_inert(kind):
        return {"host": placeholder(kind, "Address", physical_id)}
    return original(kind, physical_id)


def _identifier(kind: str) -> list[str]:
    return schemas.names(schemas.schema(kind).get("primaryIdentifier", []))


def _fixed(kind: str) -> list[str]:
    return schemas.names(schemas.schema(kind).get("createOnlyProperties", []))


def _name_properties(kind: str) -> list[str]:
    return [key for key in ("Name", f"{kind.rpartition('::')[2]}Name") if key in _fixed(kind)]


def _own_key(resource: Json, properties: Json) -> str:
    kind = resource["ResourceType"]
    return _key(kind, given_name(kind, properties) or resource["PhysicalResourceId"])


def _key(kind: str, name: str | None) -> str:
    return f"{get_account_id()} {get_region()} {kind} {name}"
