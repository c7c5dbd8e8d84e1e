"""Selects the files of a folder that go into a zip."""

import hashlib
import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from tenantry.config.links import check_link, link_target
from tenantry.config.paths import is_tool_folder, why_unreachable
from tenantry.config.text import read_text, relative_name
from tenantry.errors import BadInput, Findings, Location, Problem

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".tenantryignore"
MAX_FILES = 200_000
MAX_BYTES = 1024**3
MAX_DEPTH = 100

_NEVER_DEPLOYED = re.compile(
    r"\.git|.*\.(py[co]|sw[po]|egg-info)|.*~|\.DS_Store|Thumbs\.db|\.coverage"
    r"|\.env(\..*|rc)?|.*\.env|\.(git|tenantry|sam)ignore|\.git(keep|attributes)|\.cfnlintrc.*"
)
TEST_FOLDERS = ("test", "tests", "__tests__")
_TEST_FILES = re.compile(r"test_.*\.py|.*_test\.py|conftest\.py|.*\.(test|spec)\.[cm]?[jt]s")
_TEST_SETTINGS = re.compile(r"pytest\.ini|requirements-(test|dev)\.txt")
_DEPLOY_SETTINGS = re.compile(r"service\.ya?ml|samconfig\.\w+")
# These may hold a token, or describe a developer's own installation.
PACKAGE_MANAGER_FILES = re.compile(r"\.npmrc|\.yarn(rc(\.yml)?)?|\.pnp\..*")
_PLACE_OF_LINKS = re.compile(r"(.*/)?node_modules/(\.bin/|@[^/]+/)?[^/]+")
README = re.compile(r"readme(\.(md|markdown|rst|txt|adoc))?", re.IGNORECASE)


class Selection(Enum):
    PYTHON = auto()
    AS_BUILT = auto()  # git ignores what other runtimes' tools make, and Lambda needs it
    NODE = auto()  # the same without node_modules, which the build installs itself
    TO_BUILD = auto()  # what a build command sees, which may run the tests


@dataclass(frozen=True)
class File:
    path: Path
    executable: bool
    link: str | None = None  # the target of a link that stays a link in the zip


Files = Mapping[str, File]  # by the name in the zip


def select_files(
    root: Path,
    folder: Path,
    selection: Selection,
    without: Collection[Path] = (),
    warnings: list[Problem] | None = None,
) -> dict[str, File]:
    """Returns the files to zip, in order. Raises BadInput for a bad link or a huge folder.

    `warnings` is given for the monorepo's own files, whose links must survive the source zip.
    """
    if not folder.is_dir():
        return {folder.name: File(folder, bool(folder.stat().st_mode & 0o100))}
    walker = _Walker(root, selection, without, checks_links=warnings is not None)
    files = dict(sorted(walker.walk(folder, "", walker.rules_above(folder), (folder,))))
    walker.findings.raise_errors()
    if warnings is not None:
        warnings += walker.findings.warnings
    return files


def copy_files(files: Files, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file.path, folder / name)
        (folder / name).chmod(0o755 if file.executable else 0o644)


def content_digest(files: Files) -> str:
    digest = hashlib.sha256()
    for name, file in files.items():
        digest.update(f"{name!r} {file.executable} {file.link or _checksum(file)!r}\n".encode())
    return digest.hexdigest()


def _checksum(file: File) -> str:
    with file.path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def is_git_ignored(root: Path, folder: Path, name: str) -> bool:
    """Says whether a .gitignore covers this entry of a folder, but not the whole folder."""
    walker = _Walker(root, Selection.PYTHON, (), checks_links=False)
    rules = walker.rules_above(folder) + walker.rules_in(folder, "", 0)
    matches = [each.ignores(name) for each in rules if each.file == ".gitignore"]
    return next((each for each in reversed(matches) if each is not None), False)


@dataclass(frozen=True)
class _Rules:
    """The rules of one ignore file. A name is matched as `prefix + name[skip:]`."""

    spec: "GitIgnoreSpec"
    file: str  # .gitignore or .tenantryignore
    prefix: str
    skip: int

    def ignores(self, name: str) -> bool | None:
        return self.spec.check_file(self.prefix + name[self.skip :]).include


