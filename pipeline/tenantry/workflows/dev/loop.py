"""Opens a developer's session, and brings the stack up to date after each change of a file."""

import gc
import threading
import time
from collections.abc import Callable, Collection
from contextlib import ExitStack
from dataclasses import dataclass

from tenantry.config.paths import SERVICES, SHARED_LAYERS
from tenantry.dev import lock
from tenantry.dev.watch import watch
from tenantry.errors import BadInput, TenantryError, UsageError
from tenantry.model.settings import Roster, Tenant, TenantState
from tenantry.model.tenants import find_tenants
from tenantry.workflows.dev.host import Host
from tenantry.workflows.dev.session import Session, Terminal


@dataclass(frozen=True)
class DevRequest:
    tenant: str | None
    region: str | None
    allow_loss: Collection[str]


def develop(host: Host, request: DevRequest, terminal: Terminal) -> None:
    """Runs until KeyboardInterrupt. A failed build or deployment is shown, and it goes on."""
    root = host.checkout.root.resolve()
    sources = (root / SERVICES, root / SHARED_LAYERS)
    session: Session | None = None
    shown: str | None = None  # the error that was printed last
    with ExitStack() as cleanup:
        for tick, changed in enumerate(watch(root)):
            started = time.time()
            if session:
                host.require_running()
            # Only a source file repeats what has failed. Our own output may go to any other.
            again = any(path.is_relative_to(folder) for path in changed for folder in sources)
            try:
                if changed or not tick:
                    session = session or _open(host, request, terminal, cleanup)
                    done = session.update(again)
                    if done or (done is not None and (shown or not tick)):
                        done, seconds = done or "The stack is up to date", time.time() - started
                        terminal.print([f"{done} ({seconds:.1f} s). Watching for changes."])
                        shown = None
            except TenantryError as error:
                if session is None and not isinstance(error, BadInput):
                    raise
                if again or error.message != shown:
                    terminal.error(error)
                    terminal.print(["Waiting for a change."])
                shown = error.message
            if session:
                lock.mark_progress(root, session.names, started)
            if changed:
                gc.collect(0)  # or many builds' garbage is collected in the middle of a later one


def _open(host: Host, request: DevRequest, terminal: Terminal, cleanup: ExitStack) -> Session:
    roster = host.checkout.read_roster()
    [tenant] = find_tenants(roster.tenants, [request.tenant]) if request.tenant else _pick(roster)
    region = request.region or (*tenant.regions, roster.fleet.home_region)[0]
    if region not in roster.fleet.regions:
        regions = " or ".join(roster.fleet.regions)
        raise UsageError(f"The fleet is not in {region}.", f"Use {regions}.")
    names = host.names(roster.fleet, tenant, region)
    if not lock.acquire(host.checkout.root, names, cleanup):
        raise UsageError(
            f"Another `tenantry dev` is already running {host.describe(names)}.",
            "Use that one, or stop it first.",
        )
    session = Session(host, names, tenant, request.allow_loss, terminal)
    other = "" if request.tenant else " To use another tenant, name it: tenantry dev TENANT."
    terminal.print([f"Running {tenant.name} {host.describe(names)}.{other}"])
    cleanup.callback(terminal.print, ["Stopped.", *host.farewell(names)])
    cleanup.callback(_in_background(session.print_logs).set)
    return session


def _pick(roster: Roster) -> list[Tenant]:
    """Returns the first active tenant of the earliest wave, which is usually the team's own."""
    if not roster.tenants:
        raise UsageError(
            f"{roster.fleet.tenants} has no tenant to take values from.",
            "Add one with `tenantry tenant add`.",
        )
    waves = {wave.name: index for index, wave in enumerate(roster.fleet.rollout.waves)}

    def rank(tenant: Tenant) -> tuple[bool, int]:
        return tenant.state is not TenantState.ACTIVE, waves.get(tenant.wave or "", len(waves))

    return [min(roster.tenants, key=rank)]


def _in_background(work: Callable[[threading.Event], None]) -> threading.Event:
    stop = threading.Event()
    threading.Thread(target=work, args=(stop,), daemon=True).start()
    return stop
