#!/usr/bin/env python3
"""Time `tenantry dev` in the reference monorepo, from saving a file to the new code's answer.

The function is called again and again, from the moment of the save, until it returns the new value.
So the time includes a cold start, with its imports of boto3 and pydantic.
"""

import argparse
import json
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from make_fleet import make_fleet
from tenantry.emulator import launcher
from tenantry.emulator.connect import sealed_session

TENANTRY = [sys.executable, "-m", "tenantry"]
TIMEOUT_SECONDS = 60
TENANT = "t00000"  # premium, so it has all 20 services
# Each file, and the text in it that becomes the answer's new value.
EDITS = {
    "handler": ("services/svc03/src/handler_1.py", "value: int = 1", "value: int = {}"),
    "shared layer": ("shared_layers/common/common/replies.py", '"ok": True', '"ok": {}'),
}


def wait_until_idle(dev: subprocess.Popen) -> None:
    for line in dev.stdout:
        if "Watching for changes" in line:
            return
        if "Waiting for a change" in line:
            break
    raise SystemExit("tenantry dev failed.")


def caller(root: Path):
    """Returns a function that calls svc03.Fn1, and returns its answer as text."""
    command = [*TENANTRY, "local", "env", TENANT, "--json"]
    env = json.loads(subprocess.check_output(command, cwd=root))["env"]
    endpoint = env["AWS_ENDPOINT_URL"]
    session = sealed_session(endpoint, env["AWS_ACCESS_KEY_ID"])
    client = session.client("lambda", env["AWS_REGION"], endpoint_url=endpoint)
    [name] = [
        each["FunctionName"]
        for each in client.get_paginator("list_functions").paginate().search("Functions")
        if each["Handler"] == "handler_1.handle"
        and each["Environment"]["Variables"]["SERVICE"] == "svc03"
    ]
    return lambda: (
        client.invoke(FunctionName=name, Payload='{"pk": "a"}')["Payload"].read().decode()
    )


def invoker(root: Path):
    """Returns a function that does the same with `tenantry local invoke`."""
    command = [*TENANTRY, "local", "invoke", TENANT, "svc03.Fn1", "--payload", '{"pk": "a"}']
    return lambda: subprocess.check_output(command, cwd=root, text=True)


def measure(root: Path, dev: subprocess.Popen, runs: int, call) -> None:
    for kind, (file, old, new) in EDITS.items():
        original, seconds = (root / file).read_text(), []
        for _ in range(runs):
            call()
            value = str(time.time_ns())
            started = time.perf_counter()
            (root / file).write_text(original.replace(old, new.format(value)))
            while value not in call():
                if time.perf_counter() - started > TIMEOUT_SECONDS:
                    raise SystemExit(f"The edited {kind} never answered.")
                time.sleep(0.02)
            seconds.append(time.perf_counter() - started)
            wait_until_idle(dev)
        (root / file).write_text(original)
        wait_until_idle(dev)
        print(f"{kind}: median {statistics.median(seconds):.2f} s, slowest {max(seconds):.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as folder:
        make_fleet(root := Path(folder))
        started = time.perf_counter()
        dev = subprocess.Popen(
            [*TENANTRY, "dev", TENANT], cwd=root, stdout=subprocess.PIPE, text=True
        )
        try:
            wait_until_idle(dev)
            print(f"first start, with a cold build: {time.perf_counter() - started:.1f} s")
            for way, call in (("Lambda's API", caller(root)), ("local invoke", invoker(root))):
                print(f"Through {way}:")
                measure(root, dev, runs, call)
        finally:
            dev.send_signal(signal.SIGINT)
            dev.communicate()
            launcher.stop(root)


if __name__ == "__main__":
    main()
