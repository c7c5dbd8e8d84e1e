"""Plays the steps of a history. Each public method of `Player` is one kind of step."""

import traceback
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from botocore.exceptions import ClientError
from tenantry.emulator.simulation import Faults, LostReply, Simulation, Switches, Trouble
from tenantry.errors import TenantryError
from tenantry.model.calendar import ALWAYS, Freeze, Window
from tenantry.model.names import TenantRole
from tenantry.model.outcome import RolloutResult
from tenantry.model.settings import TenantState, Wave
from tenantry.state.lock import LEASE_SECONDS
from tenantry.state.snapshot import read_snapshot
from tenantry.state.store import Store
from tenantry.workflows import adopt, apply, ledger, plan, prune, recovery
from tenantry.workflows.earlier_plans import saved_plan
from tenantry.workflows.wake import wake

from tests.adoption.simulated import AdoptingSimulation
from tests.histories.commits import BadCode, Commit, release_of
from tests.histories.live_tenants import SOURCES, LiveTenants, WorldCheckout
from tests.histories.model import CONSOLE, Model, Violation
from tests.rollout.world import AWAY, HOME, Killed, World, account, accounts, percent

REGIONS = {"h": HOME, "a": AWAY}
WAVES = {
    "none": (),
    "canary": (Wave("canary", bake_seconds=1),),
    "two": (Wave("canary"), Wave("early", percent(34), bake_seconds=1)),
    "confirmed": (Wave("canary", confirm=True),),
}
CALLS_BEFORE_RESUME = 4_000  # a restored ledger may hold a pause that nobody remembers
MAX_CALLS = 20_000
MAX_WAKE_UPS = 8  # in one step; one that keeps failing is repeated for ever


