"""Digests what a zip is made from, where making it again may give other bytes."""

from collections.abc import Iterable
from pathlib import Path

from tenantry.build.code.files import Selection, content_digest, select_files
from tenantry.build.code.installer import uv_settings
from tenantry.build.code.specs import ZipSpec
from tenantry.model import formats


def origin_of(root: Path, spec: ZipSpec) -> str | None:
    """Returns the digest, or None if the zip holds only the monorepo's own files."""

    def digests(paths: Iterable[Path], selection: Selection = Selection.PYTHON) -> list[str]:
        # A tool also sees tests and READMEs, which this selection leaves out.
        return [content_digest(select_files(root, path, selection, spec.without)) for path in paths]

    if command := spec.command:
        how = [command.text, command.directory, command.result, command.variables]
        return formats.digest([how, digests([command.sources])])
    installed: list[object] = []
    if (requirements := spec.requirements) and spec.target:
        wanted = requirements.dependencies
        installed += [
            [each.text for each in (*wanted, *requirements.constraints)],
            digests([*(each.path for each in wanted if each.path), *requirements.wheel_folders]),
            *(requirements.options, repr(spec.target), spec.site, uv_settings(root)),
        ]
    if not installed:
        return None
    return formats.digest([installed, spec.prefix, digests([spec.path], spec.selection)])
