"""Digests what a zip is made from, where making it again may give other bytes."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from tenantry.build.code.files import Files, Selection, content_digest, select_files
from tenantry.build.code.installer import uv_settings
from tenantry.build.code.node.esbuild import with_settings
from tenantry.build.code.node.managers import install_inputs
from tenantry.build.code.specs import ZipSpec
from tenantry.model import formats


@dataclass(frozen=True)
class Origin:
    digest: str
    own_files: tuple[str, ...] = ()  # the names in the zip of those that no tool made


def origin_of(root: Path, spec: ZipSpec) -> Origin | None:
    """Returns the zip's origin, or None if the zip holds only the monorepo's own files."""

    def files_in(path: Path, without: Collection[Path] = ()) -> str:
        # A tool also sees tests and READMEs, and may well ship them.
        return _digest_of(select_files(root, path, Selection.TO_BUILD, without))

    if command := spec.command:
        how = [command.text, command.directory, command.result, command.variables]
        files = files_in(command.sources, spec.without)
        return Origin(formats.digest([how, sorted(spec.executables), files]))
    if esbuild := spec.esbuild:
        sources = select_files(root, esbuild.sources, Selection.NODE, spec.without)
        files = content_digest(with_settings(root, esbuild, sources))
        project = _digest_of(install_inputs(esbuild.project)) if esbuild.project else None
        return Origin(formats.digest([esbuild.entry_points, esbuild.options, files, project]))
    installed: list[object] = [
        [_digest_of(install_inputs(each.project)), repr(each.target), each.prefix]
        for each in spec.node_modules
    ]
    if (requirements := spec.requirements) and spec.target:
        wanted = requirements.dependencies
        paths = [*(each.path for each in wanted if each.path), *requirements.wheel_folders]
        installed += [
            [each.text for each in (*wanted, *requirements.constraints)],
            list(map(files_in, paths)),
            *(requirements.options, repr(spec.target), spec.site, uv_settings(root)),
        ]
    if not installed:
        return None
    own = select_files(root, spec.path, spec.selection, spec.without)
    digest = formats.digest([installed, spec.prefix, sorted(spec.executables), content_digest(own)])
    return Origin(digest, tuple(spec.prefix + name for name in own))


def _digest_of(files: Files) -> str:
    # An .npmrc may hold a token, and then differs from one machine to the next.
    return content_digest({name: f for name, f in files.items() if not name.endswith(".npmrc")})
