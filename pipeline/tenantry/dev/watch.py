"""Watches the monorepo's files."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tenantry.config.paths import is_tool_folder
from tenantry.errors import TenantryError

QUIET_MILLISECONDS = 50  # that end a burst of saves
LONGEST_BURST_MILLISECONDS = 1000
IDLE_MILLISECONDS = 100  # `local invoke` may wait this long to hear that nothing has changed
OUTPUT_SUFFIXES = (".log", ".out")  # where our own output may be going


def watch(root: Path) -> Iterator[set[Path]]:
    """Yields the files that have changed since the last yield, and an empty set while none has.

    It is watching from its first yield on. Of the top folder it watches only what a build can
    read, since .git or a virtual environment could use up the system's limit of watches.
    """
    try:
        import watchfiles
        from watchfiles._rust_notify import WatchfilesRustInternalError
    except ImportError as error:
        fix = "Install Tenantry as `tenantry[local]`."
        raise TenantryError("`tenantry dev` needs the package watchfiles.", fix) from error

    def is_source(path: Path) -> bool:
        inside = (path, *path.parents)[: len(path.parts) - len(root.parts)]
        return path.suffix not in OUTPUT_SUFFIXES and not any(map(is_tool_folder, inside))

    missed: set[Path] = set()
    has_unreadable = False
    while True:
        folders, files = _top_level(root)
        try:
            for changes in watchfiles.watch(
                *folders,
                watch_filter=lambda _, path: is_source(Path(path)),
                step=QUIET_MILLISECONDS,
                debounce=LONGEST_BURST_MILLISECONDS,
                rust_timeout=IDLE_MILLISECONDS,
                yield_on_timeout=True,
                ignore_permission_denied=has_unreadable,  # it hides the limit of watches too
            ):
                now_folders, now_files = _top_level(root)
                missed |= {path for path, _ in files.items() ^ now_files.items() if is_source(path)}
                missed |= {Path(path) for _, path in changes}
                if now_folders != folders:
                    missed |= {path for path, _ in folders.items() ^ now_folders.items()}
                    break
                yield missed
                files, missed = now_files, set()
        except (FileNotFoundError, WatchfilesRustInternalError):
            missed.add(root)  # a folder went as the watch began, or a file's name is not UTF-8
        except PermissionError:
            has_unreadable = True
        except OSError as error:
            fix = "Raise the limit of watches, or set WATCHFILES_FORCE_POLLING=true."
            raise TenantryError(f"Cannot watch {root}: {error}", fix) from error


def _top_level(root: Path) -> tuple[dict[Path, int], dict[Path, int]]:
    """Returns the inode of each folder, and the time at which each file last changed."""
    try:
        paths = list(root.iterdir())
    except OSError as error:
        raise TenantryError(f"Cannot watch {root}: {error.strerror}.") from error
    folders, files = {}, {}
    for path in paths:
        with suppress(OSError):
            status = os.lstat(path)
            if not path.is_dir():
                files[path] = status.st_ctime_ns
            elif not is_tool_folder(path):
                folders[path] = status.st_ino
    return folders, files
