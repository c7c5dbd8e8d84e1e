"""Runs the commands of `tenantry local`, and gives other commands the context for `--local`."""

import io
import tempfile
import zipfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tenantry.aws.session import Aws
from tenantry.aws.stacks import InfrastructureStack
from tenantry.config.roster import load_roster
from tenantry.emulator import following, launcher, source
from tenantry.emulator.connect import administrator, connect, open_accounts
from tenantry.emulator.environment import client_environment
from tenantry.emulator.inert import inert_notice
from tenantry.emulator.tenants import LocalTenant, choose_region
from tenantry.errors import BadInput, UsageError
from tenantry.installation.access import management_template
from tenantry.installation.bootstrap import bootstrap
from tenantry.model.settings import Fleet, SourceSettings
from tenantry.workflows.context import Checkout


class LocalCheckout(Checkout):
    """A checkout whose AWS is the embedded one."""

    @cached_property
    def installed_fleet(self) -> Fleet:
        """The fleet, with the account and organization that the embedded AWS supplies."""
        return open_accounts(self.root, self.roster)

    @property
    def has_account(self) -> bool:
        return True

    def connect(self) -> Aws:
        aws = connect(self.root, self.fleet_file)
        aws.by_person = True
        return aws

    def deployment_notice(self) -> str:
        return inert_notice(launcher.require(self.root), self.aws.names.stack_set)


def start(checkout: LocalCheckout) -> tuple[str, dict[str, str]]:
    """Starts the embedded AWS and bootstraps it. Returns its endpoint and a client's variables."""
    roster = checkout.roster  # first, so that bad files start nothing
    was_running = launcher.find(checkout.root) is not None
    server = launcher.start(checkout.root)
    try:
        fleet = open_accounts(checkout.root, roster)
        bootstrap(administrator(server, fleet.names), checkout.root, fleet, checkout.progress)
        _install_management_role(server, fleet)
    except BaseException:
        if not was_running:
            launcher.stop(checkout.root)
        raise
    variables = client_environment(server.endpoint, fleet.names.account, fleet.home_region)
    return server.endpoint, variables


def _install_management_role(server: launcher.Server, fleet: Fleet) -> None:
    """Does what the owner of the management account does by hand on AWS."""
    account = fleet.organization and fleet.organization.management_account
    if account and fleet.names.can_create_accounts:
        manager = administrator(server, replace(fleet.names, account=account))
        stack = InfrastructureStack(manager, f"{fleet.names.prefix}-management")
        stack.deploy(management_template(fleet))


def environment(
    checkout: LocalCheckout, tenant: LocalTenant | None, region: str | None
) -> dict[str, str]:
    """Returns the variables that point a client at a tenant, or at the infrastructure account."""
    if tenant is None:
        account, fleet = checkout.aws.names.account, checkout.fleet
        region = choose_region(region, (fleet.home_region, *fleet.regions), "The fleet")
    else:
        account, region = tenant.key()
    return client_environment(launcher.require(checkout.root).endpoint, account, region)


def push(checkout: LocalCheckout, ref: str | None) -> str:
    """Gives the embedded pipeline a commit, and returns the id of the execution."""
    branch = (checkout.fleet.source or SourceSettings()).branch
    commit = source.LocalCommit.named(checkout.root, ref or branch)
    server = launcher.require(checkout.root)
    _open_pushed_accounts(checkout, commit)
    execution = source.push(checkout.aws, server, commit)
    checkout.progress.note(f"Pushed {commit.id[:12]} as execution {execution}.")
    return execution


def read_logs(
    checkout: LocalCheckout, execution: str | None, action: str | None
) -> tuple[str, dict[following.Action, str]]:
    """Returns an execution's id, by default the newest, and the logs of its actions."""
    aws = checkout.aws
    view = following.read_execution(aws, execution or following.newest(aws))
    chosen = [a for a in view.actions if action in (None, a.action, f"{a.stage}.{a.action}")]
    if action and not chosen:
        names = ", ".join(found.label for found in view.actions)
        raise UsageError(f"The execution ran no action named {action}.", f"Use one of: {names}.")
    return view.execution, {found: following.log_of(aws, found) for found in chosen}


def _open_pushed_accounts(checkout: LocalCheckout, commit: source.LocalCommit) -> None:
    """Creates the accounts that the commit's tenant files name."""
    if not checkout.fleet_file.is_relative_to(checkout.root):
        raise UsageError("The fleet file is outside the repository.", "Move it in, and commit it.")
    with tempfile.TemporaryDirectory(prefix="tenantry-push-") as folder:
        root = Path(folder)
        zipfile.ZipFile(io.BytesIO(commit.archive())).extractall(root)
        try:
            roster = load_roster(root, root / checkout.fleet_file.relative_to(checkout.root))
        except (BadInput, UsageError):
            return  # bad files are pushed all the same, for the pipeline to report
    open_accounts(checkout.root, roster)
