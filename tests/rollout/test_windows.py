"""The fleet's window and freezes, and parking. The simulation starts on a Friday at 08:00 UTC."""

import pytest
from tenantry.emulator.simulation import Switches, Trouble
from tenantry.errors import Blocked, TenantryError
from tenantry.model.calendar import ALWAYS, Freeze, Window
from tenantry.model.settings import Amount, Wave
from tenantry.plan.finish import finish
from tenantry.report import plan as report
from tenantry.report.fleet import data, page
from tenantry.state.lock import Lock
from tenantry.workflows import apply, pipeline, recovery
from tenantry.workflows.earlier_plans import saved_plan
from tenantry.workflows.status import read_fleet
from tenantry.workflows.wake import wake

from tests.rollout.world import (
    EITHER_WAY,
    Killed,
    SimulatedStep,
    World,
    accounts,
    migrating,
    percent,
    said,
    shop,
)

HOUR, DAY = 3600, 86400
NOON = Window(start=12 * 60, minutes=60)
CONFIRMED = (Wave("canary", confirm=True),)
V2 = shop(2)


def status(world):
    return data.document(read_fleet(world.aws, world.roster))


def starts(world):
    return [at for name in world.tenants for at in world.starts(name)]


def freeze(world, start, end):
    return Freeze(world.started + start, world.started + end, "Year end")


def route(world, release, tmp_path):
    """What Gate decides for a push. The simulation has no stack for the pipeline itself."""
    with world.sim.pipeline.execution() as execution:
        step = SimulatedStep(world.context(release), tmp_path, EXECUTION=execution)
        return pipeline.choose_route(step).route


@EITHER_WAY
@pytest.mark.parametrize("seconds", [300, 1100])  # as the forecast assumes, and much slower
def test_a_wave_stops_with_its_window_and_goes_on_in_the_next(switches, seconds):
    world = World(
        30, window=NOON, max_concurrent=Amount(2), tenant_seconds=seconds, switches=switches
    )
    plan = world.plan(V2)
    assert plan.route == "targeted" and plan.format == 3
    parked = world.carry_out_through_pipeline(plan, V2)
    assert (parked.outcome, world.touched) == ("parked", set())
    assert Lock(world.aws, "").current() is None
    assert [run.status for run in world.sim.pipeline.executions.values()] == ["Stopped"]
    assert status(world)["rollout"]["waits_until"] == "2027-01-15T12:00:00Z"

    *earlier, last = world.wake_up()
    assert {result.outcome for result in earlier} == {"parked"}
    assert (last.outcome, last.failures, len(world.on(V2))) == ("complete", (), 30)
    assert all(map(NOON.is_open, starts(world))) and world.sim.wakes.next is None
    if seconds == 300:
        assert last.rollout.ended == pytest.approx(finish(plan).everyone, abs=HOUR / 2)


@pytest.mark.parametrize("switch", ["managed_execution_overlaps", "queued_operations_stop"])
def test_values_onboarding_and_removals_wait_too(switch):
    switches = Switches.flipped("managed_execution_overlaps", switch)
    world = World(20, window=NOON, max_concurrent=Amount(20), switches=switches)
    for number in range(1, 20):
        world.edit(f"t{number}", overrides={"Days": str(number)})
    world.edit("t0", state=type(world.tenants["t0"].state).RETIRED)
    world.add("t20")
    assert world.apply().outcome == "parked"
    assert world.wake_up()[-1].outcome == "complete"
    assert len(starts(world)) == 21 and all(map(NOON.is_open, starts(world)))


def test_those_that_have_arrived_are_migrated_and_judged_before_it_parks():
    world = World(30, window=NOON, max_concurrent=Amount(1))
    ran = world.count_migrations()
    world.apply(release := migrating(2, "001"))
    world.wake_up(DAY)
    assert 0 < len(world.on(release)) < 30 and {name for name, _ in ran} == world.on(release)


def test_an_operation_whose_run_dies_starts_nobody_after_the_window():
    world = World(60, window=NOON, max_concurrent=Amount(1))
    world.apply(V2)
    world.kill_at("UpdateStackSet")
    with pytest.raises(Killed):
        world.wake_up()
    world.sim.clock.sleep(2 * HOUR)
    assert world.wake_up()[-1].outcome == "complete"
    assert all(map(NOON.is_open, starts(world)))


