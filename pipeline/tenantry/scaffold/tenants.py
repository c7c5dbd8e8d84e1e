"""Writes new tenant files: all of them or none, and only what the reader would accept."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tenantry.build.sources.constraints import check_constraints
from tenantry.build.sources.monorepo import read_sources
from tenantry.config.document import Node
from tenantry.config.rewrite import scalar
from tenantry.config.roster import MAX_NAME, check_identities
from tenantry.config.shapes import FileReader, quoted
from tenantry.config.tenant import read_tenant
from tenantry.errors import Findings, Location, TenantryError
from tenantry.model.settings import Fleet, Roster, Tenant, TenantState

# A file name on every system that may check the monorepo out.
NAME = re.compile(r"(?!(con|prn|aux|nul|com\d|lpt\d)(\.|$))\w([\w .-]*\w)?", re.IGNORECASE)

Settings = Mapping[str, "str | Sequence[str] | Mapping[str, str]"]


@dataclass(frozen=True)
class NewTenant:
    name: str
    settings: Settings  # keyed as in a tenant file
    where: Location  # where it was typed


def new_tenants(
    root: Path, roster: Roster, wanted: Iterable[NewTenant], findings: Findings
) -> list[Tenant]:
    """Validates the new tenants, and returns them without those that already exist unchanged."""
    existing = {tenant.name.casefold(): tenant for tenant in roster.tenants}
    seen: dict[str, Location] = {}
    tenants = []
    for new in wanted:
        name = unicodedata.normalize("NFC", new.name)
        node = _node(new.settings, new.where.line)
        tenant = read_tenant(name, node, roster.fleet, FileReader(new.where.file, findings))
        if not is_valid_name(name):
            fix = (
                f"Use up to {MAX_NAME} letters, digits, spaces, dots and hyphens, as in acme-foods."
            )
            findings.error(new.where, f"{quoted(name)} cannot name a tenant's file.", fix)
        elif (first := seen.setdefault(name.casefold(), new.where)) != new.where:
            findings.error(new.where, f"{name} is also on line {first.line}.", "Keep one row.")
        elif old := existing.get(name.casefold()):
            if tenant and _file_text(tenant, roster.fleet) != _file_text(old, roster.fleet):
                message = f"{old.name} already exists, with other settings."
                findings.error(new.where, message, f"Edit {old.where.file}, or use another name.")
        elif tenant:
            tenants.append(tenant)
    check_identities([*roster.tenants, *tenants], findings)
    sources = read_sources(root, roster.fleet, Findings())  # its own errors are for `validate`
    check_constraints(Roster(roster.fleet, tuple(tenants)), sources.constraints(), findings)
    return tenants


def is_valid_name(name: str) -> bool:
    return bool(NAME.fullmatch(name)) and max(len(name), len(name.encode()) / 2) <= MAX_NAME


def file_of(tenant: Tenant, fleet: Fleet) -> str:
    return f"{fleet.tenants}/{tenant.name}.yaml"


def write_tenants(root: Path, fleet: Fleet, tenants: Iterable[Tenant]) -> None:
    written: list[Path] = []
    try:
        (root / fleet.tenants).mkdir(parents=True, exist_ok=True)
        for tenant in tenants:
            path = root / file_of(tenant, fleet)
            with path.open("x", encoding="utf-8", newline="\n") as file:
                written.append(path)
                file.write(_file_text(tenant, fleet))
    except BaseException as error:
        for path in written:
            path.unlink()
        if isinstance(error, OSError):
            message = f"{error.filename or fleet.tenants} cannot be written: {error.strerror}."
            raise TenantryError(message, "No tenant was added. Fix that and try again.") from error
        raise


def _node(value: object, line: int) -> Node:
    if isinstance(value, Mapping):
        return Node({key: _node(each, line) for key, each in value.items()}, line)
    if isinstance(value, list | tuple):
        return Node([_node(each, line) for each in value], line)
    return Node(str(value), line)


def _file_text(tenant: Tenant, fleet: Fleet) -> str:
    keys = {
        "account": tenant.account,
        "email": tenant.email,
        "wave": tenant.wave,
        "state": None if tenant.state is TenantState.ACTIVE else tenant.state.value,
    }
    lines = [f"{key}: {scalar(value)}" for key, value in keys.items() if value]
    if tenant.adopt is not None:
        lines.append(f"adopt: {str(tenant.adopt).lower()}")
    # Always written, so that a change of the fleet's default regions does not move this tenant.
    if tenant.regions:
        lines.append(f"regions: [{', '.join(tenant.regions)}]")
    if tenant.overrides:
        lines.append("parameters:")
        names = [name for name in fleet.parameters if name in tenant.overrides]
        lines += (f"  {scalar(name)}: {scalar(tenant.overrides[name])}" for name in names)
    return "\n".join(lines) + "\n"
