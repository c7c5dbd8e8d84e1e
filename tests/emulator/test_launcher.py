"""The server's life, and what it keeps away from."""

import json
import operator
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection

import pytest
from tenantry.emulator import launcher
from tenantry.emulator.connect import sealed_session
from tenantry.errors import TenantryError

from tests.embedded import ACCOUNT, REGION, embedded
from tests.emulator.stack_support import Stack, eventually, function, template
from tests.support import tenantry, write

FLEET = {
    "pipeline/fleet.yaml": f"name: insight\nregions: [{REGION}]\n",
    "tenant_params/acme.yaml": 'account: "200000000001"\n',
}
REPORTS_ITSELF = """
import operator
import os
import shutil
def handler(event, context):
    return {"pid": os.getpid(), "env": dict(os.environ)}
"""


@contextmanager
def untouched_decoy(host="127.0.0.1"):
    """Yields the address of a listener, and fails if anything connects to it."""
    with socket.create_server((host, 0)) as decoy:
        yield f"{host}:{decoy.getsockname()[1]}"
        decoy.setblocking(False)
        with pytest.raises(BlockingIOError):
            decoy.accept()


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def test_state_and_port_outlive_a_stop_but_no_process_or_secret_does(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "of-the-user")
    monkeypatch.setenv("GITHUB_TOKEN", "of-the-user")
    monkeypatch.setenv("UV_CONCURRENT_BUILDS", "1")
    with embedded(tmp_path) as aws:
        stack = Stack(aws.client("cloudformation")).create(
            template({"F": function(REPORTS_ITSELF)})
        )
        name, first = stack.ids["F"], aws.server
        worker = json.load(aws.client("lambda").invoke(FunctionName=name)["Payload"])
        assert "of-the-user" not in str(worker["env"])
        assert worker["env"]["UV_CONCURRENT_BUILDS"] == "1"
        assert worker["env"]["AWS_SHARED_CREDENTIALS_FILE"] == os.devnull

        aws.restart()
        assert not is_alive(first.pid)
        assert not is_alive(worker["pid"])
        assert aws.server.port == first.port
        assert stack.ids == {"F": name}

        os.kill(aws.server.pid, signal.SIGKILL)
        os.waitpid(aws.server.pid, 0)
        assert launcher.find(tmp_path) is None
        with socket.create_server(("127.0.0.1", first.port)), ThreadPoolExecutor() as pool:
            started = set(pool.map(launcher.start, [tmp_path] * 3))
        assert len(started) == 1
        assert started.pop().port != first.port


def test_a_recorded_pid_that_another_program_has_is_left_alone(tmp_path):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        record = json.dumps({"pid": other.pid, "port": 9})
        write(tmp_path / ".tenantry/local", {"server.json": record, "alive.lock": ""})
        assert tenantry(write(tmp_path, FLEET), "local", "down", "--json").json == {"env": {}}
        refused = tenantry(tmp_path, "--local", "status", expect=1)
        assert "tenantry local up" in refused.err
        assert other.poll() is None
        other.communicate(b"\n")


def test_a_server_whose_folder_is_deleted_ends_by_itself(tmp_path):
    server = launcher.start(tmp_path)
    shutil.rmtree(tmp_path / ".tenantry")
    assert not eventually(lambda: os.waitpid(server.pid, os.WNOHANG) == (0, 0), operator.not_)
    assert not (tmp_path / ".tenantry").exists()


def test_damaged_state_is_reported_and_kept(tmp_path):
    damaged = {"state/tenantry-stacksets.json": "{ half"}
    write(tmp_path / ".tenantry/local", damaged)
    try:
        with pytest.raises(TenantryError, match=r"did not start.*damaged"):
            launcher.start(tmp_path)
    finally:
        launcher.stop(tmp_path)
    assert (tmp_path / ".tenantry/local/state/tenantry-stacksets.json").read_text() == "{ half"


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with embedded(write(tmp_path_factory.mktemp("sealed"), FLEET)) as server:
        yield server


def test_local_commands_ignore_the_users_aws_settings_and_proxies(aws):
    with untouched_decoy() as decoy:
        url = f"http://{decoy}"
        config = write(aws.root, {"config": f"[profile real]\nendpoint_url = {url}\n"}) / "config"
        env = dict.fromkeys(
            [
                *("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL_DYNAMODB"),
                *("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_EC2_METADATA_SERVICE_ENDPOINT"),
                *("HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY"),
            ],
            url,
        )
        env |= {"NO_PROXY": "", "no_proxy": "", "AWS_USE_FIPS_ENDPOINT": "true"}
        env |= {"AWS_CONFIG_FILE": str(config), "AWS_ACCESS_KEY_ID": "999999999999"}
        for profile in ("real", "missing"):
            ran = tenantry(
                *(aws.root, "local", "invoke", "acme", "a.B"),
                env=env | {"AWS_PROFILE": profile},
                expect=1,
            )
            assert "ResourceNotFoundException" in ran.err or "local up" in ran.err

        session = sealed_session(aws.endpoint, ACCOUNT)
        with pytest.raises(TenantryError, match="nothing is sent"):
            session.client("sts", REGION, endpoint_url=url).get_caller_identity()


@pytest.mark.skipif(sys.platform != "linux", reason="needs a second loopback address")
def test_the_server_connects_to_no_address_but_its_own(aws):
    log = launcher.state_folder(aws.root) / "server.log"
    with untouched_decoy("127.0.0.2") as decoy:
        topic = aws.client("sns").create_topic(Name="out")["TopicArn"]
        aws.client("sns").subscribe(TopicArn=topic, Protocol="http", Endpoint=f"http://{decoy}/")
        eventually(log.read_text, lambda text: "does not connect to 127.0.0.2" in text)


def test_web_pages_and_unknown_switches_are_refused(aws):
    connection = HTTPConnection("127.0.0.1", aws.server.port)
    connection.request("GET", "/2015-03-31/functions", headers={"Origin": "https://example.com"})
    assert connection.getresponse().status == 403
    with pytest.raises(TenantryError, match="no switch nonsense"):
        aws.control("switches", nonsense=True)
