"""Serves change sets that enter nested stacks, and change sets that revert drift."""

import asyncio
import json
import uuid
from collections.abc import Collection
from functools import partial
from typing import Any

from ministack.services import cloudformation
from ministack.services.cloudformation import changesets, engine, handlers, helpers, provisioners

from tenantry.emulator.server import Json
from tenantry.emulator.server.stacks import protocol
from tenantry.emulator.server.stacks.actions import require_same_types
from tenantry.emulator.server.stacks.apply import child_name
from tenantry.emulator.server.stacks.comparison import StackComparison, is_unknown
from tenantry.emulator.server.stacks.protocol import Handler, Query, Response, map_scalars
from tenantry.emulator.server.stacks.scope import (
    TemplateScope,
    child_parameters,
    evaluate_conditions,
    resolve_parameters,
)
from tenantry.emulator.server.stacks.stack import LiveStack
from tenantry.emulator.server.stacks.validation import NAME_CONFLICT, validation_events
from tenantry.emulator.server.switches import switches
from tenantry.emulator.stacksets.shapes import ApiError, invalid

NO_CHANGES = (
    "The submitted information didn't contain changes. "
    "Submit different information to create a change set."
)
UPDATABLE = (
    *("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE"),
    *("IMPORT_COMPLETE", "IMPORT_ROLLBACK_COMPLETE"),
)


def create_change_set(create: Handler, query: Query) -> Response:
    stack = LiveStack.find(protocol.argument(query, "StackName"))
    mode = protocol.argument(query, "DeploymentMode") or None
    if stack and protocol.argument(query, "ChangeSetType") in ("", "UPDATE"):
        _require_updatable(stack, mode)
    imports = protocol.argument(query, "ChangeSetType") == "IMPORT"
    if stack and imports and stack.root_id != stack.id:
        _require_updatable(stack, mode)
        if switches.refuse_import_into_nested_stacks:
            raise invalid(f"Stack [{stack.name}] is nested, and takes no IMPORT change set")
    response = create(query)
    if response[0] != 200:
        return response
    change_set = cloudformation._change_sets[protocol.text_in(response, "Id")]
    if change_set["ChangeSetType"] != "IMPORT" and not change_set["ImportExistingResources"]:
        nested = protocol.flag(query, "IncludeNestedStacks")
        change_set |= {"IncludeNestedStacks": nested, "DeploymentMode": mode}
        _compute(change_set, LiveStack.get(change_set["StackId"]))
    return response


def _require_updatable(stack: LiveStack, mode: str | None) -> None:
    if stack.status not in UPDATABLE:
        raise invalid(f"Stack:{stack.id} is in {stack.status} state and can not be updated.")
    if switches.refuse_change_sets_on_set_stacks and ":stack/StackSet-" in stack.root_id:
        raise invalid(f"Stack [{stack.name}] is managed by a stack set and takes no change set")
    if switches.refuse_revert_drift_on_nested_stacks and mode and stack.root_id != stack.id:
        raise invalid(f"DeploymentMode {mode} is not supported for nested stacks")


