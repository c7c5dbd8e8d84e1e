"""Adoptions on the simulated AWS: killed, refused, mixed with releases, and with odd files."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest
from tenantry.build.bundles import Bundle
from tenantry.emulator.simulation import Switches, Trouble
from tenantry.errors import Blocked, UsageError
from tenantry.installation.access import has_adoption_rights
from tenantry.model.names import TenantRole
from tenantry.plan.finish import finish
from tenantry.state.ledger import Ledger
from tenantry.state.lock import HANDOVER_SECONDS
from tenantry.workflows.adopt import adopt, plan_adoption, read_sources
from tenantry.workflows.plan import SAMPLE_SIZE, plan_release

from tests.adoption.simulated import SimulatedEstate
from tests.rollout.world import HOME, TABLE, Killed, account, shop
from tests.support import write

FLEET = f"""\
name: shop
account: "111111111111"
regions: [{HOME}]
parameters:
  Tier: {{default: basic, allowed: [basic, premium]}}
  Days: {{type: Number, default: 30}}
"""


def version(number):
    return shop(number, resources={"Orders": TABLE})


def estate_of(folder, tenants, switches=None, rollout=""):
    fleet = f"{FLEET}rollout: {{max_change_sets: 0, {rollout}}}"
    files = {f"tenant_params/t{n}.yaml": f'account: "{account(f"t{n}")}"\n' for n in range(tenants)}
    root = write(folder, files | {"pipeline/fleet.yaml": fleet})

    def values(tenant):
        return {"Tier": "premium"} if tenant.name == "t0" else {}

    return SimulatedEstate(
        root, Bundle(version(1), None), values, switches=switches, tenant_seconds=0.1
    )


def strike(estate, when, target):
    """Kills the run at one mutating call. Returns a list that then names that call."""
    calls, struck = count(), []

    def hook(call):
        if call.mutates and next(calls) == target:
            struck.append(call.operation)
            raise Killed

    getattr(estate.sim, when)[:] = [hook]
    return struck


def runs(estate, name):
    """Returns what the tenant's fleet stack has run."""
    stacks = estate.sim.stacks.get((estate.accounts[name], HOME), ())
    return [run for stack in stacks if "-access-" not in stack.name for run in stack.runs]


def assert_nothing_is_empty_or_lost(estate):
    """A release arrives only after the resources, and the empty stacks never come back."""
    for name, id in estate.accounts.items():
        history = [("Metadata" in template.document, run) for template, run in runs(estate, name)]
        for is_empty, run in history:
            moved_at = estate.sim.moved_at.get(id, float("inf"))
            assert run.since <= moved_at if is_empty else run.since >= moved_at, name


def assert_adopted(estate, release):
    assert_nothing_is_empty_or_lost(estate)
    for name, id in estate.accounts.items():
        assert estate.sim.left_in_old_stacks(id) == set()
        run = runs(estate, name)[-1][1]
        assert run.template == release.root
        assert run.values["Tier"] == ("premium" if name == "t0" else "basic")
    assert not has_adoption_rights(estate.access.describe().template)
    assert estate.apply(release) is None


def test_it_waits_in_the_terminal_for_the_window(tmp_path):
    estate = estate_of(tmp_path, 2, rollout='window: {hours: "08:10-09:00"}')  # it is 08:00
    opens = estate.sim.clock.now() // 3600 * 3600 + 600
    assert estate.adopt().outcome == "complete"
    assert min(estate.sim.moved_at.values()) >= opens
    assert finish(estate.planned.plan).start == opens


@pytest.mark.parametrize(
    ("when", "switches"), [("before", Switches()), ("after", Switches.flipped())]
)
def test_it_converges_after_a_kill_at_each_mutating_call(tmp_path, when, switches):
    for target in count():
        estate = estate_of(tmp_path / str(target), 2, switches)
        struck = strike(estate, when, target)
        with suppress(Killed):
            estate.adopt()
        if not struck:
            break
        estate.sim.clock.sleep(HANDOVER_SECONDS)

        result = estate.adopt()

        assert result is None or result.outcome == "complete", (target, struck, result.lines())
        assert_adopted(estate, version(1))
    assert target > 50


def test_an_adoption_needs_a_promotion_or_to_be_expedited(tmp_path):
    estate = estate_of(tmp_path, 1)
    fleet = (tmp_path / "pipeline/fleet.yaml").read_text()
    files = {"pipeline/fleet.yaml": f"{fleet}\npromotion: {{from: pipeline/staging.yaml}}"}
    write(tmp_path, files | {"pipeline/staging.yaml": FLEET.replace("shop", "s") + "tenants: s"})
    checkout = estate.checkout()
    planned = plan_adoption(checkout, estate.sources, (), lambda _: None)
    with pytest.raises(Blocked, match="the fleet s has proven"):
        adopt(checkout, planned)
    assert runs(estate, "t0") == []
    assert adopt(checkout, planned, expedite="cut-over").outcome == "complete"
    assert_adopted(estate, version(1))


