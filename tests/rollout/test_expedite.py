"""A plan that is blocked unless it is expedited."""

import pytest
from tenantry.cli.approval import show_decision
from tenantry.errors import Blocked
from tenantry.plan.planner import PlanRequest
from tenantry.state.store import load_plan
from tenantry.workflows import approval
from tenantry.workflows.plan import draft_live, finish_plan

from tests.rollout.world import World, said, shop


def blocked_plan(world, until=None):
    drafted = draft_live(world.aws, PlanRequest(shop(2), world.roster), world.snapshot())
    return finish_plan(world.context(), drafted.blocked_unless_expedited("No.", "Wait.", until))


def test_it_is_stored_and_ships_only_if_expedited():
    world = World(2)
    plan = blocked_plan(world)
    assert plan.verdict == "blocked" and "--expedite" in said(plan.blockers)
    assert load_plan(world.store, plan.digest).format == 3
    for carry_out in (world.carry_out, world.carry_out_through_pipeline):
        with pytest.raises(Blocked, match="is blocked"):
            carry_out(plan)
    assert not world.touched
    assert world.carry_out_through_pipeline(plan, comment="expedite: fix").outcome == "complete"


def test_approve_refuses_it_until_the_blocker_has_ended():
    world = World(2)
    plan = blocked_plan(world, until=world.started + 3600)
    with world.sim.pipeline.execution() as execution:
        world.sim.pipeline.ask_for_approval(execution, "Fleet", f"Approve plan {plan.digest}")
        with pytest.raises(Blocked, match="is blocked"):
            approval.approve(world.context(), None, "", None)
        world.sim.clock.sleep(3600)
        assert approval.approve(world.context(), None, "", None).plan == plan.digest


def test_approve_confirms_that_it_has_expedited(capsys):
    world = World(2)
    with world.sim.pipeline.execution() as execution:
        text = f"Approve plan {blocked_plan(world).digest}"
        world.sim.pipeline.ask_for_approval(execution, "Fleet", text)
        run = approval.approve(world.context(), None, "", "Checkout is down")
    show_decision(False, "approved", run, "Checkout is down")
    assert "Expedited: Checkout is down" in capsys.readouterr().out
