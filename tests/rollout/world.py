"""A fleet on the simulated AWS, with small hand-made releases."""

from collections import Counter
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from tenantry.aws.pipeline import Pipeline
from tenantry.aws.session import Aws
from tenantry.aws.stacksets import parameter_list
from tenantry.build.bundles import Bundle
from tenantry.emulator.rehearsal import seed_fleet
from tenantry.emulator.simulation import Simulation, Switches
from tenantry.errors import Location
from tenantry.model import moves
from tenantry.model.parameters import Parameter, effective_values
from tenantry.model.records import InstanceKey
from tenantry.model.release import NESTED_STACK, Release, ReleasedService, template_key
from tenantry.model.settings import Amount, Fleet, Migration, RolloutSettings, Roster, Tenant, Wave
from tenantry.plan.planner import PlanRequest
from tenantry.progress import SILENT
from tenantry.state.ledger import Ledger
from tenantry.state.snapshot import read_snapshot
from tenantry.state.store import Store
from tenantry.workflows import ledger, pipeline, recovery
from tenantry.workflows.apply import roll_out
from tenantry.workflows.context import Candidate, FixedContext
from tenantry.workflows.plan import plan_release, plan_request
from tenantry.workflows.wake import wake

HOME, AWAY = "eu-central-1", "us-east-1"
PARAMETERS = {
    "Tier": Parameter(default="basic", allowed=("basic", "premium")),
    "Days": Parameter("Number", "30"),
}
TABLE = {"Type": "AWS::DynamoDB::Table", "Properties": {"BillingMode": "PAY_PER_REQUEST"}}
ARCHIVE = {  # for `shop`: a table that only premium tenants have
    "resources": {"Archive": TABLE | {"Condition": "IsPremium"}},
    "conditions": {"IsPremium": {"Fn::Equals": [{"Ref": "Tier"}, "premium"]}},
}
CANARY = (Wave("canary", bake_seconds=600),)


def percent(value):
    return Amount(value, percent=True)


def account(name):
    return str(200_000_000_000 + int(name[1:]))


def accounts(*names):
    return frozenset(map(account, names))


def said(notices):
    """The messages and fixes of blockers or warnings, as one text."""
    return "\n".join(f"{notice.message} {notice.fix}" for notice in notices)


def shop(
    version=1, parameters=None, resources=None, watched=True, tags=None, conditions=None, **service
):
    """One service. `parameters` are added to the usual ones, and None drops one."""
    parameters = {k: p for k, p in (PARAMETERS | (parameters or {})).items() if p}
    variables = {name: {"Ref": name} for name in parameters}
    code = {"Code": {"S3Key": f"code/{version:064x}.zip"}, "Environment": {"Variables": variables}}
    orders = {
        "Parameters": {name: {"Type": "String"} for name in parameters},
        "Resources": {
            "Api": {"Type": "AWS::Lambda::Function", "Properties": code},
            **({"Errors": {"Type": "AWS::CloudWatch::Alarm"}} if watched else {}),
            **(resources or {}),
        },
    }
    orders |= {"Conditions": conditions} if conditions else {}
    key = template_key(orders)
    nested = {"TemplateURL": {"Fn::Sub": f"https://b.s3.${{AWS::URLSuffix}}/{key}"}}
    root = {
        "Parameters": {name: _declared(parameter) for name, parameter in parameters.items()},
        "Resources": {
            "Orders": {
                "Type": "AWS::CloudFormation::Stack",
                "Properties": nested | {"Parameters": variables},
            }
        },
    }
    if enabled_when := service.get("enabled_when"):
        root["Conditions"] = {"OrdersEnabled": _condition(enabled_when)}
        root["Resources"]["Orders"]["Condition"] = "OrdersEnabled"
    released = ReleasedService(
        "orders", "Orders", key, health="Api" if watched else None, **service
    )
    templates = {key: orders, template_key(root): root}
    return Release(
        template_key(root), templates, (), parameters, (released,), {}, tags or {}
    ).sealed()


def with_table(release, place, *earlier, table=TABLE):
    """Adds a table at a place such as Billing.Invoices, which has moved from the earlier ones."""
    stack, name = place.split(".")
    templates, services = dict(release.templates), {s.logical_id: s for s in release.services}
    root = deepcopy(templates.pop(release.root))
    template = deepcopy(templates.pop(services[stack].template)) if stack in services else {}
    template.setdefault("Resources", {})[name] = table
    key = template_key(template)
    nested = root["Resources"].setdefault(stack, {"Type": NESTED_STACK, "Properties": {}})
    nested["Properties"]["TemplateURL"] = {"Fn::Sub": f"https://b.s3.${{AWS::URLSuffix}}/{key}"}
    services[stack] = replace(
        services.get(stack, ReleasedService(stack.lower(), stack, "")), template=key
    )
    entries = [
        moves.Relocation(moves.Location(*each.split(".")), moves.Location(stack, name))
        for each in earlier
    ]
    return replace(
        release,
        root=template_key(root),
        templates=templates | {key: template, template_key(root): root},
        services=tuple(services.values()),
        moved=(*release.moved, *entries),
    ).sealed()


