"""Creates alarms, and keeps their states in step with their metrics."""

import asyncio
import contextvars
import json
import logging
import time
from typing import Any

from ministack.core.responses import request_scope
from ministack.services import cloudwatch
from ministack.services.cloudformation import provisioners

from tenantry.emulator.server import Json, Original
from tenantry.emulator.server.cloudwatch.evaluation import MetricAlarm

EVALUATION_SECONDS = 10  # for an alarm's actions. A call that reads alarms evaluates them first.
SET_STATE_SECONDS = 60  # on AWS, the next evaluation ends a state from SetAlarmState
EVALUATED_REASONS = ("Unchecked:", "Threshold Crossed:", "Insufficient Data:")
# The properties that stand in for a single metric and its threshold.
ALTERNATIVES = ("Metrics", "ThresholdMetricId", "EvaluationCriteria")
SINGLE_METRIC = ("Namespace", "MetricName", "Statistic", "Period", "Dimensions")


def evaluate_periodically() -> None:
    loop = asyncio.get_running_loop()
    loop.call_later(EVALUATION_SECONDS, evaluate_periodically, context=contextvars.Context())
    for (account, region, _), alarm in list(cloudwatch._alarms.all_items()):
        try:
            with request_scope(account, region):
                evaluate(alarm)
        except Exception:
            logging.exception("%s could not be evaluated", alarm["AlarmArn"])


def evaluate_first(describe: Original, *request: Any) -> Any:
    cloudwatch._evaluate_all_alarms()
    return describe(*request)


def evaluate(alarm: Json) -> None:
    metrics, now = MetricAlarm(alarm), time.time()
    verdict = None if metrics.obstacle() else metrics.verdict(now)
    if verdict is None or verdict[0] == alarm["StateValue"]:
        return
    (new, reason), old, since = verdict, alarm["StateValue"], alarm["StateUpdatedTimestamp"]
    if not alarm["StateReason"].startswith(EVALUATED_REASONS):
        # A state that someone set lasts until there is newer data, so that a rollout can see it.
        is_due = new == "ALARM" or now - since >= SET_STATE_SECONDS
        if not (is_due and metrics.has_data_since(since)):
            return
    alarm |= {"StateValue": new, "StateReason": reason, "StateUpdatedTimestamp": now}
    cloudwatch._record_history(alarm["AlarmName"], old, new, reason)
    cloudwatch._dispatch_alarm_actions(alarm, old, new, reason)
    cloudwatch._evaluate_parent_alarms(alarm)


def set_state(original: Original, query: Json, document: Json, *protocol: bool) -> Any:
    """Times the change exactly, to tell which data is newer. ministack rounds down."""
    response = original(query, document, *protocol)
    if alarm := cloudwatch._alarms.get(document.get("AlarmName")):
        alarm["StateUpdatedTimestamp"] = time.time()
    return response


def put_alarm(original: Original, query: Json, document: Json, *protocol: bool) -> Any:
    """Handles PutMetricAlarm, and keeps the metric math that ministack drops."""
    try:
        MetricAlarm(document).obstacle()
    except ValueError as error:
        is_cbor, is_json = protocol
        return cloudwatch._error("ValidationError", str(error), 400, is_json, is_cbor)
    response = original(query, document, *protocol)
    if response[0] == 200 and document:
        _add_alternatives(cloudwatch._alarms[document["AlarmName"]], document)
    return response


def from_template(original: Original, name: str, properties: Json) -> Json:
    """Makes the record of an AWS::CloudWatch::Alarm. ministack demands a single metric."""
    if properties.get("Metrics") and (mixed := sorted(properties.keys() & set(SINGLE_METRIC))):
        raise ValueError(f"Metrics cannot be set together with {', '.join(mixed)}.")
    MetricAlarm(properties).obstacle()
    single = {key: value for key, value in properties.items() if key not in ALTERNATIVES}
    if single != properties:
        single |= {"Namespace": "-", "MetricName": "-"}
    if properties.keys() & {"ThresholdMetricId", "EvaluationCriteria"}:
        single = {"Threshold": 0, "ComparisonOperator": "-"} | single
    return _add_alternatives(original(name, single), properties)


def _add_alternatives(alarm: Json, given: Json) -> Json:
    if alternatives := {key: given[key] for key in ALTERNATIVES if given.get(key)}:
        for key in SINGLE_METRIC:
            del alarm[key]
        alarm |= alternatives
    return alarm


def _put_composite(logical_id: str, properties: Json, stack: str) -> tuple[str, Json]:
    name = properties.get("AlarmName") or provisioners._physical_name(stack, logical_id)
    enabled = provisioners._cfn_bool(properties.get("ActionsEnabled", True))
    request = properties | {"AlarmName": name, "ActionsEnabled": enabled}
    _require_success(cloudwatch._put_composite_alarm({}, request, False, True))
    return name, {"Arn": cloudwatch._composite_alarms[name]["AlarmArn"]}


def _delete_composite(name: str, properties: Json) -> None:
    _require_success(cloudwatch._delete_alarms({}, {"AlarmNames": [name]}, False, True))


def _require_success(response: tuple[int, Json, bytes]) -> None:
    if response[0] != 200:
        raise ValueError(json.loads(response[2])["message"])


# With no handler for an update, ministack creates it again under the same name.
HANDLERS = {
    "AWS::CloudWatch::CompositeAlarm": {"create": _put_composite, "delete": _delete_composite}
}
