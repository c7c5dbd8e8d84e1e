"""One developer's session on the embedded AWS. The tests run in order, and build on each other."""

import json
import os
import re
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.dev.running import WAITING, WATCHING, Dev
from tests.embedded import embedded
from tests.emulator.stack_support import eventually
from tests.support import tenantry, write

FLEET = """
    name: shop
    regions: [eu-central-1]
    parameters:
      Greeting: {default: hello}
      Token: {default: "{{resolve:secretsmanager:token}}", no_echo: true}
    rollout:
      waves: [{name: canary}]
"""
TEMPLATE = """
    Transform: AWS::Serverless-2016-10-31
    Parameters:
      Greeting: {Type: String}
      Token: {Type: String, NoEcho: true}
    Globals:
      Function:
        Runtime: python3.13
        Timeout: 300
        LoggingConfig: {LogGroup: !Ref Logs}
        Environment:
          Variables: {GREETING: !Ref Greeting, TOKEN: !Ref Token}
    Resources:
      Logs: {Type: AWS::Logs::LogGroup}
      Table:
        Type: AWS::Serverless::SimpleTable
        Properties: {TableName: orders}
      Web:
        Type: AWS::Serverless::Function
        Properties:
          CodeUri: src
          Handler: app.web
          AutoPublishAlias: live
          FunctionUrlConfig: {AuthType: NONE}
          Events:
            Http: {Type: HttpApi, Properties: {Path: /hi, Method: GET}}
            Rest: {Type: Api, Properties: {Path: /hi, Method: GET}}
      Echo:
        Type: AWS::Serverless::Function
        Properties: {CodeUri: src, Handler: app.echo}
    Outputs:
      Table: {Value: !Ref Table}
"""
# Its name is taken, so it fails only when it is deployed.
FAILING = TEMPLATE.replace(
    "      Web:\n",
    """\
      Copy:
        Type: AWS::Serverless::SimpleTable
        DependsOn: [Table, Echo, Web]
        Properties: {TableName: !Ref Table}
      Web:
""",
)
HANDLER = """
    import json, logging, os, time
    from common import LAYER
    logging.getLogger().setLevel("INFO")

    def web(event, context):
        print("web was called")
        return {"statusCode": 200, "body": f"{os.environ['GREETING']} CODE {LAYER}"}

    def echo(event, context):
        logging.info("got an event")
        for line in event.get("print", ()):
            print(line)
        if "flag" in event:
            open(event["flag"], "w").close()
            while os.path.exists(event["flag"]):
                time.sleep(0.02)
            return "CODE"
        return event["id"]
"""
APP, ORDERS = "services/orders/src/app.py", "services/orders/template.yaml"
LAYER, SANDBOX = "shared_layers/common/common.py", "tenant_params/sandbox.yaml"
SETTINGS = "services/orders/service.yaml"


def code(version):
    return {APP: HANDLER.replace("CODE", version)}


class Session:
    def __init__(self, aws, cleanup):
        self.aws, self.root, self._cleanup = aws, aws.root, cleanup
        self.start()

    def start(self, *arguments):
        self.dev = self._cleanup.enter_context(Dev(self.root, *arguments))

    def save(self, files, until=WATCHING):
        with self.dev.paused():
            write(self.root, files)
        return self.dev.until(until)

    def answer(self, api="ServerlessHttpApi"):
        url = re.findall(rf"orders\.{api} +(\S+)", self.dev.text)[-1].rstrip("/")
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"{url}/hi", timeout=60) as response:
            return response.read().decode()

    def invoke(self, *arguments, function="Echo", **options):
        call = ("local", "invoke", "sandbox", f"orders.{function}")
        return tenantry(self.root, *call, *arguments, **options)

    def client(self, service):
        return self.aws.client(service, re.search(r"in account (\d+)", self.dev.text)[1])

    def rows(self):
        return self.client("dynamodb").scan(TableName="orders")["Items"]


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    files = {
        "pipeline/fleet.yaml": FLEET,
        "tenant_params/acme.yaml": 'account: "200000000001"\n',
        SANDBOX: 'account: "200000000002"\nwave: canary\n',
        SETTINGS: "layers: [common]\n",
        ORDERS: "Resources: [\n",
        LAYER: "LAYER = 'a'\n",
    }
    root = write(tmp_path_factory.mktemp("dev"), files | code("one"))
    (root / "pipeline/dangling").symlink_to("nowhere")
    with embedded(root) as aws, ExitStack() as cleanup:
        yield Session(aws, cleanup)


