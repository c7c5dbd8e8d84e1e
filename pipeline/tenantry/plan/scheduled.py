"""Plans for tenants with windows of their own: who is scheduled, and when each one is due."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile

from tenantry.model.calendar import DAY_SECONDS, Calendar, Period, Window
from tenantry.model.digests import sealed
from tenantry.model.plan import LeftOut, Move, Plan, Route
from tenantry.model.records import Instance, InstanceKey
from tenantry.model.release import Release
from tenantry.model.snapshot import Snapshot
from tenantry.plan import migrations
from tenantry.plan.diagnostics import Diagnostics
from tenantry.plan.forecast import Pace
from tenantry.plan.schedule import Schedule

SCHEDULED_LABEL = "scheduled"
ALREADY_SCHEDULED = "an earlier approval has scheduled its update"


@dataclass(frozen=True)
class Scheduler:
    """Decides which of a plan's moves wait, and what becomes of those that wait already."""

    calendar: Calendar
    snapshot: Snapshot
    diagnostics: Diagnostics
    release: Release
    only: Collection[str] | None  # the tenants that the plan is about; None: all
    is_rollback: bool

    def assign(self, moves: Sequence[Move]) -> tuple[list[Move], tuple[InstanceKey, ...]]:
        """Returns the moves that need an approval, and the scheduled updates that are cancelled."""
        waiting = {move.key for move in moves if self._waits(move)}
        assigned = []
        for move in moves:
            if move.key not in waiting:
                assigned.append(move)
            elif self._is_scheduled_already(move):
                self.diagnostics.left_out.setdefault(
                    move.tenant, LeftOut(move.tenant, ALREADY_SCHEDULED)
                )
            else:
                assigned.append(replace(move, scheduled=True))
        moved = {move.key for move in moves}
        others = (i for i in self.snapshot.instances.values() if i.key not in waiting)
        cancelled = (i.key for i in others if i.scheduled and (i.key in moved or self._cancels(i)))
        return assigned, tuple(sorted(cancelled))

    def _waits(self, move: Move) -> bool:
        """Tells whether it changes a running stack that has a window, and is no way back."""
        before, after, snapshot = move.before, move.after, self.snapshot
        if not (before and after and move.account in self.calendar.tenants):
            return False
        if self.is_rollback:  # it would also bring a tenant that is behind forwards
            head = snapshot.head
            newest_first = (head.proven, *head.earlier)
            older = list(dropwhile(lambda each: each != after.release, newest_first))[1:]
            return before.release in older and before.release not in head.rolled_back
        if before != after or not snapshot.instances[move.key].is_settled:
            return True
        is_planned = after.release == self.release.digest
        release = self.release if is_planned else snapshot.release(after.release)
        return any(migrations.pending(release, after, move.key, snapshot.finished))

    def _is_scheduled_already(self, move: Move) -> bool:
        update = self.snapshot.instances[move.key].awaited(self.snapshot.head.proven)
        return update is not None and (update.release, update.target) == (
            self.release.digest,
            move.after,
        )

    def _cancels(self, instance: Instance) -> bool:
        update = instance.scheduled
        if self.only is None or instance.tenant in self.only or update is None:
            return True
        changes_values = update.start.overrides != update.target.overrides
        return self.is_rollback and (update.release != self.release.digest or changes_values)


def due_periods(
    instances: Iterable[Instance],
    proven: str | None,
    calendar: Calendar,
    now: float,
    parked: bool = False,
) -> dict[InstanceKey, Period]:
    """Returns the present or next period of each instance that awaits an update.

    A `parked` rollout may be about to replace the update, so each lets one window pass for that.
    """

    @cache
    def period(window: Window, expedited: bool, since: float) -> Period:
        own = Calendar(window, () if expedited else calendar.freezes)
        first = own.next_period(since)
        missed = min(first.end, first.start + DAY_SECONDS)
        return own.next_period(max(now, missed) if parked else now)

    return {
        each.key: period(
            calendar.window_of(each.account), update.expedited is not None, update.since
        )
        for each in instances
        if (update := each.awaited(proven))
    }


def scheduled_part(approved: Plan, keys: Collection[InstanceKey], snapshot: Snapshot) -> Plan:
    """Returns a plan of some of an approved plan's scheduled moves, exactly as it has them."""
    moves = [replace(m, scheduled=False) for m in approved.moves if m.scheduled and m.key in keys]
    unsettled = frozenset(move.key for move in moves if not snapshot.instances[move.key].is_settled)
    pace = Pace(approved.settings, approved.fleet_size)
    schedule = Schedule(moves, pace, Diagnostics((), frozenset), False, unsettled, False)
    migrating = len({move.account for move in moves}) if approved.migrations else 0
    # A rollback asks the preview only for what it could not predict itself.
    disputed = tuple(g for g in approved.preview.groups if g.confirmation.status == "disagrees")
    return sealed(
        Plan(
            fleet=approved.fleet,
            release=approved.release,
            live_release=approved.release,
            roster_digest=approved.roster_digest,
            fleet_digest=snapshot.digest,
            settings=approved.settings,
            fleet_size=approved.fleet_size,
            moves=tuple(moves),
            steps=schedule.steps(None, migrating),
            route=Route.TARGETED,
            route_reason="its tenants' windows are open",
            secret_parameters=approved.secret_parameters,
            migrations=approved.migrations,
            preview=replace(approved.preview, groups=disputed),
            labels=(SCHEDULED_LABEL,),
            permits=approved.permits,
            scheduled_by=approved.digest,
        )
    )
