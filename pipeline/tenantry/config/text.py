"""Reads users' text files, in the encodings that editors and shells save."""

import json
import os
import stat
from pathlib import Path

from tenantry.config.links import link_target, refuse_former_link, warn_of_link
from tenantry.errors import Findings, Location

MAX_BYTES = 4 * 1024 * 1024


def decode(data: bytes) -> str:
    """Returns the text with plain newlines, or raises UnicodeDecodeError."""
    return _plain_newlines(data.decode(json.detect_encoding(data)).lstrip("\ufeff"))


def _plain_newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(
    path: Path | str, name: str, findings: Findings, limit: int = MAX_BYTES
) -> str | None:
    """Returns the file's text, or None after reporting an error about `name`."""
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            status = Path(path).stat()
            warn_of_link(name, findings)
        if not stat.S_ISREG(status.st_mode):
            message, fix = "This is not a regular file.", "Put a text file in its place."
        elif status.st_size > limit:
            message = f"This file is larger than the limit of {limit // 1024:,} KiB."
            fix = "Check that it is the file you meant, and shorten it."
        else:
            data = _read_bytes(path, status.st_size)
            if b"\n" not in data and (target := link_target(Path(path), data)):
                refuse_former_link(name, target, findings)
                return None
            return decode(data)
    except OSError as error:
        message = f"This file cannot be read: {error.strerror}."
        fix = "Check its name and permissions, and where it points if it is a link."
    except UnicodeDecodeError as error:
        # Guessing a legacy code page could change a value without anyone noticing.
        before = _plain_newlines(error.object[: error.start].decode(error.encoding, "replace"))
        where = Location(name, before.count("\n") + 1)
        findings.error(where, "This line is not UTF-8 or UTF-16 text.", "Save the file as UTF-8.")
        return None
    findings.error(Location(name), message, fix)
    return None


def _read_bytes(path: Path | str, size: int) -> bytes:
    """Reads a file in half the system calls of `Path.read_bytes`, for large fleets' sake."""
    file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        data = b""
        while more := os.read(file, size + 1):
            data += more
        return data
    finally:
        os.close(file)


def relative_name(root: Path, path: Path) -> str:
    """Returns the name that messages use for a file: its path from the root, with slashes."""
    return Path(os.path.relpath(root / path, root)).as_posix()
