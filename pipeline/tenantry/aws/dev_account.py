"""Reaches a developer's own account with their credentials, and changes the stack in it."""

from collections.abc import Iterator, Mapping

from tenantry.aws.polling import Backoff
from tenantry.aws.recovery import RecoverableStack
from tenantry.aws.s3 import Bucket, NotOurBucket
from tenantry.aws.session import Api, Aws, AwsError
from tenantry.aws.stacksets import CAPABILITIES, parameter_list
from tenantry.errors import TenantryError
from tenantry.model.names import TenantRole

PRIVATE = ("BlockPublicAcls", "BlockPublicPolicy", "IgnorePublicAcls", "RestrictPublicBuckets")


class OwnAccount(Aws):
    """An account that holds the tenant's stack itself, so no role is assumed to reach that."""

    def tenant_api(self, service: str, account: str, region: str, role: TenantRole) -> Api:
        return self.api(service, region)


def role_names(aws: Aws) -> Iterator[str]:
    page = {"IsTruncated": True}
    while page.get("IsTruncated"):  # IAM pages in a way of its own
        marker = {"Marker": page["Marker"]} if "Marker" in page else {}
        reply = page = aws.api("iam").call("list_roles", MaxItems=1000, **marker)
        yield from (role["RoleName"] for role in reply["Roles"])


def stack_descriptions(aws: Aws) -> dict[str, str]:
    found = aws.api("cloudformation").items("describe_stacks", "Stacks")
    return {stack["StackName"]: stack.get("Description", "") for stack in found}


def ensure_private_bucket(aws: Aws, name: str, region: str) -> None:
    try:
        if Bucket(aws, name, region).exists():
            return
    except NotOurBucket as error:
        fix = "Check your rights to S3. If another account has the name, use another --region."
        raise TenantryError(error.message, fix) from error
    s3 = aws.api("s3", region)
    # S3 refuses us-east-1 as a constraint.
    place = {"CreateBucketConfiguration": {"LocationConstraint": region}}
    s3.call_or_none(
        "create_bucket",
        ["BucketAlreadyOwnedByYou"],
        Bucket=name,
        **({} if region == "us-east-1" else place),
    )
    s3.call(
        "put_public_access_block",
        Bucket=name,
        ExpectedBucketOwner=aws.names.account,
        PublicAccessBlockConfiguration=dict.fromkeys(PRIVATE, True),
    )


class PlainStack(RecoverableStack):
    """A stack that belongs to no stack set."""

    backoff = Backoff(0.05, 1.2, 3)

    def settle(self) -> None:
        """Waits for any operation, and clears up after one that failed."""
        self.recover({"Resources": {}})

    def update(self, url: str, values: Mapping[str, str], tags: Mapping[str, str]) -> bool:
        """Creates or updates the stack. Returns False if CloudFormation rolled that back."""
        try:
            self._call(
                "update_stack" if self.status() else "create_stack",
                TemplateURL=url,
                Parameters=parameter_list(values),
                Tags=[{"Key": key, "Value": value} for key, value in tags.items()],
                Capabilities=CAPABILITIES,
                RetainExceptOnCreate=True,  # or a retained table's name would fail the next attempt
            )
        except AwsError as error:
            if "No updates are to be performed" not in error.reason:
                raise
            return True
        return self._wait() in ("CREATE_COMPLETE", "UPDATE_COMPLETE")