def migrating(version, *ids):
    return shop(version, migrations=tuple(Migration(id, "Api") for id in ids))


def one_way_shop(version):
    """Adds a table that no rollback can keep, since the old release lacks its name's parameter."""
    named = TABLE | {"Properties": {"TableName": {"Ref": "Name"}}}
    return shop(version, {"Name": Parameter(default="orders")}, {"Orders": named})


def _declared(parameter):
    def number(value):
        return int(value) if value is not None and value == int(value) else value

    declared = {
        "Type": parameter.type,
        "Default": parameter.default,
        "Description": parameter.description,
        "AllowedValues": list(parameter.allowed) or None,
        "AllowedPattern": parameter.pattern,
        "MinLength": parameter.min_length,
        "MaxLength": parameter.max_length,
        "MinValue": number(parameter.min_value),
        "MaxValue": number(parameter.max_value),
        "NoEcho": parameter.no_echo or None,
    }
    return {key: value for key, value in declared.items() if value is not None}


def _condition(enabled_when):
    def combined(function, terms):
        return terms[0] if len(terms) == 1 else {function: terms}

    return combined(
        "Fn::And",
        [
            combined("Fn::Or", [{"Fn::Equals": [{"Ref": name}, value]} for value in sorted(values)])
            for name, values in sorted(enabled_when.items())
        ],
    )


class SimulatedStep(pipeline.PipelineStep):
    """A step of the pipeline, which is given its settings and files instead of reading them."""

    def __init__(self, context, out, **settings):
        super().__init__(out, out, context.progress)
        self.context, self.settings, self.variables = context, settings, {}

    def setting(self, name):
        return self.settings[name]

    def connect(self):
        return self.context.aws

    def read_roster(self):
        return self.context.roster

    def read_candidate(self):
        return self.context.candidate

    def export(self, variables):
        self.variables |= variables


class Killed(BaseException):
    """Like a SIGKILL: nothing of ours catches it, so nothing is tidied up."""


EITHER_WAY = pytest.mark.parametrize(
    "switches", [Switches(), Switches.flipped()], ids=["usual", "flipped"]
)


