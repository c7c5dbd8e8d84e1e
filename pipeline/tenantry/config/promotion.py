"""Reads `promotion`, which names another fleet by its file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tenantry.config.paths import resolve_inside
from tenantry.config.shapes import FileReader, Key, Record
from tenantry.config.text import relative_name
from tenantry.config.values import DURATION, NON_EMPTY
from tenantry.errors import Findings, Location
from tenantry.model.names import Names
from tenantry.model.settings import Fleet, Promotion

PROMOTION = Record(
    {
        "from": Key(NON_EMPTY, "The other fleet's file, from the monorepo's root.", required=True),
        "soak": Key(DURATION, "How long it must then have run there, such as 2h. Default: 0."),
    }
)

# Reads a fleet file without following its `promotion`, whose keys it returns beside the fleet.
ReadFleet = Callable[[Path, FileReader], tuple[Fleet | None, Mapping[str, Any] | None]]


def read_promotion(
    root: Path, fleet: Fleet, keys: Mapping[str, Any], reader: FileReader, read: ReadFleet
) -> Promotion | None:
    """Finds the other fleet. Mistakes in its file matter only if they hide which fleet it is."""
    root, key = root.resolve(), "promotion.from"
    path = resolve_inside(root, root, keys["from"], reader.at(key), reader.findings)
    if path is None:
        return None
    file, problems = relative_name(root, path), Findings()
    if not path.is_file():
        fix = "Name the other fleet's file from the monorepo's root, such as pipeline/staging.yaml."
        reader.error(key, f"names {file}, and there is no such file", fix)
        return None
    other = FileReader(file, problems)
    source, onward = read(path, other)
    if source is None or ("account" in other.lines and source.account is None):
        reader.error(key, f"names {file}, which is not a valid fleet file", "Correct that file.")
        reader.findings.errors += problems.errors
    elif circle := _circle(root, fleet, source, onward, read):
        fix = "Name a fleet that gets each build earlier, and has no `promotion` that leads back."
        reader.error(key, f"leads back to a fleet that waits for it: {' -> '.join(circle)}", fix)
    elif (source.account is None) != (fleet.account is None):
        reader.error(key, f"names {file}, and only one of the two has `account`", "Set it in both.")
    elif source.names.partition != fleet.names.partition:
        fix = "Name a fleet in this one's partition, since no role reaches into another."
        reader.error(key, f"names a fleet in the partition {source.names.partition}", fix)
    else:
        return Promotion(file, source.names, keys.get("soak", 0))
    return None


def _circle(
    root: Path, fleet: Fleet, source: Fleet | None, keys: Mapping[str, Any] | None, read: ReadFleet
) -> list[str] | None:
    """Follows the promotions, and returns the files on the way if a fleet comes up twice."""
    chain = [fleet]
    while source:
        if any(_identity(each.names) == _identity(source.names) for each in chain):
            return [each.file for each in (*chain, source)]
        chain.append(source)
        ignored = Findings()
        path = keys and resolve_inside(root, root, keys["from"], Location(source.file), ignored)
        if not path:
            break
        source, keys = read(path, FileReader(relative_name(root, path), ignored))
    return None


def _identity(names: Names) -> tuple[str, str]:
    return names.fleet, names.account  # the home region is not in the names of its buckets
