"""Writes a release to a folder, and reads it back."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from pathlib import Path

from tenantry.build.binding import Build, bind
from tenantry.build.cache import Cache, write_atomically
from tenantry.errors import TenantryError
from tenantry.model.formats import FORMAT, loads
from tenantry.model.release import Release, is_intact, load_release, template_bytes

MANIFEST, BUILD = "release.json", "build.json"


@dataclass(frozen=True)
class Bundle:
    """A release on disk: the manifest, the build that it was bound from, and each asset."""

    release: Release
    folder: Path

    @staticmethod
    def open(folder: Path) -> "Bundle":
        return Bundle(load_release((folder / MANIFEST).read_bytes()), folder)

    @cached_property
    def build(self) -> Build | None:
        """None if the release comes without one, as from an earlier version of Tenantry."""
        content = self.folder and _content(self.folder / BUILD)
        return loads(Build, content) if content else None

    def asset(self, key: str) -> bytes:
        content = (self.folder / key).read_bytes()
        if not is_intact(key, content):
            raise TenantryError(
                f"The release's file {key} does not match its digest.", "Build again."
            )
        return content


def write_bundle(cache: Cache, build: Build, files: Mapping[str, bytes]) -> Bundle:
    """Binds the build to its own zips, and writes or repairs the release's folder.

    Assets that `files` lacks are zips in the cache.
    """
    release = bind(build, build.zips)
    folder = cache.releases / release.digest
    cache.has_grown |= not folder.exists()
    for key, template in release.templates.items():
        _ensure(folder / key, template_bytes(template))
    for key in release.assets:
        if key in files:
            _ensure(folder / key, files[key])
        elif not is_intact(key, _content(folder / key)):
            source = cache.object_path(key)
            write_atomically(folder / key, source.read_bytes(), same_as=source)
    text = json.dumps(manifest(release), default=asdict, sort_keys=True, separators=(",", ":"))
    _ensure(folder / MANIFEST, text.encode())
    unbound = {"format": FORMAT, **vars(build), "draft": manifest(build.draft)}
    _ensure(folder / BUILD, json.dumps(unbound, default=asdict).encode())
    folder.touch()
    return Bundle(release, folder)


def manifest(release: Release) -> dict[str, object]:
    """Returns what `formats.dumps` would write, without the time it takes to import pydantic."""
    return {"format": FORMAT} | {f.name: getattr(release, f.name) for f in fields(release)}


def _ensure(path: Path, content: bytes) -> None:
    if not path.is_file() or _content(path) != content:
        write_atomically(path, content)


def _content(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""
