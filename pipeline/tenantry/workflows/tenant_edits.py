"""Edits the files of many tenants: all of them or none, and only into what a build accepts."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tenantry.build.cache import open_cache
from tenantry.build.sources.constraints import check_constraints
from tenantry.build.sources.monorepo import read_sources
from tenantry.config.document import Node, parse_tree
from tenantry.config.rewrite import plain, rewrite
from tenantry.config.roster import TenantText, check_identities, parse_tenants, read_tenant_texts
from tenantry.config.saving import replace_texts, require_writable
from tenantry.config.shapes import FileReader, InvalidValue
from tenantry.config.tenant import TENANT, read_tenant
from tenantry.config.values import checked_value
from tenantry.errors import BadInput, Findings, Problem, UsageError
from tenantry.model.patterns import PatternTimeout
from tenantry.model.settings import Fleet, Roster, Tenant, TenantState
from tenantry.model.tenants import check_names
from tenantry.progress import SILENT, note_warnings
from tenantry.scaffold.tenant_edits import Keys, Selection, TenantEdit, ValuesEdit, own_values
from tenantry.words import abbreviate, count
from tenantry.workflows.context import Checkout


@dataclass(frozen=True)
class EditedTenants:
    changed: tuple[Tenant, ...]
    unchanged: int  # selected, and already as wanted
    retired: tuple[str, ...]  # selected, and left alone


@dataclass(frozen=True)
class _TenantFile:
    text: TenantText
    top: Node
    keys: Keys
    tenant: Tenant
    errors: Sequence[Problem]  # in its values, which the edit may correct


def edit_tenants(
    checkout: Checkout, edit: TenantEdit, selection: Selection, dry_run: bool
) -> EditedTenants:
    fleet, files = checkout.fleet, _read_files(checkout)
    _check_selection(selection, fleet, files)
    candidates = selection.candidates([file.tenant for file in files.values()])
    matching = [t for t in candidates if selection.matches(files[t.name].keys, fleet)]
    selected = [tenant for tenant in matching if tenant.state is not TenantState.RETIRED]
    if isinstance(edit, ValuesEdit):
        _check_values(edit, fleet, files, selected[0].account if selected else None)

    texts = []
    for file in (files[tenant.name] for tenant in selected):
        if (wanted := edit.apply(file.keys)) != file.keys:
            text = rewrite(file.text.text, file.text.file, wanted, file.top)
            texts.append(file.text._replace(text=text))
    changed = _validated(checkout, files, texts, checks_services=isinstance(edit, ValuesEdit))

    paths = {checkout.root / each.file: each.text for each in texts}
    require_writable(paths)
    if not dry_run:
        replace_texts(paths)
    held = [tenant.name for tenant in changed if tenant.state is TenantState.HELD]
    if held and isinstance(edit, ValuesEdit):
        checkout.progress.note(
            f"warning: This changes the values of held tenants: {abbreviate(held)}. "
            "The plan is blocked if one of them runs an earlier release than the fleet's."
        )
    retired = tuple(tenant.name for tenant in matching if tenant.state is TenantState.RETIRED)
    return EditedTenants(tuple(changed), len(selected) - len(changed), retired)


def _read_files(checkout: Checkout) -> dict[str, _TenantFile]:
    """Reads every tenant file. Values may be wrong or missing, as after a change of the fleet."""
    fleet, findings, files = checkout.fleet, Findings(), {}
    for text in read_tenant_texts(checkout.root, fleet, findings):
        if top := parse_tree(text.text, text.file, findings):
            own = Findings()
            tenant = read_tenant(text.name, top, fleet, FileReader(text.file, own))
            if own.errors:  # without the fleet, only the file's shape is checked
                FileReader(text.file, findings).read(TENANT, top, "")
            if tenant:
                files[text.name] = _TenantFile(text, top, plain(top), tenant, own.errors)
            else:
                findings.errors += own.errors
    check_identities((file.tenant for file in files.values()), findings)
    note_warnings(checkout.progress, findings.warnings)
    findings.raise_errors()
    return files


def _check_selection(selection: Selection, fleet: Fleet, files: Mapping[str, _TenantFile]) -> None:
    """Refuses a value that nobody has and nobody could have, which is most likely misspelt."""
    check_names("parameter", selection.values, fleet.parameters)
    for name, value in selection.values.items():
        alone = replace(selection, values={name: value})
        if not any(alone.matches(file.keys, fleet) for file in files.values()):
            _check_value(fleet, name, value, None)


def _check_values(
    edit: ValuesEdit, fleet: Fleet, files: Mapping[str, _TenantFile], account: str | None
) -> None:
    in_files = {name for file in files.values() for name in own_values(file.keys)}
    for name, value in edit.values.items():
        known = {*fleet.parameters, *(in_files if value is None else ())}
        check_names("parameter", [name], known, "" if known else f"Declare it in {fleet.file}.")
        if value is not None:
            _check_value(fleet, name, value, account)


def _check_value(fleet: Fleet, name: str, value: str, account: str | None) -> None:
    try:
        checked_value(fleet.parameters[name], value, account)
    except InvalidValue as error:
        raise UsageError(f"{name} {error.reason}.", error.fix) from None
    except PatternTimeout as timeout:
        raise UsageError(f"{name} {timeout}.", timeout.fix) from None


def _validated(
    checkout: Checkout,
    files: Mapping[str, _TenantFile],
    texts: Sequence[TenantText],
    checks_services: bool,
) -> list[Tenant]:
    """Returns the tenants of the edited texts, if a build would accept all tenants with them."""
    fleet, findings = checkout.fleet, Findings()
    changed = {tenant.name: tenant for tenant in parse_tenants(fleet, texts, findings)}
    findings.errors += (e for name, f in files.items() if name not in changed for e in f.errors)
    if changed and checks_services and not findings.errors:
        from tenantry.build.assembly import assemble  # slow to import

        root, others = checkout.root.resolve(), Findings()  # the services' errors are for `build`
        sources = read_sources(root, fleet, others)
        with open_cache(root, None) as cache:
            assembled = assemble(root, fleet, sources, cache, others, SILENT, packs_code=False)
        tenants = tuple(changed.get(name, file.tenant) for name, file in files.items())
        check_constraints(Roster(fleet, tenants), assembled.constraints, findings)
    if findings.errors:
        raise BadInput(_without_repeats(findings.errors))
    return list(changed.values())


def _without_repeats(problems: Sequence[Problem]) -> list[Problem]:
    """Keeps the first of the problems that read the same, as thousands may."""
    alike: dict[str, list[Problem]] = defaultdict(list)
    for problem in problems:
        alike[problem.message].append(problem)
    return [
        replace(
            first,
            message=first.message
            + f" The same holds for {count(len(more), 'more file')}." * bool(more),
            fix=f"{first.fix} No file was changed.",
        )
        for first, *more in alike.values()
    ]