def test_it_outlives_a_first_build_and_a_first_deployment_that_fail(session):
    text = session.dev.until(WAITING)
    assert "Running sandbox on the embedded AWS" in text
    assert f"error: {ORDERS}:" in text
    session.client("secretsmanager").create_secret(Name="token", SecretString="secret")
    assert "orders.Copy: " in session.save({ORDERS: FAILING}, WAITING)
    assert "Nothing is deployed" in session.invoke(expect=1).err
    assert "orders.Table  orders" in session.save({ORDERS: TEMPLATE})
    session.client("dynamodb").put_item(TableName="orders", Item={"id": {"S": "kept"}})


def test_it_installs_no_fleet_and_creates_no_tenant(session):
    assert session.aws.client("cloudformation").describe_stacks()["Stacks"] == []
    in_tenant = session.aws.client("iam", "200000000002").list_roles()["Roles"]
    assert not [role for role in in_tenant if "tenantry" in role["RoleName"]]


@pytest.mark.parametrize("api", ["ServerlessHttpApi", "ServerlessRestApi", "WebUrl"])
def test_each_printed_endpoint_answers_and_its_log_is_printed(session, api):
    assert session.answer(api) == "hello one a"
    session.dev.until(r"orders\.Web \| web was called")


def test_code_and_layers_are_swapped_in_behind_an_alias(session):
    write(session.root, {"services/orders/app.tmp": code("two")[APP]})
    (session.root / "services/orders/app.tmp").replace(session.root / APP)
    text = session.dev.until(WATCHING)
    assert session.answer() == "hello two a"
    for version in "bc":
        text += session.save({LAYER: f"LAYER = '{version}'\n"})
        assert session.answer() == f"hello two {version}"
    assert "Swapped the code of orders.Echo, orders.Web" in text
    assert "Updating the stack" not in text

    session.save({LAYER: "LAYER = 'a'\n"})
    assert session.answer() == "hello two a"
    layers = session.client("lambda").list_layers()["Layers"]
    assert [layer["LayerName"] for layer in layers] == ["shop-CommonLayer"]


def test_a_call_in_flight_finishes_with_the_old_code(session, tmp_path):
    functions, flag = session.client("lambda"), tmp_path / "running"
    [echo] = [f for f in functions.list_functions()["Functions"] if f["Handler"] == "app.echo"]
    event = json.dumps({"flag": str(flag)})
    with ThreadPoolExecutor() as pool:
        call = pool.submit(functions.invoke, FunctionName=echo["FunctionName"], Payload=event)
        eventually(flag.exists, bool)
        session.save(code("newer"))
        flag.unlink()
    assert json.load(call.result()["Payload"]) == "two"


def test_a_call_after_a_burst_of_saves_gets_the_last(session):
    with suppress(OSError):  # some file systems refuse a name that is not UTF-8
        write(session.root, {os.fsdecode(b"tenant_params/caf\xe9.md"): ""})
    for number in range(20):
        write(session.root, code(f"burst{number}"))
    ran = session.invoke("--json", function="Web").json
    assert (ran["payload"]["body"], ran["outdated"]) == ("hello burst19 a", False)
    session.dev.until("web was called")


def test_an_update_that_finds_its_old_code_does_not_leave_the_swapped_code(session):
    longer = TEMPLATE.replace("Timeout: 300", "Timeout: 301")
    session.save({ORDERS: longer} | code("one"), "Deployed")
    assert session.answer() == "hello one a"


def test_a_rollback_does_not_bring_back_old_code(session):
    session.save(code("three") | {LAYER: "LAYER = 'd'\n"})
    text = session.save({ORDERS: FAILING}, WAITING)
    assert "UPDATE_ROLLBACK_COMPLETE" in text
    assert session.answer() == "hello three d"
    assert "older than the checkout" in session.invoke(function="Web").err
    session.save({ORDERS: TEMPLATE})