class Player:
    def __init__(self, setup, ignored=(), say=lambda text: None):
        parameters = tuple(map(tuple, setup["parameters"]))
        tables, secret = frozenset(setup["tables"]), setup.get("secret")
        place = setup.get("place")
        self.commits = [Commit(parameters=parameters, tables=tables, secret=secret, place=place)]
        self.world = World(
            len(setup["tenants"]),
            self.release,
            {f"t{number}": values for number, values in enumerate(setup["tenants"])},
            switches=Switches.flipped(*setup["switches"]) if setup["switches"] else None,
            waves=WAVES[setup["waves"]],
            tenant_seconds=setup["seconds"],
            max_concurrent=percent(setup["concurrent"]),
            failure_tolerance=percent(setup["tolerance"]),
            region_concurrency=setup["regions"],
            concurrency_mode=setup["mode"],
            simulation=AdoptingSimulation if setup.get("live") else Simulation,
        )
        self.sim, self.say = self.world.sim, say
        self.live = LiveTenants(self.world, setup.get("live", ()))
        self.model = Model(self.world, self.live, ignored, say)
        self.outcomes = Counter()
        self.outcome, self.messages = None, []  # of the last command
        self._backup, self._saved_plan = self.sim.table.backup(), None
        self._interruptions, self._calls, self._suspended = [], Counter(), set()
        self._aside = False
        self.heal()
        self._fit_tenant_files()
        self.sim.before.append(partial(self._on_call, False))
        self.sim.after.append(partial(self._on_call, True))

    @property
    def commit(self):
        return self.commits[-1]

    @property
    def release(self):
        return release_of(self.commit)

    def play(self, step):
        """Plays one step, and checks what must hold after any."""
        self.say(f"> {step}")
        before = self.sim.calls.total(), self.sim.clock.now(), self.model.ledger_is_damaged
        self._calls.clear()
        self._do(step)
        if (self.sim.calls.total(), self.sim.clock.now(), self.model.ledger_is_damaged) != before:
            self.model.check_stacks()
            self._check_ledger()

    def _do(self, step):
        getattr(self, step[0])(*step[1:])

    def _check_ledger(self):
        if self.sim.stack_set.unfinished:
            return
        try:
            with self._standing_aside(), self._no_crash():
                aws = self.world.aws  # a new store, because one remembers a pruned release
                self.model.check_ledger(read_snapshot(aws, Store(aws)))
        except TenantryError as error:
            if not self.model.ledger_is_damaged:
                self.model.fail("snapshot_fails", error.message)

    # Pushes

    def _push(self, **changes):
        self.commits.append(replace(self.commit, **changes))
        self._fit_tenant_files()

    def code(self, version):
        self._push(version=version)

    def table(self, name):
        """Adds the table, or removes it if it is there."""
        self._push(tables=self.commit.tables ^ {name})

    def parameter(self, name, default=None, allowed=None):
        """Adds or changes the parameter. Without allowed values, it removes it."""
        others = [each for each in self.commit.parameters if each[0] != name]
        self._push(parameters=tuple(sorted(others + [(name, default, allowed)] * bool(allowed))))

    def move(self, place):
        if self.commit.place:
            self._push(place=place)

    def tag(self, value):
        self._push(tag=value)

    def migration(self, id, irreversible):
        self._push(migrations=(*self.commit.migrations, (id, irreversible)))

    def restore_migrations(self, ids):
        """Puts these migrations first again."""
        ever = dict(each for commit in self.commits for each in commit.migrations)
        ids = dict.fromkeys([*ids, *(id for id, _ in self.commit.migrations)])
        self._push(migrations=tuple((id, ever[id]) for id in ids))

    def revert(self, commits):
        self._push(**vars(self.commits[max(len(self.commits) - 1 - commits, 0)]))

    # Tenant files

    def _named(self, who):
        return [tenant for tenant in self.world.tenants.values() if who in (None, tenant.name)]

    def _fit_tenant_files(self):
        """Keeps the files valid, as `tenantry validate` demands."""
        for tenant in self._named(None):
            values, live = {}, self.live.values.get(tenant.account, {})
            for name, default, allowed in self.commit.parameters:
                if tenant.overrides.get(name) in tuple(allowed):
                    values[name] = tenant.overrides[name]
                elif default is None:
                    values[name] = live[name] if live.get(name) in tuple(allowed) else allowed[0]
            self.world.edit(tenant.name, overrides=values)

    def value(self, who, name, value):
        """Sets a value, or clears it with None, in one tenant's file or with None in all."""
        for tenant in self._named(who):
            self.world.edit(tenant.name, overrides={**tenant.overrides, name: value})
        self._fit_tenant_files()

    def onboard(self, name, values):
        if name not in self.world.tenants:
            self.world.add(name, overrides=values)
            self._fit_tenant_files()

    def state(self, who, state):
        for tenant in self._named(who):
            self.world.edit(tenant.name, state=TenantState(state))

    def regions(self, who, letters):
        for tenant in self._named(who):
            self.world.edit(tenant.name, regions=tuple(REGIONS[letter] for letter in letters))

    def wave(self, who, name):
        self.world.edit(who, wave=name)

    def window(self, who, opens):
        """Gives a tenant, or with None the fleet, 15 minutes a day. None takes the window away."""
        start = int(self.sim.clock.now() // 60 + (opens or 0)) % 1440
        window = None if opens is None else Window(start=start, minutes=15)
        if who is None:
            self.world.configure(window=window or ALWAYS)
        for tenant in self._named(who) if who else ():
            self.world.edit(tenant.name, window=window)

    def freeze(self, begins, minutes):
        start = self.sim.clock.now() + 60 * begins
        added = Freeze(start, start + 60 * minutes)
        self.world.configure(freezes=(*self.world.fleet.rollout.freezes, added))

    def lift_freezes(self):
        self.world.configure(freezes=())

    def allow_live_values(self):
        """Takes out of the fleet's and the tenants' files what disagrees with the old stacks."""
        for tenant in self._named(None):
            if tenant.adopt:
                self.world.edit(tenant.name, overrides={})
        self._push(parameters=tuple((*each[:2], "abc") for each in self.commit.parameters))

    def clear_acknowledgements(self):
        self.world.acknowledgements = ()

    # Faults

    def bad_code(self, effect, who, rollback_fails=False):
        """The pushed code `breaks`, sets off `alarms` or is `unhealthy`."""
        version, templates = self.commit.version, self.model.templates
        where = who and accounts(who)
        self._add(
            effect,
            BadCode(where, rollback_fails=rollback_fails, version=version, templates=templates),
        )

    def bad_value(self, effect, who, name, value):
        self._add(effect, Trouble(who and accounts(who), values={name: value}))

    def bad_tenant(self, effect, who):
        self._add(effect, Trouble(accounts(who)))

    def _add(self, effect, trouble):
        self.world.faults(**{effect: (*getattr(self.sim.faults, effect), trouble)})

    def bad_migration(self, who):
        self.model.migrations.failing.add(who and account(who))

    def account_fault(self, fault, who):
        self.world.faults(**{fault: getattr(self.sim.faults, fault) | accounts(who)})
        self._suspended |= self.sim.faults.suspended
        self.model.ever_unreadable |= self.sim.faults.unreadable | self.sim.faults.suspended

    def random_fault(self, fault, share):
        self.world.faults(**{fault: share})

    def heal(self):
        self.sim.faults = Faults(rate_limits=False, on_invoke=self.model.migrations.invoke)
        self.model.migrations.failing.clear()

    def accept_unknown_accounts(self):
        self.sim.switches = replace(self.sim.switches, unknown_accounts_refused=False)

    def wait(self, seconds):
        self.sim.clock.sleep(seconds)

    # The console

    def console_override(self, who, name, value):
        given = [{"ParameterKey": name, "ParameterValue": value}]
        self._console("update_stack_instances", who, ParameterOverrides=given)

    def console_update(self, who):
        self._console("update_stack_instances", who)

    def console_detach(self, who):
        self._console("delete_stack_instances", who, RetainStacks=True)

    def console_set_value(self, who, name, value):
        given = [
            {"ParameterKey": key}
            | ({"ParameterValue": value} if key == name else {"UsePreviousValue": True})
            for key in self.sim.stack_set.definition.values
        ]
        self._console_update_set(who, Parameters=given)

    def console_set_tag(self, who, value):
        kept = self.sim.stack_set.definition.values
        given = [{"ParameterKey": key, "UsePreviousValue": True} for key in kept]
        self._console_update_set(who, Parameters=given, Tags=[{"Key": "team", "Value": value}])

    def _console_update_set(self, who, **changes):
        names = self.world.fleet.names
        self._console(
            "update_stack_set",
            who,
            UsePreviousTemplate=True,
            Capabilities=["CAPABILITY_NAMED_IAM", "CAPABILITY_AUTO_EXPAND"],
            AdministrationRoleARN=names.administration_role_arn,
            ExecutionRoleName=names.role(TenantRole.EXECUTION),
            **changes,
        )

    def _console(self, call, who, **request):
        if self._is_racing():
            return
        where = {"Accounts": [account(who)], "Regions": [HOME]} if who else {}
        id = f"{CONSOLE}{len(self.model.operations)}"
        with self._standing_aside(), suppress(ClientError):
            start = getattr(self.world.cloudformation, call)
            start(StackSetName="shop", OperationId=id, **where, **request)
        if not self._calls:  # otherwise a command is under way, and time passes anyway
            self.wait(1000)

    def _is_racing(self):
        """Tells whether Tenantry may have had its last look at the set before an operation.

        AWS has no conditional update, so nothing can guard against an edit in that moment.
        """
        actions = [a for each in self.sim.pipeline.executions.values() for a in each.actions]
        starting = any(a.name == "FanOut" and a.status == "InProgress" for a in actions)
        throttled = self._calls and self.sim.faults.throttle
        return throttled or (starting and not self.sim.stack_set.unfinished)

    def console_stop(self):
        stop = partial(self.world.cloudformation.stop_stack_set_operation, StackSetName="shop")
        with self._standing_aside():
            for operation in self.sim.stack_set.operations:
                if operation.status == "RUNNING":
                    stop(OperationId=operation.id)

    def console_retry_fan_out(self):
        if self.world.retry_fan_out:
            self.wait(1000)
            self.model.check_stacks()
            if self.world.ledger.head().rollout or self.model.ledger_is_damaged:
                self.model.handed_over = CONSOLE  # no run has yet had the chance to prevent it
            self.world.retry_fan_out()
            self.wait(1000)

    # The ledger

    def back_up_ledger(self):
        self._backup = self.sim.table.backup()

    def restore_ledger(self):
        self.wait(1000)
        self.model.forget_ledger()
        self.sim.table.restore(self._backup)

    def lose_ledger(self):
        self.wait(1000)
        self.model.forget_ledger()
        self.sim.table.empty()

    # Commands. `during` lists interruptions: each a kind of call, its number, and a step.

    def apply(self, options=(), during=()):
        with self._command(during):
            made = self._plan(partial(plan.plan_release, settle=True), options)
            self._carry_out(made, options, deploys_files=True)

    def wake(self, hours, during=()):
        """Lets time pass, and runs the wake step whenever AWS would. The first meets `during`."""
        for _ in islice(self.sim.wakes.builds(self.sim.clock.now() + hours * 3600), MAX_WAKE_UPS):
            self._calls.clear()
            with self._command(during), self._carrying_out(None), self.model.waking():
                for result in wake(self._context()):
                    self.outcomes[f"woken and {result.outcome}"] += 1
                    self._ended(result, self.model.approved.get(result.rollout.plan))
            during = ()

    def lose_wake_up(self):
        next(self.sim.wakes.builds(), None)

    def save_plan(self):
        with self._command():
            made = self._plan(plan.plan_release, ["acknowledge"])
            self._saved_plan = made.digest if made.is_applicable else None

    def apply_saved(self, options=(), during=()):
        if self._saved_plan:
            with self._command(during):
                made = saved_plan(self._context(), self._saved_plan)
                self._suspended |= set(made.suspended)
                self._carry_out(made, options, deploys_files=True)

    def adopt(self, who=None, options=(), during=()):
        with self._command(during), TemporaryDirectory() as root:
            checkout = planned = None

            def make(context):
                nonlocal checkout, planned
                checkout = WorldCheckout(Path(root), context)
                planned = adopt.plan_adoption(checkout, SOURCES, [who] * bool(who), lambda _: None)
                return planned.plan

            def roll_out(*_):
                self.world.tenants |= {tenant.name: tenant for tenant in planned.roster.tenants}
                return adopt.adopt(checkout, planned)

            self._carry_out(self._plan(make, options), options, roll_out=roll_out)

    def retry(self, who=None, options=(), during=()):
        self._recover(partial(recovery.plan_retry, tenants=[who] * bool(who)), options, during)

    def repair(self, who=None, options=(), during=()):
        self._recover(partial(recovery.plan_repair, tenants=[who] * bool(who)), options, during)

    def rollback(self, options=(), during=()):
        self._recover(recovery.plan_rollback, options, during)

    def migrate(self, options=(), during=()):
        self._recover(recovery.plan_migrations, options, during)

    def _recover(self, make, options, during):
        with self._command(during):
            self._carry_out(self._plan(make, options), options)

    def allow_release(self):
        with self._command():
            recovery.allow_release(self._context(), self.release.digest, "it is fixed")

    def assume(self, finished):
        with self._command():
            recovery.assume_migrations(self._context(), (), finished)
            ever = {id for commit in self.commits for id, _ in commit.migrations}
            self.model.migrations.assume(finished, ever)

    def rebuild_ledger(self, during=()):
        with self._command(during):
            ledger.rebuild(self._context(), ledger.plan_rebuild(self._context()))
            self.model.ledger_is_damaged = False

    def prune(self, during=()):
        with self._command(during):
            context = self._context()
            prune.delete_garbage(context, prune.find_garbage(context, 1, 0), 1, 0)

    def abort(self, keep=False, during=()):
        with self._command(during):
            self._abort(keep)

    def supersede(self, during=()):
        with self._command(during):
            self._end(apply.supersede)

    def _abort(self, keep):
        self._end(partial(apply.abort, keep=keep))

    def _end(self, command):
        with self._standing_aside():
            rollout = self.world.ledger.head().rollout
        with self._carrying_out(rollout and self.model.approval_of(rollout.plan)) as approved:
            result = command(self._context(), "")
        if isinstance(result, RolloutResult):
            self._ended(result, approved if result.rollout.plan in self.model.approved else None)

    # What a second person does while a command runs

    def ask_to_abort(self, keep):
        with self._standing_aside(), suppress(TenantryError):
            self._abort(keep)

    def ask_to_supersede(self):
        with self._standing_aside(), suppress(TenantryError):
            self._end(apply.supersede)

    def expedite(self):
        with self._standing_aside(), suppress(TenantryError):
            rollout = apply.expedite(self._context(), "it is urgent").rollout
            self.model.approval_of(rollout.plan).expedited = True
            self.outcomes["expedited while running"] += 1

    def pause(self, seconds):
        with self._standing_aside(), suppress(TenantryError):
            apply.pause(self._context(), "")
            self.world.later(seconds, self.resume)

    def resume(self):
        with self._standing_aside(), suppress(TenantryError):
            apply.resume(self._context(), "")

    # Running a command

    def _context(self):
        return self.world.context(self.release)

    def _plan(self, make, options):
        made = make(self._context())
        offered = [
            replace(entry, reason="meant")
            for entry in made.acknowledgeable
            if ("delete" if entry.resource.startswith("tenant:") else "acknowledge") in options
        ]
        if offered:
            self.say(f"acknowledged {[(entry.resource, entry.fingerprint) for entry in offered]}")
            self.world.acknowledgements += tuple(offered)
            made = make(self._context())
        return made

    def _carry_out(self, made, options, deploys_files=False, roll_out=None):
        self.say(f"plan: {made.verdict} {made.route} {made.labels} {[s.name for s in made.steps]}")
        notices = (*made.blockers, *made.warnings)
        self._tell(*(f"{notice.message} {notice.fix}" for notice in notices))
        self._tell(*(f"{left.tenant} is left out: {left.reason}" for left in made.left_out))
        edited = ()
        if not made.is_applicable or made.blockers_at(self.sim.clock.now(), "expedite" in options):
            behind = made.verdict == "empty" and any(left.counts for left in made.left_out)
            self.outcome = "partial" if behind else str(made.verdict)
        else:
            with self._standing_aside():
                approved = self.model.approve(made)
            approved.expedited |= "expedite" in options
            with self._carrying_out(approved), self.model.approving_calendar(deploys_files):
                result = (roll_out or self._roll_out)(made, options, deploys_files)
            self._ended(result, approved)
            self.outcome, edited = str(result.outcome), approved.edited
        if deploys_files and self.outcome in ("complete", "empty"):
            self.model.check_stacks()
            with self._standing_aside():
                self.model.check_everyone_current(self.release, self._suspended, edited)

    def _roll_out(self, made, options, deploys_files):
        expedite = "expedite: it is urgent" if "expedite" in options else None
        if deploys_files and "pipeline" in options:
            self.outcomes[f"route {made.route}"] += 1
            return self.world.carry_out_through_pipeline(made, self.release, expedite or "")
        roster = self.world.roster if deploys_files else None
        return apply.apply_plan(self._context(), made, "", expedite, roster)

    def _ended(self, result, approved):
        self._tell(*result.lines())
        self.model.check_stacks()
        if approved is None:  # it made scheduled updates
            self.model.check_scheduled(result)
            return
        if result.outcome == "rolled_back":
            self.model.check_rolled_back(approved)
        if result.rollout.superseded:
            self.outcomes["superseded"] += 1
            self.model.check_superseded(result.rollout)
        if result.outcome == "complete":
            self.model.check_complete(approved)

    def _tell(self, *messages):
        self.messages += messages
        for message in messages:
            self.say(message)

    @contextmanager
    def _carrying_out(self, approved):
        outer, self.model.current = self.model.current, approved
        try:
            yield approved
        finally:
            self.model.current = outer

    @contextmanager
    def _command(self, during=()):
        self._interruptions, self._suspended = list(during), set(self.sim.faults.suspended)
        self.outcome, self.messages = "done", []
        try:
            with self._no_crash():
                yield
        except TenantryError as error:
            self.outcome = "error"
            self._tell(f"{error.message} {error.fix}")
        except Killed:
            self.outcome = "killed"
        self._interruptions = []
        self.say(f"=> {self.outcome}")
        self.outcomes[self.outcome] += 1
        # The next command would only poll until a dead run's lease has ended.
        self.wait(LEASE_SECONDS if self.outcome == "killed" else 1)

    @contextmanager
    def _no_crash(self):
        try:
            yield
        except TenantryError:
            raise
        except Exception as error:
            at = traceback.extract_tb(error.__traceback__)[-1]
            kind = f"crash_{type(error).__name__}_in_{Path(at.filename).stem}.{at.name}"
            self.say(traceback.format_exc())
            raise Violation(kind, f"line {at.lineno}: {error}") from error

    @contextmanager
    def _standing_aside(self):
        """Makes calls that are not the command's: none is counted, interrupted or throttled."""
        outer, throttle, self._aside = self._aside, self.sim.faults.throttle, True
        if throttle:
            self.world.faults(throttle=0)
        try:
            yield
        finally:
            self._aside = outer
            if throttle:
                self.world.faults(throttle=throttle)

    def _on_call(self, landed, call):
        if self._aside:
            return
        if not landed:
            self._count(call)
        for interruption in tuple(self._interruptions):
            kind, number, step = interruption
            if self._calls[kind] >= number and landed == (step != ["kill_before"]):
                self._interruptions.remove(interruption)
                self.say(f"{step} at {call.operation}")
                self._interrupt(step)

    def _count(self, call):
        calls = self._calls
        calls["any"] += 1
        calls["write"] += call.mutates
        calls[call.operation] += 1
        if call.operation == "Publish" and "waits for you" in call.request["Subject"]:
            self.world.later(5, self.resume)
        if calls["any"] % CALLS_BEFORE_RESUME == 0:
            self.world.later(0, self.resume)
        if calls["any"] > MAX_CALLS:
            raise Violation("endless_run", f"its calls were {calls.most_common(5)}")

    def _interrupt(self, step):
        if step[0] in ("kill_before", "kill_after", "lose_reply"):
            self.model.migrations.interrupted()
            raise LostReply if step[0] == "lose_reply" else Killed
        if step == ["back_up_ledger"]:
            self.back_up_ledger()
        else:
            self.world.later(0, partial(self._do, step))  # in the command's next wait
