"""Lets one `tenantry dev` of a checkout at a time change a stack, and shows how far it has got.

The lock file's time is the one up to which that run has dealt with every save.
"""

import fcntl
import os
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
        file = cleanup.enter_context(path.open("a"))
    except OSError as error:
        raise TenantryError(f"Cannot write to {path.parent}: {error.strerror}.") from error
    for _ in range(ATTEMPTS):
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            mark_progress(root, names, 0)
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


def mark_progress(root: Path, names: DevNames, until: float) -> None:
    with suppress(OSError):
        os.utime(_file(root, names), (until, until))


def is_behind(root: Path, names: DevNames, moment: float) -> bool:
    """Returns whether a run has yet to deal with the saves before this moment."""
    with suppress(OSError):
        return is_running(root, names) and _file(root, names).stat().st_mtime < moment
    return False


def _file(root: Path, names: DevNames) -> Path:
    return root / ".tenantry" / "dev" / f"{names.fleet}-{names.account}.lock"
