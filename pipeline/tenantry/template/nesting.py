"""Reads a service's template and those that it nests, with the values that each receives."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from tenantry.config.paths import is_local, resolve_in_any_case
from tenantry.config.text import relative_name
from tenantry.errors import BadInput, Findings, Location
from tenantry.model.parameters import Parameter
from tenantry.model.patterns import PatternTimeout
from tenantry.template.artifacts import FUNCTION, SAM_FUNCTION, Artifact, Content, path_properties
from tenantry.template.declarations import ValueLookup, declared_parameter, parameter_values
from tenantry.template.intrinsics import Scope, dig, mapping, references, sequence
from tenantry.template.language import expand_language, undeclared_loops
from tenantry.template.openapi import bundle_inline_definitions
from tenantry.template.reader import Document, read_template, shape_problems
from tenantry.template.stack_name import short_stack_name, shorten_stack_name
from tenantry.template.transforms import LANGUAGE_EXTENSIONS, SAM, take_transforms

MAX_STACKS = 100  # in one service


@dataclass(frozen=True)
class Function:
    id: str
    runtime: str | None  # None: an image, or not the same in every tenant
    architecture: str | None
    handler: str | None
    layers: tuple[str, ...]  # the values of the layers' ARNs

    @property
    def is_python(self) -> bool:
        return (self.runtime or "").startswith("python")

    @property
    def is_node(self) -> bool:
        return (self.runtime or "").startswith("nodejs")


@dataclass(frozen=True)
class SynthesizedTemplate:
    """A template that a CDK app made, which is in no file."""

    document: Document
    artifacts: tuple[Artifact, ...]


@dataclass(frozen=True)
class SourceStack:
    path: Path
    template: Document  # with includes and loops written out, and no Transform
    is_sam: bool
    scope: Scope
    artifacts: tuple[Artifact, ...] = ()
    children: Mapping[str, "SourceStack"] = field(default_factory=dict)  # by logical id
    short_name: str | None = None  # what stands for AWS::StackName, if the template uses that
    written: str = ""  # the template as JSON, before anything of the fleet is put in
    is_synthesized: bool = False

    @property
    def resources(self) -> dict[str, Any]:
        return mapping(self.template.body, "Resources")

    def with_nested(self) -> Iterator["SourceStack"]:
        yield self
        for child in self.children.values():
            yield from child.with_nested()

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        declared = mapping(self.template.body, "Parameters")
        return {name: declared_parameter(entry) for name, entry in declared.items()}

    @cached_property
    def functions(self) -> dict[str, Function]:
        return {
            name: self._function(name)
            for name, resource in self.resources.items()
            if resource["Type"] in (FUNCTION, SAM_FUNCTION)
        }

    def setting(self, function: str, name: str) -> Any:
        """Returns a function's property, or else the one in Globals."""
        own = dig(self.resources, function, "Properties", name)
        return self._global(function, name) if own is None else own

    def variable(self, function: str, name: str) -> Any:
        """Returns a function's environment variable, or else the one in Globals."""
        own = dig(self.resources, function, "Properties", "Environment", "Variables", name)
        return dig(self._global(function, "Environment"), "Variables", name) if own is None else own

    def setting_at(self, function: str, name: str) -> Location:
        own = dig(self.resources, function, "Properties", name)
        if own is None and self._global(function, name):
            return self.template.at("Globals", "Function", name)
        return self.template.at("Resources", function, "Properties", name)

    def _global(self, function: str, name: str) -> Any:
        resource = self.resources[function]
        ignored = resource.get("IgnoreGlobals")
        if resource["Type"] != SAM_FUNCTION or ignored == "*" or name in sequence(ignored):
            return None
        return dig(self.template.body, "Globals", "Function", name)

    def _function(self, name: str) -> Function:
        is_image = self.setting(name, "PackageType") == "Image"
        architectures = self.setting(name, "Architectures") or "x86_64"
        lists = [self._global(name, "Layers"), dig(self.resources, name, "Properties", "Layers")]
        layers = [item for each in lists if each for item in sequence(each) or [each]]
        return Function(
            name,
            runtime=None if is_image else self.scope.known(self.setting(name, "Runtime")),
            architecture=self.scope.known(architectures),
            handler=self.scope.known(self.setting(name, "Handler")),
            layers=tuple(map(self.scope.value, layers)),
        )