def test_a_tenant_whose_release_fails_stays_half_adopted_until_adopt_runs_again(tmp_path):
    estate = estate_of(tmp_path, 3)
    assert estate.adopt("t0").outcome == "complete"
    broken = Trouble(accounts=frozenset([account("t1")]), template=version(1).root)
    estate.sim.faults = replace(estate.sim.faults, breaks=(broken,))

    assert estate.adopt("t1").outcome == "halted"
    released = estate.apply(version(2))

    reasons = {each.tenant: each.reason for each in released.left_out}
    assert released.outcome == "complete" and len(runs(estate, "t1")) == 1
    assert "half adopted" in reasons["t1"] and "waits for" in reasons["t2"]
    file = tmp_path / "tenant_params/t1.yaml"  # it has begun, whatever its file says now
    file.write_text(file.read_text().replace("adopt: true", "adopt: false"))
    assert estate.adopt(release=version(2)).outcome == "complete"
    assert_adopted(estate, version(2))


def test_a_killed_run_for_one_tenant_is_not_taken_for_the_adoption_of_all(tmp_path):
    estate = estate_of(tmp_path, 2)
    strike(estate, "after", 25)
    with pytest.raises(Killed):
        estate.adopt("t0")
    estate.sim.clock.sleep(HANDOVER_SECONDS)

    assert estate.adopt().done == ("t0", "t1")
    assert_adopted(estate, version(1))


def adopt_until_refactor_in(estate, id):
    def kill(call):
        if call.operation == "CreateStackRefactor" and call.account == id:
            raise Killed

    estate.sim.before.append(kill)
    with suppress(Killed):
        estate.adopt()
    estate.sim.before.clear()
    estate.sim.clock.sleep(HANDOVER_SECONDS)


def planned_batches(estate):
    batches = {}
    for move in plan_adoption(estate.checkout(), estate.sources, (), lambda _: None).plan.moves:
        batches.setdefault((move.wave, move.takeover.shell), []).append(move.account)
    return [batch for _, batch in sorted(batches.items(), key=lambda item: item[0][0])]


def update_the_set_by_hand(estate):
    """Deploys the set's template to every instance. Returns the accounts whose rules refuse it."""
    names, api = estate.aws.names, estate.aws.api("cloudformation")
    api.call(
        "update_stack_set",
        StackSetName="shop",
        UsePreviousTemplate=True,
        Capabilities=["CAPABILITY_AUTO_EXPAND"],
        AdministrationRoleARN=names.administration_role_arn,
        ExecutionRoleName=names.role(TenantRole.EXECUTION),
        OperationPreferences={"FailureTolerancePercentage": 100},
    )
    estate.sim.clock.sleep(HANDOVER_SECONDS)
    listed = api.items("list_stack_instances", "Summaries", StackSetName="shop")
    return {i["Account"] for i in listed if "being adopted" in i.get("StatusReason", "")}


def test_an_update_of_the_set_by_hand_is_refused_by_every_tenant_outside_the_batch(tmp_path):
    estate = estate_of(tmp_path, 5, rollout="max_concurrent: 2")
    pilot, first, second = planned_batches(estate)
    adopt_until_refactor_in(estate, second[0])

    assert update_the_set_by_hand(estate) == {*pilot, *first}
    assert_nothing_is_empty_or_lost(estate)


def test_the_empty_template_of_a_batch_does_not_admit_a_half_adopted_member(tmp_path):
    estate = estate_of(tmp_path, 4, rollout="max_concurrent: 4")
    estate.adopt("t0")
    _, (half, new) = planned_batches(estate)
    broken = Trouble(accounts=frozenset([half]), template=version(1).root)
    estate.sim.faults = replace(estate.sim.faults, breaks=(broken,))
    assert estate.adopt(f"t{half[-1]}").outcome == "halted"
    estate.sim.faults = replace(estate.sim.faults, breaks=())
    assert planned_batches(estate)[1] == [half, new]
    adopt_until_refactor_in(estate, new)

    assert half in update_the_set_by_hand(estate)


def test_a_resumed_run_does_not_bring_back_a_template_that_admits_adopted_tenants(tmp_path):
    estate = estate_of(tmp_path, 5, rollout="max_concurrent: 2, failure_tolerance: 1")
    _, (refused, _), (last, _) = planned_batches(estate)
    estate.sim.faults = replace(estate.sim.faults, refactors_refused=frozenset([refused]))
    adopt_until_refactor_in(estate, last)
    adopt_until_refactor_in(estate, refused)

    update_the_set_by_hand(estate)

    assert_nothing_is_empty_or_lost(estate)
    assert Ledger(estate.aws).rollouts.all()[-1].outcome == "partial"
    estate.sim.faults = replace(estate.sim.faults, refactors_refused=frozenset())
    assert estate.adopt().outcome == "complete"
    assert_adopted(estate, version(1))


