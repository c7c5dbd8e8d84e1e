"""Changes what YAML or JSON text says, and keeps its comments, order and quoting.

Each edit replaces, appends or removes one entry, and the text is then parsed again. So a result is
only ever returned if it reads back as what was wanted.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tenantry.config.document import SETTINGS, Node, ParseError, parse
from tenantry.errors import UsageError

# What every YAML reader takes as text, in any position.
BARE = re.compile(r"(?!(y|n|yes|no|on|off|true|false|null)$)[a-z]([\w .@/-]*\w)?", re.I | re.ASCII)
# What every reader turns back into the same text, although it is a number or a boolean.
LITERAL = re.compile(r"true|false|0|-?[1-9][0-9]{0,14}")
# JSON allows these in quotes, while YAML refuses them or takes them for line ends.
UNPRINTABLE = re.compile("[\x7f-\xa0\u2028\u2029\ufeff\ufffe\uffff]")
SEPARATORS = re.compile(r"(\s|,|#.*+)*+")
UP_TO_COMMA = re.compile(r"(\s|#.*\n)*,")
MAX_EDITS = 5000  # with merge keys, one edit may undo another


def scalar(text: str) -> str:
    """Returns the text as a YAML scalar on one line, quoted if necessary."""
    return text if BARE.fullmatch(text) else _double_quoted(text)


def plain(node: Node) -> Any:
    """Returns the node as dictionaries, lists and text."""
    if isinstance(node.value, dict):
        return {key: plain(each) for key, each in node.value.items()}
    return list(map(plain, node.value)) if isinstance(node.value, list) else node.value


def rewrite(text: str, name: str, wanted: Any, top: Node | None = None) -> str:
    """Returns the text of the file `name`, edited to read as `wanted`. `top` saves parsing it."""
    with suppress(ParseError):
        top = top or parse(text, name)
        is_json = SETTINGS.is_json(name, text) or bool(re.match(r'\{\s*"', text[top.start :]))
        if isinstance(
            wanted, dict
        ):  # such a section is only emptied, so its comments stay under it
            wanted = wanted | {
                key: None for key in _Editor(text, is_json).commented(top) if key not in wanted
            }
        for _ in range(MAX_EDITS):
            if _reads_as(top, wanted):
                return text
            text = _Editor(text, is_json).edit(top, wanted)
            top = parse(text, name)
    message = f"{name} cannot be edited automatically, because of how it is laid out."
    raise UsageError(message, "Make the change by hand. The file was not changed.")


@dataclass(frozen=True)
class _Editor:
    text: str
    is_json: bool

    def edit(self, node: Node, wanted: Any) -> str:
        """Returns the text with the first difference from `wanted` taken away."""
        old = node.value
        if wanted is None and self._is_block(node):
            return self._remove(node, 0)
        if wanted and old and isinstance(old, dict) and isinstance(wanted, dict):
            for index, (key, child) in enumerate(old.items()):
                if key not in wanted:
                    return self._remove(node, index)
                if not _reads_as(child, wanted[key]):
                    return self._edit_value(node, child, wanted[key])
            key = next(key for key in wanted if key not in old)
            return self._append(node, {key: wanted[key]})
        if wanted and old and isinstance(old, list) and isinstance(wanted, list):
            for index, child in enumerate(old):
                if index >= len(wanted) or not _reads_as(child, wanted[index]):
                    is_extra = len(old) > len(wanted)
                    return (
                        self._remove(node, index) if is_extra else self.edit(child, wanted[index])
                    )
            return self._append(node, [wanted[len(old)]])
        gap = " " if node.start == node.end else ""
        return self._splice(node.start, self._end(node), gap + self._in_style_of(node, wanted))

    def commented(self, node: Node) -> Iterator[str]:
        """Yields the keys of the blocks that have comments on lines of their own."""
        entries = node.value.items() if isinstance(node.value, dict) else ()
        for index, (key, child) in enumerate(entries):
            if self._is_block(child):
                start = self._start(node, index)
                end = self._below(self._end(child), self._column(start))
                lines = {line.strip() for line in self.text[start:end].split("\n")}
                if lines.intersection(map(str.strip, self._comments(child, start, end))):
                    yield key

    def _edit_value(self, parent: Node, node: Node, wanted: Any) -> str:
        if node.start == node.end and isinstance(wanted, dict) and not self._is_flow(parent):
            return self._insert_lines(node.end, self._column(parent.start) + 2, self._block(wanted))
        return self.edit(node, wanted)

    def _append(self, node: Node, entry: Any) -> str:
        """Appends the one entry of a mapping or a list, laid out as the last one is."""
        children = _children(node)
        start, end = self._start(node, len(children) - 1), self._end(children[-1])
        if not self._is_flow(node):
            return self._insert_lines(end, self._column(node.start), self._block(entry))
        indent = self.text[start - self._column(start) : start]
        if indent.strip():  # the entries share a line
            return self._splice(end, end, f", {self._flow(entry)[1:-1]}")
        lines = [self._flow(entry)[1:-1]]
        if self.is_json:
            step = self._indent_step(node, indent)
            dumped = _escaped(json.dumps(entry, indent=step, ensure_ascii=False))
            lines = [line.removeprefix(step) for line in dumped.split("\n")[1:-1]]
        added = "".join(f"\n{indent}{line}" for line in lines)
        rest = self.text[end : self._line_end(end)]
        if not SEPARATORS.fullmatch(rest):  # the closing bracket is on this line
            return self._splice(end, end, f",{added}")
        has_comma = rest.lstrip().startswith(",")
        return self._splice(
            end, end + len(rest), f"{rest}{added}," if has_comma else f",{rest}{added}"
        )

    def _remove(self, node: Node, index: int) -> str:
        """Removes an entry with its comma. Its comments stay, on lines of their own."""
        children, text = _children(node), self.text
        start, end = self._start(node, index), self._end(children[index])
        comma = UP_TO_COMMA.match(text, end) if self._is_flow(node) else None
        end = comma.end() if comma else end
        first, last = start - self._column(start), self._line_end(end)
        before, after = text[first:start], text[end:last]
        if before.strip() or after.lstrip()[:1] not in ("", "#"):
            rest = text[end:].lstrip(" ") if comma else text[end:]
            edited = (text[:start] if comma else text[:first] + before.rstrip()) + rest
        else:
            comments = self._comments(children[index], start, last)
            kept = "".join(f"\n{before}{comment}" for comment in comments)
            edited = (f"\n{text}"[:first] + kept + text[last:])[1:]
        if self._is_flow(node) and not comma and index:
            found = UP_TO_COMMA.match(edited, self._end(children[index - 1]))
            return edited[: found.end() - 1] + edited[found.end() :] if found else edited
        return edited

    def _comments(self, node: Node, start: int, end: int) -> Iterator[str]:
        """Yields the comments in a span of the text that holds the node."""
        for leaf in _leaves(node):
            yield from re.findall("#.*", self.text[start : leaf.start])
            start = leaf.end
        yield from re.findall("#.*", self.text[start:end])

    def _in_style_of(self, old: Node, value: Any) -> str:
        written = self.text[old.start : old.end]
        if not isinstance(value, str):
            return self._flow(value)
        if written.startswith("'") and value.isprintable():
            return "'" + value.replace("'", "''") + "'"
        if LITERAL.fullmatch(written) and LITERAL.fullmatch(value):
            return value
        return _double_quoted(value) if written.startswith('"') else self._flow(value)

    def _flow(self, value: Any) -> str:
        if isinstance(value, dict):
            entries = (f"{self._flow(key)}: {self._flow(each)}" for key, each in value.items())
            return "{" + ", ".join(entries) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(self._flow, value)) + "]"
        if isinstance(value, str):
            return _double_quoted(value) if self.is_json else scalar(value)
        return json.dumps(value)

    def _block(self, value: Any) -> list[str]:
        if isinstance(value, list):
            first, *others = self._block(value[0])
            return [f"- {first}", *(f"  {line}" for line in others)]
        if not isinstance(value, dict):
            return [self._flow(value)]
        lines = []
        for key, each in value.items():
            if isinstance(each, dict):
                lines += [f"{scalar(key)}:", *(f"  {line}" for line in self._block(each))]
            else:
                lines.append(f"{scalar(key)}: {self._flow(each)}")
        return lines

    def _insert_lines(self, after: int, column: int, lines: list[str]) -> str:
        """Inserts lines below the one at `after`, and below comments that are indented under it."""
        at = self._below(after, column)
        return self._splice(at, at, "".join(f"\n{' ' * column}{line}" for line in lines))

    def _below(self, after: int, column: int) -> int:
        """Returns the end of the line at `after`, or of the comments indented under it."""
        at = self._line_end(after)
        while re.match(f"\n {{{column + 1},}}#", self.text[at : self._line_end(at + 1)]):
            at = self._line_end(at + 1)
        return at

    def _start(self, node: Node, index: int) -> int:
        """Returns where an entry starts: at its key, or at the dash of an item."""
        after = self._end(_children(node)[index - 1]) if index else node.start + self._is_flow(node)
        found = SEPARATORS.match(self.text, after)
        return found.end() if found else after

    def _end(self, node: Node) -> int:
        """Returns where a value ends. For the parser, a block runs on to whatever follows it."""
        if (children := _children(node)) and self.text[node.start] not in "{[*":
            return self._end(children[-1])
        return node.end - self.text.endswith("\n", node.start, node.end)

    def _is_flow(self, node: Node) -> bool:
        return self.text[node.start] in "{["

    def _is_block(self, node: Node) -> bool:
        return bool(_children(node)) and self.text[node.start] not in "{[*&"

    def _indent_step(self, node: Node, indent: str) -> str:
        line = self.text[node.start - self._column(node.start) : node.start]
        return indent[len(line) - len(line.lstrip()) :] or "  "

    def _column(self, at: int) -> int:
        return at - self.text.rfind("\n", 0, at) - 1

    def _line_end(self, at: int) -> int:
        end = self.text.find("\n", at)
        return len(self.text) if end < 0 else end

    def _splice(self, start: int, end: int, new: str) -> str:
        return self.text[:start] + new + self.text[end:]


def _reads_as(node: Node, wanted: Any) -> bool:
    value = node.value
    if isinstance(value, dict) and isinstance(wanted, dict):
        return value.keys() == wanted.keys() and all(_reads_as(value[k], wanted[k]) for k in value)
    if isinstance(value, list) and isinstance(wanted, list):
        return len(value) == len(wanted) and all(map(_reads_as, value, wanted))
    return bool(value == (json.dumps(wanted) if isinstance(wanted, bool) else wanted))


def _children(node: Node) -> list[Node]:
    if isinstance(node.value, dict):
        return list(node.value.values())
    return node.value if isinstance(node.value, list) else []


def _leaves(node: Node) -> list[Node]:
    return [leaf for child in _children(node) for leaf in _leaves(child)] or [node]


def _double_quoted(text: str) -> str:
    """Returns a string that is the same in JSON and in YAML."""
    return _escaped(json.dumps(text, ensure_ascii=False))


def _escaped(text: str) -> str:
    return UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
