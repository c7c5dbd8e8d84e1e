"""Rollouts that overlap, go stale, fail or die. Each test starts where the one before it ended."""

from datetime import UTC, datetime, timedelta

import pytest
from botocore.exceptions import ClientError
from tenantry.model.calendar import DAYS

from tests.pipeline.fleet import (
    ACCOUNTS,
    NAMES,
    installed,
    rollout,
    service,
    statuses,
    tenant,
    waits_at,
)

ACME, BIRCH, CEDAR = ACCOUNTS.values()
CONNECTION = NAMES.arn("codeconnections", "connection/00000000-0000-0000-0000-000000000000")
SOURCE = f'source: {{repository: acme/shop, connection: "{CONNECTION}"}}'
UNATTENDED = rollout("{max_concurrent: 100%, waves: [{name: canary}]}", SOURCE)
BAKED = rollout("{max_concurrent: 100%, waves: [{name: canary, bake: 1h}]}", SOURCE)


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    tenants = tenant("acme", more="wave: canary") | tenant("birch") | tenant("cedar")
    with installed(tmp_path_factory.mktemp("recovery"), UNATTENDED | tenants) as fleet:
        fleet.first_release = fleet.run("apply", "--yes")["release"]
        yield fleet


def wake_builds(fleet):
    codebuild = fleet.client("codebuild")
    ids = codebuild.list_builds_for_project(projectName=NAMES.project("wake"))["ids"]
    builds = codebuild.batch_get_builds(ids=ids)["builds"] if ids else []
    return [build["buildStatus"] for build in builds]


def test_a_rollout_that_waits_for_a_window_or_a_person_is_parked(fleet):
    opens = (datetime.now(UTC) + timedelta(days=3)).replace(
        hour=0, minute=0, second=0, microsecond=0
    )
    settings = "max_concurrent: 100%, waves: [{name: canary, confirm: true}]"
    closed = rollout(f"{{{settings}, window: {{days: [{DAYS[opens.weekday()]}]}}}}", SOURCE)
    run = fleet.approve(fleet.push(service("v2") | closed))
    assert run["parked"] and "window is closed" in run["waiting"]
    execution = fleet.pipeline("get_pipeline_execution", pipelineExecutionId=run["execution"])
    assert execution["pipelineExecution"]["status"] == "Stopped"
    assert fleet.client("scheduler").get_schedule(Name=NAMES.project("wake"))["StartDate"] == opens

    fleet.aws.control("scheduler/fire")  # too early, so it changes nothing
    fleet.until(lambda: wake_builds(fleet) == ["SUCCEEDED"])
    assert fleet.head().rollout.parked and fleet.versions() == ["v1"] * 3

    fleet.run_as("approver", "expedite", "--reason", "It cannot wait")
    assert "canary has passed" in fleet.wait(run)["waiting"]
    fleet.until(lambda: wake_builds(fleet) == ["SUCCEEDED"] * 2)
    assert fleet.versions() == ["v2", "v1", "v1"]
    assert fleet.run_as("approver", "resume")["driven"]
    assert (fleet.wait(run)["status"], fleet.versions()) == ("Succeeded", ["v2"] * 3)


def test_two_pushes_never_interleave_and_supervise_outlasts_the_action(fleet):
    earlier, before = fleet.push(service("v3") | UNATTENDED), fleet.operations()
    assert "loosens" in earlier["approval"]["message"]
    with fleet.aws.switched(stack_set_action_seconds=0):
        with fleet.faults(paused=[ACME]):
            fleet.approve(earlier, expect=None)
            fleet.until(lambda: fleet.operations() != before)
            later = fleet.push(service("v4"), wait=False)
            fleet.until(lambda: "Waiting for" in fleet.log(later, "Gate"))
        ended = statuses(fleet.wait(earlier, expect=1))
    assert (ended["Fleet.FanOut"], ended["Fleet.Supervise"]) == ("Failed", "Succeeded")
    assert (waits_at(fleet.wait(later)), fleet.versions()) == ("Fleet", ["v3"] * 3)


def test_an_approval_goes_stale_with_a_newer_push(fleet):
    older = fleet.wait()
    token = fleet.token(older)
    assert waits_at(fleet.push(service("v5"))) == "Fleet"
    assert (
        fleet.run("local", "wait", "--execution", older["execution"], expect=1)["status"]
        == "Stopped"
    )
    result = {"status": "Approved", "summary": ""}
    with pytest.raises(ClientError, match="InvalidApprovalToken"):
        fleet.pipeline(
            "put_approval_result",
            stageName="Fleet",
            actionName="Approve",
            token=token,
            result=result,
        )
    plan = older["approval"]["message"].rpartition(" ")[2].strip(")")
    assert "not the one waiting" in fleet.run("approve", plan, expect=3)["error"]


