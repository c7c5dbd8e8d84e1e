"""Writes the `$ref`s to other files into an OpenAPI definition, as API Gateway reads no others."""

import json
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from tenantry.config.paths import is_local, resolve_in_any_case
from tenantry.config.text import read_text, relative_name
from tenantry.errors import BadInput, Findings, Location, Problem
from tenantry.model import formats
from tenantry.template.intrinsics import dig, mapping, walk
from tenantry.template.reader import MAX_VALUES, Document, KeyPath, read_document

MAX_DEPTH = 200  # of a definition with its references written out
API_DEFINITIONS = {  # the property that holds it in the template
    "AWS::Serverless::Api": "DefinitionBody",
    "AWS::Serverless::HttpApi": "DefinitionBody",
    "AWS::ApiGateway::RestApi": "Body",
    "AWS::ApiGatewayV2::Api": "Body",
}
_EXTERNAL_REFERENCE = re.compile(r"""\$ref["']?\s*:\s*["']?[^#"'\s]""")


def bundle_inline_definitions(root: Path, template: Document, findings: Findings) -> None:
    """Bundles each definition that the template holds or has included."""
    if "$ref" not in repr(template.body):
        return
    for key_path, value in list(walk(template.body)):
        if name := API_DEFINITIONS.get(str(dig(value, "Type"))):
            _bundle(root, template, (*key_path, "Properties", name), findings)


def bundled_file(root: Path, path: Path, findings: Findings) -> bytes | None:
    """Returns a definition's file as JSON, or None if it needs no other and ships as it is."""
    name = relative_name(root, path)
    if not _EXTERNAL_REFERENCE.search(read_text(path, name, Findings()) or ""):
        return None
    document = read_document(path, name, findings)
    if document and _bundle(root, document, (), findings):
        return json.dumps(document.body).encode()
    return None


def _bundle(root: Path, document: Document, top: KeyPath, findings: Findings) -> bool:
    """Replaces the references to files in the definition at `top`. Returns whether it had any."""
    bundler = _Bundler(root, document, top, findings)
    found = [
        (key_path, value)
        for key_path, value in walk(dig(document.body, *top), top)
        if isinstance(target := dig(value, "$ref"), str) and not target.startswith("#")
    ]
    try:
        for key_path, value in found:
            replacement = bundler.follow(value["$ref"], document.at(*key_path, "$ref"))
            del value["$ref"]
            value.update(replacement | value)  # what stands beside a $ref wins
        bundler.add_recursive_schemas()
    except BadInput as error:
        findings.errors.extend(error.problems)
    return bundler.has_followed


@dataclass
class _Bundler:
    root: Path
    document: Document
    top: KeyPath
    findings: Findings
    has_followed: bool = False
    _files: dict[tuple[str, str], Document] = field(default_factory=dict)  # by referrer and path
    _open: list[str] = field(default_factory=list)  # the schemas that are being copied
    _recursive: dict[str, Any] = field(default_factory=dict)  # by name
    _values: int = 0

    def follow(self, reference: str, where: Location, depth: int = 0) -> dict[str, Any]:
        """Returns a copy of what the reference names, or a local reference to it."""
        if not is_local(reference):
            if "//apigateway.amazonaws.com/" not in reference:  # an API's own models
                message = f"API Gateway does not fetch {reference}, and no release could pin it."
                self.findings.warn(where, message, "Copy the file into the monorepo.")
            return {"$ref": reference}
        self.has_followed = True
        file, _, pointer = reference.partition("#")
        if (where.file, file) not in self._files:
            self._files[where.file, file] = self._read(unquote(file), where)
        source = self._files[where.file, file]
        if source.file == self._own_file:
            return {"$ref": f"#{pointer}"}
        key_path = _key_path(source, unquote(pointer), where)
        name = _schema_name(source, key_path)
        local = {"$ref": "/".join(["#", *self._schemas_path, name])}
        if name in self._open:
            self._recursive.setdefault(name, {})
        if name in self._recursive:
            return local
        self._open.append(name)
        copy: dict[str, Any] = self._copy(source, key_path, depth + 1)
        self._open.pop()
        if copy.get("$ref") == local["$ref"]:
            raise _problem(where, "This $ref leads back to itself.", "Point it at a schema.")
        if name not in self._recursive:
            return copy
        self._recursive[name] = copy
        return local

    def add_recursive_schemas(self) -> None:
        """Adds the schemas that contain themselves, which cannot be written out in place."""
        section = mapping(self.document.body, *self.top)
        for key in self._schemas_path if self._recursive else ():
            section[key] = mapping(section, key)
            section = section[key]
        section.update(self._recursive)

    def _copy(self, source: Document, key_path: KeyPath, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise _problem(
                self.document.at(*self.top),
                f"With its references written out, this definition has over {MAX_VALUES:,} values "
                f"or {MAX_DEPTH} levels.",
                "Put the schemas that are used most under components/schemas, and refer to those.",
            )
        value = dig(source.body, *key_path)
        if isinstance(value, list):
            return [self._copy(source, (*key_path, i), depth + 1) for i in range(len(value))]
        if not isinstance(value, dict):
            return value
        copy = {key: self._copy(source, (*key_path, key), depth + 1) for key in value}
        if not isinstance(copy.get("$ref"), str):
            return copy
        return self.follow(copy.pop("$ref"), source.at(*key_path, "$ref"), depth) | copy

    @cached_property
    def _own_file(self) -> str:
        """The definition's file, which is the included one if the template includes it."""
        keys = mapping(self.document.body, *self.top)
        return self.document.at(*self.top, "swagger" if "swagger" in keys else "openapi").file

    def _read(self, file: str, where: Location) -> Document:
        referrer = self.root / where.file
        written = file or referrer.name
        path = resolve_in_any_case(self.root, referrer.parent, written, where, self.findings)
        if path and not path.is_file():
            fix = "Give a path relative to the file that holds the $ref."
            raise _problem(where, f"This $ref names {file}, and there is no such file.", fix)
        if path and (source := read_document(path, relative_name(self.root, path), self.findings)):
            return source
        raise BadInput([])  # the cause is in the findings

    @cached_property
    def _schemas_path(self) -> tuple[str, ...]:
        is_swagger = "swagger" in mapping(self.document.body, *self.top)
        return ("definitions",) if is_swagger else ("components", "schemas")


def _schema_name(source: Document, key_path: KeyPath) -> str:
    """Returns a name that no other schema has. A model's name takes only letters and digits."""
    stem = str(key_path[-1] if key_path else Path(source.file).stem)
    return re.sub("[^A-Za-z0-9]", "", stem) + formats.digest([source.file, key_path], 8)


def _key_path(source: Document, pointer: str, where: Location) -> KeyPath:
    """Returns the place of the mapping that a JSON pointer names."""
    key_path: KeyPath = ()
    for step in pointer.removeprefix("/").split("/") if pointer.strip("/") else ():
        is_index = isinstance(dig(source.body, *key_path), list) and re.fullmatch(r"\d{1,9}", step)
        key_path += (int(step) if is_index else step.replace("~1", "/").replace("~0", "~"),)
    if not isinstance(dig(source.body, *key_path), dict):
        message = f"This $ref names #{pointer} in {source.file}, which has no mapping there."
        raise _problem(where, message, "Correct the part after the #.")
    return key_path


def _problem(where: Location, message: str, fix: str) -> BadInput:
    return BadInput([Problem(where, message, fix)])
