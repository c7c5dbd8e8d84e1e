"""Creates and updates Tenantry's own stacks, in the infrastructure account."""

import json
from collections.abc import Callable
from typing import Any

from tenantry.aws.change_sets import ChangeSet
from tenantry.aws.polling import Backoff, poll
from tenantry.aws.session import Aws, AwsError, Reply
from tenantry.errors import TenantryError

CAPABILITIES = ["CAPABILITY_IAM", "CAPABILITY_NAMED_IAM"]
NEVER_CREATED = ("ROLLBACK_COMPLETE", "REVIEW_IN_PROGRESS")  # such a stack can only be deleted
HEALTHY = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "UPDATE_ROLLBACK_COMPLETE")
BOOTSTRAP_BACKOFF = Backoff(0.05, 1.5, 5)  # a person is waiting


def parse_template(template: object) -> Any:
    """Parses a template that is JSON text, and returns any other as it is.

    boto3 parses a stack's JSON template, but leaves a stack set's as text.
    """
    try:
        return json.loads(template) if isinstance(template, str | bytes) else template
    except (ValueError, RecursionError):
        return template


class InfrastructureStack:
    backoff = BOOTSTRAP_BACKOFF

    def __init__(self, aws: Aws, name: str, region: str | None = None) -> None:
        self._api = aws.api("cloudformation", region)
        self.name = name

    def status(self) -> str | None:
        """Returns the stack's status, or None if there is no such stack."""
        try:
            return str(self._call("describe_stacks")["Stacks"][0]["StackStatus"])
        except AwsError as error:
            if "does not exist" not in error.reason:  # its code is just ValidationError
                raise
            return None

    def template(self) -> Any:
        return parse_template(self._call("get_template")["TemplateBody"])

    def has_template(self, template: object) -> bool:
        return bool(self.template() == parse_template(template))

    def change_set(self, name: str) -> ChangeSet:
        return ChangeSet(self._api, name, self.name)

    def deploy(
        self, template: object, arguments: Callable[[], dict[str, Any]] | None = None
    ) -> bool:
        """Creates or updates the stack, and returns whether it changed.

        The template is sent inline, unless `arguments` says how to send it. That function is
        called only if there is something to deploy.
        """
        status = self._wait()
        if status in NEVER_CREATED:
            self._call("delete_stack")
            status = self._wait()
        if status in HEALTHY and self.has_template(template):
            return False
        operation = "update_stack" if status else "create_stack"
        given = arguments() if arguments else {"TemplateBody": json.dumps(template)}
        try:
            self._call(operation, Capabilities=CAPABILITIES, **given)
        except AwsError as error:
            if "No updates are to be performed" not in error.reason:  # also a ValidationError
                raise
            return False
        if (status := self._wait()) not in ("CREATE_COMPLETE", "UPDATE_COMPLETE"):
            raise TenantryError(
                f"The stack {self.name} ended as {status}. {self._first_failure()}",
                "Fix the cause, and run `tenantry bootstrap` again.",
            )
        return True

    def delete(self) -> None:
        """Deletes the stack, if it exists, and waits until it is gone."""
        if self._wait() is None:
            return
        self._call("delete_stack")
        if status := self._wait():
            raise TenantryError(f"The stack {self.name} is {status}. {self._first_failure()}")

    def _call(self, operation: str, **arguments: Any) -> Reply:
        return self._api.call(operation, StackName=self.name, **arguments)

    def _wait(self) -> str | None:
        """Waits until no operation is running on the stack, and returns its status."""

        def is_idle(status: str | None) -> bool:
            return status is None or status in NEVER_CREATED or not status.endswith("_IN_PROGRESS")

        return poll(self._api.clock, self.status, is_idle, backoff=self.backoff)

    def _first_failure(self) -> str:
        """Describes the first failure of the last operation. Later ones follow from it."""
        cause = ""
        for event in self._api.items("describe_stack_events", "StackEvents", StackName=self.name):
            status, resource = event["ResourceStatus"], event["LogicalResourceId"]
            if status.endswith("_FAILED"):
                cause = f"{resource}: {event.get('ResourceStatusReason', status)}"
            if resource == self.name and status in ("CREATE_IN_PROGRESS", "UPDATE_IN_PROGRESS"):
                break
        return cause
