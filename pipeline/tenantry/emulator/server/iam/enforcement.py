"""Checks each API call before its service sees it."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ministack import app
from ministack.core import iam_actions
from ministack.core.responses import get_account_id, get_region
from ministack.core.router import extract_access_key_id
from ministack.services import cloudformation, dynamodb

from tenantry.emulator.server import Original, storage
from tenantry.emulator.server.iam import authorizer, sessions
from tenantry.emulator.server.iam.policy import Access, Principal
from tenantry.emulator.server.stack_sets import host
from tenantry.model.names import Names

CALLER: ContextVar[Principal] = ContextVar("caller")

# Parameters that hand a role to a service.
PASSED_ROLES = ("RoleARN", "AdministrationRoleARN", "serviceRoleOverride", "roleArn")
ORGANIZATION_IDS = ("AccountId", "ChildId", "ParentId", "ResourceId", "OrganizationalUnitId")
TRANSACTION_ACTIONS = {
    "Put": "PutItem",
    "Update": "UpdateItem",
    "Delete": "DeleteItem",
    "Get": "GetItem",
    "ConditionCheck": "ConditionCheckItem",
}


@dataclass(frozen=True)
class HttpCall:
    service: str  # ministack's name for it
    method: str
    path: str
    headers: Mapping[str, str]
    body: bytes
    query: Mapping[str, list[str]]  # with the fields of a form
    account: str
    region: str

    @property
    def request(self) -> tuple[Any, ...]:
        """Returns the request as ministack's functions take it."""
        return (self.method, self.path, self.headers, self.body, self.query)

    @cached_property
    def action(self) -> str:
        # Only a policy that allows the whole service allows a call that we cannot name.
        return iam_actions.extract_iam_action(self.service, *self.request) or f"{self.service}:?"

    @cached_property
    def arguments(self) -> Mapping[str, Any]:
        if "amz-json" in self.headers.get("content-type", ""):
            with suppress(ValueError, TypeError):
                return dict(json.loads(self.body))
        return {name: values[0] for name, values in self.query.items()}

    @property
    def partition(self) -> str:
        return Names("", self.account, self.region).partition

    @property
    def resource(self) -> str:
        arn = iam_actions.extract_resource_arn(
            self.service, *self.request, self.region, self.account
        )
        return self.in_partition(arn)

    def in_partition(self, arn: str) -> str:
        return arn.replace("arn:aws:", f"arn:{self.partition}:", 1)

    def arn(self, resource: str) -> str:
        if resource.startswith("arn:"):
            return resource
        service = self.action.partition(":")[0]
        return f"arn:{self.partition}:{service}:{self.region}:{self.account}:{resource}"


async def dispatch_if_allowed(original: Original, *request: Any) -> Any:
    method, path, headers, body, query, request_id = request
    call = _call(method, path, headers, body, query)
    try:
        caller = sessions.principal_of(extract_access_key_id(headers, query) or "", call.account)
        CALLER.set(caller)
        storage.reader.set(None if caller.is_root else caller)
        _check(caller, call)
    except (authorizer.Denied, sessions.BadCredentials) as error:
        return _access_denied(call, request_id, str(error), getattr(error, "code", ""))
    if _expects_another_owner(call):
        return _access_denied(call, request_id, "Access Denied")
    response = await original(*request)
    if response[0] == 404 and not _may_see_not_found(caller, call):
        message = "Access Denied: the key is missing, and only s3:ListBucket may learn that"
        return _access_denied(call, request_id, message)
    return response


def foreign_bucket_allows(original: Callable[..., bool], *request: Any, **options: Any) -> bool:
    """Allows a caller who has passed our check, which knows more condition keys."""
    return CALLER.get(None) is not None or original(*request, **options)


def _call(method: str, path: str, headers: dict[str, str], body: bytes, query: Any) -> HttpCall:
    fields = app._routing_params(method, path, headers, body, query)
    service = app.detect_service(method, path, headers, fields)
    if service != "s3" and "content-encoding" in headers:
        body = app._decompress_request_body(body, dict(headers))
        fields = app._routing_params(method, path, headers, body, query)
    return HttpCall(service, method, path, headers, body, fields, get_account_id(), get_region())


def _check(caller: Principal, call: HttpCall) -> None:
    if not caller.is_root:
        for access in _accesses(call):
            authorizer.require(caller, access)
    elif call.service == "s3" or call.action == authorizer.ASSUME_ROLE:
        # Bucket and trust policies bind an administrator too, whose refusals alone are recorded.
        for access in _accesses(call):
            if _binds_administrator(access) and not authorizer.permits(caller, access):
                authorizer.require(caller, access)


def _binds_administrator(access: Access) -> bool:
    """Returns whether a policy can deny this. An owner can always change its bucket's policy."""
    return not access.action.endswith("BucketPolicy") and access.action != "s3:CreateBucket"