def test_new_defaults_and_tenant_values_are_deployed(session):
    session.save({"pipeline/fleet.yaml": FLEET.replace("hello", "hi")})
    assert session.answer() == "hi three d"
    session.save({SANDBOX: 'account: "200000000002"\nwave: canary\nparameters: {Greeting: yo}\n'})
    assert session.answer() == "yo three d"


def test_a_service_comes_and_goes(session):
    template = """
        Resources:
          Topic: {Type: AWS::SNS::Topic}
          Rule: {Type: AWS::XRay::Group, Properties: {GroupName: news}}
    """
    assert "AWS::XRay::Group: Rule" in session.save({"services/news/template.yaml": template})
    assert len(session.client("sns").list_topics()["Topics"]) == 1
    with session.dev.paused():
        shutil.rmtree(session.root / "services/news")
    session.dev.until(WATCHING)
    assert session.client("sns").list_topics()["Topics"] == []


def test_invoke_takes_a_file_and_shows_the_whole_log_as_text(session):
    lines = ["\x1b[2Jred", "same", "same", "x" * 5000]
    event = json.dumps({"id": 7, "print": lines})
    write(session.root, {"event.json": event.encode("utf-8-sig")})
    ran = session.invoke("--payload-file", "event.json")
    shown = ["[INFO]  got an event", r"\x1b[2Jred", *lines[1:]]
    assert (ran.out, ran.err.splitlines()) == ("7\n", shown)
    printed = session.dev.until("x{5000}")
    assert re.findall(r"orders\.Echo \| (.*)", printed) == shown


def test_invoke_shows_a_traceback_while_the_checkout_does_not_build(session):
    session.save({ORDERS: "Resources: [\n"}, WAITING)
    failed = session.invoke("--payload-file", "-", "--json", stdin="{}", expect=1).json
    assert "KeyError: 'id'" in failed["logs"]
    assert failed["outdated"]
    assert "same" not in session.dev.until(r"orders\.Echo \| KeyError: 'id'")
    session.save({ORDERS: TEMPLATE})


def test_a_handler_that_cannot_be_loaded_shows_its_traceback(session):
    session.save({LAYER: "LAYER = 1 / 0\n"})
    with pytest.raises(OSError, match="50"):
        session.answer()
    assert 'common.py", line 1' in session.dev.until(r"orders\.Web \| ZeroDivisionError")
    session.save({LAYER: "LAYER = 'd'\n"})


def test_a_second_run_for_the_tenant_is_refused(session):
    assert "already running" in tenantry(session.root, "dev", "sandbox", expect=2).err


def test_an_edit_that_would_lose_data_is_not_deployed_even_as_a_move(session):
    renamed = TEMPLATE.replace("Table:\n", "Rows:\n").replace("Ref Table", "Ref Rows")
    moved = {SETTINGS: "layers: [common]\nmoved: {Rows: orders.Table}\n"}
    assert "--allow-loss orders.Table" in session.save({ORDERS: renamed} | moved, WAITING)
    assert session.rows() == [{"id": {"S": "kept"}}]


def test_a_restart_finds_the_stack_and_catches_up(session):
    assert "tenantry local down" in session.dev.interrupt()
    write(session.root, {ORDERS: "Resources: [\n"})
    assert "the checkout, which does not build" in session.invoke(function="Web").err
    write(session.root, code("four") | {ORDERS: TEMPLATE, SETTINGS: "layers: [common]\n"})
    session.start("--allow-loss", "orders.Table")
    assert "the stack" not in session.dev.until("Swapped the code")
    assert session.answer() == "yo four d"


def test_a_loss_is_allowed_only_once(session):
    replaced = TEMPLATE.replace("TableName: orders", "TableName: others")
    assert "orders.Table loses data" in session.save({ORDERS: replaced})
    assert "would lose data" in session.save({ORDERS: TEMPLATE}, WAITING)


def test_a_command_for_the_fleet_says_how_to_install_that(session):
    assert "`tenantry local up`" in tenantry(session.root, "--local", "status", expect=1).err
