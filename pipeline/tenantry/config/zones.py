"""Reads the names of time zones, and steers people to those that follow their clocks."""

import re
from difflib import get_close_matches
from functools import cache
from zoneinfo import available_timezones

from tenantry.config.shapes import FileReader, InvalidValue, Scalar, quoted

REGIONS = ("Africa", "America", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific")
# Abbreviations with several meanings, such as CST and IST, are left out.
CITIES = {
    **dict.fromkeys(("CET", "CEST"), "Europe/Berlin"),
    **dict.fromkeys(("EET", "EEST"), "Europe/Athens"),
    **dict.fromkeys(("EST", "EDT"), "America/New_York"),
    **dict.fromkeys(("PST", "PDT"), "America/Los_Angeles"),
    "JST": "Asia/Tokyo",
}
# IANA has these, but they do not mean what people expect.
MISLEADING = re.compile(r"[CEMW]ET|[EHM]ST|Etc/GMT[+-][1-9][0-9]?")


@cache
def _zones() -> dict[str, str]:
    # `localtime` is whatever the machine says, so it would differ in the pipeline.
    return {name.lower(): name for name in available_timezones() - {"localtime", "Factory"}}


def _zone(text: str) -> str:
    if _zones().get(text.lower()) != text:
        meant = _meant(text)
        fix = f"Did you mean {meant}?" if meant else _advice(text)
        raise InvalidValue(f"cannot be {quoted(text)}", fix)
    return text


def _meant(text: str) -> str | None:
    """Allows for little more than a slip, since a similar name may be hours away."""
    name = text[:100].strip().lower().replace(" ", "_")
    spellings = (name, *(f"{region.lower()}/{name}" for region in REGIONS))
    if found := next(filter(None, map(_zones().get, spellings)), None):
        return None if MISLEADING.fullmatch(found) else found
    region, _, city = name.partition("/")
    cities = [each.partition("/")[2] for each in _zones() if each.startswith(f"{region}/")]
    close = get_close_matches(city, cities, 1, 0.9) if region.title() in REGIONS else []
    return _zones()[f"{region}/{close[0]}"] if close else None


def _advice(text: str) -> str:
    if city := CITIES.get(text.upper()):
        return f"Write the IANA name of a city whose clocks you follow, such as {city}."
    return "Write the IANA name of a city whose clocks you follow, as Region/City, or else UTC."


def check_zone(zone: str, path: str, reader: FileReader) -> None:
    if not MISLEADING.fullmatch(zone):
        return
    if zone.startswith("Etc/"):
        side = "behind" if "+" in zone else "ahead of"
        problem = f"{zone} is {side} UTC, despite its sign, and has no daylight saving."
    elif zone.endswith("ST"):
        problem = f"{zone} is a fixed offset, with no daylight saving."
    else:
        problem = f"{zone} is an abbreviation, which changes its offset in summer."
    reader.findings.warn(reader.at(path), problem, _advice(zone))


TIME_ZONE = Scalar(_zone, {"type": "string"})