def test_rollback_returns_to_a_stored_release_and_makes_the_waiting_plan_stale(fleet):
    waiting = fleet.wait()
    assert (
        fleet.run_as("break-glass", "rollback", "--to", fleet.first_release[:8], "--yes")["outcome"]
        == "complete"
    )
    assert fleet.versions() == ["v1"] * 3
    before = fleet.operations()
    run = fleet.approve(waiting, expect=1)
    assert "stale" in fleet.log(run, "Canary")
    assert "Fleet.FanOut" not in statuses(run) and fleet.operations() == before


def test_retrying_the_action_after_a_rollback_touches_nobody(fleet):
    waiting = fleet.push(service("v6"))
    with fleet.faults(breaks=[{"accounts": [CEDAR]}]):
        run = fleet.approve(waiting, expect=1)
    assert (statuses(run)["Fleet.FanOut"], fleet.versions()) == ("Failed", ["v1"] * 3)
    before = fleet.operations()
    fleet.retry(run, "Fleet")
    assert statuses(fleet.wait(run, expect=1))["Fleet.FanOut"] == "Failed"
    assert (fleet.versions(), fleet.operations()) == (["v1"] * 3, before)


def test_a_revert_pushed_after_supervise_died_is_not_skipped(fleet):
    run = fleet.push(service("v7"))
    with fleet.faults(paused=[CEDAR]):
        fleet.approve(run, expect=None)
        fleet.until(lambda: fleet.versions() == ["v7", "v7", "v1"])
        fleet.until(lambda: fleet.head().adopted_operation == fleet.operations()[0])
        codebuild = fleet.client("codebuild")
        builds = codebuild.list_builds_for_project(projectName=NAMES.project("supervise"))["ids"]
        codebuild.stop_build(id=builds[0])
    assert statuses(fleet.wait(run, expect=1))["Fleet.Supervise"] == "Failed"
    assert fleet.versions() == ["v7"] * 3

    revert = fleet.push(service("v1"))
    assert waits_at(revert) == "Targeted"
    assert (fleet.approve(revert)["status"], fleet.versions()) == ("Succeeded", ["v1"] * 3)


def test_abort_stops_the_action_and_returns_the_tenants_that_it_touched(fleet):
    run = fleet.push(service("v8"))
    with fleet.faults(paused=[CEDAR]):
        fleet.approve(run, expect=None)
        fleet.until(lambda: fleet.versions() == ["v8", "v8", "v1"])
        fleet.run_as("approver", "abort", "--reason", "Customers are calling")
        operation = {"StackSetName": NAMES.fleet, "OperationId": fleet.operations()[0]}
        describe = fleet.client("cloudformation").describe_stack_set_operation
        fleet.until(lambda: describe(**operation)["StackSetOperation"]["Status"] == "STOPPING")
    assert "Customers are calling" in fleet.log(fleet.wait(run, expect=1), "Supervise")
    assert fleet.versions() == ["v1"] * 3


def test_a_hot_fix_overtakes_a_bake(fleet):
    healthy = fleet.push(service("v9") | BAKED)
    fleet.approve(healthy, expect=None)
    fleet.until(lambda: "Baking canary" in fleet.log(healthy, "Canary"))
    assert "Nobody answered" in fleet.run_as("approver", "supersede", expect=2)["error"]
    fix = fleet.push(service("v10"), wait=False)
    fleet.until(lambda: "Waiting for" in fleet.log(fix, "Gate"))
    (queued,) = fleet.run_as("viewer", "status")["queued"]
    assert (queued["execution"], queued["waits_for"]) == (fix["execution"], "rollout")
    assert queued["commits"][0]["subject"].startswith("Change services/notes")
    assert fleet.head().rollout.failure is None  # the push alone has ended nothing

    assert fleet.run_as("approver", "supersede", "--reason", "Checkout is down")["driven"]
    assert "Fleet.FanOut" not in statuses(fleet.wait(healthy, expect=1))
    assert (waits_at(fleet.wait(fix)), fleet.versions()) == ("Fleet", ["v9", "v1", "v1"])

    fleet.approve(fleet.wait(fix), expect=None)
    fleet.until(lambda: "Baking canary" in fleet.log(fix, "Canary"))
    fleet.run_as("approver", "expedite", "--reason", "It is still down")
    assert (fleet.wait(fix)["status"], fleet.versions()) == ("Succeeded", ["v10"] * 3)
    newest, earlier = fleet.run("history")["rollouts"][:2]
    assert (newest["outcome"], newest["expedited"]) == ("complete", "It is still down")
    assert (earlier["outcome"], earlier["superseded"]) == ("halted", True)
