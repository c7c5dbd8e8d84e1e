"""What CodePipeline and CodeBuild do that a rollout must allow for."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

import pytest
from tenantry.emulator.stacksets.faults import Trouble
from tenantry.errors import Blocked, TenantryError
from tenantry.model.settings import Organization, Wave
from tenantry.workflows import apply, approval, pipeline, recovery

from tests.rollout.world import CANARY, Killed, SimulatedStep, World, accounts, percent, shop

V2 = shop(2)


def fan_outs(world):
    runs = (action for each in world.sim.pipeline.executions.values() for action in each.actions)
    return [action for action in runs if action.name == "FanOut"]


def watch_input(world):
    """Records each deletion under a running action, and each operation while a retry could run."""
    faults, deleted = [], []

    def watch(call):
        running = [action for action in fan_outs(world) if action.status == "InProgress"]
        if call.operation == "DeleteObject":
            deleted.append(call)
            faults.extend(running)
        elif "OperationPreferences" in call.request and fan_outs(world) and not deleted:
            faults.append(call.operation)

    world.sim.before.append(watch)
    return faults


@pytest.mark.parametrize("rereads", [False, True])
@pytest.mark.parametrize("broken", [False, True])
def test_fan_outs_input_goes_after_the_action_and_before_any_other_operation(rereads, broken):
    world = World(waves=CANARY)
    world.sim.pipeline.action_rereads_input = rereads
    world.faults(breaks=(Trouble(accounts("t4"), V2.root),) if broken else ())
    faults = watch_input(world)
    outcome = world.apply_through_pipeline(V2).outcome
    expected = ("rolled_back", "Failed") if broken else ("complete", "Succeeded")
    assert (outcome, fan_outs(world)[0].status, faults) == (*expected, [])

    before = world.operations()
    world.retry_fan_out()
    world.sim.clock.settle()
    assert world.operations() == before


@pytest.mark.parametrize("next_release", [V2, shop(3)])
def test_the_run_after_a_killed_supervisor_deletes_the_input_first(next_release):
    world = World(waves=CANARY)
    world.sim.pipeline.action_rereads_input = True
    faults = watch_input(world)

    def kill(call):
        if fan_outs(world):
            world.sim.before.remove(kill)
            raise Killed

    world.sim.before.append(kill)
    with pytest.raises(Killed):
        world.apply_through_pipeline(V2)
    world.sim.clock.sleep(3600)  # the action ends, and so does the lock
    assert world.apply(next_release).outcome == "complete"
    assert (fan_outs(world)[0].status, faults) == ("Succeeded", [])
    world.retry_fan_out()
    world.sim.clock.settle()
    assert fan_outs(world)[1].status == "Failed" and world.on(next_release) == set(world.tenants)


def after_a_killed_supervisor(adopted, tolerance):
    """The action has ended with t3 failed, and nobody has deleted its input."""
    world = World(waves=CANARY, failure_tolerance=percent(tolerance))
    world.faults(breaks=(Trouble(accounts("t3"), V2.root),))

    def kill(call):
        if fan_outs(world) and (not adopted or call.operation == "DescribeStackSetOperation"):
            world.sim.before.remove(kill)
            raise Killed

    world.sim.before.append(kill)
    with pytest.raises(Killed):
        world.apply_through_pipeline(V2)
    world.sim.clock.sleep(3600)
    assert "t3" not in world.on(V2)
    return world


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("mended", [False, True])
def test_a_retry_of_the_whole_stage_is_never_green_and_leaves_a_way_back(adopted, mended):
    world = after_a_killed_supervisor(adopted, tolerance=0)
    if mended:
        world.faults(breaks=())
    world.retry_fan_out()
    ended = world.retry_supervise()

    assert ended.outcome == "halted" and "did not record" in ended.rollout.failure
    assert world.carry_out(recovery.plan_rollback(world.context())).outcome == "complete"
    world.retry_fan_out()
    world.sim.clock.settle()
    assert world.on(world.first) == set(world.tenants)
    world.assert_ledger_is_true()


@pytest.mark.parametrize("adopted", [False, True])
@pytest.mark.parametrize("seconds", [0, 3600], ids=["while it runs", "after it has ended"])
@pytest.mark.parametrize("then", ["apply", "another release", "abort", "rebuild"])
def test_a_retry_after_a_killed_supervisor_reaches_only_previewed_states(adopted, seconds, then):
    world = after_a_killed_supervisor(adopted, tolerance=50)
    world.faults(breaks=())
    world.retry_fan_out()
    world.sim.clock.sleep(seconds)

    last = shop(3) if then == "another release" else V2
    if then == "abort":
        assert apply.abort(world.context(), "", keep=False).outcome == "halted"
        world.carry_out(recovery.plan_rollback(world.context()))
        last = world.first
    else:
        command = world.rebuild_ledger if then == "rebuild" else partial(world.apply, last)
        with suppress(Blocked):  # the plan is stale if the retry ends after it was made
            command()
        command()
        world.apply(last)
    world.retry_fan_out()
    world.sim.clock.settle()

    assert fan_outs(world)[-1].status == "Failed"
    for name in world.tenants:
        assert {run.template for run in world.history(name)} <= {
            world.first.root,
            V2.root,
            last.root,
        }
    assert world.on(last) == set(world.tenants)
    world.assert_ledger_is_true()


def test_the_input_of_an_action_that_timed_out_goes_while_its_operation_runs():
    world, times = World(waves=CANARY, tenant_seconds=3600), []

    def time_out(call):
        if call.operation == "DescribeStackSetOperation" and fan_outs(world) and not times:
            fan_outs(world)[0].status = "Failed"
        if fan_outs(world) and fan_outs(world)[0].status == "Failed":
            times.append((call.operation, world.sim.clock.now()))

    world.sim.before.append(time_out)
    assert world.apply_through_pipeline(V2).outcome == "complete"
    assert next(at for name, at in times if name == "DeleteObject") - times[0][1] <= 60


def preview(world, tmp_path):
    with world.sim.pipeline.execution() as execution:
        step = SimulatedStep(world.context(V2), tmp_path, EXECUTION=execution, STAGE="Fleet")
        pipeline.preview(step)
    return step.variables["VERDICT"]


def test_a_rollout_that_a_capped_build_would_not_outlast_is_never_offered(tmp_path):
    world = World(waves=(Wave("canary", bake_seconds=3600),))
    assert "CodeBuild" not in preview(world, tmp_path)
    world.sim.builds.cap_minutes = 45
    with pytest.raises(Blocked, match="after 45 minutes") as refusal:
        preview(world, tmp_path)
    assert "tenantry apply" in refusal.value.fix


def test_the_approver_of_a_short_rollout_is_told_of_the_cap(tmp_path):
    world = World(count=2)
    world.sim.builds.cap_minutes = 45
    assert "after 45 minutes" in preview(world, tmp_path)


def test_an_approval_that_has_expired_is_explained():
    world = World()
    with world.sim.pipeline.execution() as execution:
        world.sim.pipeline.ask_for_approval(execution, "Fleet", "Approve plan " + "a" * 32)
    world.sim.clock.sleep(7 * 86400)
    with pytest.raises(TenantryError, match="expired after 7 days"):
        approval.approve(world.context(), None, "", None)


def test_a_plan_in_govcloud_asks_for_no_new_account():
    region, organization = "us-gov-west-1", Organization("o-a", "ou-a", True, "999999999999")
    world = World(count=0)
    world.add("t1", regions=(region,), email="t1@example.com")
    world.edit("t1", account=None)
    world.fleet = replace(world.fleet, home_region=region, organization=organization)
    [blocker] = world.plan().blockers
    assert "GovCloud" in blocker.message and "create-gov-cloud-account" in blocker.fix
