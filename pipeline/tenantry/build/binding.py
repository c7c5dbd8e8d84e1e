"""Binds a build to its zips, which gives a release.

A build's templates hold a placeholder for each zip, and for each digest that depends on one.
Binding runs no code of the monorepo's, so a step after Build can bind it to another fleet's zips.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from tenantry.model import formats
from tenantry.model.release import Release, template_key

_HEX_DIGEST = re.compile(r"[0-9a-f]{10,}")


@dataclass(frozen=True)
class Build:
    """What a monorepo's sources give, before it is settled which zips they ship with."""

    digest: str  # of the sources, and the same for every fleet
    draft: Release  # with placeholders; each template comes after those that it nests
    derived: Mapping[str, str]  # by placeholder: the JSON that each digest is taken of, in order
    zips: Mapping[str, str]  # by placeholder: the key of the zip that this build made
    # The zips that another build of the same sources may make differently, by placeholder. Each
    # has the names of its files that cannot differ, because they are the monorepo's own.
    unpinned: Mapping[str, tuple[str, ...]]


@dataclass
class DerivedDigests:
    """Takes digests of parts of templates, and keeps what `bind` needs to take them again."""

    inputs: dict[str, str] = field(default_factory=dict)

    def digest(self, document: object, length: int) -> str:
        placeholder = formats.digest(document, length)
        self.inputs[placeholder] = json.dumps(document)
        return placeholder


def chosen_zips(build: Build, offered: Mapping[str, str]) -> dict[str, str]:
    """Returns the build's zips, with the offered ones in place of those that are unpinned."""
    return {
        placeholder: offered.get(placeholder, key) if placeholder in build.unpinned else key
        for placeholder, key in build.zips.items()
    }


def bind(build: Build, zips: Mapping[str, str]) -> Release:
    """Returns the release that the build would have given, had it made these zips."""
    real = {_hash_in(placeholder): _hash_in(key) for placeholder, key in zips.items()}

    def filled(text: str) -> str:
        return _HEX_DIGEST.sub(lambda found: real.get(found[0], found[0]), text)

    for placeholder, text in build.derived.items():
        real[placeholder] = formats.digest(json.loads(filled(text)), len(placeholder))
    draft, templates = build.draft, {}
    for placeholder, unbound in draft.templates.items():
        template = json.loads(filled(json.dumps(unbound)))
        key = template_key(template)
        templates[key], real[_hash_in(placeholder)] = template, _hash_in(key)
    return replace(
        draft,
        root=filled(draft.root),
        templates=dict(sorted(templates.items())),
        assets=tuple(sorted({*draft.assets, *zips.values()})),
        services=tuple(replace(each, template=filled(each.template)) for each in draft.services),
    ).sealed()


def _hash_in(key: str) -> str:
    return key.rpartition("/")[2].partition(".")[0]