class World:
    """Tenants are t0, t1 and so on. With waves, t0 is the canary."""

    def __init__(
        self, count=6, first=None, overrides=None, regions=(HOME,), switches=None, **settings
    ):
        seconds = settings.pop("tenant_seconds", 300)
        simulation = settings.pop("simulation", Simulation)
        settings = {"max_concurrent": percent(50), "max_change_sets": 0, **settings}
        self.fleet = Fleet(
            "shop",
            (HOME, AWAY),
            HOME,
            (HOME,),
            account="111111111111",
            rollout=RolloutSettings(**settings),
        )
        self.tenants, self.acknowledgements, self.progress = {}, (), SILENT
        self.sim = simulation(self.fleet.names, switches, tenant_seconds=seconds)
        self.aws = Aws(self.fleet.names, self.sim.session, self.sim.clock, workers=1)
        self.ledger, self.store = Ledger(self.aws), Store(self.aws)
        self.cloudformation = self.sim.session.client("cloudformation", region_name=HOME)
        for name in (f"t{number}" for number in range(count)):
            self.add(name, regions=regions, overrides=(overrides or {}).get(name, {}))
        if count and any(wave.name == "canary" for wave in self.fleet.rollout.waves):
            self.edit("t0", wave="canary")
        self.first = first or shop()
        seed_fleet(self.sim, self.aws, self.roster, Bundle(self.first, None))
        self.started = self.sim.clock.now()
        self.retry_fan_out = None  # presses Retry on the latest FanOut action, once there is one

    @property
    def roster(self):
        return Roster(self.fleet, tuple(self.tenants.values()), self.acknowledgements)

    def add(self, name, regions=(HOME,), **fields):
        where = Location(f"tenant_params/{name}.yaml")
        self.tenants[name] = Tenant(name, account(name), regions, where, **fields)

    def edit(self, name, /, **changes):
        self.tenants[name] = replace(self.tenants[name], **changes)

    def faults(self, **changes):
        self.sim.faults = replace(self.sim.faults, **changes)

    def later(self, seconds, action):
        self.sim.clock.at(self.sim.clock.now() + seconds, action)

    def acknowledge(self, plan):
        self.acknowledgements += tuple(replace(a, reason="meant") for a in plan.acknowledgeable)

    def snapshot(self):
        return read_snapshot(self.aws, self.store)

    def context(self, release=None):
        candidate = Candidate(self.roster, Bundle(release or self.first, None))
        return FixedContext(self.aws, candidate, self.progress)

    def plan(self, release=None, **request):
        request = PlanRequest(release or self.first, self.roster, **request)
        return plan_request(self.context(), request)

    def apply(self, release=None, **approval):
        """As `tenantry apply --yes` does. None when there is nothing to do."""
        plan = plan_release(self.context(release), settle=True)
        assert plan.verdict != "blocked", plan.blockers
        return self.carry_out(plan, **approval) if plan.steps else None

    def carry_out(self, plan, **approval):
        return roll_out(self.context(), plan, **approval)

    def apply_through_pipeline(self, release=None, comment=""):
        """As a push and its approval do. None when there is nothing to do."""
        plan = plan_release(self.context(release), settle=True)
        assert plan.verdict != "blocked", plan.blockers
        return self.carry_out_through_pipeline(plan, release, comment) if plan.steps else None

    def carry_out_through_pipeline(self, plan, release=None, comment=""):
        """Approves the plan, and runs the stage of its route. FanOut outlives a killed step."""
        simulated, stage = self.sim.pipeline, "Fleet" if plan.route == "fleet" else "Targeted"
        with simulated.execution() as execution, TemporaryDirectory() as out:
            simulated.ask_for_approval(execution, stage, f"Approve plan {plan.digest}")
            approvals = Pipeline(self.aws)
            approvals.decide(approvals.waiting(), approved=True, summary=comment)

            def step():
                settings = {"EXECUTION": execution, "STAGE": stage, "PLAN": plan.digest}
                return SimulatedStep(self.context(release), Path(out), **settings)

            if stage == "Targeted":
                with simulated.running(execution, stage, "Apply"):
                    return pipeline.apply(step())
            with simulated.running(execution, stage, "Canary") as action:
                if ended := pipeline.canary(canary := step()):
                    return ended
                files = {path.name: path.read_bytes() for path in Path(out, "fanout").iterdir()}
                simulated.store_output(action, files)
            self.retry_fan_out = partial(simulated.start_fan_out, action, canary.variables)

            def supervise():
                with simulated.running(execution, stage, "Supervise"):
                    return pipeline.supervise(step())

            self.retry_supervise = supervise
            simulated.start_fan_out(action, canary.variables)
            return supervise()

    def configure(self, **settings):
        self.fleet = replace(self.fleet, rollout=replace(self.fleet.rollout, **settings))

    def wake_up(self, seconds=float("inf")):
        """Runs the wake step whenever AWS would start it, for that long. Returns the results."""
        builds = self.sim.wakes.builds(self.sim.clock.now() + seconds)
        return [result for _ in builds for result in wake(self.context())]

    def starts(self, name):
        """When AWS began each update of the tenant's stack."""
        visits = (visit for each in self.sim.stack_set.operations for visit in each.visits)
        return [v.started for v in visits if v.account == account(name) and v.started is not None]

    def set_by_hand(self, name, operation="by-hand", wait=True, **values):
        """Replaces an instance's overrides in the console. Without values, it only updates it."""
        given = {"ParameterOverrides": parameter_list(values)} if values else {}
        self._by_hand("update_stack_instances", name, operation, **given)
        self.sim.clock.sleep(1000 * wait)

    def detach_by_hand(self, name):
        self._by_hand("delete_stack_instances", name, f"detach-{name}", RetainStacks=True)
        self.sim.clock.sleep(1000)

    def _by_hand(self, call, name, operation, **request):
        where = {"StackSetName": "shop", "Accounts": [account(name)], "Regions": [HOME]}
        getattr(self.cloudformation, call)(**where, OperationId=operation, **request)

    def repair(self, *names):
        return self.carry_out(recovery.plan_repair(self.context(), names))

    def rebuild_ledger(self):
        """As `tenantry ledger rebuild --yes` does. Returns what it says that it cannot know."""
        plan = ledger.plan_rebuild(self.context())
        ledger.rebuild(self.context(), plan)
        return said(plan.unknowns)

    def count_migrations(self):
        """Returns a counter of how often each migration runs from now on, by tenant and id."""
        names, ran = {account(name): name for name in self.tenants}, Counter()

        def function(invocation):
            if "migration" in invocation.event:
                ran[names[invocation.account], invocation.event["migration"]] += 1
            return {}

        self.faults(on_invoke=function)
        return ran

    def kill_at(self, operation, times=1):
        """Just after the call has landed."""
        left = [times]

        def kill(call):
            left[0] -= call.operation == operation
            if not left[0]:
                self.sim.after.remove(kill)
                raise Killed

        self.sim.after.append(kill)

    @property
    def touched(self):
        return {name for name in self.tenants if account(name) in self.sim.touched}

    def on(self, release):
        """The tenants whose stacks really run it, in all their regions."""
        return {
            name
            for name, tenant in self.tenants.items()
            if all(
                self.run(name, r) and self.run(name, r).template == release.root
                for r in tenant.regions
            )
        }

    def run(self, name, region=HOME):
        stack = self.sim.stack(account(name), region)
        return stack and stack.run

    def history(self, name, region=HOME):
        return self.sim.history[account(name), region]

    def having(self, **values):
        """The tenants whose stacks run with these values now."""
        running = ((name, self.run(name)) for name in self.tenants)
        return {name for name, run in running if run and values.items() <= run.values.items()}

    def ever_had(self, **values):
        """The tenants whose stacks have run with these values at any time."""
        runs = ((name, run) for name in self.tenants for run in self.history(name))
        return {name for name, run in runs if values.items() <= run.values.items()}

    def stacks(self, name, region=HOME):
        """Every stack that the tenant has had, oldest first."""
        return self.sim.stacks.get((account(name), region), [])

    def tables(self, name):
        """The logical ids of the tables that the tenant's stack has now."""
        return self._tables_over_time(self.sim.stack(account(name), HOME))[-1]

    @property
    def deleted_tables(self):
        """The tenant and the logical id of each table that was deleted, once for each time."""
        return [
            (name, table)
            for name in self.tenants
            for stack in self.stacks(name)
            for before, after in pairwise(self._tables_over_time(stack))
            for table in sorted(before - after)
        ]

    def _tables_over_time(self, stack):
        found = (layout.of_type(TABLE["Type"]) for layout in self.sim.layouts(stack))
        tables = [{table.logical_id for table in each} for each in found]
        return [*tables, set()] if stack.status == "DELETE_COMPLETE" else tables

    def table_changes(self, stack):
        """Yields each table that came or went, apart from moves, with the run that did it.

        The run is its index, or None for a change that was made in the tenant itself.
        """
        states = [(n, 0, each, {}) for n, each in enumerate(self.sim.layouts(stack))]
        states += [(e.after_runs - 1, 1, e.layout, e.moved) for e in stack.edits]
        states.sort(key=lambda state: state[:2])
        for (_, _, old, _), (run, is_edit, new, moved) in pairwise(states):
            before, after = (
                {(*table.path, table.logical_id) for table in layout.of_type(TABLE["Type"])}
                for layout in (old, new)
            )
            for table in sorted({moved.get(each, each) for each in before} ^ after):
                sign = "+" if table in after else "-"
                yield sign + ".".join(table), None if is_edit else run

    def instance(self, name, region=HOME):
        return self.ledger.instances.get(f"{account(name)}#{region}")

    def operations(self):
        """Oldest first."""
        listed = self.aws.api("cloudformation").items(
            "list_stack_set_operations", "Summaries", StackSetName="shop"
        )
        return list(listed)[::-1]

    def assert_ledger_is_true(self):
        snapshot = self.snapshot()
        assert snapshot.head.rollout is None
        assert snapshot.stack_set.holds_proven
        assert not (snapshot.stack_set.unmanaged or snapshot.stack_set.missing)
        for instance in self.ledger.instances.all():
            if instance.runs:
                release = self.store.release(instance.runs.release)
                run = self.sim.stack(*InstanceKey(instance.account, instance.region)).run
                values = effective_values(release.parameters, instance.runs.overrides)
                assert (run.template, dict(run.values)) == (release.root, values), instance.tenant
                assert dict(run.tags) == dict(release.tags), instance.tenant

    def assert_no_record_is_wrong(self):
        """The ledger is right or says that it does not know, and the next plan starts right."""
        known = [each for each in self.ledger.instances.all() if not each.pending]
        snapshot = self.snapshot()
        for instance in (*known, *snapshot.instances.values()):
            if instance.runs:
                release = snapshot.release(instance.runs.release)
                values = effective_values(release.parameters, instance.runs.overrides)
                run = self.sim.stack(*instance.key).run
                assert (run.template, run.values, run.tags) == (release.root, values, release.tags)
