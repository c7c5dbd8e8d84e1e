"""Reads the roster: the fleet file, the tenant files in its folder, and the acknowledgements."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tenantry.config.acknowledgements import read_acknowledgements
from tenantry.config.document import SETTINGS, parse_tree, read_tree
from tenantry.config.fleet import read_fleet
from tenantry.config.links import check_link, check_links
from tenantry.config.shapes import FileReader, require_valid
from tenantry.config.tenant import read_tenant
from tenantry.config.text import read_text, relative_name
from tenantry.errors import Findings, Location
from tenantry.model.settings import Fleet, Roster, Tenant

SUFFIXES = (".yaml", ".yml", ".json")
MAX_NAME = 100
NOT_TENANTS = re.compile(r"(readme|codeowners|license)(\.\w+)?|.*\.(md|rst|sw.)|\._.*", re.I)
TENANT_SUFFIX = re.compile(r"\.(ya?ml|json)", re.I)
TENANT_CONTENT = re.compile(r"\b(account|email)[\"']?\s*[:=]", re.I)


class TenantText(NamedTuple):
    name: str
    file: str
    text: str


TenantParser = Callable[[Fleet, Sequence[TenantText], Findings], list[Tenant]]


def parse_tenants(fleet: Fleet, texts: Sequence[TenantText], findings: Findings) -> list[Tenant]:
    tenants = []
    for name, file, text in texts:
        node = parse_tree(text, file, findings)
        if node and (tenant := read_tenant(name, node, fleet, FileReader(file, findings))):
            tenants.append(tenant)
    check_identities(tenants, findings)
    return tenants


def load_roster(root: Path, fleet_file: Path, parse: TenantParser = parse_tenants) -> Roster:
    findings = Findings()
    return require_valid(read_roster(root, fleet_file, findings, parse), findings)


def read_roster(
    root: Path, fleet_file: Path, findings: Findings, parse: TenantParser = parse_tenants
) -> Roster | None:
    """Reads the roster, skipping bad files. It is complete only if no error was found."""
    fleet = read_fleet(root, fleet_file, findings)
    acknowledgements = read_acknowledgements(root, fleet_file, findings)
    if fleet is None:
        return None
    texts = read_tenant_texts(root, fleet, findings)
    return Roster(fleet, tuple(parse(fleet, texts, findings)), acknowledgements)


def read_tenant_texts(root: Path, fleet: Fleet, findings: Findings) -> list[TenantText]:
    return [
        TenantText(name, file, text)
        for name, file in sorted(tenant_files(root, fleet, findings).items())
        if (text := read_text(f"{root}/{file}", file, findings, SETTINGS.max_bytes)) is not None
    ]


def check_identities(tenants: Iterable[Tenant], findings: Findings) -> None:
    """Reports tenants that share an account or an e-mail address."""
    owners: dict[str, Tenant] = {}
    for tenant in tenants:
        for key, value in (("account", tenant.account), ("email", tenant.email)):
            if value and (first := owners.setdefault(value.lower(), tenant)) is not tenant:
                findings.error(
                    tenant.at(key),
                    f"{tenant.name} has the {key} {value}, as {first.name} does ({first.at(key)}).",
                    f"Give each tenant its own {key}.",
                )


def tenant_files(root: Path, fleet: Fleet, findings: Findings) -> dict[str, str]:
    """Finds each tenant's file by the tenant's name, and reports others that look like one."""
    files: dict[str, str] = {}
    taken: dict[str, str] = {}
    other_files = []
    if not check_links(root, root / fleet.tenants, findings):
        return files
    for file in sorted(_walk(root, fleet.tenants, _other_folders(root, fleet, findings), findings)):
        base = file.rpartition("/")[2]
        if "/." in file[len(fleet.tenants) :] or not base.lower().endswith(SUFFIXES):
            other_files.append(file)
            continue
        # macOS may store an accent apart from its letter.
        name = unicodedata.normalize("NFC", base.rpartition(".")[0])
        first = taken.setdefault(name.casefold(), file)
        if first != file:
            message = f"{first} is also a tenant called {name}."
            findings.error(Location(file), message, "Keep one of the files, or rename one.")
        elif "," in name or name != name.strip() or not name.isprintable() or len(name) > MAX_NAME:
            fix = f"Rename the file: up to {MAX_NAME} visible characters, and no comma."
            where = Location(file.encode(errors="replace").decode())
            findings.error(where, f"{name!r} cannot be a tenant's name.", fix)
        else:
            files[name] = file
    for file in other_files:
        _report_unread(root, file, taken, findings)
    return files


def _walk(root: Path, folder: str, skipped: set[str], findings: Findings) -> Iterator[str]:
    try:
        entries = list(os.scandir(root / folder))
    except FileNotFoundError:
        return
    except OSError as error:
        message = f"This folder of tenants cannot be read: {error.strerror}."
        findings.error(Location(folder), message, "Make it a folder that you can read.")
        return
    for entry in entries:
        path = f"{folder}/{entry.name}"
        if entry.is_symlink() and (root / path).is_dir():
            message = "A link to a folder is not searched for tenants."
            findings.error(Location(path), message, "Move the files here, or delete the link.")
        elif not entry.is_dir(follow_symlinks=False):
            yield path
        elif path not in skipped and entry.name != ".git":
            yield from _walk(root, path, skipped, findings)


def _report_unread(root: Path, file: str, taken: dict[str, str], findings: Findings) -> None:
    base = file.rpartition("/")[2]
    if NOT_TENANTS.fullmatch(base) or not check_link(root, root / file, findings):
        return
    if base.lower().endswith((".csv", ".tsv", ".xlsx")):
        fix = "Run `tenantry tenant import` on it as CSV, and keep it elsewhere."
        findings.warn(Location(file), "A spreadsheet in the tenants' folder is not read.", fix)
    elif TENANT_SUFFIX.search(base) or TENANT_CONTENT.search(
        read_text(root / file, file, Findings(), SETTINGS.max_bytes) or ""
    ):
        is_backup = TENANT_SUFFIX.split(base)[0].strip(".#").casefold() in taken
        (findings.warn if is_backup else findings.error)(
            Location(file),
            "This looks like a tenant file, but is not read as one.",
            "Name it NAME.yaml, .yml or .json with no leading dot, or move it out of this folder.",
        )


def _other_folders(root: Path, fleet: Fleet, findings: Findings) -> set[str]:
    """Returns the tenant folders of the fleet files beside this one, which may be in its own."""
    folders = set()
    for path in {*(root / fleet.file).parent.glob("*.y*ml"), root / Fleet.file}:
        node = read_tree(path, path.name, Findings())
        keys = node.value if node and isinstance(node.value, dict) else {}
        if "regions" not in keys or "name" not in keys or keys["name"].value == fleet.name:
            continue
        folder = os.path.normpath(
            str(keys["tenants"].value if "tenants" in keys else Fleet.tenants)
        )
        folders.add(Path(folder).as_posix())
        if fleet.tenants == Path(folder).as_posix():
            # A mistake in a second fleet's file must not stop the main fleet's releases.
            (findings.warn if fleet.file == Fleet.file else findings.error)(
                Location(fleet.file),
                f"{relative_name(root, path)} also takes its tenants from {fleet.tenants}.",
                "Give each fleet a folder of its own with `tenants: FOLDER`.",
            )
    return folders
