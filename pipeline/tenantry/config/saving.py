"""Saves new text in users' files: in all of them or none, and in the encoding that each has."""

import codecs
import json
import os
import re
import signal
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from tenantry.errors import TenantryError

INTERRUPTS = ("SIGINT", "SIGTERM", "SIGHUP")
RENAMES_AT_ONCE = 16  # each waits for the disk, since it replaces a file


def require_writable(paths: Iterable[Path]) -> None:
    """Refuses a read-only file, which replacing it would otherwise override."""
    for path in paths:
        if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
            raise TenantryError(f"{path} is read-only.", "No file was changed. Make it writable.")


def replace_texts(texts: Mapping[Path, str]) -> None:
    """Replaces the files' texts, and keeps their encodings, line ends and permissions.

    Every draft is written before any takes its file's place, so a full disk changes nothing.
    """
    saved: dict[Path, bytes] = {}
    try:
        for link, text in texts.items():
            path = link.resolve() if link.is_symlink() else link
            try:
                saved[path] = path.read_bytes()
                _write_draft(path, _encode_like(saved[path], text))
            except OSError as error:
                raise _not_written(path, error) from error
        with _uninterrupted():
            _put_drafts_in_place(saved)
    except BaseException:
        with _uninterrupted():
            for path in saved:
                with suppress(OSError):
                    _draft(path).unlink()
        raise


def _put_drafts_in_place(saved: Mapping[Path, bytes]) -> None:
    """Renames every draft. If one cannot be, the other files get their saved content back."""
    with ThreadPoolExecutor(RENAMES_AT_ONCE) as pool:
        renames = {path: pool.submit(_draft(path).replace, path) for path in saved}
    errors = {path: error for path, rename in renames.items() if (error := rename.exception())}
    for path, error in errors.items():
        for replaced in saved.keys() - errors.keys():
            _write_draft(replaced, saved[replaced]).replace(replaced)
        raise _not_written(path, error) from error


def _not_written(path: Path, error: BaseException) -> TenantryError:
    message = f"{path} cannot be written: {getattr(error, 'strerror', error)}."
    return TenantryError(message, "No file was changed. Fix that and try again.")


def _draft(path: Path) -> Path:
    """Is named as an editor's swap file, so that one left by a killed run is no tenant."""
    return path.with_name(f".{path.name}.tenantry.swp")


def _write_draft(path: Path, data: bytes) -> Path:
    draft = _draft(path)
    draft.unlink(missing_ok=True)
    draft.write_bytes(data)
    draft.chmod(path.stat().st_mode)
    return draft


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ignores Ctrl-C and its like, for a moment in which stopping would leave half of the work."""
    numbers = [getattr(signal, name) for name in INTERRUPTS if hasattr(signal, name)]
    handlers = {number: signal.signal(number, signal.SIG_IGN) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def _encode_like(saved: bytes, text: str) -> bytes:
    """Encodes text as `saved` was. Each line that is unchanged keeps its own line end."""
    codec: str = json.detect_encoding(saved)
    if saved.startswith((codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        codec += "-be"  # Python would write the machine's byte order
        text = f"\ufeff{text}"
    old = saved.decode(codec)
    if "\r" in old:
        ends = dict(re.findall(r"([^\r\n]*)(\r\n?|\n|$)", old))
        usual = "\r\n" if "\r\n" in old else "\r"
        text = re.sub(r"(.*)\n", lambda line: line[1] + (ends.get(line[1]) or usual), text)
    return text.encode(codec)
