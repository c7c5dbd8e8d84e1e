"""Sends StackSet requests, waits for their operations, and writes the results to the ledger."""

import re
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, compress, count

from tenantry.aws.session import AwsError
from tenantry.aws.stacksets import PAGE, Operation
from tenantry.model.records import Instance, Intent, Result
from tenantry.model.release import Release
from tenantry.rollout.authorization import objections
from tenantry.rollout.controls import Controls
from tenantry.rollout.requests import Request, Verb, set_values
from tenantry.rollout.state import RolloutState, Stopped
from tenantry.state.causes import cause_of
from tenantry.state.delivery import NOT_DELIVERED
from tenantry.state.history import operation_id
from tenantry.state.results import ResultReader, goal_of
from tenantry.words import duration

BUSY = ("OperationInProgressException", "StaleRequestException")
BUSY_ATTEMPTS = 9
REFUSED = ("ValidationError", "InvalidOperationException", "StackInstanceNotFoundException")
TOO_MANY_ACCOUNTS = re.compile(
    r"accounts.*(less than|exceed|at most|maximum)|too many accounts", re.I
)


class Operations:
    def __init__(self, state: RolloutState, controls: Controls) -> None:
        self._state = state
        self._controls = controls
        self._counted_at = 0.0
        self.most_accounts = 100_000  # AWS states no limit; a refusal teaches us one
        self.task = "Deploying"  # names the progress bar
        self.last_refusal = ""  # AWS's words

    def send(self, requests: Sequence[Request]) -> bool:
        """Starts requests together and waits for them. No operation starts in any other way.

        Returns whether something on our side, such as a pause, cut them short.
        """
        state, limit = self._state, self.most_accounts
        self._controls.wait_for_idle_set()
        held = state.stack_set.template()
        for request in requests:
            for key, objection in objections(state, request, held).items():
                raise state.stop(
                    f"Tenantry refused its own request to {request.task.verb} account "
                    f"{key.account} in {key.region}, because {objection}. Nothing was sent. "
                    "Push again, or run `tenantry apply`, for a new plan.",
                    roll_back=False,
                )
        intents = [self._intent(request, number) for number, request in enumerate(requests)]
        state.update(intents=tuple(intents), operations=state.rollout.operations + len(intents))
        state.record(
            replace(state.instance(key), pending=intent.operation or "")
            for request, intent in zip(requests, intents, strict=True)
            for key in (request.keys if request.recorded else ())
        )
        started = [self._start(*pair) for pair in zip(requests, intents, strict=True)]
        stopped = self.finish()
        if any(request.sends_template for request in compress(requests, started)):
            state.update_head(set_in_doubt=False)
        return stopped or self.most_accounts < limit or any(map(self._is_late, intents))

    def set_values(self, release: Release) -> dict[str, str]:
        state = self._state
        planned = (stop for move in state.moves.values() for stop in (move.after, move.before))
        running = (instance.runs for instance in state.instances.values())
        return set_values(release, (each.overrides for each in chain(planned, running) if each))

    def finish(self, stop: bool = False) -> bool:
        """Waits for the recorded operations, or stops them. Returns whether it stopped any."""
        state, controls = self._state, self._controls
        intents = deque(intent for intent in state.rollout.intents if intent.operation)
        if not intents:
            return False
        ended: dict[str, Operation] = {}
        alone, stopped, self._counted_at = len(intents) == 1, False, state.aws.clock.now()

        def have_ended() -> bool:
            nonlocal stopped
            while intents:
                state.lock.renew()
                operation = state.stack_set.operation(intents[0].operation or "")
                if operation and operation.running:
                    if stopped:
                        self._stop_again(operation, intents)
                    elif stop or self._must_stop(intents[0]):
                        stopped = self._stop(intents)
                    if alone:
                        self._show_progress(operation, intents[0])
                    return False
                intents.popleft()
                if operation:  # otherwise it was refused, or the run died before sending it
                    ended[operation.id] = operation
                    if operation.status == "STOPPED" and not state.rollout.stopping:
                        reason = f"Someone stopped operation {operation.id}. {operation.reason}"
                        raise state.stop(reason.strip(), False)
            return True

        try:
            controls.wait(have_ended)
        except Stopped:
            stopped = self._stop(intents)
            controls.wait(have_ended)
            self._record_results(ended)
            raise
        self._record_results(ended)
        return stopped

    def _must_stop(self, intent: Intent) -> bool:
        return self._is_late(intent) or (self._controls.paused and intent.changes_stacks)

    def _is_late(self, intent: Intent) -> bool:
        return intent.stop_at is not None and self._state.aws.clock.now() >= intent.stop_at

    def record_refusal(self, request: Request, reason: str) -> None:
        """Records a request that could not be sent as a failure of each of its targets."""
        state, task = self._state, request.task
        self.last_refusal = reason
        state.record(
            replace(
                state.instance(key),
                result=Result.FAILED,
                cause=replace(cause_of(reason), transient=False),
                pending="",
                at=state.aws.clock.now(),
                goal=goal_of(state.rollout.id, task.release, task.overrides),
                attempts=1,
            )
            for key in (request.keys if request.recorded else ())
        )

    def _intent(self, request: Request, offset: int) -> Intent:
        rollout, task = self._state.rollout, request.task
        return Intent(
            operation_id(rollout, rollout.operations + offset, task.verb is Verb.IMPORT),
            task.release,
            task.overrides,
            rounds=request.rounds(self._state.pace),
            changes_stacks=request.recorded,
            from_set=request.from_set,
            stop_at=request.stop_at,
        )

    def _start(self, request: Request, intent: Intent) -> bool:
        """Returns whether AWS has taken the request."""
        state, id = self._state, intent.operation or ""
        call, arguments = request.call(state.pace)
        if request.sends_template and request.task.release:
            release = state.store.release(request.task.release)
            arguments |= state.stack_set.template_arguments(release, self.set_values(release))
        for attempt in count(1):
            state.lock.renew()
            if self._is_late(intent):  # the set may have been busy, or the batch large
                return False
            try:
                state.stack_set.start(call, id, arguments)
                break
            except AwsError as error:
                if error.code in BUSY and attempt < BUSY_ATTEMPTS:
                    state.aws.back_off(attempt)
                    if state.stack_set.operation(id):
                        break  # it is busy with this very operation, whose reply was lost
                    self._controls.wait_for_idle_set()
                    continue
                if error.code not in REFUSED:
                    raise
                accounts = len(arguments.get("Accounts", ()))
                if accounts > 1 and TOO_MANY_ACCOUNTS.search(error.reason):
                    self.most_accounts = min(self.most_accounts, accounts // 2)
                else:
                    self.record_refusal(request, error.reason)
                return False
        return True

    def _stop(self, intents: Iterable[Intent]) -> bool:
        self._state.update(stopping=True)
        for intent in reversed(list(intents)):  # queued ones first, so that none starts
            self._state.lock.renew()
            self._state.stack_set.stop(intent.operation or "")
        return True

    def _stop_again(self, first: Operation, intents: Sequence[Intent]) -> None:
        """Stops those that have begun since. AWS may refuse to stop one that is still queued."""
        stack_set, ours = self._state.stack_set, {intent.operation for intent in intents}
        others = stack_set.running() if len(intents) > 1 else []
        for id in {each.id for each in (first, *others) if each.status == "RUNNING"} & ours:
            self._state.lock.renew()
            stack_set.stop(id)

    def _record_results(self, ended: Mapping[str, Operation]) -> None:
        state, rollout = self._state, self._state.rollout
        reader = ResultReader(state.aws, state.store, rollout.id, state.instances, state.lock.renew)
        changed: list[Instance] = []
        removed: list[Instance] = []
        seconds = state.head.tenant_seconds
        for intent in (intent for intent in rollout.intents if intent.operation):
            state.lock.renew()
            operation = ended.get(intent.operation or "")
            records = reader.read(intent, operation)
            changed += records.changed
            removed += records.removed
            timed = intent.rounds and len(ended) == 1
            if timed and operation and operation.ended and operation.status == "SUCCEEDED":
                measured = (operation.ended - operation.started) / intent.rounds
                seconds = measured if seconds is None else (seconds + measured) / 2
        stopped = self._halt_if_undelivered(changed)  # first, in case the run dies now
        state.record(changed, removed)
        waiting = tuple(intent for intent in rollout.intents if intent.operation is None)
        state.update_head(
            tenant_seconds=seconds, rollout=replace(state.rollout, intents=waiting, stopping=False)
        )
        if stopped:
            raise stopped

    def _halt_if_undelivered(self, changed: Sequence[Instance]) -> Stopped | None:
        """Halts the advance if a stack lacks what AWS said it has. A rollback goes on."""
        state, causes = self._state, (each.cause for each in changed if each.pending and each.cause)
        omission = next((each for each in causes if each.summary == NOT_DELIVERED), None)
        if omission is None:
            return None
        state.update_head(delivery_failed=True)
        reason = (
            f"{NOT_DELIVERED}. {omission.detail} From now on, each wave is sent its release with "
            "UpdateStackSet instead of UpdateStackInstances. Push again, or run `tenantry apply`, "
            "to plan from what the stacks run."
        )
        return state.stop(reason, roll_back=False) if state.is_advancing else None

    def _show_progress(self, operation: Operation, intent: Intent) -> None:
        """Counts finished instances. That costs a call for each 100, so it is done rarely."""
        state, now = self._state, self._state.aws.clock.now()
        pages, elapsed = -(-len(state.instances) // PAGE), now - operation.started
        if now - self._counted_at < max(2, 15 * (pages - 1), elapsed / 10):
            return
        self._counted_at = now
        if results := state.stack_set.results(operation.id) if intent.changes_stacks else ():
            done = sum(result.status not in ("PENDING", "RUNNING") for result in results)
            left = intent.rounds * state.pace.tenant_seconds - elapsed
            if done:
                left = elapsed * (len(results) - done) / done
            detail = f"about {duration(max(left, 0))} left"
            state.progress.update(self.task, done, len(results), detail)
