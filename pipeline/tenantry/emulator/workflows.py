"""Runs the commands of `tenantry local`, and gives other commands the context for `--local`."""

import io
import tempfile
import zipfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tenantry.aws.session import Aws
from tenantry.aws.stacks import InfrastructureStack
from tenantry.aws.tenant_stacks import InvocationResult, TenantStacks
from tenantry.config.roster import load_roster
from tenantry.emulator import following, launcher, source
from tenantry.emulator.connect import administrator, connect, open_accounts
from tenantry.emulator.environment import client_environment
from tenantry.emulator.inert import inert_notice
from tenantry.errors import BadInput, TenantryError, UsageError
from tenantry.installation.access import management_template
from tenantry.installation.bootstrap import bootstrap
from tenantry.model.records import InstanceKey
from tenantry.model.settings import Fleet, SourceSettings
from tenantry.model.tenants import find_tenants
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


def environment(checkout: LocalCheckout, tenant: str | None, region: str | None) -> dict[str, str]:
    """Returns the variables that point a client at a tenant, or at the infrastructure account."""
    if tenant is None:
        account, fleet = checkout.aws.names.account, checkout.fleet
        region = _region(region, (fleet.home_region, *fleet.regions), "The fleet")
    else:
        account, region = _instance_key(checkout, tenant, region)
    return client_environment(launcher.require(checkout.root).endpoint, account, region)


def invoke(
    checkout: LocalCheckout, tenant: str, function: str, event: object, region: str | None
) -> InvocationResult:
    """Calls a tenant's function, which is named as SERVICE.FUNCTION."""
    key = _instance_key(checkout, tenant, region)
    instance = checkout.ledger.instances.get(f"{key.account}#{key.region}")
    if instance is None or instance.runs is None or instance.stack_id is None:
        raise TenantryError(
            f"Nothing is deployed for {tenant} in {key.region}.", "Run `tenantry --local apply`."
        )
    stacks = TenantStacks(checkout.aws, key, instance.stack_id)
    services = {
        service.id: stacks.service_stacks[service.logical_id]
        for service in checkout.store.release(instance.runs.release).services
        if service.logical_id in stacks.service_stacks
    }
    service, _, logical_id = function.partition(".")
    functions = {
        resource.logical_id: resource.physical_id
        for resource in stacks.walk(_one_of(services, service, f"{tenant} has no service"))
        if resource.type == "AWS::Lambda::Function"
    }
    return stacks.invoke(_one_of(functions, logical_id, f"{service} has no function"), event)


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


def _instance_key(checkout: LocalCheckout, name: str, region: str | None) -> InstanceKey:
    [tenant] = find_tenants(checkout.roster.tenants, [name])
    region = _region(region, tenant.regions, tenant.name)
    account = checkout.ledger.account_of(tenant)
    if account is None:
        raise TenantryError(f"{tenant.name} has no account yet.", "Run `tenantry --local apply`.")
    return InstanceKey(account, region)


def _region(asked: str | None, regions: tuple[str, ...], owner: str) -> str:
    if asked and asked not in regions:
        raise UsageError(f"{owner} is not in {asked}.", f"Use {' or '.join(sorted(set(regions)))}.")
    return asked or regions[0]


def _one_of(known: dict[str, str], name: str, lacking: str) -> str:
    """Looks a name up. `lacking` begins the error if it is not there."""
    if name not in known:
        listed = ", ".join(sorted(known)) or "none"
        raise UsageError(f'{lacking} "{name}".', f"Write SERVICE.FUNCTION. It has: {listed}.")
    return known[name]
