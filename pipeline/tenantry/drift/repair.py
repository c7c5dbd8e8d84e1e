"""Reverts drift with a drift-aware change set for each stack.

Redeploying an unchanged template would repair nothing.
"""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tenantry.aws.drift import Revert
from tenantry.aws.parallel import in_parallel
from tenantry.aws.session import Aws
from tenantry.aws.tenant_stacks import TenantStacks
from tenantry.drift.attachments import Attachments
from tenantry.drift.inspection import redact, secret_values
from tenantry.errors import Blocked, TenantryError
from tenantry.model import formats
from tenantry.model.calendar import Calendar
from tenantry.model.drift import DriftFinding, Reversal, StackRepair, TenantDrift
from tenantry.model.preview import Action, Risk
from tenantry.model.records import Event, InstanceKey
from tenantry.model.release import NESTED_STACK, Release
from tenantry.model.settings import Acknowledgement
from tenantry.preview.guard import FINGERPRINT_LENGTH, acknowledge
from tenantry.progress import SILENT, Progress
from tenantry.state.calendar import read_calendar
from tenantry.state.ledger import Ledger
from tenantry.state.lock import Lock, LockLost
from tenantry.state.store import Store
from tenantry.template.schemas import stateful_types
from tenantry.words import abbreviate, short


class Repairer:
    """Creates and executes the change sets. `close` deletes those that were not executed."""

    def __init__(self, aws: Aws, nested: bool, expedite: str | None = None) -> None:
        self._aws = aws
        self._nested = nested
        self._expedite = expedite  # the reason; then no window or freeze holds it
        self._ledger = Ledger(aws)
        self._store = Store(aws)
        self._change_sets: dict[str, Revert] = {}  # by stack id

    def close(self) -> None:
        list(in_parallel(Revert.discard, self._change_sets.values(), self._aws.workers))

    def require_no_rollout(self) -> None:
        if rollout := self._ledger.head().rollout:
            raise Blocked(
                f"The rollout of release {short(rollout.release)} is open, so nothing is repaired.",
                "Let it finish, or end it with `tenantry abort`.",
            )

    def calendar(self) -> Calendar:
        return read_calendar(self._ledger, self._store, self._ledger.head())

    def preview(
        self, results: Sequence[TenantDrift], progress: Progress = SILENT
    ) -> list[StackRepair]:
        """Returns a repair for each drifted stack, with its changes or why it cannot be made."""
        stacks = [repair for result in results for repair in self._drifted_stacks(result)]
        self._require_buckets(stacks)
        previewed = []
        for repair in in_parallel(self._preview, stacks, self._aws.workers):
            previewed.append(repair)
            progress.update("Previewing", len(previewed), len(stacks))
        return previewed

    def execute(
        self, repairs: Sequence[StackRepair], progress: Progress = SILENT
    ) -> list[StackRepair]:
        """Executes previewed repairs under the fleet's lock, and returns them with outcomes."""
        caller, renewing = self._aws.identity().arn, threading.Lock()
        by_instance: dict[InstanceKey, list[StackRepair]] = defaultdict(list)
        for repair in repairs:
            by_instance[repair.instance.key].append(repair)
        executed: list[StackRepair] = []
        with Lock(self._aws, f"a drift repair by {caller}").held(progress) as lock:
            self._require_unchanged(repairs)
            self._require_buckets(repairs)
            calendar = self.calendar() if self._expedite is None else Calendar()
            if self._expedite is not None:
                now, tenants = self._aws.clock.now(), tuple(sorted({r.tenant for r in repairs}))
                self._ledger.record(
                    Event(now, "expedited", caller, self._expedite, tenants=tenants)
                )

            def renew() -> None:
                with renewing:
                    lock.renew()

            def work(stacks: Sequence[StackRepair]) -> list[StackRepair]:
                if not calendar.allows(self._aws.clock.now(), stacks[0].instance.account):
                    problem = "its window has closed, or a freeze has begun"
                    return [replace(repair, problem=problem) for repair in stacks]
                # One at a time, because one may be nested in another.
                return [self._execute(repair, caller, renew) for repair in stacks]

            instances = in_parallel(work, by_instance.values(), self._aws.workers)
            for done, stacks in enumerate(instances, 1):
                executed += stacks
                failed = sum(not each.done for each in executed)
                progress.update("Repairing", done, len(by_instance), f"{failed:,} failed")
        return executed

    def _drifted_stacks(self, result: TenantDrift) -> Iterator[StackRepair]:
        tenant = result.tenant
        by_stack: dict[str, list[DriftFinding]] = defaultdict(list)
        for finding in result.found:
            if finding.drifted.revertible:
                by_stack[finding.drifted.stack].append(finding)
        for stack_id, findings in by_stack.items():
            problem = None
            if not tenant.active:
                problem = f"the tenant is {tenant.state}, not active"
            elif findings[0].drifted.service is None:
                problem = "only the stack set may update the root stack"
            elif not self._nested:
                problem = "drift.repair_nested is off in the fleet file"
            yield StackRepair(
                tenant.name,
                tenant.instances[findings[0].key.region],
                tuple(each.drifted for each in findings),
                tuple(each.drifted for each in result.accepted if each.drifted.stack == stack_id),
                problem=problem,
            )

    def _preview(self, repair: StackRepair) -> StackRepair:
        if repair.problem is not None:
            return repair
        stacks = TenantStacks(self._aws, repair.instance.key, repair.instance.stack_id or "")
        change_set = Revert(stacks, repair.stack_id)
        self._change_sets[repair.stack_id] = change_set
        try:
            repair = replace(repair, reversals=tuple(change_set.prepare()))
            detached = _detached(repair, self._release(repair), stacks)
        except TenantryError as error:
            return self._failed(repair, error)
        return replace(repair, problem=_why_not_execute(repair, detached))

    def _release(self, repair: StackRepair) -> Release:
        return self._store.release(repair.instance.runs.release if repair.instance.runs else "")

    def _execute(self, repair: StackRepair, caller: str, renew: Callable[[], None]) -> StackRepair:
        renew()
        try:
            outputs = self._change_sets[repair.stack_id].execute(renew)
            repair = replace(repair, done=True, changed_outputs=tuple(outputs))
        except LockLost:
            raise
        except TenantryError as error:
            repair = self._failed(repair, error)
        instance, names = repair.instance, ", ".join(map(repair.name, repair.reversals))
        what = f"drift of {names} in {instance.region}"
        self._ledger.record(
            Event(
                self._aws.clock.now(),
                "repaired" if repair.done else "repair_failed",
                caller,
                what if repair.done else f"{what}: {repair.problem}",
                release=instance.runs.release if instance.runs else None,
                tenants=(repair.tenant,),
            )
        )
        return repair

    def _failed(self, repair: StackRepair, error: TenantryError) -> StackRepair:
        instance = repair.instance
        secrets = secret_values(self._release(repair), instance)
        return replace(repair, problem=redact(error.message, instance, secrets))

    def _require_buckets(self, repairs: Sequence[StackRepair]) -> None:
        """Checks whose the release buckets are, since a repair fetches code from them again."""
        self._store.require_buckets(r.instance.region for r in repairs if r.problem is None)

    def _require_unchanged(self, repairs: Sequence[StackRepair]) -> None:
        self.require_no_rollout()
        runs = {instance.key: instance.runs for instance in self._ledger.instances.all()}
        if any(runs.get(repair.instance.key) != repair.instance.runs for repair in repairs):
            raise Blocked("The fleet changed after this preview.", "Run the repair again.")


