"""Creates, updates, deletes and reads one resource, through ministack's handler for its type.

Checks come first, and fail where AWS fails and those handlers would carry on.
"""

import json
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

from ministack.core.concurrency import run_reentrant
from ministack.core.responses import get_account_id, get_region
from ministack.services import dynamodb, eventbridge, lambda_svc, s3, sqs
from ministack.services.cloudformation import drift, provisioners, stacks

from tenantry.emulator.server import Json, maybe_await, storage
from tenantry.emulator.server.stacks import event_rules, inert
from tenantry.emulator.server.stacks.stack import Deletion, LiveStack
from tenantry.emulator.stacksets.shapes import ApiError

TABLE = "AWS::DynamoDB::Table"
CODE_PROPERTIES = {"AWS::Lambda::Function": "Code", "AWS::Lambda::LayerVersion": "Content"}

# The property that names a resource, and the physical id that follows from the name.
NAME_PROPERTIES: dict[str, tuple[str, Callable[[str], str]]] = {
    TABLE: ("TableName", str),
    "AWS::Events::EventBus": ("Name", str),
    "AWS::IAM::Role": ("RoleName", str),
    "AWS::Kinesis::Stream": ("Name", str),
    "AWS::Lambda::Function": ("FunctionName", str),
    "AWS::Logs::LogGroup": ("LogGroupName", str),
    "AWS::SNS::Topic": ("TopicName", lambda name: _arn("sns", name)),
    "AWS::SQS::Queue": ("QueueName", lambda name: sqs._queue_name_to_url.get(name, "")),
    "AWS::SSM::Parameter": ("Name", str),
    "AWS::StepFunctions::StateMachine": (
        "StateMachineName",
        lambda name: _arn("states", f"stateMachine:{name}"),
    ),
}


async def create(stack_name: str, resource: Json, properties: Json) -> None:
    kind = resource["ResourceType"]
    _require_free_name(kind, {}, properties)
    _require_code(kind, {}, properties)
    if inert.is_inert(kind):
        inert.create(resource, properties)
        return
    resource["_name_seed"] = uuid.uuid4().hex  # AWS never generates the same name twice
    arguments = (kind, resource["LogicalResourceId"], properties, stack_name)
    await _handle(resource, partial(provisioners._provision_resource, *arguments))


async def update(stack_name: str, resource: Json, old: Json, new: Json) -> list[Deletion]:
    """Updates a resource. If that replaces it, the old one stays until the caller deletes it.

    It returns any deletions that the handler supplies where the physical id is not enough.
    """
    kind, physical_id = resource["ResourceType"], resource["PhysicalResourceId"]
    _check_update(kind, physical_id, old, new)
    if inert.is_inert(kind):
        inert.update(resource, old, new)
        return []
    if _needs_new_resource(kind, old, new):
        await create(stack_name, resource, new)
        return []
    arguments = (kind, physical_id, old, new, stack_name, resource["LogicalResourceId"])
    held: list[tuple[Any, Any, Any]] = []
    token = provisioners._DEFERRED_PREDECESSOR_DELETES.set(held)
    try:
        handler = partial(provisioners._update_resource, *arguments, resource["Attributes"])
        await _handle(resource, handler)
    finally:
        provisioners._DEFERRED_PREDECESSOR_DELETES.reset(token)
    return [partial(function, *given, **named) for function, given, named in held]


async def delete(stack_name: str, resource: Json) -> None:
    kind, physical_id = resource["ResourceType"], resource["PhysicalResourceId"]
    _check_delete(kind, physical_id)
    arguments = (physical_id, resource["Properties"], stack_name, resource["LogicalResourceId"])
    handler = provisioners._RESOURCE_HANDLERS.get(kind, {})
    if inert.is_inert(kind):
        inert.delete(resource)
    elif stacks._runs_on_worker_thread(kind):
        await run_reentrant(provisioners._delete_resource, kind, *arguments)
    elif "delete" in handler and not handler.get("delete_with_logical_id"):
        await maybe_await(handler["delete"](physical_id, resource["Properties"]))
    else:
        provisioners._delete_resource(kind, *arguments)


async def _handle(resource: Json, handler: Callable[[], Any]) -> None:
    def run() -> tuple[Any, str]:
        provisioners._NAME_SEED.set(resource.get("_name_seed", ""))
        return handler(), provisioners._NAME_SEED.get()

    # A custom resource blocks until its function has called back.
    blocks = stacks._runs_on_worker_thread(resource["ResourceType"])
    reply, resource["_name_seed"] = await run_reentrant(run) if blocks else run()
    resource["PhysicalResourceId"], resource["Attributes"] = await maybe_await(reply)


def _check_update(kind: str, physical_id: str, old: Json, new: Json) -> None:
    if _needs_new_resource(kind, old, new) and (name := _kept_name(kind, old, new)):
        raise ValueError(
            "CloudFormation cannot update a stack when a custom-named resource requires "
            f"replacing. Rename {name} and update the stack again."
        )
    if not replaces(kind, old, new) and _exists(kind, physical_id, old) is False:
        raise _handler_error(kind, physical_id, "was not found", "NotFound")
    _require_free_name(kind, old, new)
    _require_code(kind, old, new)


