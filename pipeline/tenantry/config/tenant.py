"""Reads one tenant file, and checks it against the fleet."""

from dataclasses import dataclass
from typing import Any

from tenantry.config.calendar import WINDOW, check_window
from tenantry.config.document import Node
from tenantry.config.fleet import check_regions
from tenantry.config.shapes import (
    FileReader,
    InvalidValue,
    Key,
    ListOf,
    MapOf,
    Record,
    Schema,
    matching,
    one_of,
    quoted,
)
from tenantry.config.values import (
    ACCOUNT,
    BOOLEAN,
    DATE,
    EMAIL,
    LABEL,
    LOGICAL_ID,
    NON_EMPTY,
    REGION,
    TEXT,
    RawValue,
    Value,
    checked_value,
)
from tenantry.model.patterns import PatternTimeout
from tenantry.model.settings import AcceptedDrift, Fleet, Tenant, TenantState
from tenantry.words import suggest

MAX_EMAIL = 64  # what Organizations takes

BY_NAME = MapOf(TEXT, Value())
PAIR = Record(
    {
        "ParameterKey": Key(LOGICAL_ID, "The parameter's name.", required=True),
        "ParameterValue": Key(Value(), "Its value.", required=True),
        "UsePreviousValue": Key(BOOLEAN, "Must be false: the file is the only source."),
    }
)


@dataclass(frozen=True)
class Overrides:
    """A tenant's parameter values: by name, or as CloudFormation's list of keys and values."""

    def read(self, node: Node, path: str, reader: FileReader) -> dict[str, RawValue]:
        if not isinstance(node.value, list):
            return BY_NAME.read(node, path, reader)
        values: dict[str, RawValue] = {}
        for index, item in enumerate(node.value):
            if pair := reader.read(PAIR, item, f"{path}.{index}"):
                name = pair["ParameterKey"]
                where = f"{path}.{name}"
                reader.lines[where] = reader.lines[f"{path}.{index}.ParameterValue"]
                if name in values:
                    reader.error(where, "is set twice", "Delete one of the duplicate keys.")
                if pair.get("UsePreviousValue"):
                    reader.error(where, "cannot use a previous value", "Give only the value.")
                values[name] = pair["ParameterValue"]
        return values

    def schema(self) -> Schema:
        return {"anyOf": [BY_NAME.schema(), ListOf(PAIR).schema()]}


ACCEPTED_DRIFT = Record(
    {
        "resource": Key(
            matching(r"\S+\.\S+", "SERVICE.LogicalId"),
            "The resource, as `tenantry drift` prints it.",
            required=True,
        ),
        "property": Key(NON_EMPTY, "The property that may differ. Default: any."),
        "reason": Key(NON_EMPTY, "Why the difference is intended.", required=True),
        "expires": Key(DATE, "When it counts as drift again, as YYYY-MM-DD.", required=True),
    },
    AcceptedDrift,
)

TENANT = Record(
    {
        "account": Key(
            ACCOUNT, "The tenant's AWS account, which is its identity.", allow_blank=True
        ),
        "email": Key(
            EMAIL,
            "In place of account: creates an account with this address.",
            allow_blank=True,
        ),
        "regions": Key(
            ListOf(REGION, at_least_one=True),
            "Where it runs. Default: the fleet's default_regions.",
        ),
        "wave": Key(LABEL, "The wave of the fleet file that it belongs to.", allow_blank=True),
        "state": Key(
            one_of(*(state.value for state in TenantState)),
            "held keeps it on its release; retired removes it from the fleet. Default: active.",
        ),
        "parameters": Key(
            Overrides(), "Its own values for the fleet's parameters.", allow_blank=True
        ),
        "adopt": Key(
            BOOLEAN,
            "true: it has stacks to adopt, and never gets an empty one. false: it has none.",
        ),
        "window": Key(WINDOW, "When it may start to update, in place of the fleet's window."),
        "accepted_drift": Key(ListOf(ACCEPTED_DRIFT), "Changes made by hand that are intended."),
    }
)


