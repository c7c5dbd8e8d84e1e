"""Serves ministack's application and the control endpoint, and saves the state on stopping."""

import asyncio
import json
import logging
import os
import resource
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

from hypercorn.asyncio import serve as hypercorn_serve
from hypercorn.config import Config
from ministack import app as ministack
from ministack.core import persistence

from tenantry.emulator.server import (
    Json,
    Original,
    control,
    functions,
    maybe_await,
    organizations,
    state_folder,
)
from tenantry.emulator.server.cloudwatch import alarms, lambda_metrics
from tenantry.emulator.server.codebuild import api as codebuild
from tenantry.emulator.server.codepipeline import engine as codepipeline
from tenantry.emulator.server.stack_sets import host
from tenantry.emulator.server.stacks import actions, inert
from tenantry.model import formats

Receive = Callable[[], Awaitable[Json]]
Send = Callable[[Json], Awaitable[None]]

# By the name of the file that ministack keeps each in.
SAVED = {
    "tenantry-codebuild": codebuild.state,
    "tenantry-codepipeline": codepipeline.state,
    "tenantry-inert": inert.state,
}
SAVED_STACK_SETS = "tenantry-stacksets"


def serve(listener: int) -> None:
    with suppress(ValueError, OSError):
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    config = Config()
    config.bind = [f"fd://{listener}"]
    config.backlog = 1024
    config.loglevel = "WARNING"
    config.keep_alive_timeout = 600
    config.graceful_timeout = 0  # idle clients would hold up every stop
    config.startup_timeout = config.shutdown_timeout = 600
    asyncio.run(_serve(config))


async def _serve(config: Config) -> None:
    stopping = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)

    async def until_stopped() -> None:
        while not stopping.is_set():
            with suppress(TimeoutError):
                await asyncio.wait_for(stopping.wait(), control.WATCH_SECONDS)
            if not (state_folder() / "server.json").exists():
                # Its folder was deleted, so no command could find this server to stop it.
                await _stop_work()
                _end_with_children()
        await _stop_work()  # while we still answer: a stack may be waiting for a function
        logging.getLogger("asyncio").disabled = True  # it would log each idle connection

    await hypercorn_serve(_application, config, shutdown_trigger=until_stopped)  # type: ignore[arg-type]


async def _application(scope: Json, receive: Receive, send: Send) -> None:
    if scope["type"] == "lifespan":
        await _lifespan(scope, receive, send)
    elif scope["type"] == "http" and _from_a_web_page(scope):
        await _reply(send, 403, {"message": "The embedded AWS refuses requests from web pages."})
    elif scope["type"] == "http" and scope["path"].startswith(control.PREFIX):
        body = await ministack._read_request_body(receive, "POST", {})
        await _reply(send, *await control.handle(scope["path"], body))
    else:
        await ministack.app(scope, receive, send)


async def _reply(send: Send, status: int, document: Any) -> None:
    headers = {"Content-Type": "application/json"}
    await ministack._send_response(send, status, headers, json.dumps(document))


def _from_a_web_page(scope: Json) -> bool:
    """Returns whether a web page sent the request to anything but a tenant's API.

    Such requests are refused, or any site that the user visits could run code here.
    """
    headers = dict(scope["headers"])
    name = headers.get(b"host", b"").decode("latin-1")
    return b"origin" in headers and not ministack._parse_execute_api_url(name, scope["path"])


async def _lifespan(scope: Json, receive: Receive, send: Send) -> None:
    async def after_ministack(message: Json) -> None:
        if message["type"] == "lifespan.shutdown.complete":
            _save()  # straight after ministack's own state, so that the two agree
            _end_with_children()
        try:
            _start()
        except Exception as error:
            message = {"type": "lifespan.startup.failed", "message": repr(error)}
        await send(message)

    await ministack.app(scope, receive, after_ministack)


def load_state(original: Original, name: str) -> Any:
    """Reads one file of saved state, and ends the server if the file cannot be read."""
    path = state_folder() / "state" / f"{name}.json"
    state = original(name)
    if state is None and path.exists():
        print(f"{path} is damaged, or a newer Tenantry wrote it.", flush=True)
        os._exit(1)
    return state


def _start() -> None:
    """Restores our state after ministack's, and resumes work before the first request."""
    for name, state in SAVED.items():
        if text := persistence.load_state(name):
            vars(state).update(vars(formats.loads(type(state), text)))
    functions.link_runtime_packages()
    lambda_metrics.start()
    alarms.evaluate_periodically()
    host.start(persistence.load_state(SAVED_STACK_SETS))
    organizations.start()
    codepipeline.resume()


async def _stop_work() -> None:
    """Finishes or ends all work, so that the state can be saved."""
    for stop in (
        host.driver.drain,
        codepipeline.lock.acquire,  # never released, so no action starts or ends
        codebuild.stop_all,  # each build has a process group of its own
        actions.finish_operations,
        partial(functions.keep_idle_workers, 0),
    ):
        try:
            await maybe_await(stop())
        except Exception:  # the state must be saved all the same
            logging.exception("The server could not stop some of its work")


def _save() -> None:
    dumps = {name: partial(formats.dumps, state) for name, state in SAVED.items()}
    persistence.save_all({**dumps, SAVED_STACK_SETS: host.dump})


def _end_with_children() -> None:
    """Kills the server's process group, which holds the functions' workers too."""
    if os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)
