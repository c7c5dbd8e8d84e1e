"""Stores build results under a digest of their inputs.

Every entry carries its own checksum and is written by an atomic rename. So a damaged entry counts
as a missing one, and two builds may share the folder without a lock.
"""

import hashlib
import json
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tenantry.config.paths import SERVICES, SHARED_LAYERS, is_tool_folder
from tenantry.errors import TenantryError
from tenantry.model import formats

KEPT_RELEASES = 20
KEPT_FOLDERS = 20  # of installed Node.js packages
KEPT_BYTES = 1024**3  # of entries that the latest build did not use
KEPT_SECONDS = 14 * 24 * 3600
GRACE_SECONDS = 3600  # another build may still be using anything this fresh

_OWN_PACKAGES = ("build", "config", "model", "template")  # all that a build imports
_TOOLS = {"cfnlint": "cfn_lint-", "samtranslator": "aws_sam_translator-", "uv": "uv-"}
MAX_SCANNED_FILES = 150_000  # beyond this, the scan costs more than it saves


@cache
def _toolchain_digest() -> str:
    """Returns a digest of our own code and of the tools' versions, without importing them."""
    package = Path(__file__).parents[1]
    sources = [*package.glob("*.py")]
    sources += [path for name in _OWN_PACKAGES for path in (package / name).rglob("*.py")]
    code = checksum(b"".join(path.read_bytes() for path in sorted(sources)))
    versions = []
    for module, prefix in _TOOLS.items():
        spec = find_spec(module)
        site = Path(spec.origin).parent.parent if spec and spec.origin else package
        versions += sorted(name for name in os.listdir(site) if name.startswith(prefix))  # noqa: PTH208
    return formats.digest([code, versions])


class Cache:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.releases = folder / "releases"
        self.has_grown = False
        self._used: set[Path] = set()
        self._locks: dict[str, threading.Lock] = {}

    def key(self, *inputs: object) -> str:
        text = json.dumps([_toolchain_digest(), *inputs], default=repr)
        return checksum(text.encode())

    def get(self, key: str) -> Any:
        """Returns the record, or None if it is missing or damaged."""
        stated, _, text = (self._read(self.folder / "records" / key) or b"").partition(b"\n")
        return json.loads(text) if stated == _record_checksum(key, text) else None

    def put(self, key: str, record: object) -> None:
        text = json.dumps(record).encode()
        self._write(self.folder / "records" / key, _record_checksum(key, text) + b"\n" + text)

    def remember(self, inputs: object, make: Callable[[], Any]) -> Any:
        """Returns the record for these inputs. If there is none, stores what `make` returns."""
        key = self.key(inputs)
        if (record := self.get(key)) is None:
            self.put(key, record := make())
        return record

    def object(self, key: str) -> bytes | None:
        path = self.object_path(key)
        content = self._read(path)
        return content if content is not None and checksum(content) == path.stem else None

    def put_object(self, key: str, content: bytes) -> None:
        self._write(self.object_path(key), content)

    def object_path(self, key: str) -> Path:
        return self.folder / "objects" / key.rpartition("/")[2]

    def lock(self, key: str) -> threading.Lock:
        """Returns the lock that keeps two threads from making one entry."""
        return self._locks.setdefault(key, threading.Lock())

    def folder_of(self, inputs: Any, fill: Callable[[Path], None]) -> Path:
        """Returns the folder for these inputs. If there is none, `fill` writes it.

        Reading thousands of files would be slow, so their times and sizes show any damage.
        """
        key = self.key("folder", inputs)
        with self.lock(key):
            record = self.get(key)
            folder = self.folder / "folders" / (record["name"] if record else "missing")
            if not record or _listing_digest(folder) != record["listing"]:
                folder = folder.with_name(os.urandom(8).hex())  # another build may read the old one
                make_folder(folder)
                fill(folder)
                self.put(key, {"name": folder.name, "listing": _listing_digest(folder)})
            with suppress(OSError):
                os.utime(folder)
            return folder

    def prune(self) -> None:
        """Deletes old releases, and entries that have not been used for a long time."""
        now = time.time()
        for _, _, path in _newest_first(self.releases)[KEPT_RELEASES:]:
            remove(path)
        for index, (changed, _, path) in enumerate(_newest_first(self.folder / "folders")):
            if now - changed > (GRACE_SECONDS if index >= KEPT_FOLDERS else KEPT_SECONDS):
                remove(path)
        kept = 0
        for changed, size, path in _newest_first(self.folder / "records", self.folder / "objects"):
            if path not in self._used:
                kept += size
                if now - changed > (GRACE_SECONDS if kept > KEPT_BYTES else KEPT_SECONDS):
                    remove(path)

    def _read(self, path: Path) -> bytes | None:
        try:
            content = path.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        self._used.add(path)
        return content

    def _write(self, path: Path, content: bytes) -> None:
        write_atomically(path, content)
        self.has_grown = True
        self._used.add(path)