def _detached(repair: StackRepair, release: Release, stacks: TenantStacks) -> list[str]:
    """Names the resources of other stacks whose attachments the change set would remove."""
    ids = {service.logical_id: service.id for service in release.services}
    top = next((name for name in ids if ids[name] == repair.service), str(repair.service))
    stack = (top, *filter(None, repair.path.split(".")))
    attachments = Attachments(release, repair.instance, stacks)
    sources = {
        each.source
        for reversal in repair.reversals
        if reversal.action != "Add"
        for each in attachments.to((*stack, reversal.logical_id), reversal.type)
        if each.source[:-1] != stack
        and (
            each.list_path[0] in reversal.properties or reversal.destroys or not reversal.properties
        )
    }
    return sorted(".".join((ids.get(first, first), *rest)) for first, *rest in sources)


def _why_not_execute(repair: StackRepair, detached: Sequence[str]) -> str | None:
    if detached:
        return f"reverting its stack would also remove what {abbreviate(detached)} attached to it"
    changed = {repair.name(each): each for each in repair.reversals}
    if undone := [
        each.name for each in repair.accepted if each.revertible and each.name in changed
    ]:
        # A change set covers the whole stack.
        return f"reverting its stack would also undo the accepted drift of {', '.join(undone)}"
    for name, reversal in changed.items():
        if reversal.type == NESTED_STACK and (reversal.properties or reversal.destroys):
            return f"it would change the nested stack {name} in ways that it cannot preview"
    if all(reversal.type == NESTED_STACK for reversal in repair.reversals):
        return "CloudFormation found nothing that it can revert"
    return None


def repair_risks(
    repairs: Sequence[StackRepair], acknowledgements: Sequence[Acknowledgement]
) -> tuple[Risk, ...]:
    """Returns the data that repairs would destroy. As in a release, each must be acknowledged."""
    cases: dict[tuple[str, str, Action], list[tuple[StackRepair, Reversal]]] = defaultdict(list)
    for repair in repairs:
        for reversal in repair.reversals:
            if reversal.destroys and reversal.type in stateful_types():
                action = Action.REMOVE if reversal.action == "Remove" else Action.MODIFY
                cases[repair.name(reversal), reversal.type, action].append((repair, reversal))
    return acknowledge((_risk(*key, found) for key, found in cases.items()), acknowledgements)


def _risk(
    resource: str, kind: str, action: Action, cases: Sequence[tuple[StackRepair, Reversal]]
) -> Risk:
    properties = sorted({name for _, reversal in cases for name in reversal.properties})
    # With the physical id, which a replacement changes, an acknowledgement works only once.
    affected = sorted(
        (*repair.instance.key, reversal.physical_id, *sorted(reversal.properties))
        for repair, reversal in cases
    )
    effect = "removes" if action is Action.REMOVE else "may replace"
    return Risk(
        resource,
        kind,
        action,
        why=f"reverting {', '.join(properties) or 'its stack'} {effect} it",
        tenants=tuple(sorted({repair.tenant for repair, _ in cases})),
        fingerprint=formats.digest(["repair", resource, action, affected], FINGERPRINT_LENGTH),
    )
