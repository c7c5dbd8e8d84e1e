"""Unzips code as Lambda does, with the modes and symbolic links that `zipfile` drops."""

import stat
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import Any


def extract(archive: zipfile.ZipFile, folder: str) -> None:
    links = []
    for info in archive.infolist():
        path, mode = Path(archive.extract(info, folder)), info.external_attr >> 16
        if stat.S_ISLNK(mode):
            links.append(path)
        elif mode & 0o111:
            path.chmod(0o755)
    for path in links:  # last, so that no file is written through one
        target = path.read_text("utf-8")
        path.unlink()
        path.symlink_to(target)


class _ZipFile(zipfile.ZipFile):
    def extractall(self, path: Any = None, members: Any = None, pwd: Any = None) -> None:
        extract(self, path)


ZIPFILE = SimpleNamespace(**vars(zipfile) | {"ZipFile": _ZipFile})  # in place of the module
