"""Checks each function's handler, and that its code and layers suit it and each other."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import combinations, starmap
from posixpath import normpath
from typing import Any
from zipfile import ZipFile

from tenantry.build.cache import Cache
from tenantry.build.checks.faults import HandlerFault
from tenantry.build.checks.manifests import Uninstalled, uninstalled
from tenantry.build.checks.node_handlers import NodeFiles
from tenantry.build.checks.other_handlers import other_handler_fault
from tenantry.build.checks.pins import check_locks, check_pins
from tenantry.build.checks.python_handlers import python_handler_fault, source_fault
from tenantry.build.code.executables import LAYER_ROOT, TASK_ROOT, WRAPPER
from tenantry.build.code.specs import ZipSpec
from tenantry.build.code.zips import Package
from tenantry.build.tree import NestedNode
from tenantry.errors import Findings
from tenantry.template.intrinsics import Unknown, dig, sequence
from tenantry.template.nesting import Function, SourceStack

MAX_UNZIPPED_BYTES = 262_144_000  # of a function with its layers


def check_code(
    nodes: list[NestedNode],
    code: Mapping[str, ZipSpec],
    attached: Mapping[str, list[ZipSpec]],
    packages: Mapping[ZipSpec, Package],
    cache: Cache,
    findings: Findings,
) -> None:
    """Checks each function with its layers.

    `code` and `attached` hold each resource's own zip and shared layers, by stack.LogicalId.
    """
    for stack in (node.stack for node in nodes):
        for function in stack.functions.values():
            name = f"{stack.scope.stack}.{function.id}"
            layers, has_external_layer = [], False
            for arn in function.layers:
                own = [code[each] for each in Unknown.OTHER.within(arn) if each in code]
                layers += own
                has_external_layer |= not own and not Unknown.LAYER.within(arn)
            layers += attached.get(name, ())
            _FunctionCheck(
                stack, function, code.get(name), layers, has_external_layer, packages, findings
            ).check(cache)
    check_pins(code.values(), findings)
    check_locks(code.values(), findings)


@dataclass(frozen=True)
class _FunctionCheck:
    """Checks a function together with everything that Lambda unzips for it."""

    stack: SourceStack
    function: Function
    code: ZipSpec | None
    layers: list[ZipSpec]
    has_external_layer: bool
    packages: Mapping[ZipSpec, Package]
    findings: Findings

    def check(self, cache: Cache) -> None:
        parts = self._parts
        if not all(part in self.packages for part in parts):
            return  # a zip could not be made, which has been reported
        self._check_handler(cache)
        self._check_manifests(cache)
        self._check_declared_compatibility()
        for part in parts:
            self._check_binaries(part)
        for one, other in combinations(parts, 2):
            self._check_versions(one, other)
        if (size := sum(self.packages[part].size for part in parts)) > MAX_UNZIPPED_BYTES:
            self.findings.error(
                self.stack.template.at("Resources", self.function.id),
                f"{self.function.id} unzips to {size >> 20} MiB with its layers, "
                f"and Lambda allows {MAX_UNZIPPED_BYTES >> 20}.",
                "Drop dependencies, leave files out in .tenantryignore, or use a container image.",
            )

    def _check_handler(self, cache: Cache) -> None:
        function = self.function
        if self.stack.variable(function.id, WRAPPER):
            self._check_wrapper(cache)
            return  # the wrapper decides what the handler means
        if not function.runtime or not function.handler:
            return
        fault = self._handler_fault(function.runtime, function.handler, cache)
        if fault is None:
            return
        where = self.stack.setting_at(function.id, "Handler")
        message = f"The handler {function.handler} of {function.id} {fault.message}."
        search_path = "NODE_PATH" if function.is_node else "PYTHONPATH"
        unseen = ""
        if fault.is_missing and self.has_external_layer:
            unseen = "a layer from outside the monorepo"
        elif fault.is_missing and self.stack.variable(function.id, search_path):
            unseen = f"a folder in its {search_path}"
        if not unseen:
            report = self.findings.error if fault.is_certain else self.findings.warn
            report(where, message, fault.fix)
        elif fault.is_certain:
            message += f" It will fail to start unless {unseen} has that."
            self.findings.warn(where, message, fault.fix)

    def _handler_fault(self, runtime: str, handler: str, cache: Cache) -> HandlerFault | None:
        if self.code is None:
            properties = dig(self.stack.resources, self.function.id, "Properties")
            inline = dig(properties, "InlineCode") or dig(properties, "Code", "ZipFile")
            module, _, name = handler.rpartition(".")
            if not isinstance(inline, str) or not self.function.is_python:
                return None
            if module != "index":
                message = "needs a module that inline code does not have"
                return None if self.layers else HandlerFault(message, f"Write index.{name}.", True)
            return source_fault(runtime, "its inline code", inline.encode(errors="replace"), name)
        if self.code.esbuild:
            handler = self.code.esbuild.handler(handler)
        externals = self.packages[self.code].externals
        options = str(self.stack.variable(self.function.id, "NODE_OPTIONS"))

        def inspect(zips: list[ZipFile]) -> Sequence[object]:
            code, *layers = zips
            if self.function.is_python:
                return python_handler_fault(runtime, handler, code, layers) or ()
            if self.function.is_node:
                files = NodeFiles(runtime, options, code, layers)
                return files.handler_fault(handler, externals) or ()
            return other_handler_fault(runtime, handler, code, layers) or ()

        record = self._inspect(cache, ["handler", runtime, handler, options], inspect)
        return HandlerFault(*record) if record else None

    def _check_wrapper(self, cache: Cache) -> None:
        wrapper = self.stack.scope.known(self.stack.variable(self.function.id, WRAPPER)) or ""
        if (
            self.has_external_layer
            or not self.code
            or not wrapper.startswith((TASK_ROOT, LAYER_ROOT))
        ):
            return

        def is_there(zips: list[ZipFile]) -> bool:
            roots = [TASK_ROOT, *(LAYER_ROOT for _ in self.layers)]
            pairs = zip(roots, zips, strict=True)
            return any(normpath(wrapper).removeprefix(r) in each.namelist() for r, each in pairs)

        if not self._inspect(cache, ["wrapper", wrapper], is_there):
            self.findings.error(
                self.stack.setting_at(self.function.id, "Environment"),
                f"The {WRAPPER} of {self.function.id} is {wrapper}, and no zip has that file.",
                f"Correct it. Lambda puts the code in {TASK_ROOT}, and layers in {LAYER_ROOT}.",
            )

    def _check_manifests(self, cache: Cache) -> None:
        runtime = self.function.runtime or ""
        if not runtime.startswith(("python", "ruby")):
            return
        # A requirements.txt, or a build command, settles what a zip needs.
        checked = [not (part.requirements or part.command) for part in self._parts]

        def inspect(zips: list[ZipFile]) -> list[list[Uninstalled]]:
            pairs = zip(zips, checked, strict=True)
            return [
                list(uninstalled(runtime, each, zips)) if wanted else [] for each, wanted in pairs
            ]

        records = self._inspect(cache, ["manifests", runtime, checked], inspect)
        for part, found in zip(self._parts, records, strict=True):
            for each in starmap(Uninstalled, found):
                is_sure = each.is_needed and not self.has_external_layer
                (self.findings.error if is_sure else self.findings.warn)(
                    part.where,
                    f"The build does not install from {each.manifest}, so {self.function.id} "
                    f"lacks its {each.names}.",
                    each.fix,
                )

    @property
    def _parts(self) -> list[ZipSpec]:
        return [*([self.code] if self.code else []), *self.layers]

    def _inspect(
        self, cache: Cache, inputs: object, inspect: Callable[[list[ZipFile]], object]
    ) -> Any:
        """Returns what `inspect` finds in the zips of the code and the layers, and caches it."""
        keys = [self.packages[part].key for part in self._parts]

        def run() -> object:
            with ExitStack() as opened:
                return inspect([opened.enter_context(ZipFile(cache.object_path(k))) for k in keys])

        return cache.remember([inputs, keys], run)

    def _check_declared_compatibility(self) -> None:
        """Checks the runtimes and architectures that the template's own layers declare."""
        function, stack = self.function, self.stack
        prefix = f"{stack.scope.stack}."
        names = [n.removeprefix(prefix) for v in function.layers if (n := Unknown.OTHER.alone(v))]
        wanted = {
            "CompatibleRuntimes": function.runtime,
            "CompatibleArchitectures": function.architecture,
        }
        for name in names:
            for key, value in wanted.items():
                listed = [
                    stack.scope.known(v) for v in sequence(stack.resources, name, "Properties", key)
                ]
                if value and listed and None not in listed and value not in listed:
                    self.findings.error(
                        stack.template.at("Resources", name, "Properties", key),
                        f"{function.id} runs {value}, which its layer {name} does not list.",
                        f"Add {value} if the layer suits it, or give the function another layer.",
                    )

    def _check_binaries(self, part: ZipSpec) -> None:
        package, function = self.packages[part], self.function
        for wanted, found in (
            (function.architecture, package.architectures),
            (function.runtime if function.is_python else None, package.runtimes),
        ):
            if wanted and found and wanted not in found:
                built_for, file = next(iter(found.items()))
                if self.stack.is_synthesized and file.startswith("awscli/"):
                    continue  # CDK's layer for BucketDeployment, which runs without its C module
                # Outside Python, packages often carry binaries that they do not load.
                is_sure = function.is_python or file == "bootstrap"
                manifest = "package.json" if function.is_node else "requirements.txt"
                (self.findings.error if is_sure else self.findings.warn)(
                    part.where,
                    f"{file} is compiled for {built_for}, and {function.id} runs {wanted}.",
                    f"List the package in the {manifest} of the function or of a shared "
                    "layer, which are installed for each target.",
                )

    def _check_versions(self, one: ZipSpec, other: ZipSpec) -> None:
        ours, theirs = (self.packages[part].distributions for part in (one, other))
        for name in sorted(ours.keys() & theirs.keys()):
            if ours[name] == theirs[name]:
                continue
            pins = [p.requirements.pins.get(name) if p.requirements else None for p in (one, other)]
            here, there = (pins[0] or one).where, (pins[1] or other).where
            (self.findings.error if all(pins) else self.findings.warn)(
                here,
                f"{name} is {ours[name]} here and {theirs[name]} at {there}. "
                "A function gets both, and one would hide or overwrite the other.",
                "Pin the same version in both, or keep it in only one.",
            )