def test_a_rollback_and_an_expedited_release_need_no_window():
    world = World(window=NOON)
    world.configure(freezes=(freeze(world, -HOUR, DAY),))
    assert world.apply().outcome == "complete"
    assert world.carry_out(world.plan(V2), expedite="a fix").outcome == "complete"
    assert world.carry_out(recovery.plan_rollback(world.context())).outcome == "complete"
    assert len(world.on(world.first)) == 6 and world.sim.clock.elapsed < 2 * HOUR


def test_a_plan_without_a_window_gives_its_finish_too():
    plan = World(2).plan(V2)
    assert plan.format == 2 and report.document(plan)["finishes_at"] == "2027-01-15T08:10:00Z"
    assert "Finishes at about 2027-01-15 08:10 UTC" in report.html(plan)


@pytest.mark.parametrize("closed_by", ["fleet", "tenant", "freeze"])
def test_a_repair_is_blocked_outside_the_window_unless_it_is_expedited(closed_by):
    world = World(2, window=NOON if closed_by == "fleet" else ALWAYS)
    world.edit("t1", window=NOON if closed_by == "tenant" else None)
    world.configure(freezes=(freeze(world, 0, DAY),) if closed_by == "freeze" else ())
    world.apply()
    world.detach_by_hand("t1")
    plan = recovery.plan_repair(world.context())
    assert plan.verdict == "blocked" and "--expedite" in said(plan.blockers)
    with pytest.raises(Blocked):
        world.carry_out(plan)
    assert world.carry_out(plan, expedite="it is down").outcome == "complete"


def test_a_repair_starts_no_further_tenant_once_the_window_has_closed():
    world = World(3, window=NOON)
    world.apply()
    for name in world.tenants:
        world.detach_by_hand(name)
    world.sim.clock.sleep(world.started + 5 * HOUR - 130 - world.sim.clock.now())
    result = world.carry_out(recovery.plan_repair(world.context()))
    assert result.outcome == "halted" and "has closed" in result.headline
    assert 0 < len(recovery.plan_repair(world.context()).moves) < 3


def test_a_repair_says_that_it_would_end_a_parked_rollout():
    world = World(3, window=NOON)
    world.edit("t0", overrides={"Days": "7"})
    assert world.apply().outcome == "parked"
    world.detach_by_hand("t1")
    assert "parked" in said(recovery.plan_repair(world.context()).warnings)


def test_unfinished_migrations_are_retried_only_while_the_window_is_open():
    world, release = World(3, window=NOON, max_concurrent=Amount(1)), migrating(2, "001")
    world.apply(release, expedite="to get started")
    world.ledger.migrations.delete(world.ledger.migrations.all())
    assert recovery.plan_migrations(world.context()).verdict == "blocked"
    world.sim.clock.sleep(world.started + 4.97 * HOUR - 300 - world.sim.clock.now())
    world.faults(on_invoke=lambda _: world.sim.clock.sleep(170) or {})
    result = world.carry_out(recovery.plan_migrations(world.context()))
    assert (result.outcome, len(result.done)) == ("halted", 2) and "has closed" in result.headline


def test_a_plan_made_in_a_freeze_is_blocked_and_keeps_its_digest():
    world = World()
    world.configure(freezes=(freeze(world, -HOUR, DAY),))
    plan = world.plan(V2)
    assert plan.verdict == "blocked" and "Year end" in said(plan.blockers)
    world.sim.clock.sleep(HOUR)
    assert world.plan(V2).digest == plan.digest
    with pytest.raises(Blocked, match="There is a freeze"):
        world.carry_out_through_pipeline(plan, V2)
    assert world.carry_out_through_pipeline(plan, V2, "expedite: a fix").outcome == "complete"


def test_a_freeze_that_begins_during_a_rollout_parks_it():
    world = World(20, max_concurrent=Amount(1))
    world.configure(freezes=(frozen := freeze(world, HOUR, 3 * DAY),))
    result = world.apply_through_pipeline(V2)
    assert result.outcome == "parked" and "Year end" in result.headline
    assert [each.outcome for each in world.wake_up()] == ["complete"]
    assert not any(map(frozen.covers, starts(world)))


