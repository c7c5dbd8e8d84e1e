"""Compares a plan's windows and freezes with the approved ones, and applies them to the plan."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from tenantry.model.calendar import ALWAYS, DAY_SECONDS, Calendar, Freeze, Window
from tenantry.model.plan import CalendarChange, Move, Notice
from tenantry.model.settings import Roster, TenantState
from tenantry.model.snapshot import Snapshot
from tenantry.words import abbreviate, moment

# An approval may take a week, and the rollout comes after it.
LOOKAHEAD_SECONDS = 14 * DAY_SECONDS


def calendar_changes(new: Calendar, roster: Roster, snapshot: Snapshot) -> list[CalendarChange]:
    """Lists how the calendar differs from the approved one, with what it loosens first."""
    old = snapshot.calendar
    changes = list(_freeze_changes(old, new, snapshot.at))
    if old.window != new.window:
        text = f"The fleet's window changes from {_text(old.window)} to {_text(new.window)}."
        changes.append(CalendarChange(text, not new.window.is_within(old.window)))
    tenants: dict[tuple[Window, Window], list[str]] = defaultdict(list)
    for tenant in roster.tenants if old.tenants != new.tenants else ():
        account = snapshot.account_of(tenant)
        changed = old.tenants.get(account) != new.tenants.get(account)
        if changed and tenant.state is not TenantState.RETIRED:
            tenants[old.window_of(account), new.window_of(account)].append(tenant.name)
    for (before, after), names in tenants.items():
        text = f"The window of {abbreviate(names)} changes from {_text(before)} to {_text(after)}."
        changes.append(CalendarChange(text, not after.is_within(before), tuple(names)))
    return sorted(changes, key=lambda change: not change.loosens)


def past_freezes(freezes: Sequence[Freeze], now: float) -> list[Notice]:
    """Warns of each freeze that is over, since its year may be a slip."""
    fix = "Correct its dates, or delete it."
    return [Notice(f"The freeze {f} is already over.", fix) for f in freezes if f.end <= now]


def _text(window: Window) -> str:
    return "any time" if window == ALWAYS else str(window)


def _freeze_changes(old: Calendar, new: Calendar, now: float) -> Iterator[CalendarChange]:
    for freeze in old.freezes:
        if not _is_covered(freeze, new, now):
            overlaps = any(f.start < freeze.end and freeze.start < f.end for f in new.freezes)
            verb = "shortened" if overlaps else "lifted"
            yield CalendarChange(f"The freeze {freeze} is {verb}.", loosens=True)
    for freeze in new.freezes:
        if not _is_covered(freeze, old, now):
            yield CalendarChange(f"There is a new freeze {freeze}.", loosens=False)


def _is_covered(freeze: Freeze, calendar: Calendar, now: float) -> bool:
    """Tells whether the calendar is frozen for all that is left of the freeze."""
    at = max(freeze.start, now)
    while other := calendar.freeze_at(at):
        at = other.end
    return at >= freeze.end


def may_close(calendar: Calendar, now: float) -> bool:
    """Tells whether a window's end or a freeze may come in the middle of a plan's rollout."""
    period = calendar.next_period(now)
    return period.start > now or period.end < now + LOOKAHEAD_SECONDS


def repair_blocker(
    approved: Calendar, roster: Roster, accounts: Mapping[str, str], now: float
) -> Notice | None:
    """Says why a repair or a migration may not start now. `accounts` are by tenant name."""
    calendar = replace(approved, freezes=(*approved.freezes, *roster.fleet.rollout.freezes))
    closed = sorted(name for name, account in accounts.items() if not calendar.allows(now, account))
    if not closed:
        return None
    opens = min(calendar.next_period(now, accounts[name]).start for name in closed)
    freeze = calendar.freeze_at(now)
    return Notice(
        f"There is a freeze {freeze}."
        if freeze
        else f"The window of {abbreviate(closed)} is closed.",
        f"Run this again at {moment(opens)}, for the tenants whose windows are open then. "
        "If it cannot wait, add `--expedite REASON`.",
        tuple(closed),
        expeditable=True,
    )


def only_catches_up(moves: Sequence[Move], snapshot: Snapshot) -> bool:
    """Tells whether the moves bring nothing but the fleet's release to tenants that lack it."""
    proven = snapshot.head.proven
    return all(m.before and m.after and m.after.release == proven and not m.edit for m in moves)
