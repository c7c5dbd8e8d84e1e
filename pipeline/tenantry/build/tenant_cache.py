"""Caches parsed tenant files, so that thousands of unchanged ones are not parsed again.

The pipeline's deploying steps never use it, because pushed code could have written the cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any

from tenantry.build.cache import Cache, open_cache
from tenantry.config.acknowledgements import read_acknowledgements
from tenantry.config.fleet import read_fleet
from tenantry.config.roster import TenantParser, TenantText, parse_tenants
from tenantry.errors import Findings, Location, TenantryError
from tenantry.model.calendar import Window
from tenantry.model.settings import AcceptedDrift, Fleet, Roster, Tenant, TenantState

MIN_CACHED_FILES = 200  # fewer files are parsed sooner than looked up


def caching_parser(root: Path, folder: Path | None = None) -> TenantParser:
    return partial(_parse, root, folder)


def _parse(
    root: Path, folder: Path | None, fleet: Fleet, texts: Sequence[TenantText], findings: Findings
) -> list[Tenant]:
    tenants = None
    if len(texts) >= MIN_CACHED_FILES:
        # A command that only reads must work in a checkout that it cannot write to.
        with suppress(TenantryError), open_cache(root, folder) as cache:
            key = cache.key("roster", fleet, texts)
            if (record := cache.get(key)) is not None:
                return list(map(_from_record, record))
            found = len(findings.errors), len(findings.warnings)
            tenants = parse_tenants(fleet, texts, findings)
            if found == (len(findings.errors), len(findings.warnings)):
                cache.put(key, list(map(_to_record, tenants)))
    return parse_tenants(fleet, texts, findings) if tenants is None else tenants


def cache_roster(roster: Roster, cache: Cache, key: str) -> None:
    """Keeps the tenants under a key of their files' times, which saves even reading them."""
    if len(roster.tenants) >= MIN_CACHED_FILES:
        with suppress(OSError):
            cache.put(key, list(map(_to_record, roster.tenants)))


def cached_roster(root: Path, fleet_file: Path, cache: Cache, key: str) -> Roster | None:
    if (record := cache.get(key)) is None:
        return None
    findings = Findings()
    fleet = read_fleet(root, fleet_file, findings)
    acknowledgements = read_acknowledgements(root, fleet_file, findings)
    tenants = tuple(map(_from_record, record))
    return Roster(fleet, tenants, acknowledgements) if fleet and not findings.errors else None


def _to_record(tenant: Tenant) -> dict[str, Any]:
    accepted = [vars(a) | {"expires": a.expires.isoformat()} for a in tenant.accepted_drift]
    window = tenant.window and astuple(tenant.window)
    where = astuple(tenant.where)
    return vars(tenant) | {"where": where, "accepted_drift": accepted, "window": window}


def _from_record(record: dict[str, Any]) -> Tenant:
    record["regions"] = tuple(record["regions"])
    record["where"] = Location(*record["where"])
    record["state"] = TenantState(record["state"])
    record["accepted_drift"] = tuple(
        AcceptedDrift(**each | {"expires": date.fromisoformat(each["expires"])})
        for each in record["accepted_drift"]
    )
    if window := record["window"]:
        record["window"] = Window(tuple(window[0]), *window[1:])
    return Tenant(**record)
