"""What a rollout can ask of StackSets: the calls, their preferences, and which run together."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import chain, zip_longest
from math import ceil
from typing import Any

from tenantry.aws.stacksets import parameter_list
from tenantry.model.parameters import Parameter, number_text
from tenantry.model.records import InstanceKey
from tenantry.model.release import Release
from tenantry.plan.forecast import MOST_OVERLAPPING, Pace

# The intents of a batch share one ledger item, which holds 400 KB.
MOST_BATCH_BYTES = 120_000


class Verb(StrEnum):
    CREATE = "create"
    UPDATE = "update"  # to a release, with the overrides that the set has for each instance
    OVERRIDE = "override"  # to a release and overrides at once
    DETACH = "detach"  # out of the set, keeping the stack
    DELETE = "delete"
    IMPORT = "import"


@dataclass(frozen=True)
class Task:
    """One change that one operation can make to any number of instances."""

    verb: Verb
    release: str | None = None
    values: tuple[tuple[str, str], ...] | None = None

    @property
    def overrides(self) -> dict[str, str] | None:
        return None if self.values is None else dict(self.values)


@dataclass(frozen=True)
class Request:
    task: Task
    keys: tuple[InstanceKey, ...]  # all in one region, unless they are the whole set
    everyone: bool = False  # it names no targets
    sends_template: bool = False  # only an UPDATE can; any other deploys what the set holds
    tolerance: int | None = None  # None: no failure stops it
    recorded: bool = True  # False: it changes no stack, so its results stay out of the ledger
    stack_id: str | None = None  # to import
    stop_at: float | None = None  # when the window ends

    def call(self, pace: Pace) -> tuple[str, dict[str, Any]]:
        """Returns the boto3 call and its arguments, all but the template's."""
        task, settings = self.task, pace.settings
        if task.verb is Verb.IMPORT:
            return "import_stacks_to_stack_set", {"StackIds": [self.stack_id]}
        regions = region_order((key.region for key in self.keys), pace)
        strict = self.tolerance is not None and settings.concurrency_mode == "strict"
        preferences: dict[str, Any] = {
            "MaxConcurrentCount": pace.window(self.tolerance),
            "FailureToleranceCount": len(self.keys) if self.tolerance is None else self.tolerance,
            "ConcurrencyMode": f"{'STRICT' if strict else 'SOFT'}_FAILURE_TOLERANCE",
            "RegionConcurrencyType": settings.region_concurrency.upper(),
        }
        arguments: dict[str, Any] = {"OperationPreferences": preferences}
        if not self.everyone:
            arguments |= {"Accounts": [key.account for key in self.keys], "Regions": regions}
        elif settings.region_concurrency == "sequential":
            preferences["RegionOrder"] = regions
        if task.overrides is not None:
            # Always the whole list: it replaces the old one, and only an empty one clears it.
            arguments["ParameterOverrides"] = parameter_list(task.overrides)
        if task.verb in (Verb.DETACH, Verb.DELETE):
            return "delete_stack_instances", arguments | {"RetainStacks": task.verb is Verb.DETACH}
        if task.verb is Verb.CREATE:
            return "create_stack_instances", arguments
        return "update_stack_instances" if self.from_set else "update_stack_set", arguments

    @property
    def from_set(self) -> bool:
        """Tells whether it relies on AWS to bring existing stacks what the set holds."""
        return self.task.verb in (Verb.UPDATE, Verb.OVERRIDE) and not self.sends_template

    def rounds(self, pace: Pace) -> int:
        """Returns how many instances it takes one after another, or 0 if it measures nothing."""
        if self.task.verb is not Verb.UPDATE or self.tolerance is None:
            return 0
        return ceil(pace.updating(self.keys, self.tolerance) / pace.tenant_seconds - 1e-9)


def batches(
    tasks: Mapping[InstanceKey, Task], pace: Pace, most_accounts: int
) -> Iterator[list[Request]]:
    """Yields requests to start together: one release at a time, and within the concurrency."""
    grouped: dict[tuple[str, bool], dict[str, dict[Task, list[InstanceKey]]]] = defaultdict(
        lambda: defaultdict(lambda: defaultdict(list))
    )
    # Updates go first and by themselves, because they can bring their template to the set.
    for key, task in sorted(tasks.items()):
        grouped[task.release or "", task.verb is not Verb.UPDATE][key.region][task].append(key)
    for _, regions in sorted(grouped.items()):
        order = region_order(regions, pace)
        share = len(order) if pace.settings.region_concurrency == "parallel" else 1
        each = [_pack(regions[region], pace.concurrency, most_accounts, share) for region in order]
        if share == 1:
            yield from chain.from_iterable(each)
        else:
            yield from (list(chain(*row)) for row in zip_longest(*each, fillvalue=[]))


def region_order(regions: Iterable[str], pace: Pace) -> list[str]:
    present = set(regions)
    named = [region for region in pace.settings.region_order if region in present]
    return named + sorted(present - set(named))


def _pack(
    tasks: Mapping[Task, Sequence[InstanceKey]], concurrency: int, most_accounts: int, share: int
) -> Iterator[list[Request]]:
    batch: list[Request] = []
    accounts = size = 0
    for task, keys in tasks.items():
        for start in range(0, len(keys), most_accounts):
            request = Request(task, tuple(keys[start : start + most_accounts]))
            weight = 2 * len(json.dumps(task.values)) + 200
            full = len(batch) >= MOST_OVERLAPPING or (size + weight) * share > MOST_BATCH_BYTES
            if batch and (full or accounts + len(request.keys) > concurrency):
                yield batch
                batch, accounts, size = [], 0, 0
            batch.append(request)
            accounts, size = accounts + len(request.keys), size + weight
    if batch:
        yield batch


def set_values(release: Release, known: Iterable[Mapping[str, str]]) -> dict[str, str]:
    """Returns the set's own values. It needs one even for a parameter that everyone overrides."""
    known = list(known)
    return {
        name: _stand_in(name, parameter, known) if parameter.default is None else parameter.default
        for name, parameter in release.parameters.items()
    }


def _stand_in(name: str, parameter: Parameter, known: Sequence[Mapping[str, str]]) -> str:
    bounds = [number_text(b) for b in (parameter.min_value, parameter.max_value) if b is not None]
    tenants = (values[name] for values in known if name in values)
    candidates = chain(parameter.allowed, ["unset", "0", *bounds], tenants)
    return next((value for value in candidates if not parameter.violation(value)), "unset")
