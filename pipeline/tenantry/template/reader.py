"""Reads CloudFormation YAML or JSON into plain JSON data, and remembers each value's line.

A general YAML reader turns `2012-10-17` into a date, `012345670123` into an octal number and
`1.10` into 1.1. Here a plain scalar stays text unless it survives the round trip.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tenantry.config.document import NULLS, Dialect, Node, parse_tree, read_tree
from tenantry.config.text import MAX_BYTES
from tenantry.errors import Findings, Location, Problem

KeyPath = tuple[str | int, ...]  # the keys and indexes that lead to a value

MAX_VALUES = 300_000  # with aliases expanded; more than fit in CloudFormation's 1 MB

_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]{1,17})?")
_KEYWORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(NULLS),
}
_INDENT = "Write it as `Key: value` lines, indented below its name."


@dataclass(frozen=True)
class Document:
    body: Any
    file: str
    lines: dict[KeyPath, Location]

    def at(self, *key_path: str | int) -> Location:
        """Returns where the value was written, or else the nearest value around it."""
        for length in range(len(key_path), 0, -1):
            if found := self.lines.get(key_path[:length]):
                return found
        return Location(self.file)


@dataclass(frozen=True)
class TemplateProblem:
    """A finding of SAM or cfn-lint. It has no line, so it stays valid when source lines move."""

    key_path: KeyPath  # in the generated template
    message: str
    fix: str
    is_error: bool = True
    rule: str = ""


def read_template(path: Path, name: str, findings: Findings) -> Document | None:
    """Reads a template, and checks that its sections and their entries are mappings."""
    document = read_document(path, name, findings)
    if document is None:
        return None
    problems = list(shape_problems(document))
    findings.errors.extend(problems)
    return None if problems else document


def read_document(path: Path, name: str, findings: Findings) -> Document | None:
    """Reads any YAML or JSON file as CloudFormation would, or returns None after an error."""
    top = read_tree(path, name, findings, _CLOUDFORMATION)
    return None if top is None else _document(top, name)


def parse_document(text: str, name: str, findings: Findings) -> Document | None:
    """Does the same for text that is in no file, such as the template of a live stack."""
    top = parse_tree(text, name, findings, _CLOUDFORMATION)
    return None if top is None else _document(top, name)


def _document(top: Node, name: str) -> Document:
    lines: dict[KeyPath, Location] = {}

    def convert(node: Node, key_path: KeyPath, start: int) -> Any:
        # What an alias repeats starts before it, and is reported at the alias's line.
        if node.start >= start:
            start = node.start
            if key_path:
                lines[key_path] = Location(name, node.line)
        # Later stages edit values in place, so each use of an anchor gets its own copy.
        if isinstance(node.value, dict):
            return {key: convert(each, (*key_path, key), start) for key, each in node.value.items()}
        if isinstance(node.value, list):
            return [convert(each, (*key_path, i), start) for i, each in enumerate(node.value)]
        return node.value if node.value is None or node.is_string else _typed(node.value)

    return Document(convert(top, (), 0), name, lines)


def shape_problems(document: Document, expanded: bool = False) -> Iterator[Problem]:
    """Yields what is malformed. Before expansion, a loop or include may stand for an entry."""
    body = document.body
    if not isinstance(body, dict) or not isinstance(body.get("Resources"), dict):
        yield Problem(
            document.at("Resources"),
            "This is not a CloudFormation template: it has no mapping of Resources.",
            "Add `Resources:` with at least one resource.",
        )
        return
    for section in ("Parameters", "Mappings", "Conditions", "Resources", "Outputs", "Globals"):
        entries = body.get(section)
        if not isinstance(entries, dict | None):
            yield Problem(document.at(section), f"{section} is not a mapping.", _INDENT)
            continue
        for name, entry in (entries or {}).items():
            keys = [name, *entry] if isinstance(entry, dict) else [name]
            if section == "Conditions" or (not expanded and any(k[:4] == "Fn::" for k in keys)):
                continue
            if problem := _entry_problem(section, entry):
                yield Problem(
                    document.at(section, name), f"{name} in {section} {problem}.", _INDENT
                )


def _entry_problem(section: str, entry: object) -> str | None:
    if not isinstance(entry, dict):
        return None if (section, entry) == ("Globals", None) else "is not a mapping"
    if section in ("Resources", "Parameters") and not isinstance(entry.get("Type"), str):
        return "has no Type"
    if section == "Resources" and not isinstance(entry.get("Properties"), dict | None):
        return "has Properties that are not a mapping"
    return None


def _typed(text: str) -> Any:
    if text in _KEYWORDS:
        return _KEYWORDS[text]
    if _NUMBER.fullmatch(text):
        number = float(text) if "." in text else int(text)
        return number if str(number) == text else text
    return text


def _is_json(name: str, text: str) -> bool:
    """Goes by the content, because CloudFormation takes either format under any file name."""
    if not text.lstrip().startswith("{"):
        return False
    try:
        return name.endswith(".json") or json.loads(text, parse_int=str) is not None
    except (json.JSONDecodeError, RecursionError):
        return False


def _expand_tag(tag: str, node: Node) -> Node:
    """Rewrites a short form such as `!Sub x` as its long form, `{"Fn::Sub": x}`."""
    if not tag.startswith("!"):
        return node
    function = tag[1:] if tag in ("!Ref", "!Condition") else f"Fn::{tag[1:]}"
    if function == "Fn::GetAtt" and isinstance(node.value, str):
        node = node._replace(value=[node._replace(value=part) for part in node.value.split(".", 1)])
    return node._replace(value={function: node})


_CLOUDFORMATION = Dialect(
    max_bytes=MAX_BYTES,
    max_depth=100,
    max_values=MAX_VALUES,
    is_json=_is_json,
    expand_tag=_expand_tag,
    allows_surrogates=True,
    allows_repeats=True,
)
