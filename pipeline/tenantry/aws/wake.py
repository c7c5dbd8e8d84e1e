"""Starts the build that carries a parked rollout on, now or at a later time.

Both go through one event, whose rule passes nothing of it on. Whoever may call StartBuild, or
write the input of a schedule that does, could give the rollout's role another buildspec.
"""

from datetime import UTC, datetime

from tenantry.aws.session import Aws, AwsError
from tenantry.errors import TenantryError

WAKE = "wake"  # names the step, its rule and its schedule
SCHEDULE_ROLE = "wake-schedule"
DETAIL_TYPE = "Wake"
# The schedule repeats until a build sets or deletes it, so a lost or killed one is made up for.
REPEAT_MINUTES = 30
LEAD_SECONDS = 60  # a start that has passed by the time AWS sees it might be skipped


def wake_now(aws: Aws) -> None:
    entry = {"Source": aws.names.wake_source, "DetailType": DETAIL_TYPE, "Detail": "{}"}
    reply = aws.api("events").call("put_events", Entries=[entry])
    if reply["FailedEntryCount"]:  # the call itself succeeds
        reason = reply["Entries"][0].get("ErrorMessage", "")
        raise TenantryError(f"EventBridge did not take the wake-up. {reason}", "Try again.")


def wake_at(aws: Aws, at: float) -> None:
    """Sets the fleet's one schedule, in place of any earlier time."""
    names, api = aws.names, aws.api("scheduler")
    schedule = {
        "Name": names.project(WAKE),
        "StartDate": datetime.fromtimestamp(max(at, aws.clock.now() + LEAD_SECONDS), UTC),
        "ScheduleExpression": f"rate({REPEAT_MINUTES} minutes)",
        "FlexibleTimeWindow": {"Mode": "OFF"},
        "Target": {
            "Arn": names.event_bus_arn,
            "RoleArn": names.role_arn(SCHEDULE_ROLE),
            "EventBridgeParameters": {"Source": names.wake_source, "DetailType": DETAIL_TYPE},
            "Input": "{}",
        },
    }
    try:
        if api.call_or_none("update_schedule", ["ResourceNotFoundException"], **schedule) is None:
            api.call_or_none("create_schedule", ["ConflictException"], **schedule)
    except AwsError as error:
        if not (error.denied or error.code == "ValidationException"):
            raise
        raise TenantryError(
            f"The schedule that would carry the rollout on cannot be set. {error.message}",
            "Upgrade the pipeline, or run `tenantry bootstrap`. Then run `tenantry apply`.",
        ) from error


def postpone_wake(aws: Aws) -> None:
    """Sets the schedule so that it fires only if the caller dies, or did not get its turn."""
    wake_at(aws, aws.clock.now() + REPEAT_MINUTES * 60)


def cancel_wake(aws: Aws) -> None:
    missing = ["ResourceNotFoundException"]
    aws.api("scheduler").call_or_none("delete_schedule", missing, Name=aws.names.project(WAKE))