@dataclass
class ServiceStackReader:
    """Reads the stacks of one service."""

    root: Path
    fleet: str
    findings: Findings
    custom_builds: Collection[str]  # resources whose build command may create their path
    synthesized: Mapping[Path, SynthesizedTemplate] = field(default_factory=dict)
    _stacks_read: int = 0

    def read(
        self, path: Path, name: str, given: ValueLookup, ancestors: tuple[Path, ...] = ()
    ) -> SourceStack | None:
        self._stacks_read += 1
        template: Document | None
        if made := self.synthesized.get(path):
            template = replace(made.document, body=deepcopy(made.document.body))
        else:
            template = read_template(path, relative_name(self.root, path), self.findings)
        if template is None:
            return None
        errors = len(self.findings.errors)
        transforms = take_transforms(self.root, path, template, self.findings)
        bundle_inline_definitions(self.root, template, self.findings)
        written = json.dumps(template.body)
        short_name = short_stack_name(self.fleet, name)
        is_shortened = shorten_stack_name(template, short_name, self.findings)
        scope = Scope(name, parameter_values(template, given), mapping(template.body, "Mappings"))
        if LANGUAGE_EXTENSIONS in transforms:
            try:
                template = expand_language(template, scope)
            except BadInput as error:
                self.findings.errors.extend(error.problems)
        else:
            self.findings.errors.extend(undeclared_loops(template))
        if len(self.findings.errors) == errors:
            self.findings.errors.extend(shape_problems(template, expanded=True))
        if len(self.findings.errors) > errors:
            return None
        used_name = short_name if is_shortened else None
        stack = SourceStack(
            path, template, SAM in transforms, scope, short_name=used_name, written=written
        )
        for resource, entry in stack.resources.items():
            if entry["Type"].startswith("AWS::Serverless::") and not stack.is_sam:
                where = template.at("Resources", resource, "Type")
                message = "This type needs SAM, which the template does not declare."
                self.findings.error(where, message, f"Add `Transform: {SAM}`.")
                return None
        self._check_patterns(stack)
        if not self._check_images(stack):
            return None
        _set_default_code(stack)
        artifacts = tuple(self._artifacts(stack, made.artifacts if made else ()))
        children = {
            artifact.resource: child
            for artifact in artifacts
            if artifact.prop.content is Content.TEMPLATE
            and (child := self._child(stack, artifact, (*ancestors, path)))
        }
        return replace(stack, artifacts=artifacts, children=children, is_synthesized=bool(made))

    def _check_patterns(self, stack: SourceStack) -> None:
        """Refuses a pattern that is too slow on its default, which cfn-lint would hang on."""
        for name, parameter in stack.parameters.items():
            try:
                if parameter.pattern and parameter.default is not None:
                    parameter.check(parameter.default)
            except PatternTimeout as timeout:
                if not (timeout.skipped and self.findings.errors):
                    where = stack.template.at("Parameters", name, "Default")
                    self.findings.error(where, f"The default of {name} {timeout}.", timeout.fix)

    def _check_images(self, stack: SourceStack) -> bool:
        unbuilt = [
            name
            for name, resource in stack.resources.items()
            if resource["Type"] == SAM_FUNCTION
            and stack.setting(name, "PackageType") == "Image"
            and not stack.setting(name, "ImageUri")
        ]
        for name in unbuilt:
            self.findings.error(
                stack.setting_at(name, "PackageType"),
                f"{name} needs an image, and Tenantry builds none.",
                "Push it to a registry in each region that tenants can read, and set ImageUri.",
            )
        return not unbuilt

    def _artifacts(self, stack: SourceStack, made: Sequence[Artifact]) -> Iterator[Artifact]:
        yield from made
        paths: dict[str, Path | None] = {}  # many functions share one folder
        for key_path, prop, value in path_properties(stack.template.body):
            if any(each.key_path == key_path for each in made):
                continue
            where = stack.template.at(*key_path)
            written = value if isinstance(value, str) else None
            if prop.content is Content.TEMPLATE and not is_local(written):
                self.findings.error(
                    where,
                    f"{key_path[1]} nests a template that is not in the monorepo, so no release "
                    "could pin it and no preview could show it.",
                    f"Copy the template into the monorepo, and give its path as {prop.name}.",
                )
            if written is None or not is_local(written):
                continue
            path = paths[written] = paths.get(written) or resolve_in_any_case(
                self.root, stack.path.parent, written, where, self.findings
            )
            if path is None:
                continue
            needs_file = prop.content in (Content.FILE, Content.TEMPLATE)
            if path.is_file() or (
                not needs_file and (path.is_dir() or key_path[1] in self.custom_builds)
            ):
                yield Artifact(key_path, prop, path)
            else:
                self.findings.error(
                    where,
                    f"{prop.name} of {key_path[1]} names {written}, and there is no such "
                    f"{'file' if needs_file else 'folder or file'}.",
                    "Give a path relative to the template."
                    + ("" if needs_file else " If a tool makes it, add `build:` to service.yaml."),
                )

    def _child(
        self, parent: SourceStack, artifact: Artifact, ancestors: tuple[Path, ...]
    ) -> SourceStack | None:
        where = parent.template.at(*artifact.key_path)
        if artifact.path in ancestors:
            fix = "Remove one of the nested stacks that lead back to it."
            self.findings.error(where, "This template ends up nesting itself.", fix)
            return None
        if self._stacks_read >= MAX_STACKS:
            message = f"This service nests over {MAX_STACKS} stacks."
            self.findings.error(where, message, "Split it into several services.")
            return None
        key_path = ("Resources", artifact.resource, "Properties", "Parameters")
        passed = mapping(parent.template.body, *key_path)
        child = self.read(
            artifact.path,
            f"{parent.scope.stack}/{artifact.resource}",
            lambda name: parent.scope.value(passed[name]) if name in passed else None,
            ancestors,
        )
        if child is not None:
            self._check_interface(parent, artifact.resource, child)
        return child

    def _check_interface(self, parent: SourceStack, resource: str, child: SourceStack) -> None:
        file = child.template.file
        key_path = ("Resources", resource, "Properties", "Parameters")
        passed = mapping(parent.template.body, *key_path)
        for name in passed.keys() - child.parameters.keys():
            where = parent.template.at(*key_path, name)
            self.findings.error(where, f"{file} has no parameter {name}.", "Declare or remove it.")
        for name, parameter in child.parameters.items():
            if parameter.default is None and name not in passed:
                where = parent.template.at(*key_path)
                self.findings.error(where, f"{file} needs a value for {name}.", "Pass it here.")
        outputs = mapping(child.template.body, "Outputs")
        for section in ("Resources", "Outputs", "Globals"):
            for name, entry in mapping(parent.template.body, section).items():
                for target, attribute in references(entry):
                    output = attribute.removeprefix("Outputs.")
                    if target == resource and output != attribute and output not in outputs:
                        where = parent.template.at(section, name)
                        fix = "Add it to that template's Outputs, or correct the name."
                        self.findings.error(where, f"{file} has no output {output}.", fix)


def _set_default_code(stack: SourceStack) -> None:
    """Gives each function its own code path: that of Globals, or else the template's folder."""
    for name, resource in stack.resources.items():
        key = {SAM_FUNCTION: "CodeUri", FUNCTION: "Code"}.get(resource["Type"])
        properties = mapping(resource, "Properties")
        if key and "InlineCode" in properties:
            properties.pop("CodeUri", None)  # given both, SAM takes the inline code
        has_code = properties.keys() & {key, "InlineCode", "ImageUri"}
        if key and not has_code and stack.setting(name, "PackageType") != "Image":
            stack.template.lines["Resources", name, "Properties", key] = stack.setting_at(name, key)
            resource["Properties"] = properties | {key: stack.setting(name, key) or "."}
    mapping(stack.template.body, "Globals", "Function").pop("CodeUri", None)