def _expects_another_owner(call: HttpCall) -> bool:
    expected = call.headers.get("x-amz-expected-bucket-owner")
    if call.service != "s3" or expected is None:
        return False
    return storage.owner_of(call.resource.split(":", 5)[-1].partition("/")[0]) not in (
        None,
        expected,
    )


def _may_see_not_found(caller: Principal, call: HttpCall) -> bool:
    if caller.is_root or call.service != "s3" or call.action != "s3:GetObject":
        return True
    return authorizer.permits(caller, Access("s3:ListBucket", call.resource.partition("/")[0]))


def _access_denied(call: HttpCall, request_id: str, message: str, code: str = "") -> Any:
    return iam_actions.access_denied_response(
        call.service,
        call.action,
        "",
        request_id,
        error_code=code or ("AccessDeniedException" if call.service in ("ssm", "logs") else ""),
        message=message,
        headers=call.headers,
    )


def _accesses(call: HttpCall) -> Iterator[Access]:
    """Yields the actions, resources and condition keys that AWS checks for a call."""
    if call.action == "sts:GetCallerIdentity":
        return
    if call.service in _BY_SERVICE:
        yield from _BY_SERVICE[call.service](call)
    else:
        yield Access(call.action, call.resource)
    for name in PASSED_ROLES:
        if role := call.arguments.get(name):
            service = f"{call.action.partition(':')[0]}.amazonaws.com"
            yield Access("iam:PassRole", role, {"iam:PassedToService": service})


def _sts(call: HttpCall) -> Iterator[Access]:
    keys = {f"sts:{name}": call.arguments.get(name) for name in ("ExternalId", "RoleSessionName")}
    yield Access(call.action, call.resource, keys)


def _s3(call: HttpCall) -> Iterator[Access]:
    keys = iam_actions.s3_service_context(call.action, call.query, call.path, call.headers)
    keys |= {f"s3:{name}": call.headers.get(name) for name in ("if-none-match", "if-match")}
    if call.action == "s3:PutObject":
        is_part = "uploads" in call.query or "partNumber" in call.query
        keys["s3:ObjectCreationOperation"] = str(not is_part).lower()
    yield Access(call.action, call.resource, keys)
    for action, arn in iam_actions.s3_additional_checks(*call.request):
        yield Access(action, call.in_partition(arn))


def _dynamodb(call: HttpCall) -> Iterator[Access]:
    def access(action: str, table: str, requests: list[Any], index: str | None = None) -> Access:
        leading = [key for request in requests for key in _leading_keys(table, request)]
        keys = iam_actions.dynamodb_service_context(call.body)
        name = table if table.startswith("arn:") else f"table/{table}"
        arn = call.arn(f"{name}/index/{index}" if index else name)
        return Access(action, arn, keys | {"dynamodb:LeadingKeys": leading or None})

    given = call.arguments
    if "TransactItems" in given:
        for kind, item in (pair for entry in given["TransactItems"] for pair in entry.items()):
            yield access(f"dynamodb:{TRANSACTION_ACTIONS[kind]}", item["TableName"], [item])
    elif "RequestItems" in given:
        for table, batch in given["RequestItems"].items():
            if isinstance(batch, dict):
                yield access(call.action, table, [{"Key": key} for key in batch["Keys"]])
            else:
                yield access(call.action, table, [r for entry in batch for r in entry.values()])
    elif "TableName" in given:
        yield access(call.action, given["TableName"], [given], given.get("IndexName"))
    else:
        yield Access(call.action, given.get("ResourceArn", "*"))


def _leading_keys(table: str, request: Mapping[str, Any]) -> list[str]:
    schema = dynamodb._tables.get(table.rpartition("/")[2], {}).get("KeySchema", ())
    name = next((key["AttributeName"] for key in schema if key["KeyType"] == "HASH"), None)
    value = (request.get("Key") or request.get("Item") or {}).get(name)
    aliases = request.get("ExpressionAttributeNames", {})
    for left, right in re.findall(
        r"(#?\w+)\s*=\s*(:\w+)", request.get("KeyConditionExpression", "")
    ):
        if aliases.get(left, left) == name:
            value = request["ExpressionAttributeValues"][right]
    return list((value or {}).values())


