"""Brings a developer's stack up to date with the checkout, and prints what they need of it."""

import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from tenantry.aws.functions import Functions
from tenantry.aws.logs import LogTail
from tenantry.build.builder import build_release
from tenantry.build.bundles import Bundle
from tenantry.config.fleet import load_fleet
from tenantry.config.roster import TenantText, parse_tenants
from tenantry.config.text import read_text
from tenantry.dev.release import DevRelease, adapt
from tenantry.dev.stack import Deployed, DevStack
from tenantry.dev.swap import CodeSwapper
from tenantry.errors import Findings, Problem, TenantryError
from tenantry.model.deployed import LogSource, ResourcePath
from tenantry.model.names import DevNames
from tenantry.model.parameters import effective_values
from tenantry.model.settings import Fleet, Tenant
from tenantry.model.tenants import find_tenants
from tenantry.progress import note_warnings
from tenantry.report import deployed as report
from tenantry.template.artifacts import FUNCTION
from tenantry.words import abbreviate
from tenantry.workflows.dev.host import Host

LOG_PAUSE_SECONDS = 0.3
LOG_RETRY_SECONDS = 5


class Terminal(Protocol):
    def print(self, lines: Sequence[str]) -> None: ...

    def error(self, error: TenantryError) -> None: ...


@dataclass(frozen=True)
class Wanted:
    """What the checkout would deploy for the tenant."""

    bundle: Bundle
    release: DevRelease
    values: Mapping[str, str]


class Session:
    def __init__(
        self,
        host: Host,
        names: DevNames,
        tenant: Tenant,
        allow_loss: Collection[str],
        terminal: Terminal,
    ) -> None:
        aws = host.connect(names)
        self._host = host
        self._checkout = host.checkout
        self.names = names
        self._tenant = tenant
        self._allowed = set(allow_loss)  # each permits one loss
        self._terminal = terminal
        self._stack = DevStack(aws, names)
        self._functions = Functions(aws.api("lambda"))
        self._tail = LogTail(aws.api("logs"), aws.clock.now())
        self._attempted: Wanted | None = None
        self._release: str | None = None  # that the stack runs all of
        self._warnings: set[Problem] = set()
        self._described: Deployed | None = None
        self._printed: dict[str, list[str]] = {}

    def update(self, again: bool) -> str | None:
        """Builds, and deploys and swaps whatever differs. Returns what it did, which may be empty.

        Unless `again`, it returns None at once for the build that it tried last.
        """
        last, self._attempted = self._attempted, None
        try:
            self._attempted = wanted = self._build()
        except TenantryError:
            self._host.record(self.names, self._release, False, {})
            raise
        if wanted == last and not again:
            return None
        self._release = None
        self._host.record(self.names, None, False, wanted.release.services)
        done = self._sync(wanted)
        self._release = wanted.bundle.release.digest
        self._host.record(self.names, self._release, True, {})
        return done

    def print_logs(self, stop: threading.Event) -> None:
        shown = None
        while not stop.wait(LOG_RETRY_SECONDS if shown else LOG_PAUSE_SECONDS):
            try:
                self._terminal.print(report.events(self._tail.poll()))
                shown = None
            except TenantryError as error:
                if error.message != shown:
                    self._terminal.error(TenantryError(f"Cannot read the logs. {error.message}"))
                shown = error.message

    def _build(self) -> Wanted:
        root, fleet_file, findings = self._checkout.root, self._checkout.fleet_file, Findings()
        bundle = build_release(root, fleet_file, findings, self._checkout.progress).bundle
        note_warnings(self._checkout.progress, set(findings.warnings) - self._warnings)
        self._warnings = set(findings.warnings)
        fleet = load_fleet(root, fleet_file)
        values = effective_values(bundle.release.parameters, self._read_tenant(fleet).overrides)
        return Wanted(bundle, adapt(bundle.release, fleet.names, self.names, values), values)

    def _read_tenant(self, fleet: Fleet) -> Tenant:
        """Reads the tenant's file again, and the fleet's thousands of others only if it is gone."""
        name, file, findings = self._tenant.name, self._tenant.where.file, Findings()
        text = read_text(self._checkout.root / file, file, findings)
        found = parse_tenants(fleet, [TenantText(name, file, text)], findings) if text else []
        [self._tenant] = found or find_tenants(self._checkout.read_roster().tenants, [name])
        return self._tenant

    def _sync(self, wanted: Wanted) -> str:
        deployed, done, failure = self._stack.read(), "", None
        if deployed is None or not deployed.needs_only_code(wanted.release, wanted.values):
            try:
                self._deploy(deployed, wanted)
            except TenantryError as error:
                failure = error
            deployed, done = self._stack.read(), "Deployed"
        # After a deployment too: a rollback undoes swaps, and an update skips the code that it
        # believes to be unchanged.
        if deployed:
            swapped = self._swap(deployed, wanted.release.zips, wanted.bundle)
            done = done or swapped
            self._describe(deployed)
        if failure:
            raise failure
        return done

    def _deploy(self, deployed: Deployed | None, wanted: Wanted) -> None:
        release, values, losses = wanted.release, wanted.values, []
        if deployed:
            losses = self._stack.check(self._tenant.name, deployed, release, values, self._allowed)
            # The update may run these functions or publish them, and will not change their code.
            unchanged = dict(release.zips.items() & deployed.release.zips.items())
            self._swap(deployed, unchanged, wanted.bundle)
        for loss in losses:
            self._checkout.progress.note(f"warning: {loss.resource} loses data: {loss.why}.")
        self._terminal.print(["Updating the stack." if deployed else "Creating the stack."])
        self._stack.deploy(release, values, wanted.bundle)
        self._allowed -= {loss.resource for loss in losses}

    def _swap(self, deployed: Deployed, zips: Mapping[ResourcePath, str], bundle: Bundle) -> str:
        running, bucket = self._functions.read_all(), self._stack.bucket
        sources = {
            each: LogSource.of(each, running[each.physical_id].log_group)
            for each in deployed.resources
            if each.type == FUNCTION and each.physical_id in running
        }
        swapper = CodeSwapper(self._functions, bucket, self.names.stack, deployed, bundle)
        swapped = swapper.swap(zips, running)
        self._tail.follow(sources.values(), [sources[each] for each in swapped])
        return f"Swapped the code of {abbreviate(each.name for each in swapped)}" if swapped else ""

    def _describe(self, deployed: Deployed) -> None:
        """Prints each part of what there is to know about the stack, if that part has changed."""
        if deployed is self._described:
            return
        address, inventory, resources = self._host.address, deployed.inventory, deployed.resources
        off = set(deployed.release.services.values()) - {each.service for each in resources}
        outputs = [replace(each, value=address(each.value)) for each in inventory.outputs()]
        urls = [replace(each, url=address(each.url)) for each in inventory.endpoints(resources)]
        parts = {
            "off": [f"Switched off for {self._tenant.name}: {abbreviate(off)}."] if off else [],
            "remarks": self._host.remarks(self.names),
            "outputs": report.outputs(outputs),
            "endpoints": report.endpoints(urls),
        }
        for name, lines in parts.items():
            if lines != self._printed.get(name):
                self._terminal.print(lines)
        self._described, self._printed = deployed, parts
