"""A leased lock, so that one rollout or repair runs at a time and a dead one frees the fleet."""

import os
import socket
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from math import inf

from tenantry.aws.polling import Backoff, PollTimeout, poll
from tenantry.aws.session import Aws
from tenantry.errors import TenantryError
from tenantry.progress import SILENT, Progress
from tenantry.state.ledger import Ledger

LEASE_SECONDS = 180
RENEW_SECONDS = 30
# The next step of a pipeline needs a new build container, which can queue for minutes.
HANDOVER_SECONDS = 900


@dataclass(frozen=True)
class Lease:
    holder: str
    purpose: str
    expires: float
    host: str = ""
    process: int = 0  # 0: no process holds it now
    brief: bool = False  # it is held for scheduled updates, so a rollout waits until they end


class LockLost(TenantryError):
    def __init__(self, guarded: str = "the fleet") -> None:
        super().__init__(f"Another run has taken over {guarded}, so this one stops.")


class Locked(TenantryError):
    """Someone else holds the lock, and goes on renewing it."""


class Lock:
    """The fleet's lock. The steps of one pipeline run share a `holder`, and so pass it on."""

    def __init__(
        self,
        aws: Aws,
        purpose: str,
        holder: str | None = None,
        *,
        name: str = "lock",
        guards: str = "the fleet",
        brief: bool = False,
    ) -> None:
        self._aws = aws
        self._guards = guards
        self._clock = aws.clock
        self._renewing = threading.Lock()
        self._leases = Ledger(aws).partition(name, Lease)
        self._mine = Lease(holder or uuid.uuid4().hex, purpose, 0, _host(), os.getpid(), brief)
        self._held = False

    def current(self) -> Lease | None:
        """Returns the lease of whoever else is at work."""
        lease = self._leases.get()
        return lease if lease and self._excludes_us(lease) else None

    def await_free(self, progress: Progress = SILENT) -> Lease | None:
        """Waits long enough for a dead holder's lease to end, and returns the old lease."""
        lease = self._leases.get()
        if lease is None or not self._excludes_us(lease):
            return lease
        progress.note(f"Waiting for {lease.purpose} to release {self._guards}.")
        try:
            return poll(
                self._clock,
                self._leases.get,
                lambda found: found is None or not self._excludes_us(found),
                backoff=Backoff(first=2, growth=1),
                timeout=inf if lease.brief and not self._mine.brief else LEASE_SECONDS + 10,
            )
        except PollTimeout as error:
            raise Locked(
                f"{self._guards.capitalize()} is locked by {lease.purpose}.",
                "Wait for it; `tenantry status` shows how far a rollout is, and the ways past it.",
            ) from error

    def acquire(self, progress: Progress = SILENT) -> None:
        while not self._write(self.await_free(progress), LEASE_SECONDS):
            continue  # someone else was quicker

    def renew(self) -> None:
        """Extends the lease. Call it often: it writes only when some of the lease is used up."""
        with self._renewing:
            due = self._mine.expires - self._clock.now() < LEASE_SECONDS - RENEW_SECONDS
            if due and not self._write(self._mine, LEASE_SECONDS):
                raise LockLost(self._guards)

    @contextmanager
    def renewed_in_background(self) -> Iterator[None]:
        """Keeps the lease through long waits. The holder still calls `renew` to learn of a loss."""
        done = threading.Event()

        def keep() -> None:
            while not done.wait(RENEW_SECONDS):
                with suppress(TenantryError):
                    self.renew()

        thread = threading.Thread(target=keep, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def hand_over(self) -> None:
        if not self._write(self._mine, HANDOVER_SECONDS, process=0):
            raise LockLost
        self._held = False

    @contextmanager
    def held(self, progress: Progress = SILENT) -> Iterator["Lock"]:
        self.acquire(progress)
        self._aws.between_pages = self.renew
        try:
            yield self
        except (Exception, KeyboardInterrupt):
            with suppress(TenantryError):  # the lease ends by itself, and the first error matters
                self._release()
            raise
        finally:
            self._aws.between_pages = lambda: None
        self._release()

    def _release(self) -> None:
        if self._held:
            self._write(self._mine, -1, process=0)
            self._held = False

    def _write(self, old: Lease | None, seconds: float, process: int | None = None) -> bool:
        process = os.getpid() if process is None else process
        new = replace(self._mine, expires=self._clock.now() + seconds, process=process)
        self._held = self._leases.swap(old, new)
        if self._held:
            self._mine = new
        return self._held

    def _excludes_us(self, lease: Lease) -> bool:
        if lease.holder == self._mine.holder or lease.expires <= self._clock.now():
            return False
        return not (lease.process and lease.host == self._mine.host and _has_ended(lease.process))


def _host() -> str:
    """Names this machine and its namespace, within which a process id means one process."""
    try:
        namespace = os.stat("/proc/self/ns/pid").st_ino  # noqa: PTH116
    except OSError:
        namespace = 0
    return f"{socket.gethostname()}/{namespace}"


def _has_ended(process: int) -> bool:
    if os.name != "posix":  # there, signal 0 is no harmless probe
        return False
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
