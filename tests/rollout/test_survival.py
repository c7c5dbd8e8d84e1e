import os
from functools import partial
from itertools import chain, count

import pytest
from tenantry.emulator.simulation import LostReply, Switches, Trouble
from tenantry.errors import TenantryError
from tenantry.model.settings import Amount, Wave
from tenantry.state.lock import HANDOVER_SECONDS, Lock
from tenantry.workflows.recovery import plan_repair

from tests.rollout.scenarios import (
    QUICK,
    bad_in_the_last_wave,
    bad_release,
    bad_value,
    everything_at_once,
    first_release,
    good_release,
)
from tests.rollout.world import CANARY, HOME, Killed, World, account, shop

BOTH = pytest.mark.parametrize(
    "switches", [Switches(), Switches.flipped()], ids=["usual", "flipped"]
)
V2 = shop(2)
BLOWS = pytest.mark.parametrize(
    ("when", "blow"), [("before", Killed), ("after", Killed), ("after", LostReply)]
)


def run_to_the_end(world, run):
    before = len(world.ledger.rollouts.all())
    for _ in range(4):
        closed = world.ledger.rollouts.all()[before:]
        if closed and world.ledger.head().rollout is None:
            return closed[-1].outcome
        try:
            run()
        except Killed:
            world.sim.clock.sleep(HANDOVER_SECONDS)
    return "it did not end"


def what_happened(world):
    history = {
        key: [(run.template, dict(run.values)) for run in runs]
        for key, runs in world.sim.history.items()
    }
    return history, [operation["Action"] for operation in world.operations()]


def strike_each_call(start, when, blow, switches):
    """Yields each world after a run that was struck at one call. The first was not struck.

    To keep the suite short, each setting of the switches takes every other call, unless
    STRIKE_EVERY_CALL is set.
    """
    targets = count() if os.environ.get("STRIKE_EVERY_CALL") else count(switches != Switches(), 2)
    for target in chain([-1], targets):
        world, run, outcome = start()
        calls, struck = count(), []

        def strike(call, calls=calls, struck=struck, target=target):
            # A person's approval is not a call of the run.
            if call.mutates and call.operation != "PutApprovalResult" and next(calls) == target:
                struck.append(call.operation)
                raise blow()

        getattr(world.sim, when).append(strike)
        assert run_to_the_end(world, run) == outcome, (target, struck)
        if target >= 0 and not struck:
            assert target > 10
            return
        world.sim.clock.settle()
        yield world
        world.assert_ledger_is_true()


@BOTH
@BLOWS
@pytest.mark.parametrize("scenario", [everything_at_once, bad_release, bad_value, first_release])
def test_a_rollout_survives_a_blow_at_each_mutating_call(switches, scenario, when, blow):
    def start():
        world, release, outcome = scenario(switches)
        return world, partial(world.apply, release), outcome

    undisturbed, *others = map(what_happened, strike_each_call(start, when, blow, switches))
    assert others == [undisturbed] * len(others)


@BOTH
@BLOWS
@pytest.mark.parametrize("scenario", [good_release, bad_in_the_last_wave])
def test_the_stack_set_actions_route_survives_a_blow_at_each_call(switches, scenario, when, blow):
    def start():
        world, release, outcome = scenario(switches)
        assert world.plan(release).route == "fleet"
        return world, partial(world.apply_through_pipeline, release), outcome

    # The next run may take the other route, so only what the stacks went through must be equal.
    undisturbed, *others = (
        what_happened(w)[0] for w in strike_each_call(start, when, blow, switches)
    )
    assert others == [undisturbed] * len(others)


