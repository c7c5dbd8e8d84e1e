"""Shows functions' logs, and a stack's endpoints and outputs, as plain lines."""

import re
import time
from collections.abc import Iterable, Sequence

from tenantry.model.deployed import Endpoint, LogEvent, Output
from tenantry.words import UNPRINTABLE, one_line

# Lambda's own lines around each call. A REPORT with a status tells of a timeout or a crash.
ROUTINE = re.compile(r"(START|END|REPORT) RequestId: [\w-]+(?!.*\tStatus: )|INIT_START Runtime ")


def log_lines(message: str) -> list[str]:
    """Splits a message into lines, leaves out Lambda's own, and escapes control characters."""
    # Lambda keeps a traceback in one event by ending its lines with a carriage return.
    lines = re.split(r"\r\n|\r|\n", message.rstrip("\r\n"))
    return [
        UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], line.replace("\t", "  "))
        for line in lines
        if not ROUTINE.match(line)
    ]


def events(found: Iterable[LogEvent]) -> list[str]:
    return [
        f"{time.strftime('%H:%M:%S', time.localtime(each.time))} "
        f"{each.service}.{each.function} | {line}"
        for each in found
        for line in log_lines(each.message)
    ]


def endpoints(found: Iterable[Endpoint]) -> list[str]:
    return _listing("Endpoints", [(each.resource, each.url) for each in found])


def outputs(found: Iterable[Output]) -> list[str]:
    return _listing("Outputs", [(f"{each.service}.{each.name}", each.value) for each in found])


def _listing(title: str, rows: Sequence[tuple[str, str]]) -> list[str]:
    width = max((len(name) for name, _ in rows), default=0)
    lines = [one_line(f"  {name.ljust(width)}  {value}") for name, value in rows]
    return [f"{title}:", *lines] if rows else []
