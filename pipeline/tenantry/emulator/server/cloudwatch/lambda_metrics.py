"""Records Lambda's metrics for every invocation, whatever made it."""

import asyncio
import time
from typing import Any

from ministack.services import cloudwatch

from tenantry.emulator.server import Json, Original

NAMESPACE = "AWS/Lambda"
UNITS = {
    "Invocations": "Count",
    "Errors": "Count",
    "Throttles": "Count",
    "Duration": "Milliseconds",
}

_loop: asyncio.AbstractEventLoop


def start() -> None:
    global _loop
    _loop = asyncio.get_running_loop()


def execute(original: Original, function: Json, config: Json, *request: Any) -> Any:
    started = time.monotonic()
    result = original(function, config, *request)
    duration = 1000 * (time.monotonic() - started)
    _record(config, Invocations=1, Errors=bool(result.get("error")), Throttles=0, Duration=duration)
    return result


def acquire_slot(original: Original, function: Json, config: Json) -> Any:
    slot, limit = original(function, config)
    if slot is None:  # a throttled call is neither an invocation nor an error
        _record(config, Throttles=1)
    return slot, limit


def with_alias(original: Original, function: Json | None, qualifier: str | None) -> Any:
    """Resolves a qualifier, and keeps an alias in the ARN, where `_record` finds it."""
    version, config = original(function, qualifier)
    if function and version and qualifier in function.get("aliases", {}):
        config = config | {"FunctionArn": f"{function['config']['FunctionArn']}:{qualifier}"}
        version = version | {"config": config}
    return version, config


class _Dimensions(dict[str, str]):
    """Is true even when empty, or ministack would add up the metric over all its dimensions."""

    def __bool__(self) -> bool:
        return True


def exact_dimensions(original: Original, listed: list[Json]) -> dict[str, str]:
    return _Dimensions(original(listed))


def _record(config: Json, **values: float) -> None:
    function = {"FunctionName": config["FunctionName"]}
    resource = config["FunctionArn"].partition(":function:")[2].removesuffix(":$LATEST")
    groups = [{}, function, function | {"Resource": resource}]
    if resource.partition(":")[2] not in ("", config.get("Version")):  # through an alias
        groups.append(groups[-1] | {"ExecutedVersion": config.get("Version", "$LATEST")})

    def store() -> None:
        for name, value in values.items():
            for dimensions in groups:
                cloudwatch.record_metric(NAMESPACE, name, value, UNITS[name], dimensions)

    # A function runs in a thread, and ministack reads its metrics on the loop without a lock.
    _loop.call_soon_threadsafe(store)