@BOTH
@BLOWS
def test_a_repair_survives_a_blow_at_each_mutating_call(switches, when, blow):
    def start():
        world = World(2, overrides={"t1": {"Days": "7"}}, switches=switches, **QUICK)
        detach = {"Accounts": [account("t1")], "Regions": [HOME], "RetainStacks": True}
        world.cloudformation.delete_stack_instances(StackSetName="shop", **detach)
        world.sim.clock.settle()
        return world, lambda: world.carry_out(plan_repair(world.context())), "complete"

    for world in strike_each_call(start, when, blow, switches):
        assert {run.values["Days"] for run in world.history("t1")} == {"7"}
        assert world.plan().verdict == "empty"


@BOTH
def test_a_revert_after_a_dead_run_is_not_skipped(switches):
    world = World(switches=switches)
    world.kill_at("UpdateStackSet")
    with pytest.raises(Killed):
        world.apply(V2)
    world.sim.clock.settle()
    assert world.on(V2) == set(world.tenants)

    plan = world.plan(world.first)
    assert (len(plan.moves), plan.labels) == (6, ("recovery",))
    assert world.carry_out(plan).outcome == "complete"
    assert world.on(world.first) == set(world.tenants)
    assert [rollout.outcome for rollout in world.ledger.rollouts.all()] == ["halted", "complete"]
    world.assert_ledger_is_true()


@BOTH
def test_a_resumed_bake_does_not_begin_again(switches):
    world = World(waves=(Wave("canary", bake_seconds=3600),), switches=switches)
    world.kill_at("DescribeAlarms", times=50)
    with pytest.raises(Killed):
        world.apply(V2)
    bake = world.apply(V2).rollout.timeline[1]
    assert bake.ended - bake.started == pytest.approx(3600, abs=30)


@BOTH
@pytest.mark.parametrize(
    ("id", "status"), [("theirs", "SUCCEEDED"), ("tenantry-drift-1", "STOPPED")]
)
def test_a_release_waits_for_a_strangers_scan_and_stops_our_own(switches, id, status):
    world = World(40, switches=switches)
    plan = world.plan(V2)
    world.cloudformation.detect_stack_set_drift(StackSetName="shop", OperationId=id)
    assert world.carry_out(plan).outcome == "complete"
    assert world.operations()[0]["Status"] == status


@BOTH
def test_one_rollout_runs_at_a_time(switches):
    world = World(waves=CANARY, switches=switches)
    plan = world.plan(V2)
    other = Lock(world.aws, "the other run")
    other.acquire()
    for seconds in range(30, 400, 30):
        world.later(seconds, other.renew)
    with pytest.raises(TenantryError, match="locked by the other run"):
        world.carry_out(plan)
    assert world.operations() == []


@BOTH
def test_a_run_that_lost_its_lease_stops(switches):
    world = World(waves=CANARY, switches=switches)
    # The run stalls for longer than its lease, and another takes the lock.
    world.later(500, lambda: Lock(world.aws, "the other run").acquire())
    with pytest.raises(TenantryError, match="taken over"):
        world.apply(V2)
    assert world.touched == {"t0"}


@BOTH
def test_credentials_are_refreshed_in_a_bake_of_many_hours(switches):
    world = World(2, waves=(Wave("canary", bake_seconds=5 * 3600),), switches=switches)
    world.faults(alarms=(Trouble(template=V2.root, after_seconds=4 * 3600),))
    assert "went off" in world.apply(V2).headline


@BOTH
def test_a_first_onboarding_goes_on_across_runs(switches):
    world = World(0, max_concurrent=Amount(10), switches=switches)
    for number in range(101):
        world.add(f"t{number}", overrides={"Days": str(number + 1)})
    plan = world.plan()
    assert plan.seconds == 101 * 300
    assert "if AWS runs them one by one" in plan.warnings[0].message

    for _ in range(3):
        world.kill_at("CreateStackInstances", times=25)
        with pytest.raises(Killed):
            world.apply()
    assert world.apply().outcome == "complete"
    assert len(world.operations()) == 101
    assert all(len(world.sim.history[account(name), HOME]) == 1 for name in world.tenants)
    world.assert_ledger_is_true()
