"""Serves `POST /_tenantry/<name>`, for what no AWS API offers, such as faults and switches."""

import asyncio
import json
import logging
import os
import signal
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from tenantry.emulator.server import Json, integrations, inventory, maybe_await, organizations
from tenantry.emulator.server.codepipeline import api as codepipeline
from tenantry.emulator.server.iam import authorizer
from tenantry.emulator.server.stack_sets import host
from tenantry.emulator.server.switches import switches
from tenantry.emulator.stacksets.switches import Switches
from tenantry.errors import TenantryError

PREFIX = "/_tenantry/"
WATCH_SECONDS = 2


def _set_switches(**values: Any) -> Json:
    of_server, of_model = asdict(switches), asdict(host.context.switches)
    known = of_server | of_model
    if unknown := sorted(values.keys() - known.keys()):
        raise TenantryError(f"There is no switch {unknown[0]}.", f"Use {', '.join(known)}.")
    known |= values
    vars(switches).update({name: known[name] for name in of_server})
    host.context.switches = Switches(**{name: known[name] for name in of_model})
    return known


def _stop_with(pid: int) -> None:
    """Stops the server once that process has ended, even if it was killed."""
    try:
        os.kill(pid, 0)
    except OSError:
        signal.raise_signal(signal.SIGTERM)
    else:
        asyncio.get_running_loop().call_later(WATCH_SECONDS, _stop_with, pid)


# A handler is plain or async. It gets the JSON body as arguments, and returns JSON.
ROUTES: dict[str, Callable[..., Any]] = {
    "ping": dict,
    "stop_with": _stop_with,
    "switches": _set_switches,
    "faults": host.set_faults,
    "accounts": organizations.create_accounts,
    "organization": organizations.adjust,
    "inert": inventory.list_inert,
    "iam/calls": authorizer.recorded_calls,
    "codepipeline/push": codepipeline.push,
    "scheduler/fire": integrations.fire_schedules,
}


async def handle(path: str, body: bytes) -> tuple[int, Any]:
    handler = ROUTES.get(path.removeprefix(PREFIX))
    if handler is None:
        return 404, {"error": f"There is no {path}.", "fix": f"Use {', '.join(ROUTES)}."}
    try:
        return 200, await maybe_await(handler(**json.loads(body or b"{}")))
    except TenantryError as error:
        return 400, {"error": error.message, "fix": error.fix}
    except Exception as error:
        logging.exception("%s failed", path)
        return 500, {"error": f"{path} failed: {error!r}", "fix": "Read server.log."}
