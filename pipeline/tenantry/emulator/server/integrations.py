"""Lets state machines, EventBridge rules and schedules call our services, under their roles."""

import asyncio
import json
import logging
import threading
import time
from typing import Any

from botocore import xform_name
from botocore.exceptions import ClientError
from ministack.services import scheduler, stepfunctions

from tenantry.emulator.server import Json, Original
from tenantry.emulator.server.iam.authorizer import Denied
from tenantry.emulator.server.iam.sessions import service_session
from tenantry.emulator.server.switches import switches
from tenantry.errors import TenantryError

ERROR_PREFIXES = {"organizations": "Organizations", "cloudformation": "CloudFormation"}

_task = threading.local()  # each execution has a thread of its own


def sleep(seconds: float) -> None:
    time.sleep(seconds * switches.step_functions_wait_scale)


def execute_task(original: Original, state: Json, given: Any, execution: Any, context: Any) -> Any:
    _task.state, _task.machine = state, context["StateMachine"]["Id"]
    return original(state, given, execution, context)


def call_sdk(original: Original, resource: str, arguments: Json) -> Any:
    service, _, action = resource.partition(":aws-sdk:")[2].partition(":")
    if service not in ERROR_PREFIXES or not hasattr(_task, "state"):
        return original(resource, arguments)
    try:
        role = stepfunctions._state_machines[_task.machine]["roleArn"]
        session = service_session("states", role, "task")
        if credentials := _task.state.get("Credentials"):
            session = session.assume(credentials["RoleArn"], "task")
    except Denied as error:
        cause = f"The state machine's role is not authorized to assume the task's role. {error}"
        raise stepfunctions._ExecutionError("States.TaskFailed", cause) from error
    client = session.client(service, _task.machine.split(":")[3])
    try:
        reply = getattr(client, xform_name(action))(**arguments)
    except ClientError as error:
        code, message = error.response["Error"]["Code"], error.response["Error"]["Message"]
        name = f"{ERROR_PREFIXES[service]}.{code.removesuffix('Exception')}Exception"
        raise stepfunctions._ExecutionError(name, message) from error
    del reply["ResponseMetadata"]
    return json.loads(json.dumps(reply, default=lambda moment: moment.isoformat()))


def add_event(original: Original, execution: Json, kind: str, details: Any = None) -> Any:
    event = original(execution, kind, details)
    last = switches.step_functions_stop_after
    if kind.endswith("StateExited") and details["stateExitedEventDetails"]["name"] == last:
        stepfunctions._stop_execution({"executionArn": execution["executionArn"]})
    return event


def invoke_target(
    original: Original, target: Json, event: Json, rule: Json, view: Any = None
) -> None:
    if _is_ours(target):
        threading.Thread(target=_deliver, args=(target, rule["Arn"]), daemon=True).start()
    else:
        original(target, event, rule, view)


def _is_ours(target: Json) -> bool:
    is_run = target.get("Arn", "").split(":")[2:3] in (["codebuild"], ["codepipeline"])
    return is_run or "EventBridgeParameters" in target


def _deliver(target: Json, origin: str) -> None:
    try:
        _start(target, origin)
    except Exception as error:  # as on AWS, a failed delivery is only logged
        logging.warning("%s could not start %s: %s", origin, target["Arn"], error)


def _start(target: Json, origin: str) -> str:
    _, _, service, region, _, resource = target["Arn"].split(":", 5)
    session = service_session(origin.split(":")[2], target["RoleArn"], "delivery")
    client = session.client(service, region)
    if service == "codepipeline":
        return str(client.start_pipeline_execution(name=resource)["pipelineExecutionId"])
    if service == "events":
        entry = {"EventBusName": target["Arn"], "Detail": target.get("Input") or "{}"}
        sent = client.put_events(Entries=[entry | target["EventBridgeParameters"]])
        return str(sent["Entries"][0]["EventId"])
    overrides = json.loads(target.get("Input") or "{}") if ":events:" in origin else {}
    return str(client.start_build(**overrides, projectName=target["Arn"])["build"]["id"])


async def fire_schedules() -> dict[str, str]:
    """Fires every enabled schedule that has a target of ours now. Returns what each started."""
    started = {}
    for schedule in list(scheduler._schedules._data.values()):
        target = schedule["Target"]
        if schedule["State"] == "ENABLED" and _is_ours(target):
            try:
                started[schedule["Name"]] = await asyncio.to_thread(_start, target, schedule["Arn"])
            except Exception as error:
                raise TenantryError(f"{schedule['Name']} could not start: {error}") from error
    return started


def tick_schedules(original: Original) -> None:
    """Makes a schedule with a rate fire first at its StartDate, also after an update."""
    for key, schedule in list(scheduler._schedules._data.items()):
        start = scheduler._to_epoch(schedule.get("StartDate"))
        is_rate = schedule["ScheduleExpression"].startswith("rate(")
        if is_rate and start and scheduler._schedule_last_fired.get(key, 0) < start:
            scheduler._schedule_last_fired[key] = 0
    original()


def create_schedule(original: Original, logical_id: str, properties: Json, stack: str) -> Any:
    name, attributes = original(logical_id, properties, stack)
    target = properties.get("Target", {})
    is_rate = properties.get("ScheduleExpression", "").startswith("rate(")
    if is_rate and _is_ours(target) and switches.rate_schedule_fires_at_creation:
        threading.Thread(target=_deliver, args=(target, attributes["Arn"]), daemon=True).start()
    return name, attributes