@pytest.mark.parametrize(
    ("changes", "words", "loosens"),
    [
        ({"freezes": ()}, "is lifted", True),
        ({"window": ALWAYS}, "to any time", True),
        ({"window": Window(start=12 * 60, minutes=61)}, "12:00-13:01", True),
        ({"window": Window(start=12 * 60, minutes=60, timezone="Asia/Tokyo")}, "Tokyo", True),
        ({"window": Window(("mon",), 12 * 60, 30)}, "mon 12:00-12:30", False),
    ],
)
def test_a_change_to_the_calendar_is_shown_and_needs_approval(changes, words, loosens, tmp_path):
    world = World(2, window=NOON, freezes=(Freeze(0, 2e9),))
    approved = world.snapshot().calendar
    world.configure(**changes)
    assert route(world, world.first, tmp_path) == "targeted"
    plan = world.plan()
    assert plan.verdict == "ready" and ("loosens" in report.headline(plan)) is loosens
    assert words in report.document(plan)["calendar_changes"][0]["message"]
    assert words in report.html(plan)
    assert world.snapshot().calendar == approved
    world.carry_out(plan)
    assert world.snapshot().calendar == plan.calendar and world.plan().verdict == "empty"


def test_a_freeze_that_has_ended_can_be_deleted_without_approval():
    world = World(2, freezes=(Freeze(0, 1),))
    world.configure(freezes=())
    assert world.plan().verdict == "empty"


def test_a_plan_cannot_undo_a_freeze_that_was_approved_after_it():
    world = World(2)
    earlier = world.plan(V2)
    world.configure(freezes=(freeze(world, DAY, 2 * DAY),))
    with pytest.raises(Blocked, match="a window or a freeze has changed"):
        saved_plan(world.context(V2), earlier.digest)
    world.apply()
    with pytest.raises(Blocked, match="stale"):
        world.carry_out(earlier)


def test_only_an_approved_push_changes_what_a_parked_rollout_waits_for(tmp_path):
    world = World(window=NOON)
    opened = world.apply_through_pipeline(V2).rollout
    assert route(world, V2, tmp_path) == "none"
    world.configure(window=ALWAYS)
    world.store.put_roster(world.roster)
    assert [result.outcome for result in wake(world.context(V2))] == ["parked"]

    world.configure(window=NOON, freezes=(frozen := freeze(world, -HOUR, 3 * DAY),))
    assert world.apply_through_pipeline(V2).outcome == "parked"
    [result] = world.wake_up()
    assert (result.outcome, result.rollout.id) == ("complete", opened.id)
    assert min(starts(world)) > frozen.end


def test_restoring_the_ledger_does_not_lift_a_freeze_that_holds_a_parked_rollout():
    world = World(2, window=NOON)
    world.apply(V2)
    backup = world.ledger.head()
    world.configure(freezes=(freeze(world, HOUR, 3 * DAY),))
    world.apply(V2)
    approved = world.snapshot().calendar
    world.ledger.heads.put([backup])
    with pytest.raises(Blocked, match="restored"):
        wake(world.context())
    world.rebuild_ledger()
    assert world.snapshot().calendar == approved and not world.snapshot().stack_set.rollouts_lost


def parked_for_a_person():
    world = World(waves=CONFIRMED)
    assert world.apply_through_pipeline(V2).outcome == "parked"
    assert world.sim.wakes.next is None and world.on(V2) == {"t0"}
    return world


def test_resume_carries_a_parked_rollout_on_even_if_a_wake_up_is_lost():
    world = parked_for_a_person()
    assert status(world)["rollout"]["state"] == "waiting"
    assert [result.outcome for result in wake(world.context())] == ["parked"]
    assert sum("waits for you" in notice["Subject"] for notice in world.sim.notices) == 1
    assert apply.resume(world.context(), "").driven
    assert len(list(world.sim.wakes.builds())) == 1
    apply.resume(world.context(), "")
    assert [result.outcome for result in world.wake_up()] == ["complete"]


@pytest.mark.parametrize("seconds", [100, 450])  # in Canary, and while the action runs
def test_a_pause_parks_a_rollout_in_the_pipeline(seconds):
    world = World(waves=(Wave("canary"),), max_concurrent=percent(17))
    plan = world.plan(V2)
    world.later(seconds, lambda: apply.pause(world.context(), "lunch"))
    assert plan.route == "fleet"
    assert world.carry_out_through_pipeline(plan, V2).outcome == "parked"
    assert status(world)["rollout"]["state"] == "paused" and len(world.on(V2)) < 6
    apply.resume(world.context(), "")
    assert [result.outcome for result in world.wake_up()] == ["complete"]


def test_an_alarm_that_came_and_went_while_it_was_parked_rolls_it_back():
    world = parked_for_a_person()
    world.faults(alarms=(Trouble(accounts("t0")),))
    world.sim.clock.sleep(HOUR)
    world.faults(alarms=())
    world.sim.clock.sleep(DAY)
    apply.resume(world.context(), "")
    assert [result.outcome for result in world.wake_up()] == ["rolled_back"]
    assert world.touched == {"t0"}


