"""Adds shared layers to the root, one for each target in use, and passes them to functions."""

import re
from dataclasses import dataclass, field
from typing import Any

from tenantry.build.code.installer import LambdaTarget
from tenantry.build.code.specs import DEFAULT_NODE_TARGET, ZipSpec, target_of
from tenantry.build.prepare import TemplatePreparer
from tenantry.build.sources.monorepo import Sources
from tenantry.build.sources.services import SharedLayer
from tenantry.build.tree import NestedNode, TemplateNode
from tenantry.template.artifacts import LAYER, SAM_FUNCTION
from tenantry.template.intrinsics import Unknown, call, dig, map_children, mapping
from tenantry.template.nesting import Function
from tenantry.template.sam import REGION_PLACEHOLDER

DEFAULT_TARGET = LambdaTarget("python3.13", "x86_64")  # for a layer that no Python function takes


@dataclass
class SharedLayers:
    root: TemplateNode
    sources: Sources
    preparer: TemplatePreparer
    released: dict[str, str] = field(default_factory=dict)  # logical id -> the layer's name
    attached: dict[str, list[ZipSpec]] = field(default_factory=dict)  # by stack.Function

    def attach_all(self) -> None:
        for top in self.root.children.values():
            wired = self._wire(top)
            for node in (top, *top.descendants()):
                for function in node.stack.functions.values():
                    self._attach(node, function, wired)
        for name, layer in self.sources.layers.items():
            if name not in self.released.values():
                self.preparer.findings.warn(
                    layer.where,
                    "No function takes this layer, so it is not deployed.",
                    f"Add `layers: [{name}]` to a service.yaml, or delete it.",
                )

    def _wire(self, top: NestedNode) -> dict[str, str]:
        """Fills the `{layer: ...}` parameters, and returns which version each layer got."""
        functions = [f for stack in top.stack.with_nested() for f in stack.functions.values()]
        wired = {}
        for parameter, wire in top.service.settings.parameters.items():
            if wire.kind == "layer" and (layer := self.sources.layers.get(wire.target)):
                users = [f for f in functions if layer.name in _listed_layers(f)] or functions
                targets = (target_of(each) for each in users if _suits(layer, each))
                default = DEFAULT_TARGET if layer.has_python else DEFAULT_NODE_TARGET
                target = min(filter(None, targets), default=default)
                wired[layer.name] = self._version(layer, target)
                top.properties.setdefault("Parameters", {})[parameter] = {"Ref": wired[layer.name]}
        return wired

    def _attach(self, node: NestedNode, function: Function, wired: dict[str, str]) -> None:
        listed = _listed_layers(function)
        is_image = node.stack.setting(function.id, "PackageType") == "Image"
        is_unknown = function.runtime is None and not is_image
        for name in dict.fromkeys([*listed, *node.service.settings.layers]):
            layer = self.sources.layers.get(name)
            if layer is None or not (name in listed or is_unknown or _suits(layer, function)):
                continue
            is_suited = _suits(layer, function)
            target = target_of(function) if is_suited else None
            needs_target = is_suited and self.preparer.specs.has_dependencies(
                layer, function.is_node
            )
            if target is None and (needs_target or (is_unknown and name not in listed)):
                self.preparer.specs.refuse_unknown_target(node.stack, function)
                continue
            version = (
                wired[name] if target is None and name in wired else self._version(layer, target)
            )
            owner = f"{node.stack.scope.stack}.{function.id}"
            self.attached.setdefault(owner, []).append(self.preparer.code[version])
            if name not in listed:
                self._append(node, function, node.pass_down(version, {"Ref": version}))
            elif version != wired[name]:
                properties = _inline_global_layers(node, function)
                arn = node.pass_down(version, {"Ref": version})
                properties["Layers"] = _replace_layer(node, properties["Layers"], name, arn)

    def _append(self, node: NestedNode, function: Function, arn: Any) -> None:
        def extended(layers: Any) -> Any:
            match layers:
                case None | {"Ref": "AWS::NoValue"}:
                    return [arn]
                case list():
                    return [*layers, arn]
                case {"Fn::If": [condition, *branches]}:
                    return {"Fn::If": [condition, *map(extended, branches)]}
            self.preparer.findings.error(
                node.stack.setting_at(function.id, "Layers"),
                f"The Layers of {function.id} are not a list, so no shared layer can be added.",
                "List them one by one, or take the layer as a `{layer: NAME}` parameter.",
            )
            return layers

        properties = _inline_global_layers(node, function)
        properties["Layers"] = extended(properties.get("Layers"))

    def _version(self, layer: SharedLayer, target: LambdaTarget | None) -> str:
        """Adds the layer for this target to the root, and returns its logical id.

        With dependencies the id always names the target, so a second target renames nothing.
        """
        specs = self.preparer.specs
        target = target if target and specs.has_dependencies(layer, target.is_node) else None
        suffix = target.runtime.title() + target.architecture.title() if target else ""
        logical_id = layer.logical_id + re.sub(r"[^A-Za-z0-9]", "", suffix)
        if logical_id in self.released:
            return logical_id
        self.released[logical_id] = layer.name
        key = self.preparer.zip_key(logical_id, specs.shared_layer(layer, target))
        names = self.preparer.names
        properties: dict[str, Any] = {
            "LayerName": f"{names.fleet}-{logical_id}",
            "Content": {"S3Bucket": names.release_bucket(REGION_PLACEHOLDER), "S3Key": key},
        }
        if target:
            properties["CompatibleRuntimes"] = [target.runtime]
            properties["CompatibleArchitectures"] = [target.architecture]
        self.root.resources[logical_id] = {"Type": LAYER, "Properties": properties}
        return logical_id


def _suits(layer: SharedLayer, function: Function) -> bool:
    return (function.is_python and layer.has_python) or (function.is_node and layer.has_node)


def _listed_layers(function: Function) -> list[str]:
    return [name for layer in function.layers for name in Unknown.LAYER.within(layer)]


def _inline_global_layers(node: NestedNode, function: Function) -> dict[str, Any]:
    """Moves the layers in Globals to each function, and returns this function's properties."""
    shared = mapping(node.body, "Globals", "Function").pop("Layers", None)
    for resource in node.resources.values() if shared else ():
        ignored = resource.get("IgnoreGlobals")
        if isinstance(ignored, list) and "Layers" in ignored:
            ignored.remove("Layers")
        elif resource["Type"] == SAM_FUNCTION and ignored != "*":
            own = dig(resource, "Properties", "Layers") or []
            both = isinstance(shared, list) and isinstance(own, list)
            resource["Properties"]["Layers"] = [*shared, *own] if both else own or shared
    return mapping(node.resources, function.id, "Properties")


def _replace_layer(node: NestedNode, value: Any, layer: str, arn: Any) -> Any:
    if call(value)[0] and Unknown.LAYER.alone(node.stack.scope.value(value)) == layer:
        return arn
    return map_children(value, lambda item: _replace_layer(node, item, layer, arn))
