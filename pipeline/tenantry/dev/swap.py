"""Gives functions new code and layers directly, which is much faster than a stack update.

It compares with what Lambda runs, and remembers nothing. So it also corrects whatever a stack
update, a rollback or a killed run has left.
"""

import base64
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from tenantry.aws.functions import Functions, FunctionState
from tenantry.aws.parallel import in_parallel
from tenantry.aws.s3 import Bucket
from tenantry.build.bundles import Bundle
from tenantry.dev.stack import Deployed
from tenantry.model import formats
from tenantry.model.deployed import DeployedResource, ResourcePath
from tenantry.template.artifacts import FUNCTION, LAYER

WORKERS = 8


@dataclass(frozen=True)
class Swap:
    function: DeployedResource
    zip_key: str | None  # None: it stays
    layers: tuple[str, ...] | None


@dataclass(frozen=True)
class CodeSwapper:
    functions: Functions
    bucket: Bucket
    stack_name: str
    deployed: Deployed
    bundle: Bundle

    def swap(
        self, zips: Mapping[ResourcePath, str], running: Mapping[str, FunctionState]
    ) -> list[DeployedResource]:
        """Makes the functions run these zips, and returns those that had to change."""
        layers = [r for r in self.deployed.resources if r.type == LAYER and r.path in zips]
        attached = {arn for state in running.values() for arn in state.layers}
        versions = {
            old: new
            for layer in layers
            for old, new in self._replacements(layer, zips[layer.path], attached).items()
        }
        swaps = [
            swap
            for each in self.deployed.resources
            if each.type == FUNCTION and each.physical_id in running
            if (swap := _swap(each, running[each.physical_id], zips.get(each.path), versions))
        ]
        for key in {swap.zip_key for swap in swaps if swap.zip_key}:
            self._upload(key)
        swapped = list(in_parallel(self._apply, swaps, WORKERS))
        for arn in versions.keys() - {layer.physical_id for layer in layers}:
            self.functions.delete_layer_version(arn)
        return swapped

    def _replacements(
        self, layer: DeployedResource, key: str, attached: set[str]
    ) -> dict[str, str]:
        """Maps each outdated version of the layer to one with this zip."""
        # Not the layer's own name, which SAM makes the same in two services.
        name = f"{self.stack_name}-{formats.digest(layer.path, 12)}"
        used = {arn for arn in attached if arn == layer.physical_id or f":layer:{name}:" in arn}
        if not used:
            return {}
        if key == self.deployed.release.zips.get(layer.path):
            return dict.fromkeys(used - {layer.physical_id}, layer.physical_id)
        published = self.functions.layer_versions(name)
        wanted = next((arn for arn in published if published[arn] == key), None)
        wanted = wanted or self._publish(name, key)
        return dict.fromkeys({*used, *published} - {wanted}, wanted)

    def _publish(self, name: str, key: str) -> str:
        self._upload(key)
        return self.functions.publish_layer(name, self.bucket.name, key)

    def _upload(self, key: str) -> None:
        if not self.bucket.has(key):
            self.bucket.put_once(key, self.bundle.asset(key))

    def _apply(self, swap: Swap) -> DeployedResource:
        if swap.layers:
            self.functions.set_layers(swap.function.physical_id, swap.layers)
        if swap.zip_key:
            self.functions.set_code(swap.function.physical_id, self.bucket.name, swap.zip_key)
        return swap.function


def _swap(
    function: DeployedResource, state: FunctionState, key: str | None, versions: Mapping[str, str]
) -> Swap | None:
    layers = tuple(versions.get(arn, arn) for arn in state.layers)
    new_key = key if key and _sha256(key) != state.sha256 else None
    new_layers = layers if layers != state.layers else None
    return Swap(function, new_key, new_layers) if new_key or new_layers else None


def _sha256(key: str) -> str:
    """Returns the hash in a zip's key, as Lambda writes it."""
    return base64.b64encode(bytes.fromhex(PurePosixPath(key).stem)).decode()
