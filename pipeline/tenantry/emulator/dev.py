"""Hosts the stack of `tenantry dev` on the embedded AWS, and keeps a record by which to find it.

Each tenant's stack gets an account of its own, outside the organization. In the tenant's account,
its tables' and exports' names would collide with those that the local fleet deploys.
"""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path

from tenantry.aws.dev_account import OwnAccount
from tenantry.aws.session import ClientScope, RateLimiter
from tenantry.build.cache import write_atomically
from tenantry.emulator import launcher
from tenantry.emulator.connect import sealed_session
from tenantry.emulator.inert import inert_notice
from tenantry.errors import TenantryError
from tenantry.model import formats
from tenantry.model.names import DevNames, Names
from tenantry.model.settings import Fleet, Tenant
from tenantry.workflows.dev.host import Host

API_HOST = re.compile(r"https?://(\w+)\.(execute-api|lambda-url)\.[\w.-]+(:\d+)?")


@dataclass(frozen=True)
class DevRecord:
    account: str
    region: str
    at: float = 0
    release: str | None = None  # None: the stack runs no release whole
    is_current: bool = False  # it has the last save that `dev` has dealt with
    services: Mapping[str, str] = field(default_factory=dict)  # by the logical id of their stacks


def dev_names(fleet: Fleet, tenant: str, region: str) -> DevNames:
    number = int(formats.digest([fleet.name, tenant]), 16) % 10**10
    return DevNames(fleet.name, f"00{number:010}", region)


def read_record(root: Path, names: Names) -> DevRecord | None:
    try:
        return DevRecord(**json.loads(_record_file(root, names).read_text()))
    except (OSError, ValueError, TypeError):
        return None


def own_account(server: launcher.Server, names: Names) -> OwnAccount:
    """Returns clients that act as the administrator of the account that holds a stack."""
    session = sealed_session(server.endpoint, names.account)
    aws = OwnAccount(names, session, endpoint=server.endpoint)
    aws.limiter = _NoQuotas(aws.clock)
    return aws


class _NoQuotas(RateLimiter):
    def wait(self, scope: ClientScope, operation: str) -> None:
        """The embedded AWS throttles nothing."""


class EmbeddedHost(Host):
    _server: launcher.Server

    def names(self, fleet: Fleet, tenant: Tenant, region: str) -> DevNames:
        return dev_names(fleet, tenant.name, region)

    def connect(self, names: DevNames) -> OwnAccount:
        self._server = launcher.start(self.checkout.root)
        self.record(names, None, False, {})
        return own_account(self._server, names)

    def describe(self, names: DevNames) -> str:
        return f"on the embedded AWS, in account {names.account}, {names.home_region}"

    def farewell(self, names: DevNames) -> list[str]:
        text = "The stack and its data stay. `tenantry local down` stops the embedded AWS."
        return [text] if launcher.find(self.checkout.root) else []

    def address(self, text: str) -> str:
        # By path, because few programs resolve the subdomains of localhost.
        return API_HOST.sub(rf"{self._server.endpoint}/_aws/\2/\1", text)

    def remarks(self, names: DevNames) -> list[str]:
        return inert_notice(self._server, names.stack).splitlines()

    def require_running(self) -> None:
        if launcher.find(self.checkout.root) != self._server:
            raise TenantryError("The embedded AWS was stopped.", "Run this command again.")

    def record(
        self, names: DevNames, release: str | None, is_current: bool, services: Mapping[str, str]
    ) -> None:
        self.require_running()  # or this would make a deleted state folder again
        last = read_record(self.checkout.root, names)
        # A service that has left the checkout may still be in the stack.
        known = {**(last.services if last else {}), **services}
        record = DevRecord(
            names.account, names.home_region, time.time(), release, is_current, known
        )
        path = _record_file(self.checkout.root, names)
        write_atomically(path, json.dumps(asdict(record)).encode())


def _record_file(root: Path, names: Names) -> Path:
    return launcher.state_folder(root) / "dev" / f"{names.account}.json"