def _check_delete(kind: str, physical_id: str) -> None:
    table = dynamodb._tables.get(physical_id, {}) if kind == TABLE else {}
    if table.get("DeletionProtectionEnabled") in (True, "true"):
        raise ValueError(
            "Resource cannot be deleted as it is currently protected against deletion. "
            "Disable deletion protection first."
        )
    if kind == "AWS::S3::Bucket" and s3._buckets.get(physical_id, {}).get("objects"):
        raise ValueError("The bucket you tried to delete is not empty")


def replaces(kind: str, old: Json, new: Json) -> bool:
    return _needs_new_resource(kind, old, new) or provisioners._replacing_change(kind, old, new)


def _needs_new_resource(kind: str, old: Json, new: Json) -> bool:
    """Returns whether a change is a replacement that ministack's handler cannot be left to make.

    It would empty a table and keep its name, or move a rule, and no rollback could undo that.
    """
    if inert.is_inert(kind):
        return inert.replaces(kind, old, new)
    if kind == event_rules.RULE:
        return event_rules.changes_bus(old, new)
    return kind == TABLE and (
        any(old.get(name) != new.get(name) for name in ("KeySchema", "LocalSecondaryIndexes"))
        or provisioners._requires_replacement_dynamodb(old, new)
    )


def _kept_name(kind: str, old: Json, new: Json) -> str | None:
    kept = inert.kept_name if inert.is_inert(kind) else provisioners._kept_custom_name
    return kept(kind, old, new)


def _exists(kind: str, physical_id: str, properties: Json) -> bool | None:
    if kind == "AWS::Events::EventBus":
        return physical_id in eventbridge._event_buses
    if kind not in drift._DRIFT_READERS:
        return None
    return drift._DRIFT_READERS[kind][0](physical_id, properties) is not None


def taken_name(kind: str, properties: Json) -> str | None:
    """Returns the name that the properties give, if a resource already has it."""
    if inert.is_inert(kind):
        return inert.taken_name(kind, properties)
    key, physical_id = NAME_PROPERTIES.get(kind, ("", str))
    name = properties.get(key)
    return name if name and _exists(kind, physical_id(name), properties) else None


def _require_free_name(kind: str, old: Json, new: Json) -> None:
    name = taken_name(kind, new)
    if name and name != taken_name(kind, old):
        raise _handler_error(kind, name, "already exists", "AlreadyExists")


def _require_code(kind: str, old: Json, new: Json) -> None:
    key = CODE_PROPERTIES.get(kind, "")
    code = new.get(key) or {}
    if "S3Key" not in code or code == old.get(key):
        return
    try:
        storage.read(code["S3Bucket"], code["S3Key"], code.get("S3ObjectVersion"), get_region())
    except ApiError as error:
        raise ValueError(
            'Resource handler returned message: "Error occurred while GetObject. '
            f'S3 Error Code: {error.code}. S3 Error Message: {error.message}" '
            "(HandlerErrorCode: InvalidRequest)"
        ) from error


def _arn(service: str, resource: str) -> str:
    return f"arn:aws:{service}:{get_region()}:{get_account_id()}:{resource}"


def _handler_error(kind: str, identifier: str, what: str, code: str) -> ValueError:
    return ValueError(
        f"Resource handler returned message: \"Resource of type '{kind}' "
        f"with identifier '{identifier}' {what}.\" (HandlerErrorCode: {code})"
    )


# A function that reads a resource's live properties, and the names of those that it reads.
DriftReader = tuple[Callable[[str, Json], Json | None], set[str]]


def extend_reader(
    names: set[str], more: Callable[[str, Json], Json], original: DriftReader
) -> DriftReader:
    """Returns a drift reader that also reads the named properties."""
    read, known = original

    def read_more(physical_id: str, properties: Json) -> Json | None:
        found = read(physical_id, properties)
        return None if found is None else found | more(physical_id, properties)

    return read_more, known | names


def wrap_reader(ours: Callable[..., Json | None], original: DriftReader) -> DriftReader:
    return partial(ours, original[0]), original[1]


def function_layers(name: str, properties: Json) -> Json:
    layers = lambda_svc._functions[name]["config"].get("Layers", ())
    return {"Layers": [layer["Arn"] for layer in layers]}


def is_checked(resource: Json) -> bool:
    return bool(drift.supports_drift(resource["ResourceType"]))


def live_properties(stack: LiveStack, resource: Json) -> Json | None:
    """Returns the drifted properties, with None for a missing one, or None if it was deleted."""
    if not is_checked(resource):
        return {}
    found = drift.detect_resource_drift(stack.record, "", resource, "")
    if found["StackResourceDriftStatus"] == "DELETED":
        return None
    names = {entry["PropertyPath"].split("/")[1] for entry in found.get("PropertyDifferences", ())}
    return {name: json.loads(found["ActualProperties"]).get(name) for name in sorted(names)}
