"""Decides how each zip is made: from which folder, for which target, by which command."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from tenantry.build.cache import Cache
from tenantry.build.code.commands import Command, read_command
from tenantry.build.code.executables import function_executables, layer_executables
from tenantry.build.code.files import TEST_FOLDERS, Selection
from tenantry.build.code.installer import LambdaTarget
from tenantry.build.code.node.build_properties import Esbuild, read_esbuild
from tenantry.build.code.node.checkout import NodeCheckout
from tenantry.build.code.node.projects import MANIFEST, NodeProject
from tenantry.build.code.requirements import Requirements, read_requirements
from tenantry.build.sources.services import Service, SharedLayer
from tenantry.errors import Findings, Location
from tenantry.template.artifacts import Artifact, Content
from tenantry.template.intrinsics import Unknown, dig, sequence
from tenantry.template.nesting import Function, SourceStack

_LAYER_FOLDERS = ("python", "nodejs", "java", "ruby", "extensions")
DEFAULT_NODE_TARGET = LambdaTarget("nodejs22.x", "x86_64")  # for a layer that no function takes
_ANY_LANGUAGE = "[a-z.]+"
_OWN_METHODS = re.compile(r"python3\.\d+|python-uv|nodejs\d+\.x")
_OTHER_METHODS = re.compile(r"(java|ruby|go|dotnet|provided)(\d[\w.]*|\.al\d+)?|rust-cargolambda")


@dataclass(frozen=True)
class NodeModules:
    """A project whose production dependencies go into a zip."""

    project: NodeProject
    target: LambdaTarget
    prefix: str  # of its node_modules


@dataclass(frozen=True)
class ZipSpec:
    """Says how to make one zip. Equal specs share a zip."""

    path: Path
    where: Location = field(compare=False)
    selection: Selection = Selection.AS_BUILT
    prefix: str = ""  # of its own files
    site: str = ""  # the prefix of its dependencies
    target: LambdaTarget | None = None  # None: it has no dependencies to install
    requirements: Requirements | None = field(default=None, compare=False)
    command: Command | None = None
    without: frozenset[Path] = frozenset()
    node_modules: tuple[NodeModules, ...] = ()
    esbuild: Esbuild | None = None
    executables: frozenset[str] = frozenset()  # patterns of the files that Lambda may execute
    is_refused: bool = False  # its error has been reported, and no zip is made


def target_of(function: Function) -> LambdaTarget | None:
    if (function.is_python or function.is_node) and function.runtime and function.architecture:
        return LambdaTarget(function.runtime, function.architecture)
    return None


@dataclass
class ZipSpecFactory:
    root: Path
    cache: Cache
    findings: Findings
    services: Sequence[Service]
    _requirements: dict[Path, Requirements | None] = field(default_factory=dict)

    def requirements(self, folder: Path) -> Requirements | None:
        if folder not in self._requirements:
            self._requirements[folder] = read_requirements(
                self.root, folder, self.cache, self.findings
            )
        return self._requirements[folder]

    def of(self, service: Service, stack: SourceStack, artifact: Artifact) -> ZipSpec:
        where = stack.template.at(*artifact.key_path)
        templates = frozenset(each.path for each in service.stack.with_nested())
        function = stack.functions.get(artifact.resource)
        is_layer = artifact.prop.content is Content.LAYER
        executables = self._layer_executables if is_layer else frozenset[str]()
        executables = function_executables(stack, function) if function else executables
        spec = ZipSpec(artifact.path, where, without=templates, executables=executables)
        name = artifact.resource
        target = target_of(function) if function else _layer_target(service, stack, name, "python")
        if command := read_command(self.root, service, stack, artifact, target, self.findings):
            return replace(spec, command=command)
        method = self._build_method(stack, artifact, function)
        if is_layer:
            spec = replace(spec, without=frozenset([stack.path]))
            spec = self._own_layer(spec, service, stack, name, method or "")
            if _is_prebuilt(spec, stack, name):
                return spec
            return self._with_extensions(spec, _layer_target(service, stack, name, _ANY_LANGUAGE))
        if function is None:
            return spec
        looks_like_node = (spec.path / MANIFEST).is_file() and not any(spec.path.glob("*.py"))
        if function.is_node or method == "esbuild" or (looks_like_node and not function.runtime):
            if _is_prebuilt(spec, stack, name):
                return spec
            if method == "esbuild":
                return self._bundle(spec, service, stack, function)
            return self._node_function(spec, stack, function)
        if function.runtime and not function.is_python:
            return spec
        requirements = self.requirements(spec.path)
        if requirements and target is None:
            self.refuse_unknown_target(stack, function)
        target = target if requirements else None
        return replace(spec, selection=Selection.PYTHON, target=target, requirements=requirements)

    def shared_layer(self, layer: SharedLayer, target: LambdaTarget | None) -> ZipSpec:
        spec = ZipSpec(layer.folder, layer.where, executables=self._layer_executables)
        is_for_node = target.is_node if target else not layer.has_python
        if layer.has_node and is_for_node:
            return self._with_extensions(self._node_layer(spec, target, "nodejs/"), target)
        return self._with_extensions(self._python_layer(spec, target), target)

    def has_dependencies(self, layer: SharedLayer, is_for_node: bool) -> bool:
        if any(self._node.to_install(layer.folder, f) for f in _extension_projects(layer.folder)):
            return True
        if not is_for_node:
            return self.requirements(layer.folder) is not None
        folders = (layer.folder, layer.folder / "nodejs") if layer.has_node else ()
        return any(self._node.to_install(layer.folder, each) for each in folders)

    @cached_property
    def _node(self) -> NodeCheckout:
        return NodeCheckout(self.root, self.findings)

    @cached_property
    def _layer_executables(self) -> frozenset[str]:
        return layer_executables(s for each in self.services for s in each.stack.with_nested())

    def _build_method(
        self, stack: SourceStack, artifact: Artifact, function: Function | None
    ) -> str | None:
        """Returns the resource's BuildMethod, and refuses one that the build would ignore."""
        key_path = ("Resources", artifact.resource, "Metadata", "BuildMethod")
        written = dig(stack.template.body, *key_path)
        method = None if written is None else stack.scope.known(written)
        if method is None or method == "makefile" or _OWN_METHODS.fullmatch(method):
            return method
        if method == "esbuild" and function and (function.is_node or not function.runtime):
            return method
        # A function is refused later, and only if its compiled code turns out to be missing.
        is_built = function or artifact.path.is_file() or _is_laid_out(artifact.path)
        if not (_OTHER_METHODS.fullmatch(method) and is_built):
            self.findings.error(
                stack.template.at(*key_path),
                f"Tenantry cannot build {artifact.resource} with the BuildMethod {method}.",
                "Use makefile, a Python or Node.js runtime, or esbuild for a Node.js function. "
                "Or add its command under `build:` in service.yaml.",
            )
        return None

    def _node_function(self, spec: ZipSpec, stack: SourceStack, function: Function) -> ZipSpec:
        """Installs each project from the top of the code down to the handler's folder."""
        handler = Path(os.path.normpath(spec.path / (function.handler or "index")))
        folders = [each for each in handler.parents if spec.path in each.parents]
        spec = self._with_modules(spec, [spec.path, *folders], target_of(function))
        if target_of(function) is None and self._node.to_install(spec.path, spec.path):
            self.refuse_unknown_target(stack, function)
        return spec

    def _bundle(
        self, spec: ZipSpec, service: Service, stack: SourceStack, function: Function
    ) -> ZipSpec:
        above = (each for each in (spec.path, *spec.path.parents) if each.is_relative_to(self.root))
        nearest = next((each for each in above if (each / MANIFEST).is_file()), spec.path)
        project = self._node.project(nearest)
        sources = service.folder if spec.path.is_relative_to(service.folder) else spec.path
        esbuild = read_esbuild(stack, function, spec.path, sources, project, self.findings)
        return replace(spec, esbuild=esbuild, is_refused=esbuild is None)

    def _with_modules(
        self, spec: ZipSpec, folders: list[Path], target: LambdaTarget | None
    ) -> ZipSpec:
        """Installs these folders' projects, in place of what a developer installed."""
        modules = tuple(
            NodeModules(project, target, spec.prefix + _prefix(spec.path, folder))
            for folder in folders
            if target and (project := self._node.to_install(spec.path, folder))
        )
        without = spec.without | self._node.installed_modules(spec.path)
        return replace(spec, node_modules=modules, without=without)

    def refuse_unknown_target(self, stack: SourceStack, function: Function) -> None:
        setting = "Architectures" if function.runtime else "Runtime"
        self.findings.error(
            stack.setting_at(function.id, setting),
            f"{setting} of {function.id} is not known at build time, and its dependencies need it.",
            "Write it out, or set its parameter with `value:` in service.yaml.",
        )

    def _own_layer(
        self,
        spec: ZipSpec,
        service: Service,
        stack: SourceStack,
        name: str,
        method: str,
    ) -> ZipSpec:
        python, node = (_layer_target(service, stack, name, each) for each in ("python", "nodejs"))
        if python and (self.requirements(spec.path) or method.startswith("python")):
            spec = self._python_layer(replace(spec, without=frozenset()), python)
            if spec.selection is Selection.PYTHON:
                return spec
        if _is_prebuilt(spec, stack, name):
            return spec
        # With no function or property to say, only the layout shows that it is for Node.js.
        node = node or (DEFAULT_NODE_TARGET if (spec.path / "nodejs").is_dir() else None)
        if node is None:
            return spec
        return self._node_layer(spec, node, "nodejs/" if method.startswith("nodejs") else "")

    def _with_extensions(self, spec: ZipSpec, target: LambdaTarget | None) -> ZipSpec:
        """Installs the projects of a layer's extensions, whatever its functions' runtime."""
        if not (folders := _extension_projects(spec.path)):
            return spec
        if not (target and target.is_node):
            architecture = (target or DEFAULT_NODE_TARGET).architecture
            target = replace(DEFAULT_NODE_TARGET, architecture=architecture)
        return self._with_modules(replace(spec, selection=Selection.AS_BUILT), folders, target)

    def _python_layer(self, spec: ZipSpec, target: LambdaTarget | None) -> ZipSpec:
        """Returns the spec of a layer, whose Python code Lambda finds only below python/."""
        folder = spec.path
        requirements = self.requirements(folder)
        has_node = (folder / "nodejs").is_dir()
        has_tools = any(any(folder.glob(pattern)) for pattern in spec.executables)
        is_laid_out = _is_laid_out(folder) or (has_tools and not any(folder.rglob("*.py")))
        return replace(
            spec,
            selection=Selection.AS_BUILT if has_node else Selection.PYTHON,
            prefix="" if is_laid_out else "python/",
            site="python/",
            target=target if requirements else None,
            requirements=requirements,
            without=self._node.installed_modules(folder) if has_node else frozenset(),
        )

    def _node_layer(self, spec: ZipSpec, target: LambdaTarget | None, prefix: str) -> ZipSpec:
        """Returns the same for Node.js, with the prefix unless the folder has Lambda's layout."""
        spec = replace(spec, prefix="" if _is_laid_out(spec.path) else prefix)
        nested = spec.path / "nodejs"
        return self._with_modules(spec, [nested if nested.is_dir() else spec.path], target)


