"""Keeps `tenantry dev` out of every account that belongs to a fleet."""

import re
from pathlib import Path

from tenantry.aws.dev_account import role_names, stack_descriptions
from tenantry.aws.session import Aws, AwsError
from tenantry.config.fleet import read_fleet
from tenantry.config.roster import parse_tenants, read_tenant_texts
from tenantry.errors import Findings, TenantryError, UsageError
from tenantry.model.names import FLEET_FILE
from tenantry.model.release import ROOT_DESCRIPTION
from tenantry.model.settings import Fleet

FIX = "Use an account of your own, outside the tenants' OU."
FLEET_ROLE = re.compile(r"tenantry-(.+)-(execution|administration|deployment)")


def check_files(root: Path, fleet_file: Path, account: str) -> None:
    """Refuses an account that any fleet of the monorepo names."""
    folders = {fleet_file.parent, (root / FLEET_FILE).parent}
    for file in sorted({fleet_file, *(f for each in folders for f in each.glob("*.y*ml"))}):
        if fleet := read_fleet(root, file, Findings()):
            _check_fleet(root, fleet, account)


def _check_fleet(root: Path, fleet: Fleet, account: str) -> None:
    if fleet.account == account:
        raise UsageError(f"{account} is the infrastructure account of {fleet.file}.", FIX)
    for each in read_tenant_texts(root, fleet, Findings()):
        if account.lstrip("0") in re.sub(r"\D", "", each.text):
            found = parse_tenants(fleet, [each], Findings())
            # A file with an error may not show whose account it is.
            if not found or found[0].account == account:
                raise UsageError(f"{account} is the tenant {each.name} ({each.file}).", FIX)


def check_account(aws: Aws) -> None:
    """Refuses credentials of another account, and an account in which a fleet has anything.

    The id of an account that Tenantry created is in no file, and a fleet may have another monorepo.
    """
    account = aws.names.account
    try:
        signed_in = aws.identity().account
    except TenantryError as error:
        raise TenantryError(error.message, f"Sign in to account {account}.") from error
    if signed_in != account:
        raise UsageError(
            f"Your credentials are for account {signed_in}, and --account names {account}.",
            f"Sign in to account {account}.",
        )
    try:
        roles, stacks = list(role_names(aws)), stack_descriptions(aws)
    except AwsError as error:
        raise TenantryError(
            f"Tenantry cannot tell whether {account} is a tenant. {error.message}",
            "Use credentials that allow iam:ListRoles and cloudformation:DescribeStacks.",
        ) from error
    for role in filter(None, map(FLEET_ROLE.fullmatch, roles)):
        part = "a tenant" if role[2] == "execution" else "the infrastructure account"
        message = f"{account} is {part} of the fleet {role[1]}: it has the role {role[0]}."
        raise UsageError(message, FIX)
    for name, description in stacks.items():  # a retired tenant keeps its stack
        if name.startswith("StackSet-") and description.startswith(ROOT_DESCRIPTION):
            raise UsageError(f"{account} is or was a tenant: it has the stack {name}.", FIX)