@dataclass
class _Walker:
    root: Path
    selection: Selection
    without: Collection[Path]
    checks_links: bool
    findings: Findings = field(default_factory=Findings)
    _files: int = 0
    _bytes: int = 0

    def rules_above(self, folder: Path) -> list[_Rules]:
        rules = []
        for parent in reversed(folder.parents):
            if parent.is_relative_to(self.root):
                prefix = folder.relative_to(parent).as_posix() + "/"
                rules += self.rules_in(parent, prefix, 0)
        # A template that names an ignored folder, such as dist/, wants what is in it.
        return [each for each in rules if not each.ignores("")]

    def walk(
        self, folder: Path, prefix: str, rules: list[_Rules], parents: tuple[Path, ...]
    ) -> Iterator[tuple[str, File]]:
        rules = rules + self.rules_in(folder, "", len(prefix))
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries]
        for base in names:
            path, name = folder / base, prefix + base
            is_folder = path.is_dir()
            if is_folder and is_tool_folder(path):
                continue
            if self._is_excluded(path, name + "/" * is_folder, rules):
                continue
            if "node_modules/" in prefix and (link := _package_link(parents[0], path, name)):
                yield name, File(path, False, link)
                continue
            real = Path(os.path.realpath(path)) if path.is_symlink() else path
            if fault := self._fault(path, real, name, parents):
                fix = f"Put the file itself here, or leave it out in {IGNORE_FILE}."
                self.findings.error(self._where(path), fault, fix)
            elif self.checks_links and not check_link(self.root, path, self.findings):
                continue
            elif is_folder:
                self._count(parents[0], 0)
                yield from self.walk(real, f"{name}/", rules, (*parents, real))
            elif real.is_file():
                status = real.stat()
                self._count(parents[0], status.st_size)
                yield name, File(real, bool(status.st_mode & 0o100))

    def _fault(self, path: Path, real: Path, name: str, parents: tuple[Path, ...]) -> str | None:
        if path != real and (reason := why_unreachable(self.root, real)):
            return f"This link leads to a place {reason}."
        if not real.exists():
            return "This link's target does not exist."
        if real in parents or len(parents) > MAX_DEPTH:
            return "This path links back to one of its parent folders, or is nested too deeply."
        if name.encode(errors="replace").decode() != name:
            return "This file's name is not UTF-8."
        return None

    def _is_excluded(self, path: Path, name: str, rules: list[_Rules]) -> bool:
        # For each kind of ignore file, the nearest one with a matching rule decides.
        ignored = {r.file: match for r in rules if (match := r.ignores(name)) is not None}
        if IGNORE_FILE in ignored:
            return ignored[IGNORE_FILE]
        base, is_folder = path.name, name.endswith("/")
        if ignored.get(".gitignore") or _NEVER_DEPLOYED.fullmatch(base) or path in self.without:
            return True
        if self.selection is Selection.TO_BUILD:
            return base == "node_modules" or bool(_DEPLOY_SETTINGS.fullmatch(name))
        if "node_modules/" in name:
            return self.selection is not Selection.AS_BUILT
        if PACKAGE_MANAGER_FILES.fullmatch(base):
            return True
        if is_folder:
            return base in TEST_FOLDERS
        return bool(
            _TEST_FILES.fullmatch(base)
            or README.fullmatch(base)
            or _DEPLOY_SETTINGS.fullmatch(name)
            or _TEST_SETTINGS.fullmatch(name)
        )

    def rules_in(self, folder: Path, prefix: str, skip: int) -> list[_Rules]:
        rules = []
        takes_ignored = self.selection in (Selection.AS_BUILT, Selection.NODE)
        for name in (".gitignore", IGNORE_FILE)[takes_ignored:]:
            if (path := folder / name).is_file():
                text = read_text(path, relative_name(self.root, path), self.findings) or ""
                rules.append(_Rules(_spec(text), name, prefix, skip))
        return rules

    def _count(self, top: Path, size: int) -> None:
        self._files += 1
        self._bytes += size
        if self._files > MAX_FILES or self._bytes > MAX_BYTES:
            message = f"This folder holds over {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB."
            fix = f"Leave some out in {IGNORE_FILE}."
            raise BadInput([Problem(self._where(top), message, fix)])

    def _where(self, path: Path) -> Location:
        return Location(relative_name(self.root, path).encode(errors="replace").decode())


def _package_link(top: Path, path: Path, name: str) -> str | None:
    """Returns the target of a package manager's link that stays inside the zip.

    A copy would not do, since Node.js resolves a file's imports from its real place. In the
    pipeline's source zip, such a link is a small file that holds the target's path.
    """
    if path.is_symlink():
        written = str(path.readlink())
    elif _PLACE_OF_LINKS.fullmatch(name) and path.is_file() and path.stat().st_size < 1024:
        written = link_target(path, path.read_bytes()) or ""
    else:
        return None
    target = Path(os.path.normpath(path.parent / written))
    is_inside = path == top / name and target.is_relative_to(top)
    return relative_name(path.parent, target) if written and is_inside else None


@cache
def _spec(text: str) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # takes 20 ms, and only an ignore file needs it

    def is_valid(line: str) -> bool:
        try:
            GitIgnoreSpec.from_lines([line], backend="simple")
        except (ValueError, re.error):
            return False  # git skips a pattern that it cannot read
        return True

    return GitIgnoreSpec.from_lines(filter(is_valid, text.splitlines()), backend="simple")
