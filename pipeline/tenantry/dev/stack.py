"""Reads the developer's stack, and deploys to it whatever passes the guard."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from tenantry.aws.dev_account import OwnAccount, PlainStack, ensure_private_bucket
from tenantry.aws.inventory import Inventory
from tenantry.aws.tenant_stacks import TenantStacks
from tenantry.build.bundles import Bundle
from tenantry.dev.release import DevRelease
from tenantry.errors import Blocked, TenantryError
from tenantry.model.deployed import DeployedResource
from tenantry.model.names import DevNames
from tenantry.model.preview import Deployment, Risk, Transition
from tenantry.model.records import InstanceKey
from tenantry.preview.guard import LOG_GROUP
from tenantry.preview.predict import predict
from tenantry.state.stacks import LiveStack, StackReader
from tenantry.state.store import Store


@dataclass(frozen=True)
class Deployed:
    """What CloudFormation last deployed. The functions' code may have been swapped since."""

    live: LiveStack
    release: DevRelease

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.live.stacks, self.release.services)

    @cached_property
    def resources(self) -> list[DeployedResource]:
        return self.inventory.resources()

    def values(self, wanted: DevRelease, values: Mapping[str, str]) -> dict[str, str]:
        """Returns the stack's values. A secret is known only if it is the one that is wanted."""
        same = self.release.secrets.items() & wanted.secrets.items()
        return {**self.live.root.values, **{name: values[name] for name, _ in same}}

    def needs_only_code(self, wanted: DevRelease, values: Mapping[str, str]) -> bool:
        return self.release.shape == wanted.shape and self.values(wanted, values) == values


class DevStack:
    def __init__(self, aws: OwnAccount, names: DevNames) -> None:
        self._aws = aws
        self._names = names
        self._key = InstanceKey(names.account, names.home_region)
        self._stack = PlainStack(aws, names.stack, names.home_region)
        self._store = Store(aws)
        self._last: Deployed | None = None
        self.bucket = self._store.regional(names.home_region)

    def read(self) -> Deployed | None:
        """Waits until the stack is at rest, and returns what it has, or None if it is empty."""
        ensure_private_bucket(self._aws, self.bucket.name, self._key.region)
        try:
            self._stack.settle()
        except TenantryError as error:
            error.fix = "Fix the cause, or delete the stack, and save a file to try again."
            raise
        reader = StackReader(self._aws, self._store)
        live = reader.read(self._key, self._names.stack)
        if live is None:
            return None
        last = self._last
        if not (last and (last.live.root, last.live.template) == (live.root, live.template)):
            last = Deployed(live, DevRelease(reader.release_of(live, self._newest_first())))
        self._last = last
        return last

    def check(
        self,
        tenant: str,
        deployed: Deployed,
        wanted: DevRelease,
        values: Mapping[str, str],
        allowed: Collection[str],
    ) -> list[Risk]:
        """Previews an update, and returns its losses. Raises Blocked if one is not `allowed`."""
        start = Deployment(deployed.release.release, deployed.values(wanted, values))
        end = Deployment(wanted.release, values)
        preview = predict([Transition(tenant, self._key, start, (end,))], ())
        if preview.faults:
            faults = "".join(f"\n  {each.resource}: {each.message}" for each in preview.faults)
            raise Blocked(f"CloudFormation would refuse this change.{faults}", "Edit it again.")
        losses = [risk for risk in preview.risks if risk.type != LOG_GROUP]
        if blocking := [r for r in losses if r.blocks and r.resource not in allowed]:
            causes = "".join(f"\n  {risk.resource}: {risk.why}" for risk in blocking)
            names = {risk.resource for risk in losses if risk.blocks}
            options = " ".join(f"--allow-loss {name}" for name in sorted(names))
            raise Blocked(
                f"The stack is not updated, because it would lose data.{causes}",
                f"Undo the edit, or stop this command and run it again with {options}.",
            )
        return losses

    def deploy(self, wanted: DevRelease, values: Mapping[str, str], bundle: Bundle) -> None:
        release, region = wanted.release, self._key.region
        self._last = None  # even a rollback can leave other resources
        self._store.publish(release, [region], bundle.asset)
        if self._stack.update(self._store.object_url(region, release.root), values, release.tags):
            return
        cause = TenantStacks(self._aws, self._key, self._names.stack).root_cause()
        message = f"The deployment failed, and the stack is {self._stack.status()}."
        if cause:
            first, *rest = cause.path
            name = ".".join([wanted.services.get(first, first), *rest])
            message += f"\n  {name}: {cause.reason}"
        raise TenantryError(message, "Fix the cause, and save a file to try again.")

    def _newest_first(self) -> Iterator[str]:
        yield from self._store.stored_releases()  # a generator, so that it lists only if need be
