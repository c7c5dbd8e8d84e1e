"""Copies the monorepo for an app to run in, and finds out which of its files the app read.

An app may read any file: through an import, a bundler or a command of its own. Access times show
that for every process, with no help from it.
"""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tenantry.build.cache import checksum
from tenantry.config.paths import SERVICES, is_tool_folder

_NOT_COPIED = re.compile(r"node_modules|.*\.(py[co]|sw[po])|.*~|\.DS_Store")
_COPIED_AT = 1_000_000_000  # the modification time of every file that the app has not changed


@dataclass(frozen=True)
class SourceTree:
    """The monorepo's files that an app may see, which are all but those of tenants and tools."""

    root: Path
    tenants: str

    @cached_property
    def names(self) -> list[str]:
        """Returns each path from the root. That of a folder ends in a slash."""
        return sorted(self._walk(""))

    def digest(self, service: str, read: Collection[str]) -> str:
        """Digests what a synthesis depends on, given the files and folders that it read.

        Looking for a missing file leaves no trace, so the names of all files count too, except in
        other services that the app did not touch.
        """
        touched = {_service_of(name) for name in (service + "/", *read)} | {None}
        lists_services = f"{SERVICES}/" in read
        names = [name for name in self.names if lists_services or _service_of(name) in touched]
        contents = [self._content(name) for name in sorted(read) if not name.endswith("/")]
        return checksum(repr([names, contents]).encode())

    def changed_since(self, time_ns: int, names: Collection[str]) -> bool:
        files = (self.root / name for name in names if not name.endswith("/"))
        return any(not os.path.lexists(f) or f.lstat().st_ctime_ns >= time_ns for f in files)

    def _content(self, name: str) -> object:
        path = self.root / name
        try:
            if path.is_symlink():
                return name, os.path.relpath(os.path.realpath(path), self.root)
            return name, checksum(path.read_bytes()), os.access(path, os.X_OK)
        except OSError:
            return None

    def _walk(self, prefix: str) -> Iterator[str]:
        with os.scandir(self.root / prefix) as entries:
            for entry in entries:
                name = prefix + entry.name
                if _NOT_COPIED.fullmatch(entry.name) or not os.access(entry, os.R_OK):
                    continue
                if entry.is_symlink():
                    if Path(os.path.realpath(entry)).is_relative_to(self.root):
                        yield name
                elif entry.is_file():
                    yield name
                elif entry.is_dir() and name != self.tenants and not is_tool_folder(entry.path):
                    yield f"{name}/"
                    yield from self._walk(f"{name}/")


@dataclass(frozen=True)
class Workspace:
    """A copy of a source tree. What an app writes here never reaches the checkout."""

    root: Path
    names: Sequence[str]
    records_reads: bool  # false on a file system that is mounted with noatime

    @staticmethod
    def create(source: SourceTree, folder: Path) -> "Workspace":
        folder.mkdir()
        for name in source.names:
            original, path = source.root / name, folder / name
            if name.endswith("/"):
                path.mkdir()
            elif original.is_symlink():
                path.symlink_to(os.path.relpath(original.resolve(), original.parent))
            else:
                shutil.copy(original, path)
        for name in source.names:
            _mark_unread(folder / name)
        probe = folder.with_name("probe")
        probe.write_text("read me")
        _mark_unread(probe)
        probe.read_text()
        return Workspace(folder, source.names, probe.stat().st_atime > 0)

    def below(self, name: str) -> list[str]:
        """Returns the copied files in a folder, or the file of this name."""
        prefix = "" if name == "." else f"{name}/"
        found = (each for each in self.names if each == name or each.startswith(prefix))
        return [each for each in found if not each.endswith("/")]

    def is_unchanged(self, name: str) -> bool:
        path = self.root / name
        return path.exists() and path.lstat().st_mtime == _COPIED_AT

    def read_names(self) -> set[str]:
        """Returns the files and folders that have been read, changed or deleted."""
        return {
            name
            for name in self.names
            if not (self.records_reads and self.is_unchanged(name))
            or (self.root / name).lstat().st_atime > 0
        }


def _mark_unread(path: Path) -> None:
    """Sets the access time before the modification time, where even `relatime` updates it."""
    os.utime(path, (0, _COPIED_AT), follow_symlinks=False)


def _service_of(name: str) -> str | None:
    parts = name.split("/")
    return parts[1] if parts[0] == SERVICES and len(parts) > 2 else None