def test_abort_leaves_the_rollback_of_a_parked_rollout_to_the_wake_step():
    world = parked_for_a_person()
    assert apply.abort(world.context(), "no", keep=False).driven and world.on(V2) == {"t0"}
    assert [result.outcome for result in world.wake_up()] == ["rolled_back"]


def test_resume_does_not_confirm_a_wave_that_waits_for_its_window():
    world = World(waves=CONFIRMED, window=NOON)
    world.apply_through_pipeline(V2)
    with pytest.raises(TenantryError, match="window is closed"):
        apply.resume(world.context(), "")
    assert "has passed" in world.wake_up()[-1].headline


def test_a_push_that_awaits_approval_is_planned_anew_once_the_parked_rollout_has_moved():
    world = parked_for_a_person()
    plan = world.plan(shop(3))
    assert "is parked" in said(plan.warnings)
    with world.sim.pipeline.execution() as execution:
        world.sim.pipeline.ask_for_approval(execution, "Targeted", f"plan {plan.digest}")
        apply.resume(world.context(), "")
        world.wake_up()
    assert world.sim.calls["codepipeline", "StartPipelineExecution"] == 1


def test_a_wake_up_that_is_lost_or_meets_the_lock_is_repeated():
    world = World(window=Window(start=12 * 60, minutes=180))
    world.apply(V2)
    builds = world.sim.wakes.builds()
    next(builds), next(builds)
    with Lock(world.aws, "someone").held() as lock:
        for seconds in range(40, 240, 40):
            world.later(seconds, lock.renew)
        assert wake(world.context()) == []
    assert [result.outcome for result in world.wake_up(3 * HOUR)] == ["complete"]


def test_no_second_build_starts_while_a_long_one_is_alive_and_a_failure_is_reported():
    world = World(window=Window(start=12 * 60, minutes=600), tenant_seconds=HOUR)
    world.apply(V2)
    checks = []
    world.sim.clock.at(world.started + 5.5 * HOUR, lambda: checks.append(world.sim.wakes.next))
    assert [result.outcome for result in world.wake_up()] == ["complete"]
    assert checks[0] > world.started + 5.5 * HOUR

    world.sim.clock.sleep(16 * HOUR)
    world.store.records.delete(f"plans/{world.apply(shop(3)).rollout.plan}.json")
    with pytest.raises(TenantryError, match="no stored plan"):
        world.wake_up()
    assert "wake-up failed" in world.sim.notices[-1]["Subject"] and world.sim.wakes.next


@pytest.mark.parametrize("write", range(1, 40, 5))
def test_a_wake_step_that_is_killed_is_made_up_for(write):
    world = World(3, window=NOON, max_concurrent=Amount(1), tenant_seconds=2000)
    world.apply(V2)
    world.kill_at("PutItem", write)
    with pytest.raises(Killed):
        world.wake_up()
    world.wake_up()
    world.assert_ledger_is_true()
    assert len(world.on(V2)) == 3 and all(map(NOON.is_open, starts(world)))


def test_status_shows_the_window_and_the_freezes_with_no_rollout_open():
    world = World(1)
    assert status(world)["calendar"]["open"] and not status(world)["calendar"]["closes_at"]
    world.configure(window=NOON, freezes=(freeze(world, DAY, 3 * DAY),))
    world.apply()
    shown = status(world)["calendar"]
    assert (shown["window"], shown["freeze"]) == ("daily 12:00-13:00 UTC", None)
    assert (shown["opens_at"], len(shown["freezes"])) == ("2027-01-15T12:00:00Z", 1)
    world.sim.clock.sleep(2 * DAY)
    shown, text = status(world)["calendar"], page.html(read_fleet(world.aws, world.roster))
    assert (shown["open"], shown["freeze"]["reason"]) == (False, "Year end")
    assert "A freeze is in force" in text and "updates wait until 2027-01-18 12:00 UTC" in text


def test_a_plan_warns_of_a_freeze_that_is_over_only_if_it_is_new():
    world = World(1)
    world.configure(freezes=(freeze(world, DAY, 2 * DAY),))
    world.apply()
    world.sim.clock.sleep(3 * DAY)
    assert "already over" not in said(world.plan(V2).warnings)
    world.configure(freezes=(freeze(world, -2 * DAY, -DAY),))
    assert "already over" in report.markdown(world.plan())