def read_tenant(name: str, node: Node, fleet: Fleet, reader: FileReader) -> Tenant | None:
    """Returns the tenant without its invalid values, or None if it has no account or email."""
    keys = reader.read(TENANT, node, "")
    if keys is None:
        return None
    tenant = Tenant(
        name=name,
        account=keys.get("account"),
        regions=keys.get("regions", fleet.default_regions),
        where=reader.at("account" if "account" in keys else "email"),
        overrides=_overrides(keys, fleet, reader),
        state=TenantState(keys.get("state", "active")),
        wave=keys.get("wave"),
        email=keys.get("email"),
        accepted_drift=keys.get("accepted_drift", ()),
        adopt=keys.get("adopt"),
        window=keys.get("window"),
        lines=reader.lines,
    )
    _check_identity(tenant, fleet, reader)
    # A retired tenant gets no deployment, so the fleet may move on without editing its file.
    if tenant.state is not TenantState.RETIRED:
        _check_placement(tenant, fleet, reader)
        check_window(tenant.window, "window", reader)
        if not tenant.adopt:  # its values are read from its stacks
            _check_required(fleet, reader)
    return tenant if tenant.account or tenant.email else None


def _overrides(keys: dict[str, Any], fleet: Fleet, reader: FileReader) -> dict[str, str]:
    overrides = {}
    for name, raw in keys.get("parameters", {}).items():
        parameter = fleet.parameters.get(name)
        try:
            if parameter is None:
                declare = f"Remove it, or declare it under `parameters` in {fleet.file}."
                fix = suggest(name, fleet.parameters, declare)
                raise InvalidValue("is not a parameter of the fleet", fix)
            overrides[name] = checked_value(parameter, raw, keys.get("account"))
        except InvalidValue as error:
            if keys.get("state") != TenantState.RETIRED or (parameter and parameter.no_echo):
                reader.error(f"parameters.{name}", error.reason, error.fix)
        except PatternTimeout as timeout:
            # Thousands of skipped values would bury the one that took too long.
            if not (timeout.skipped and reader.findings.errors):
                reader.error(f"parameters.{name}", str(timeout), timeout.fix)
    return overrides


def _check_identity(tenant: Tenant, fleet: Fleet, reader: FileReader) -> None:
    if "account" not in reader.lines and "email" not in reader.lines:
        fix = 'Add `account: "<12 digits>"`, or `email` to have an account created.'
        reader.findings.error(reader.at(""), "This tenant names no account.", fix)
    if tenant.account and tenant.account == fleet.account:
        reader.error("account", "is the infrastructure account", "Give the tenant its own account.")
    management = fleet.organization and fleet.organization.management_account
    if tenant.account and tenant.account == management:
        reader.error("account", "is the management account", "Give the tenant its own account.")
    if tenant.email and len(tenant.email) > MAX_EMAIL:
        reader.error("email", f"is longer than AWS's {MAX_EMAIL} characters", "Shorten it.")


def _check_placement(tenant: Tenant, fleet: Fleet, reader: FileReader) -> None:
    if "regions" in reader.lines:
        check_regions(fleet, tenant.regions, "regions", reader)
    elif not tenant.regions:
        fix = f"Add `regions: [{fleet.regions[0]}]`, or set `default_regions` in {fleet.file}."
        message = "This tenant names no regions, and the fleet has several and no default."
        reader.findings.error(reader.at(""), message, fix)
    waves = [wave.name for wave in fleet.rollout.waves]
    if tenant.wave is not None and tenant.wave not in waves:
        fix = suggest(tenant.wave, waves, f"Remove it, or add it to rollout.waves in {fleet.file}.")
        reader.error("wave", f"is {quoted(tenant.wave)}, which the fleet does not have", fix)


def _check_required(fleet: Fleet, reader: FileReader) -> None:
    for name, parameter in fleet.parameters.items():
        if parameter.default is None and f"parameters.{name}" not in reader.lines:
            reader.findings.error(
                reader.at("parameters"),
                f"This tenant lacks the required parameter {name}.",
                f"Set it under `parameters`, or give it a default in {fleet.file}.",
            )