def _compute(change_set: Json, stack: LiveStack, unknown: Collection[str] = ()) -> None:
    template, parameters = change_set["_template"], change_set["_resolved_params"]
    if not change_set["_tags_given"]:
        change_set["Tags"] = stack.record["Tags"]
    change_set["_secrets"] = [
        parameter["Value"]
        for parameter in (*parameters.values(), *stack.record["_resolved_params"].values())
        if parameter["NoEcho"] and parameter["Value"]
    ]
    change_set["_events"] = []
    try:
        require_same_types(stack, template)
        conditions = evaluate_conditions(template, parameters)
        nested = partial(_create_nested, change_set, stack)
        comparison = StackComparison(
            stack,
            TemplateScope(stack.id, template, parameters, conditions, {}),
            unknown,
            retagged=provisioners._tag_map(change_set["Tags"]) != stack.tags,
            revert_drift=change_set["DeploymentMode"] == "REVERT_DRIFT",
            create_nested=nested if change_set["IncludeNestedStacks"] else None,
        )
        rows = comparison.rows()
        failure = "" if comparison.changes_anything() else NO_CHANGES
        change_set["_events"] = events = validation_events(stack.id, rows)
        if any(event["ValidationFailureMode"] == "FAIL" for event in events):
            failure = NAME_CONFLICT
    except Exception as error:
        rows, failure = [], error.message if isinstance(error, ApiError) else str(error)
    executable = not failure and "ParentChangeSetId" not in change_set
    change_set |= {
        "Changes": [] if failure else [{"ResourceChange": row} for row in rows],
        "Status": "FAILED" if failure else "CREATE_COMPLETE",
        "StatusReason": failure,
        "ExecutionStatus": "AVAILABLE" if executable else "UNAVAILABLE",
    }
    if change_set["DeploymentMode"]:
        drifted = any(row.get("ResourceDriftStatus") in ("MODIFIED", "DELETED") for row in rows)
        change_set["StackDriftStatus"] = "DRIFTED" if drifted else "IN_SYNC"


def _create_nested(
    parent: Json, stack: LiveStack, logical_id: str, optimistic: Json, pessimistic: Json
) -> tuple[str, bool]:
    child = dict(stack.children()).get(logical_id) or _placeholder_stack(stack, logical_id)
    body, template = _child_template(optimistic["TemplateURL"], parent["Capabilities"])
    values = _as_deployed(child_parameters(optimistic), stack.resources.get(logical_id, {}))
    declared = dict(template.get("Parameters", {}))
    for name in declared.keys() & {name for name in values if is_unknown(values[name])}:
        declared[name] = {
            "Type": declared[name]["Type"] if "List" in declared[name]["Type"] else "String"
        }
    given = [{"Key": name, "Value": value} for name, value in values.items()]
    tags = provisioners._tag_map(parent["Tags"]) | provisioners._tag_map(optimistic.get("Tags"))
    name = f"{parent['ChangeSetName']}-{logical_id}"[:128]
    change_set: Json = parent | {
        "ChangeSetId": f"{parent['ChangeSetId'].split('/')[0]}/{name}/{uuid.uuid4()}",
        "ChangeSetName": name,
        "ParentChangeSetId": parent["ChangeSetId"],
        "RootChangeSetId": parent.get("RootChangeSetId", parent["ChangeSetId"]),
        "StackId": child.id,
        "StackName": child.name,
        "Tags": [{"Key": key, "Value": value} for key, value in tags.items()],
        "_tags_given": True,
        "_template": template,
        "_template_body": body,
        "_resolved_params": resolve_parameters({"Parameters": declared}, given),
    }
    cloudformation._change_sets[change_set["ChangeSetId"]] = change_set
    _compute(
        change_set, child, [k for k, v in child_parameters(pessimistic).items() if is_unknown(v)]
    )
    if change_set["StatusReason"] not in ("", NO_CHANGES):
        raise ValueError(
            f"Nested change set {change_set['ChangeSetId']} was not successfully created: "
            f"Currently in FAILED. {change_set['StatusReason']}"
        )
    return change_set["ChangeSetId"], change_set["Status"] != "FAILED"


def _as_deployed(values: dict[str, str], nested: Json) -> dict[str, str]:
    """Gives each dynamic reference that has not changed the value that the child stack holds.

    A change set compares references as they are written, and reads no secret.
    """
    for reference, secret in nested.get("_dynamic", {}).items():
        values = {name: value.replace(reference, secret) for name, value in values.items()}
    return values


def _child_template(url: str, capabilities: list[str]) -> tuple[str, Json]:
    body = protocol.template_at(url)
    template = engine._parse_template(body)
    needed = handlers._required_iam_capabilities(template)
    if missing := handlers._missing_capabilities(capabilities, needed):
        raise ValueError(handlers._insufficient_capabilities_message(missing))
    return body, template


