"""Watches alarms and calls health functions, since stack sets have no rollback triggers."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from tenantry.aws.cloudwatch import Alarm, find_alarms, read_alarm_history, read_alarms
from tenantry.aws.parallel import in_parallel
from tenantry.aws.session import Api, AwsError
from tenantry.aws.tenant_stacks import TenantStacks
from tenantry.errors import TenantryError
from tenantry.model.plan import Edit, Move, Stage, Step, StepKind
from tenantry.model.records import InstanceKey, Phase, Span
from tenantry.model.release import ALARM_TYPES, ReleasedService, alarm_kinds
from tenantry.plan.migrations import is_enabled
from tenantry.plan.waves import rank
from tenantry.rollout.state import RolloutState

ALARM_SECONDS = 60  # CloudWatch evaluates standard alarms once a minute
HEALTH_EVENT = {"tenantry": "health"}


@dataclass(frozen=True)
class Reading:
    trouble: str | None = None
    unreadable: str | None = None
    lingering: str | None = None  # an alarm that a halted release set off, and that still fires


class Health:
    def __init__(self, state: RolloutState) -> None:
        self._state = state
        release = state.store.release(state.plan.release)
        self._alarmed = [service for service in release.services if alarm_kinds(service, release)]
        self._kinds = {kind for each in self._alarmed for kind in alarm_kinds(each, release)}
        self._history_denied = False
        self._timeline: tuple[Span, ...] = ()
        self._watched: dict[InstanceKey, float] = {}  # since when its alarms are the change's fault
        self._labels: dict[tuple[InstanceKey, Alarm], str | None] = {}  # None: not the fleet's
        self._stacks: dict[InstanceKey, TenantStacks] = {}
        self._read_at = float("-inf")
        self._troubled_since = state.head.troubled_since or float("inf")

    def individually_judged(self, step: Step) -> list[Move]:
        """Returns the moves whose trouble is put down to their own values, and undoes only those.

        In a wave that needs someone without such values to show that the release is good.
        """
        state, moves = self._state, self._state.moves_of(step)
        if step.kind is not StepKind.WAVE:
            judged = (move for move in moves if move.edit or state.plan.scheduled_by)
            return [move for move in judged if move.step_name == step.name]
        own = [move for move in moves if move.edit is Edit.OWN]
        first_wave = next(each for each in state.plan.steps if each.kind is StepKind.WAVE)
        return own if len(own) < len(moves) or step.name != first_wave.name else []

    def sample(self, step: Step) -> list[InstanceKey]:
        """Returns the instances by which a wave is judged. Once it is out, they have arrived."""
        state, size = self._state, self._state.plan.settings.health_sample
        moves, span = state.moves_of(step), state.span(step.name)
        is_out = span is not None and span.ended is not None
        if is_out:
            moves = [move for move in moves if self._has_arrived(move)]
        individual = {move.key for move in self.individually_judged(step)}
        moves = [m for m in moves if m.key not in individual] or (moves if is_out else [])
        moves.sort(key=lambda move: rank(move.account))
        # Each shared change of values has a tenant in it, however few get that change.
        changes = {_changed_values(m): m for m in reversed(moves) if m.edit is Edit.SHARED}
        accounts = list(dict.fromkeys(move.account for move in moves))[:size]
        chosen = {*accounts, *[move.account for move in changes.values()][:size]}
        return [move.key for move in moves if move.account in chosen]

    def watch(self) -> None:
        """Raises Stopped on an alarm in any wave that has begun. Call it as often as you like.

        Earlier waves stay watched, because some faults take longer to show than a bake.
        """
        if self._state.aws.clock.now() - self._read_at >= ALARM_SECONDS and self._begun_waves():
            self._check_alarms()

    def already_unhealthy(self, keys: Iterable[InstanceKey]) -> tuple[InstanceKey, ...]:
        """Calls the health functions before a change, so that old trouble is not blamed on it."""
        moves = (self._state.moves[key] for key in keys)
        unchanged = [m.key for m in moves if m.before and not self._ran_it_before(m)]
        readings = self._each(self._call_functions, unchanged)
        return tuple(key for key, reading in readings.items() if reading.trouble)

    def examine(self, sample: Sequence[InstanceKey]) -> str | None:
        """Judges a wave. Raises Stopped on trouble, and returns any reason for doubt."""
        state, doubts = self._state, []
        central, alarms = self._check_alarms()
        for key, functions in self._each(self._call_functions, sample).items():
            excused = functions.trouble and self._is_excused(key)
            if functions.trouble and not excused:
                raise state.stop(f"{self._name(key)}: {functions.trouble}", roll_back=True)
            doubt = alarms.get(key, Reading()).unreadable or functions.unreadable
            if doubt or excused:
                doubts.append(f"{self._name(key)}: {doubt or 'it was unhealthy before, too'}")
        for reading in () if state.rollout.expedited else (central, *alarms.values()):
            if reading.lingering:
                return f"the alarm {reading.lingering} has fired since a release that halted"
        return central.unreadable or (doubts[0] if doubts and len(doubts) == len(sample) else None)

    def examine_each(
        self, since: Mapping[InstanceKey, float], just_changed: bool
    ) -> dict[InstanceKey, Reading]:
        """Reads each instance's health by itself, with its alarms since a time, and stops nothing.

        Right after a change, the central alarms count too, and earlier trouble is excused.
        """
        self._stacks.clear()  # the deployment may have added stacks
        central = Reading()
        if since and just_changed and not self._begun_waves():  # or else those answer for it
            central = self._central_alarms(start := min(since.values()), start)

        def read(stacks: TenantStacks) -> Reading:
            key = stacks.key
            alarms = self._tenant_alarms(stacks, since[key]) if self._alarmed else Reading()
            excused = just_changed and self._is_excused(key)
            functions = Reading() if excused else self._call_functions(stacks)
            return Reading(alarms.trouble or functions.trouble or central.trouble)

        return self._each(read, list(since))

    def _is_excused(self, key: InstanceKey) -> bool:
        rollout, instance = self._state.rollout, self._state.instance(key)
        return instance.unhealthy_in == rollout.id or key in rollout.unhealthy_before

    def _begun_waves(self) -> list[tuple[Step, Span]]:
        waves = (step for step in self._state.plan.steps if step.kind is StepKind.WAVE)
        proving = self._state.phase is Phase.PROVING
        return [(step, span) for step in waves if proving and (span := self._state.span(step.name))]

    def _watched_since(self) -> Mapping[InstanceKey, float]:
        state = self._state
        if state.rollout.timeline != self._timeline:
            self._timeline = state.rollout.timeline
            self._stacks.clear()  # a deployment may have added stacks
            # An alarm from before the wave is excused, unless this release was there to cause it.
            self._watched |= {
                key: 0 if self._ran_it_before(state.moves[key]) else span.started
                for step, span in self._begun_waves()
                for key in self.sample(step)
            }
        return self._watched

    def _has_arrived(self, move: Move) -> bool:
        state = self._state
        return state.runs(move.key) == move.stops[Stage.CONFIGURED] and not state.is_rejected(
            move.key
        )

    def _ran_it_before(self, move: Move) -> bool:
        """Tells whether a rollout that did not pass has left the instance on the new release."""
        plan = self._state.plan
        is_new = plan.release != plan.live_release
        return is_new and move.before is not None and move.before.release == plan.release

    def _check_alarms(self) -> tuple[Reading, dict[InstanceKey, Reading]]:
        state = self._state
        self._read_at = state.aws.clock.now()
        # What came and went before the first wave has been put down to single tenants' values.
        first_wave = min((span.started for _, span in self._begun_waves()), default=self._read_at)
        central = self._central_alarms(state.rollout.started, first_wave)
        since = self._watched_since()
        if central.trouble:
            raise state.stop(central.trouble, roll_back=True)
        readings = self._each(
            lambda stacks: self._tenant_alarms(stacks, since[stacks.key]),
            list(since) if self._alarmed else [],
        )
        for key, reading in readings.items():
            if reading.trouble:
                raise state.stop(f"{self._name(key)}: {reading.trouble}", roll_back=True)
        return central, readings

    def _central_alarms(self, since: float, cleared_since: float) -> Reading:
        names, cloudwatch = self._state.plan.settings.alarms, self._state.aws.api("cloudwatch")
        try:
            alarms = find_alarms(cloudwatch, names) if names else []
            fired = [alarm for alarm in alarms if alarm.firing and alarm.since >= since]
            fired = fired or self._history(cloudwatch, {a.kind for a in alarms}, cleared_since)
        except AwsError as error:
            return Reading(unreadable=f"the central alarms could not be read. {error.message}")
        for alarm in fired:
            if alarm.name in names:
                return Reading(trouble=f"The alarm {alarm.name} went off.")
        missing = set(names) - {alarm.name for alarm in alarms}
        lingering = (a.name for a in alarms if a.firing and a.since >= self._troubled_since)
        unreadable = f"the alarm {min(missing)} does not exist" if missing else None
        return Reading(unreadable=unreadable, lingering=next(lingering, None))

    def _tenant_alarms(self, stacks: TenantStacks, since: float) -> Reading:
        cloudwatch = stacks.api("cloudwatch")
        firing = [
            alarm
            for alarm in read_alarms(cloudwatch, self._kinds, StateValue="ALARM")
            if alarm.since >= min(since, self._troubled_since)
        ]
        ours = self._labelled(stacks, firing)
        fired = [label for alarm, label in ours if alarm.since >= since] or [
            label
            for _, label in self._labelled(stacks, self._history(cloudwatch, self._kinds, since))
        ]
        if fired:
            return Reading(trouble=f"the alarm {fired[0]} went off.")
        return Reading(lingering=f"{ours[0][1]} of {self._name(stacks.key)}" if ours else None)

    def _history(self, cloudwatch: Api, kinds: Collection[str], since: float) -> list[Alarm]:
        """Lists the alarms that went off, since one may fire and clear between two polls.

        It goes back no further than this rollout, or an alarm long past would fail every retry.
        """
        try:
            return read_alarm_history(cloudwatch, kinds, max(since, self._state.rollout.started))
        except AwsError as error:
            if not error.denied:
                raise
            if not self._history_denied:
                self._history_denied = True
                self._state.progress.note(
                    "A role lacks cloudwatch:DescribeAlarmHistory, so an alarm that clears within "
                    "a minute may be missed. Run `tenantry bootstrap` to update the roles."
                )
            return []

    def _labelled(self, stacks: TenantStacks, alarms: Sequence[Alarm]) -> list[tuple[Alarm, str]]:
        """Returns those alarms that are the fleet's, each with the name that users know it by."""
        key = stacks.key
        if any((key, alarm) not in self._labels for alarm in alarms):
            # Only now find out whose they are: that takes a call for each service.
            ours = self._alarm_labels(TenantStacks(self._state.aws, key, stacks.stack_id))
            self._labels |= {(key, alarm): ours.get(alarm.name) for alarm in alarms}
        return [(alarm, label) for alarm in alarms if (label := self._labels[key, alarm])]

    def _alarm_labels(self, stacks: TenantStacks) -> dict[str, str]:
        return {
            resource.physical_id: f"{service.id}.{resource.logical_id}"
            for service in self._alarmed
            if (stack_id := stacks.service_stacks.get(service.logical_id))
            for resource in stacks.walk(stack_id)
            if resource.type in ALARM_TYPES
        }

    def _call_functions(self, stacks: TenantStacks) -> Reading:
        runs = self._state.runs(stacks.key)
        if runs is None:
            return Reading()
        release = self._state.store.release(runs.release)
        for service in release.services:
            if service.health and is_enabled(service, release, runs):
                ask = partial(_ask, stacks, service, stacks.function_name(service, service.health))
                # Twice, so that one cold start or blip does not roll a release back.
                if trouble := ask() and ask():
                    return Reading(trouble=trouble)
        return Reading()

    def _each(
        self, read: Callable[[TenantStacks], Reading], keys: Sequence[InstanceKey]
    ) -> dict[InstanceKey, Reading]:
        def attempt(key: InstanceKey) -> tuple[InstanceKey, Reading]:
            stacks = self._stacks.get(key) or self._state.stacks(key)
            if stacks is None:
                return key, Reading(unreadable="it has no stack")
            self._stacks[key] = stacks
            try:
                return key, read(stacks)
            except TenantryError as error:
                return key, Reading(unreadable=error.message)

        state = self._state
        return dict(in_parallel(attempt, keys, state.aws.workers, state.lock.renew))

    def _name(self, key: InstanceKey) -> str:
        return f"{self._state.moves[key].tenant} in {key.region}"


def _changed_values(move: Move) -> frozenset[tuple[str, str]]:
    before, after = ((state.overrides if state else {}) for state in (move.before, move.after))
    return frozenset(after.items() - before.items() or before.items() - after.items())


def _ask(stacks: TenantStacks, service: ReleasedService, function: str) -> str | None:
    answer = stacks.invoke(function, HEALTH_EVENT)
    name = f"the health function {service.id}.{service.health}"
    if answer.error:
        return f"{name} failed: {answer.error[:300]}"
    if isinstance(answer.payload, dict) and answer.payload.get("healthy") is False:
        return f"{name} answered {str(answer.payload)[:300]}"
    return None
