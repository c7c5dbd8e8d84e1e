"""What the checks of each runtime report about a function that cannot start."""

from typing import NamedTuple

BUILD_IT = "If a tool must build it first, add its command under `build:` in service.yaml."


class HandlerFault(NamedTuple):
    message: str  # continues "The handler X of Y ..."
    fix: str
    is_missing: bool = False  # whether a file is missing, which a layer could supply
    is_certain: bool = True
