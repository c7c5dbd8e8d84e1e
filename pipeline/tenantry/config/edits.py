"""Edits users' files in place, keeping their comments, layout and encoding."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tenantry.config.document import Node, parse
from tenantry.config.rewrite import plain, rewrite, scalar
from tenantry.config.saving import replace_texts
from tenantry.config.text import decode


def edit_file(path: Path, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """Makes the file read as what `change` returns for its top mapping."""
    text, top = _open(path)
    replace_texts({path: rewrite(text, path.name, change(plain(top)))})


def set_key(path: Path, key: str, value: str | bool) -> None:
    """Sets a key of the file's top mapping."""
    edit_file(path, lambda keys: keys | {key: value})


def append_items(path: Path, items: Sequence[Mapping[str, str]]) -> None:
    """Adds mappings to the file's top list."""
    text, top = _open(path)
    written = [
        "{" + ", ".join(f"{key}: {scalar(value)}" for key, value in item.items()) + "}"
        for item in items
    ]
    if top.value and isinstance(top.value, list) and text[top.start] == "[":
        end = top.value[-1].end
        edited = text[:end] + "".join(f",\n  {item}" for item in written) + text[end:]
    else:
        if top.value == []:
            text = text[: top.start] + text[top.end :]
        edited = _append_lines(text, top, [f"- {item}" for item in written])
    replace_texts({path: rewrite(edited, path.name, [*(plain(top) or []), *items])})


def _open(path: Path) -> tuple[str, Node]:
    text = decode(path.read_bytes())
    return text, parse(text, path.name)


def _append_lines(text: str, top: Node, lines: list[str]) -> str:
    """Appends lines to the top block, at its indentation and before any end-of-document mark."""
    indent = " " * (top.start - text.rfind("\n", 0, top.start) - 1) if top.value else ""
    mark = re.compile(r"^(\.\.\.|---)(\s|$)" if top.value else r"^\.\.\.", re.MULTILINE)
    found = mark.search(text, top.start)
    before, after = (text[: found.start()], text[found.start() :]) if found else (text, "")
    if before and not before.endswith("\n"):
        before += "\n"
    return before + "".join(f"{indent}{line}\n" for line in lines) + after