def test_a_suspended_account_holds_nobody_up(tmp_path):
    estate = estate_of(tmp_path, 2)
    estate.sim.faults = replace(estate.sim.faults, suspended=frozenset([account("t1")]))

    result = estate.adopt()

    assert (result.outcome, result.done) == ("complete", ("t0",))


@pytest.mark.parametrize(
    "text",
    [
        'account: "ID"\nparameters:\n    Days: 30  # a month\nstate: active',
        'account: "ID"\r\nparameters: {Days: 30}\r\n',
        'account: "ID"\nparameters:\nregions: [eu-central-1]\n',
        'account: "ID"\nparameters:\n- {ParameterKey: Days, ParameterValue: 30}\n',
        'account: "ID"\nparameters:\n  - ParameterKey: Days\n    ParameterValue: 30\n',
        '{\n  "account": "ID"\n}\n',
        '{"account": "ID", "parameters": {}}',
        '{"account": "ID", "parameters": [{"ParameterKey": "Days", "ParameterValue": "30"}]}',
    ],
)
def test_live_values_are_added_to_a_file_however_it_is_laid_out(tmp_path, text):
    estate, file = estate_of(tmp_path, 1), tmp_path / "tenant_params/t0.yaml"
    file.write_bytes(text.replace("ID", account("t0")).encode())

    estate.adopt()

    assert_adopted(estate, version(1))
    assert file.read_text().count("#") == text.count("#")


def test_a_file_that_disagrees_with_the_stack_blocks_the_plan(tmp_path):
    estate, file = estate_of(tmp_path, 1), tmp_path / "tenant_params/t0.yaml"
    file.write_text(file.read_text() + "parameters: {Tier: basic}\n")

    [blocker] = plan_adoption(estate.checkout(), estate.sources, (), lambda _: None).plan.blockers

    assert "t0: The tenant's file and its stacks give Tier different values" in blocker.message


def test_a_live_set_with_the_fleets_name_points_to_adopt(tmp_path):
    estate = estate_of(tmp_path, 1)
    body = json.dumps({"Resources": {"Orders": TABLE}})
    estate.aws.api("cloudformation").call(
        "create_stack_set", StackSetName="shop", TemplateBody=body
    )

    [blocker] = plan_release(estate.checkout()).blockers

    assert "tenantry adopt --stack-set SERVICE=shop" in blocker.fix
    with pytest.raises(UsageError, match="needs the name shop"):
        plan_adoption(estate.checkout(), read_sources((), ["orders=shop"]), (), lambda _: None)


def test_a_live_stack_blocks_an_onboarding_until_the_file_says_what_it_is(tmp_path):
    estate = estate_of(tmp_path, SAMPLE_SIZE + 2)

    [blocker] = plan_release(estate.checkout()).blockers

    assert len(blocker.names) == SAMPLE_SIZE + 2
    assert "orders.Orders would start empty, beside that of orders-prod" in blocker.message
    for file in tmp_path.glob("tenant_params/*"):
        file.write_text(file.read_text() + f"adopt: {file.stem != 't0'}\n")
    plan = plan_release(estate.checkout())
    assert not plan.blockers and [move.tenant for move in plan.moves] == ["t0"]


@pytest.mark.parametrize(("description", "is_blocked"), [("", True), ("Tenantry fleet b", False)])
def test_a_trigger_in_a_stack_that_is_not_named_blocks_unless_a_second_fleet_has_it(
    tmp_path, description, is_blocked
):
    estate, nightly = estate_of(tmp_path, 1), {"Nightly": {"Type": "AWS::Scheduler::Schedule"}}
    estate.sim.deploy(account("t0"), "jobs", {"Resources": nightly}, {})
    list(estate.sim.plain[account("t0")].values())[-1]["Description"] = description
    checkout = estate.checkout(shop(1, resources={"Orders": TABLE} | nightly))

    blockers = plan_adoption(checkout, estate.sources, (), lambda _: None).plan.blockers

    assert any("each event a second time" in each.message for each in blockers) == is_blocked


def test_the_wider_rights_are_taken_back_if_installing_them_fails(tmp_path):
    estate, struck = estate_of(tmp_path, 1), []

    def lose_the_reply(call):
        if call.operation == "UpdateStackSet" and not struck:
            struck.append(call)
            raise RuntimeError

    estate.sim.after.append(lose_the_reply)
    with pytest.raises(RuntimeError):
        estate.adopt()

    assert not has_adoption_rights(estate.access.describe().template)
