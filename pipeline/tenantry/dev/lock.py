"""Lets one `tenantry dev` of a checkout at a time change a stack."""

import fcntl
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from tenantry.errors import TenantryError
from tenantry.model.names import DevNames

ATTEMPTS = 5  # `is_running` holds the lock for an instant


def acquire(root: Path, names: DevNames, cleanup: ExitStack) -> bool:
    """Takes the lock until `cleanup` ends. Returns False if another run holds it."""
    path = _file(root, names)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent / ".gitignore").write_text("*\n")
        file = cleanup.enter_context(path.open("w"))
    except OSError as error:
        raise TenantryError(f"Cannot write to {path.parent}: {error.strerror}.") from error
    for _ in range(ATTEMPTS):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        time.sleep(0.05)
    return False


def is_running(root: Path, names: DevNames) -> bool:
    try:
        with _file(root, names).open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _file(root: Path, names: DevNames) -> Path:
    return root / ".tenantry" / "dev" / f"{names.fleet}-{names.account}.lock"
