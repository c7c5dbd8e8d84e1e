"""Runs Lambda functions as local processes, as close to Lambda as they can be."""

import importlib.util
import json
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from ministack.core import lambda_runtime
from ministack.core.responses import json_response
from ministack.services import lambda_svc

from tenantry.emulator.server import Json, Original, state_folder
from tenantry.emulator.server.stacks.protocol import as_text, map_scalars
from tenantry.emulator.server.switches import switches

MAX_IDLE_WORKERS = 12  # each is a process, and ministack keeps one for every function ever called
# What Lambda's Python runtime provides beside the standard library.
RUNTIME_PACKAGES = ("boto3", "botocore", "s3transfer", "jmespath", "dateutil", "urllib3", "six")

# Ministack's worker calls this function just before it imports the handler.
SET_PATH = """
_count_invocations = _ms_install_invoke_depth

def _ms_install_invoke_depth():
    layers = os.environ.get("_LAMBDA_LAYERS_DIRS", "").split(os.pathsep)
    version = "python%d.%d" % sys.version_info[:2]
    sys.path[:] = [os.environ["LAMBDA_TASK_ROOT"]] + [
        os.path.join(layer, "python", *below)
        for below in (("lib", {runtime!r}, "site-packages"), ())
        for layer in reversed(layers) if layer
    ] + [{provided!r}] + [
        entry for entry in sys.path
        if entry.startswith(os.path.dirname(os.__file__)) and not entry.endswith("-packages")
    ]
    _count_invocations()

run()
"""


def detect_runtime(original: Original, runtime: str) -> tuple[str, str]:
    """Returns a worker's program and script. A Python worker sees only what Lambda provides."""
    program, script = original(runtime)
    if not runtime.startswith("python"):
        return program, script
    provided = str(state_folder() / "runtime")
    script = script.removesuffix("run()\n") + SET_PATH.format(runtime=runtime, provided=provided)
    return _python(runtime), script


@cache
def _python(runtime: str) -> str:
    """Returns the runtime's own Python if this machine has it, because native wheels need it."""
    program = shutil.which(runtime)
    if program is None or runtime == "python{}.{}".format(*sys.version_info):
        return sys.executable
    # A version manager's shim can be on PATH without the version behind it.
    ask = [program, "-c", "import sys; print(sys.executable)"]
    answer = subprocess.run(ask, capture_output=True, text=True, check=False)
    return answer.stdout.strip() if answer.returncode == 0 else sys.executable


def link_runtime_packages() -> None:
    folder = state_folder() / "runtime"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    for package in filter(None, map(importlib.util.find_spec, RUNTIME_PACKAGES)):
        origin = Path(str(package.origin))
        source = origin.parent if package.submodule_search_locations else origin
        (folder / source.name).symlink_to(source)


def acquire_worker(original: Original, name: str, config: Json, code: bytes, **options: Any) -> Any:
    """Leases a worker that has this code and configuration.

    A call that began just before an update starts its worker after that has ended the old ones.
    """
    wanted = (config.get("RevisionId"), code)
    while True:
        worker, how = original(name, config, code, **options)
        if worker is None or vars(worker).setdefault("started_with", wanted) == wanted:
            keep_idle_workers(MAX_IDLE_WORKERS)
            return worker, how
        with lambda_runtime._lock:
            for pool in lambda_runtime._workers.values():
                pool[:] = [each for each in pool if each is not worker]
        lambda_runtime.kill_workers([worker])


def keep_idle_workers(most: int) -> None:
    with lambda_runtime._lock:
        pools = lambda_runtime._workers.values()
        idle = [(worker, pool) for pool in pools for worker in pool if not worker.in_use]
        surplus = sorted(idle, key=lambda entry: -entry[0].last_used)[most:]
        for worker, pool in surplus:
            pool.remove(worker)
    lambda_runtime.kill_workers([worker for worker, _ in surplus])


def invalidate_worker(
    original: Original, name: str, qualifier: str | None = None, **scope: str
) -> None:
    """Ends a function's workers, in the caller's account and region only."""
    here = {"account": lambda_svc.get_account_id(), "region": lambda_svc.get_region()}
    original(name, qualifier, **here | scope)


def activate(name: str, delay: float) -> None:
    """Makes a function and its versions active at once, without the delay."""
    function = lambda_svc._functions[name]
    for version in (function, *function["versions"].values()):
        version["config"] |= {"State": "Active", "LastUpdateStatus": "Successful"}
        version["config"] |= {"StateReason": "", "StateReasonCode": ""}


def refuse_containers(function: Any, *request: Any) -> Json:
    message = "The embedded AWS runs only Python, Node.js and custom runtimes, from zips."
    return {"body": {"errorType": "Runtime.Unsupported", "errorMessage": message}, "error": True}


def create_function(original: Original, name: str, new: Json, *rest: Any) -> Any:
    return original(name, _text_variables(new), *rest)


def update_function(original: Original, name: str, old: Any, new: Json, *rest: Any) -> Any:
    return original(name, old, _text_variables(new), *rest)


def _text_variables(properties: Json) -> Json:
    variables = properties.get("Environment", {}).get("Variables", {})
    return properties | {"Environment": {"Variables": map_scalars(as_text, variables)}}


def account_settings(original: Original) -> Any:
    settings = json.loads(original()[2])
    reserved = sum(int(each.get("concurrency") or 0) for each in lambda_svc._functions.values())
    settings["AccountLimit"] |= {
        "ConcurrentExecutions": switches.lambda_concurrency,
        "UnreservedConcurrentExecutions": max(switches.lambda_concurrency - reserved, 0),
    }
    return json_response(settings)