@contextmanager
def open_cache(root: Path, folder: Path | None) -> Iterator[Cache]:
    opened = Cache((folder or root / ".tenantry" / "cache").absolute())
    try:
        make_folder(opened.folder)
        ignored = (
            opened.folder.parent if opened.folder.parent.name == ".tenantry" else opened.folder
        )
        if not (ignored / ".gitignore").exists():
            write_atomically(ignored / ".gitignore", b"*\n")
        yield opened
    except OSError as error:
        fix = f"Check the free space, and that you may write to {opened.folder}."
        raise TenantryError(f"The build could not read or write a file: {error}", fix) from error
    finally:
        if opened.has_grown:
            opened.prune()


def write_atomically(path: Path, content: bytes, same_as: Path | None = None) -> None:
    """Writes a file by a rename. It is a hard link to `same_as` where possible, to save space."""
    make_folder(path.parent)
    temporary = path.with_name(f".{os.urandom(8).hex()}")
    if same_as is not None:
        with suppress(OSError):
            temporary.hardlink_to(same_as)
    if not temporary.exists():
        temporary.write_bytes(content)
    if path.is_dir():
        remove(path)
    temporary.replace(path)
    temporary.unlink(missing_ok=True)  # a rename onto another link to the same file leaves both


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        # A file is where a folder belongs. Delete it only if it is inside .tenantry.
        for path in (folder, *folder.parents[:2]):
            if path.is_file() and ".tenantry" in path.parts[:-1]:
                path.unlink(missing_ok=True)
        folder.mkdir(parents=True, exist_ok=True)


def remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    with suppress(OSError):
        path.unlink()


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _record_checksum(key: str, text: bytes) -> bytes:
    return checksum(key.encode() + text).encode()


def _listing_digest(folder: Path) -> str:
    lines = []
    for parent, _, names in os.walk(folder):
        for name in names:
            status = os.lstat(f"{parent}/{name}")
            lines.append(f"{parent}/{name} {status.st_size} {status.st_mtime_ns} {status.st_mode}")
    return checksum(os.fsencode("\n".join(sorted(lines))))


def _newest_first(*folders: Path) -> list[tuple[float, int, Path]]:
    entries = []
    for folder in folders:
        for path in folder.glob("*"):
            with suppress(OSError):
                status = path.lstat()
                entries.append((status.st_mtime, status.st_size, path))
    return sorted(entries, reverse=True)


@dataclass(frozen=True)
class FileTimes:
    """Digests of file times, which show without reading that nothing changed, as in git."""

    sources: str  # of services/ and shared_layers/
    rest: str  # of everything else, tenant files included


def read_file_times(root: Path, fleet_file: Path) -> FileTimes | None:
    """Digests every file's times and size. Returns None if they could miss a change."""
    started = time.time_ns()
    sources: list[str] = []
    rest: list[str] = []
    top, newest = str(root), 0
    pending = [(top, rest)]
    source_folders = {str(root / SERVICES), str(root / SHARED_LAYERS)}
    try:
        if not fleet_file.resolve().is_relative_to(root):
            return None
        while pending and len(sources) + len(rest) < MAX_SCANNED_FILES:
            folder, lines = pending.pop()
            with os.scandir(folder) as entries:
                for entry in entries:
                    is_folder = entry.is_dir()
                    if is_folder and is_tool_folder(entry.path):
                        continue
                    if entry.is_symlink():
                        target = Path(entry.path).resolve()
                        if is_folder and not target.is_relative_to(root):
                            return None
                        lines.append(str(target))
                    status = entry.stat()
                    # No tool can set ctime back. A folder's ctime shows a swap with another
                    # folder, and a file that was added and deleted while a build was reading.
                    changed = status.st_ctime_ns
                    newest = max(newest, changed)
                    own = sources if entry.path in source_folders else lines
                    own.append(f"{entry.path} {status.st_mtime_ns} {changed} {status.st_size}")
                    if is_folder and not entry.is_symlink():
                        pending.append((entry.path, own))
    except (OSError, RuntimeError):
        return None
    # A second edit within one tick of the file system's clock would leave the same time.
    tick = 20_000_000 if newest % 1_000_000 else 2_000_000_000
    if pending or started - newest < tick:
        return None
    return FileTimes(*(checksum(os.fsencode("\n".join(each))) for each in (sources, rest)))
