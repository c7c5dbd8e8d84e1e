"""Writes zips whose bytes depend only on the files' names, content and executable bits."""

import io
import re
import stat
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tenantry.build.code.files import Files
from tenantry.build.code.projects import canonical_name
from tenantry.model.release import object_key

ARCHIVES = (".zip", ".jar", ".war")

_DISTRIBUTION = re.compile(r"(?:python/(?:lib/[^/]+/site-packages/)?)?([^/]+)-([^/-]+)\.dist-info/")
_BINARY = re.compile(r".*\.(so(\.\d+)*|node|pyd|dylib)|(.*/)?bootstrap")
_PYTHON_TAG = re.compile(r"\.cpython-3(\d+)")
_ELF_MACHINES = {62: "x86_64", 183: "arm64"}


class Entry(NamedTuple):
    name: str
    content: bytes  # of a link: its target
    is_executable: bool = False
    is_link: bool = False


@dataclass(frozen=True)
class Package:
    """A zip in the cache, and what the checks need to know of it."""

    key: str
    size: int  # unzipped
    distributions: Mapping[str, str]  # each Python package's version
    architectures: Mapping[str, str]  # those of its compiled files, each with an example
    runtimes: Mapping[str, str]  # the same for compiled Python modules
    externals: Sequence[str] = ()  # what a bundle imports from the runtime or a layer


def entries_of(files: Files, prefix: str = "") -> list[Entry]:
    return [
        Entry(prefix + name, file.link.encode(), is_link=True)
        if file.link
        else Entry(prefix + name, file.path.read_bytes(), file.executable)
        for name, file in files.items()
    ]


def write_zip(entries: Iterable[Entry], onto: bytes = b"") -> bytes:
    buffer = io.BytesIO(onto)
    with zipfile.ZipFile(buffer, "a" if onto else "w") as archive:
        for name, content, is_executable, is_link in entries:
            info = zipfile.ZipInfo(name, (1980, 1, 1, 0, 0, 0))
            info.create_system = 3  # Unix, whichever system builds it
            # Lambda runs `bootstrap` directly, and some checkouts lose its mode.
            runs = is_executable or name == "bootstrap"
            info.external_attr = (0o120777 if is_link else 0o100755 if runs else 0o100644) << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED, 6)
    return buffer.getvalue()


def add_to_zip(base: bytes, entries: list[Entry]) -> bytes:
    """Adds entries to a zip. It is compressed again only if an entry replaces one of its files."""
    names = {entry.name for entry in entries}
    with _open(base) as archive:
        if names.isdisjoint(archive.namelist()):
            return write_zip(entries, onto=base)
        kept = [info for info in archive.infolist() if info.filename not in names]
        old = [_entry(archive, info) for info in kept]
    return write_zip([*old, *entries])


def without_times(content: bytes) -> bytes:
    """Rewrites a zip without the times that Maven and `zip` put in, which differ in each build."""
    return write_zip(sorted(read_zip(content)))


def have_same_files(first: bytes, second: bytes, names: Iterable[str]) -> bool:
    """Tells whether both zips have each of these files, with the same content."""
    with _open(first) as one, _open(second) as other:
        shared = {*one.namelist()} & {*other.namelist()}
        return all(name in shared and one.read(name) == other.read(name) for name in names)


def read_zip(content: bytes) -> list[Entry]:
    with _open(content) as archive:
        return [_entry(archive, info) for info in archive.infolist() if not info.is_dir()]


def modes_in(content: bytes) -> dict[str, int]:
    with _open(content) as archive:
        return {i.filename: i.external_attr >> 16 for i in archive.infolist() if not i.is_dir()}


def _entry(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> Entry:
    mode = info.external_attr >> 16
    return Entry(info.filename, archive.read(info), bool(mode & 0o100), stat.S_ISLNK(mode))


def _open(content: bytes) -> zipfile.ZipFile:
    return zipfile.ZipFile(io.BytesIO(content))


def describe(content: bytes) -> Package:
    """Reads a zip's size, Python packages and binaries."""
    distributions: dict[str, str] = {}
    architectures: dict[str, str] = {}
    runtimes: dict[str, str] = {}
    with _open(content) as archive:
        names = archive.namelist()
        # Where a compiled module has its source beside it, Python falls back on that.
        sources = set(names)
        optional = {
            name.rpartition("/")[0]
            for name in names
            if ".cpython-" in name and f"{name.partition('.cpython-')[0]}.py" in sources
        }
        for name in names:
            if found := _DISTRIBUTION.match(name):
                distributions[canonical_name(found[1])] = found[2]
            if _BINARY.fullmatch(name) and name.rpartition("/")[0] not in optional:
                with archive.open(name) as binary:
                    if architecture := binary_architecture(binary.read(20)):
                        architectures.setdefault(architecture, name)
                if tag := _PYTHON_TAG.search(name):
                    runtimes.setdefault(f"python3.{tag[1]}", name)
        size = sum(info.file_size for info in archive.infolist())
    key = object_key("code", content, ".zip")
    return Package(key, size, distributions, architectures, runtimes)


def binary_architecture(header: bytes) -> str | None:
    if header.startswith(b"\x7fELF"):
        return _ELF_MACHINES.get(int.from_bytes(header[18:20], "little"), "another processor")
    if header.startswith((b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")):
        return "macOS"
    return "Windows" if header.startswith(b"MZ") else None