def _cloudformation(call: HttpCall) -> Iterator[Access]:
    given = call.arguments
    if call.action == "cloudformation:CreateStackRefactor":
        defined = (v for k, v in given.items() if re.fullmatch(r"StackDefinitions.*StackName", k))
        for each in defined:
            yield Access(call.action, each if ":" in each else call.arn(f"stack/{each}/*"))
        return
    keys = {
        "cloudformation:ChangeSetName": given.get("ChangeSetName"),
        "cloudformation:RoleArn": given.get("RoleARN"),
        "cloudformation:TemplateUrl": given.get("TemplateURL"),
    }
    change_set = cloudformation._change_sets.get(given.get("ChangeSetName"), {})
    stack = change_set.get("StackId") or given.get("StackName")
    if name := given.get("StackSetName"):
        # A new set has no ARN yet, so AWS takes only "*" for its creation.
        new = call.action == "cloudformation:CreateStackSet"
        resource = "*" if new else call.arn(f"stackset/{name.partition(':')[0]}:*")
    elif stack:
        resource = stack if stack.startswith("arn:") else call.arn(f"stack/{stack}/*")
    else:
        resource = "*"
    yield Access(call.action, resource, keys)
    url = given.get("TemplateURL")
    if url and url not in storage.held_templates:  # it is read with the caller's rights
        yield Access("s3:GetObject", f"arn:{call.partition}:s3:::{storage.object_path(url)}")


def _cloudwatch(call: HttpCall) -> Iterator[Access]:
    given = call.arguments
    if call.action in ("cloudwatch:DescribeAlarms", "cloudwatch:DescribeAlarmHistory"):
        for name in given.get("AlarmNames") or [given.get("AlarmName", "*")]:
            yield Access(call.action, call.arn(f"alarm:{name}"))
    else:
        alarm = call.arn(f"alarm:{given['AlarmName']}") if "AlarmName" in given else "*"
        yield Access(call.action, alarm, {"cloudwatch:namespace": given.get("Namespace")})


def _logs(call: HttpCall) -> Iterator[Access]:
    group, stream = (call.arguments.get(name, "") for name in ("logGroupName", "logStreamName"))
    yield Access(call.action, call.arn(f"log-group:{group}:log-stream:{stream}"))


def _codebuild(call: HttpCall) -> Iterator[Access]:
    given = call.arguments
    named = given.get("ids") or given.get("names") or [given.get("projectName") or given.get("id")]
    for name in named:
        project = name and name.rpartition("/")[2].partition(":")[0]
        yield Access(call.action, call.arn(f"project/{project}") if project else "*")


def _codepipeline(call: HttpCall) -> Iterator[Access]:
    parts = [call.arguments.get(key) for key in ("name", "pipelineName", "stageName", "actionName")]
    path = "/".join(filter(None, parts))
    yield Access(call.action, call.arn(path) if path else "*")


def _events(call: HttpCall) -> Iterator[Access]:
    if call.action != "events:PutEvents":
        yield Access(call.action, call.resource)
    for entry in call.arguments.get("Entries", ()):
        bus = entry.get("EventBusName", "default")
        arn = call.arn(bus if bus.startswith("arn:") else f"event-bus/{bus}")
        yield Access(call.action, arn, {"events:source": [entry.get("Source")]})


def _scheduler(call: HttpCall) -> Iterator[Access]:
    _, kind, name = [*call.path.split("/"), "", ""][:3]
    verb = {"POST": "Create", "PUT": "Update", "DELETE": "Delete", "GET": "Get"}.get(call.method)
    if kind != "schedules" or not name:
        yield Access(call.action, call.resource)
        return
    given = json.loads(call.body or b"{}")
    group = given.get("GroupName") or call.arguments.get("groupName", "default")
    arn = f"arn:{call.partition}:scheduler:{call.region}:{call.account}:schedule/{group}/{name}"
    yield Access(f"scheduler:{verb}Schedule", arn)
    if role := given.get("Target", {}).get("RoleArn"):
        yield Access("iam:PassRole", role, {"iam:PassedToService": "scheduler.amazonaws.com"})


def _organizations(call: HttpCall) -> Iterator[Access]:
    organization, given = host.context.organization, call.arguments
    prefix = f"arn:{call.partition}:organizations::{organization.management}"
    keys = {f"aws:RequestTag/{tag['Key']}": tag["Value"] for tag in given.get("Tags", ())}
    named = [value for name, value in given.items() if name.endswith(ORGANIZATION_IDS)]
    for name in named:
        kind = {"r": "root", "ou": "ou"}.get(name.partition("-")[0], "account")
        yield Access(call.action, f"{prefix}:{kind}/{organization.id}/{name}", keys)
    if not named:
        yield Access(call.action, "*", keys)


_BY_SERVICE: dict[str, Callable[[HttpCall], Iterator[Access]]] = {
    "sts": _sts,
    "s3": _s3,
    "dynamodb": _dynamodb,
    "cloudformation": _cloudformation,
    "monitoring": _cloudwatch,
    "logs": _logs,
    "codebuild": _codebuild,
    "codepipeline": _codepipeline,
    "events": _events,
    "scheduler": _scheduler,
    "organizations": _organizations,
}