def _placeholder_stack(parent: LiveStack, logical_id: str) -> LiveStack:
    name = child_name(parent.name, logical_id)
    return LiveStack(
        {"StackId": f"{parent.id.split('/')[0]}/{name}/{uuid.uuid4()}", "StackName": name}
        | {"Tags": [], "Outputs": []}
        | {key: {} for key in ("_template", "_resolved_params", "_conditions", "_resources")}
    )


def _find(query: Query) -> Json | None:
    name, stack = (protocol.argument(query, k) for k in ("ChangeSetName", "StackName"))
    change_set: Json | None = changesets._find_change_set(name, stack)[1]
    return change_set


def describe_change_set(describe: Handler, query: Query) -> Response:
    change_set = _find(query)
    if change_set is None or "IncludeNestedStacks" not in change_set:
        return describe(query)
    size = switches.change_set_page_size
    page, more, error = helpers._page(change_set["Changes"], query, "DescribeChangeSet", size)
    if error:
        raise invalid("Invalid NextToken")
    rows = [change["ResourceChange"] for change in page]
    if protocol.flag(query, "IncludePropertyValues"):
        rows = [_with_values(row, change_set["_secrets"]) for row in rows]
    shown = {
        "Changes": [{"Type": "Resource", "ResourceChange": row} for row in rows],
        "NextToken": more.removeprefix("<NextToken>").removesuffix("</NextToken>") or None,
        "Parameters": [
            {"ParameterKey": name, "ParameterValue": "****" if p["NoEcho"] else p["Value"]}
            for name, p in change_set["_resolved_params"].items()
        ],
    }
    given = {key: value for key, value in change_set.items() if value != ""}
    return protocol.result("DescribeChangeSet", given | shown)


def describe_events(describe: Handler, query: Query) -> Response:
    change_set = _find(query) if protocol.argument(query, "ChangeSetName") else None
    if change_set is None:
        return describe(query)
    return protocol.result("DescribeEvents", {"OperationEvents": change_set.get("_events", [])})


def _with_values(row: Json, secrets: list[str]) -> Json:
    def masked(value: Any) -> Any:
        return map_scalars(lambda v: "****" if any(s in str(v) for s in secrets) else v, value)

    def context(key: str) -> str | None:
        return json.dumps({"Properties": masked(row[key])}) if key in row else None

    details = []
    for detail in row["Details"]:
        values = detail["Target"].get("_values", {})
        hidden = {k: masked(values[k]) for k in ("BeforeValue", "AfterValue", "Drift") if values}
        details.append(detail | {"Target": detail["Target"] | values | hidden})
    contexts = {"BeforeContext": context("_before"), "AfterContext": context("_after")}
    return row | contexts | {"Details": details}


def execute_change_set(execute: Handler, query: Query) -> Response:
    change_set = _find(query)
    stack = LiveStack.find(change_set["StackId"]) if change_set else None
    if stack and stack.status not in (*UPDATABLE, "REVIEW_IN_PROGRESS"):
        raise ApiError("InvalidChangeSetStatus", f"Stack:{stack.id} is in {stack.status} state")
    response = execute(query)
    if change_set and stack and response[0] == 200:
        stack.record["_revert_drift"] = change_set.get("DeploymentMode") == "REVERT_DRIFT"
        _delete_descendants(change_set)
    return response


def delete_change_set(delete: Handler, query: Query) -> Response:
    change_set = _find(query)
    if change_set:
        if change_set.get("RootChangeSetId") in cloudformation._change_sets:
            raise invalid("Nested change sets must be deleted from the root change set")
        _delete_descendants(change_set)
        if seconds := switches.change_set_deletion_seconds:
            change_set |= {"Status": "DELETE_IN_PROGRESS", "ExecutionStatus": "UNAVAILABLE"}
            by_id = {"ChangeSetName": [change_set["ChangeSetId"]]}
            asyncio.get_running_loop().call_later(seconds, delete, by_id)
            return protocol.result("DeleteChangeSet", {})
    return delete(query)


def _delete_descendants(root: Json) -> None:
    for key, change_set in cloudformation._change_sets.items():
        if change_set.get("RootChangeSetId") == root["ChangeSetId"]:
            del cloudformation._change_sets[key]
