"""Reads the windows and freezes that were last approved."""

from dataclasses import replace

from tenantry.errors import TenantryError
from tenantry.model.calendar import Calendar
from tenantry.model.records import FleetRecord
from tenantry.state.ledger import Ledger
from tenantry.state.store import Store


def read_calendar(ledger: Ledger, store: Store, head: FleetRecord) -> Calendar:
    calendar = find_calendar(ledger, store, head)
    if calendar is None:
        raise TenantryError(
            f"The approved windows and freezes are missing from {store.records.name}.",
            "Push again, or run `tenantry apply`, to approve them anew.",
        )
    return calendar


def find_calendar(ledger: Ledger, store: Store, head: FleetRecord) -> Calendar | None:
    """A window that was approved before its account existed is stored under an e-mail address."""
    calendar = store.find_calendar(head.calendar)
    if calendar is None or all(map(str.isdecimal, calendar.tenants)):
        return calendar
    ids = {created.email.lower(): created.account for created in ledger.accounts.all()}
    return replace(calendar, tenants={ids.get(a, a): own for a, own in calendar.tenants.items()})
