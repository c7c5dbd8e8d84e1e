"""Where a developer's stack runs: in their own AWS account, or on the embedded AWS."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from tenantry.aws.dev_account import OwnAccount
from tenantry.dev.account import check_account, check_files
from tenantry.model.names import DevNames
from tenantry.model.settings import Fleet, Tenant
from tenantry.workflows.context import Checkout


class Host(ABC):
    def __init__(self, checkout: Checkout) -> None:
        self.checkout = checkout

    @abstractmethod
    def names(self, fleet: Fleet, tenant: Tenant, region: str) -> DevNames: ...

    @abstractmethod
    def connect(self, names: DevNames) -> OwnAccount: ...

    @abstractmethod
    def describe(self, names: DevNames) -> str:
        """Says where the stack is, as the end of a sentence."""

    @abstractmethod
    def farewell(self, names: DevNames) -> list[str]:
        """Says what is left behind, and how to get rid of it."""

    def address(self, text: str) -> str:
        """Returns the text with each URL of an API or a function in the form that answers."""
        return text

    def remarks(self, names: DevNames) -> list[str]:
        """Says how the stack differs from one on AWS."""
        return []

    def require_running(self) -> None:  # noqa: B027 (AWS itself is always there)
        """Raises an error if there is no point in watching any longer."""

    def record(  # noqa: B027
        self, names: DevNames, release: str | None, is_current: bool, services: Mapping[str, str]
    ) -> None:
        """Hears which release the stack runs all of, if any, and whether the last save is in it."""


class AwsHost(Host):
    def __init__(self, checkout: Checkout, account: str) -> None:
        super().__init__(checkout)
        self._account = account

    def names(self, fleet: Fleet, tenant: Tenant, region: str) -> DevNames:
        return DevNames(fleet.name, self._account, region)

    def connect(self, names: DevNames) -> OwnAccount:
        check_files(self.checkout.root, self.checkout.fleet_file, names.account)
        check_account(aws := OwnAccount(names))
        return aws

    def describe(self, names: DevNames) -> str:
        return f"as the stack {names.stack} in account {names.account}, {names.home_region}"

    def farewell(self, names: DevNames) -> list[str]:
        region, bucket = f"--region {names.home_region}", names.release_bucket(names.home_region)
        return [
            "The stack stays, and so do its costs. To remove it with its data, and its files:",
            f"  aws cloudformation delete-stack --stack-name {names.stack} {region}",
            f"  aws s3 rb s3://{bucket} --force {region}",
        ]
