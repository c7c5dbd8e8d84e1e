"""Converts frozen values to versioned JSON and back, and computes the digests that name them."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

from tenantry.errors import TenantryError

if TYPE_CHECKING:
    from pydantic import TypeAdapter

T = TypeVar("T")

# A new field with a default keeps the version. Anything else raises it and adds a migration.
# A type whose version has been raised has a field `format`, and a `NEWEST_FORMAT`.
FORMAT = 1
CURRENT = f'{{"format":{FORMAT},'  # how `dumps` begins


@dataclass(frozen=True)
class Extensible:
    """A record that several versions of Tenantry rewrite. It keeps the fields of later ones."""

    unknown_fields: Mapping[str, Any] | None = field(
        default=None, kw_only=True, repr=False, metadata={"exclude": True}
    )


_adapters: dict[type, "TypeAdapter[Any]"] = {}


def _adapter(kind: type) -> "TypeAdapter[Any]":
    if kind not in _adapters:
        from pydantic import TypeAdapter  # here, because an unchanged build never needs it

        _adapters[kind] = TypeAdapter(kind)
    return _adapters[kind]


def plain(value: object, defaults: bool = True) -> Any:
    """Returns the value as dicts, lists, strings and numbers, with or without default fields."""
    return _adapter(type(value)).dump_python(value, mode="json", exclude_defaults=not defaults)


def dumps(value: object) -> str:
    document = {"format": FORMAT, **plain(value)}
    _write_unknown(value, document)
    return json.dumps(document, separators=(",", ":"))


def loads(kind: type[T], text: str | bytes) -> T:
    value: T
    if isinstance(text, str) and text.startswith(CURRENT) and not hasattr(kind, "format"):
        with suppress(ValueError):  # twice as fast as the way below, which handles the rest
            value = _adapter(kind).validate_json("{" + text[len(CURRENT) :], extra="forbid")
            return value
    name, newest = kind.__name__.lower(), getattr(kind, "NEWEST_FORMAT", FORMAT)
    try:
        document = json.loads(text)
        if (version := document["format"]) > newest:
            raise TenantryError(
                f"This {name} has format {version}, and this Tenantry reads up to {newest}.",
                "Upgrade Tenantry.",
            )
        value = _read_unknown(_adapter(kind).validate_python(document), document)
    except (ValueError, KeyError, TypeError) as error:
        raise TenantryError(f"This is not a stored {name}, or it is damaged: {error}") from error
    return value


def _read_unknown(value: Any, document: Any) -> Any:
    """Returns the value with the document's unknown fields attached to it, at any depth."""
    if isinstance(value, tuple) and value and isinstance(value[0], Extensible):
        return tuple(map(_read_unknown, value, document))
    if not isinstance(value, Extensible):
        return value
    known = {each.name for each in fields(value)}
    unknown = {name: item for name, item in document.items() if name not in {*known, "format"}}
    inner = {n: _read_unknown(getattr(value, n), document[n]) for n in known & document.keys()}
    return replace(value, **inner, unknown_fields=unknown or None)


def _write_unknown(value: Any, document: Any) -> None:
    if isinstance(value, tuple):
        for pair in zip(value, document, strict=True):
            _write_unknown(*pair)
    elif isinstance(value, Extensible):
        for name, item in document.items():
            if isinstance(item, dict | list):
                _write_unknown(getattr(value, name), item)
        document |= value.unknown_fields or {}


def digest(document: object, length: int = 32) -> str:
    """Names plain data by its content."""
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:length]