def _is_prebuilt(spec: ZipSpec, stack: SourceStack, name: str) -> bool:
    return dig(stack.resources, name, "Metadata", "SkipBuild") is True or not spec.path.is_dir()


def _is_laid_out(layer: Path) -> bool:
    return any((layer / name).is_dir() for name in _LAYER_FOLDERS)


def _extension_projects(layer: Path) -> list[Path]:
    """Returns the Node.js projects beside extensions/, which holds only their start scripts."""
    if not (layer / "extensions").is_dir():
        return []
    manifests = (*layer.glob(MANIFEST), *layer.glob(f"*/{MANIFEST}"))
    return sorted(each.parent for each in manifests if each.parent.name not in TEST_FOLDERS)


def _prefix(top: Path, folder: Path) -> str:
    return "".join(f"{part}/" for part in folder.relative_to(top).parts)


def _layer_target(
    service: Service, stack: SourceStack, name: str, language: str
) -> LambdaTarget | None:
    """Returns the layer's target: from its Metadata, else its functions, else its properties."""
    resource, known = stack.resources[name], stack.scope.known
    token = Unknown.OTHER.token(f"{stack.scope.stack}.{name}")
    functions = [f for each in service.stack.with_nested() for f in each.functions.values()]
    users = [f for f in functions if any(token in layer for layer in f.layers)]
    runtimes = [
        known(dig(resource, "Metadata", "BuildMethod")),
        *(f.runtime for f in users),
        *map(known, sequence(resource, "Properties", "CompatibleRuntimes")),
    ]
    architectures = [
        known(dig(resource, "Metadata", "BuildArchitecture")),
        *(f.architecture for f in users),
        *map(known, sequence(resource, "Properties", "CompatibleArchitectures")),
    ]
    runtime = next((each for each in runtimes if re.match(rf"{language}\d", each or "")), None)
    return LambdaTarget(runtime, next(filter(None, architectures), "x86_64")) if runtime else None
