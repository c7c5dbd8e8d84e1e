"""Makes up plausible values for the attributes that a schema names and ministack lacks."""

import hashlib
import re
import uuid
from typing import Any

from ministack.core.responses import get_account_id, get_region

from tenantry.emulator.server import Json, Original
from tenantry.emulator.server.stacks import schemas
from tenantry.model.release import NESTED_STACK

# AWS fails a reference to one of these unless the resource has the property.
NEEDS_PROPERTY = {
    "StreamArn": "StreamSpecification",
    "MasterUserSecret.SecretArn": "ManageMasterUserPassword",
}
# Templates take ARNs apart. These do not end in the usual `type/name`.
ARN_RESOURCES = {
    "AWS::Batch::JobDefinition": "job-definition/{name}:1",
    "AWS::Events::ApiDestination": "api-destination/{name}/{id}",
    "AWS::Events::Connection": "connection/{name}/{id}",
    "AWS::MSK::Cluster": "cluster/{name}/{id}",
    "AWS::MSK::ServerlessCluster": "cluster/{name}/{id}",
    "AWS::RDS::DBProxy": "db-proxy:{name}",
    "AWS::StepFunctions::Activity": "activity:{name}",
}
MEMBERS = range(3)  # of a list, which often has one for each availability zone


class Attributes(dict[str, Any]):
    """A resource's attributes, with a placeholder for each other one that its type has."""

    def __init__(self, resource: Json) -> None:
        super().__init__(resource["Attributes"])
        self._resource = resource

    def __contains__(self, name: object) -> bool:
        if super().__contains__(name):
            return True
        kind, needed = self._resource["ResourceType"], NEEDS_PROPERTY.get(str(name))
        if kind == NESTED_STACK or not schemas.schema(kind):
            return False
        exists = needed is None or needed in self._resource["Properties"]
        return exists and schemas.has_attribute(kind, str(name))

    def __missing__(self, name: str) -> Any:
        kind, physical_id = self._resource["ResourceType"], self._resource["PhysicalResourceId"]
        given = schemas.value_at(self._resource["Properties"], name.split("."))
        return placeholder(kind, name, physical_id) if given is None else given


def placeholder(kind: str, name: str, physical_id: str) -> Any:
    """Returns a value of the attribute's shape, which is the same for as long as the id is."""
    own = re.split("[|/:]", physical_id)[-1]
    digest = hashlib.sha256(own.encode()).hexdigest()
    host = f"{digest[:12]}.{get_region()}.invalid"  # it can lead nowhere
    definition = schemas.definition(kind, name)
    if choices := definition.get("enum"):
        return choices[0]
    if definition.get("type") in ("integer", "number") or name.endswith(("Port", "Version")):
        return "443" if name.endswith("Port") else "1"
    if definition.get("type") == "boolean":
        return "false"
    by_name = {
        "Arn|ARN": _arn(kind, own, digest),
        "(Url|URL|Uri|URI)s?$": f"https://{host}",
        "Ip(v4)?(Address)?(es|s)?$": "192.0.2.1",
        "Dns|DNS|Domain(Name)?$|Endpoints?$|Address$|Host": host,
        "(Time|Date|At|Timestamp)$": "2020-01-01T00:00:00Z",
        "": own,
    }
    value = next(value for pattern, value in by_name.items() if re.search(pattern, name))
    return [value] * len(MEMBERS) if definition.get("type") == "array" else value


def _arn(kind: str, name: str, digest: str) -> str:
    _, service, noun = kind.split("::")
    # The service's name in ARNs is that of its actions, such as kafka for MSK.
    actions = schemas.schema(kind).get("handlers", {}).get("delete", {}).get("permissions", ())
    service = next((a.partition(":")[0] for a in actions if a.endswith(noun)), service).lower()
    usual = re.sub("(?<=[a-z])(?=[A-Z])", "-", noun).lower() + "/{name}"
    resource = ARN_RESOURCES.get(kind, usual).format(name=name, id=uuid.UUID(digest[:32]))
    return f"arn:aws:{service}:{get_region()}:{get_account_id()}:{resource}"


def vpc_endpoint_attributes(original: Original, endpoint: Json) -> Json:
    """Fills in the lists of an interface endpoint, which templates select from."""
    attributes: Json = original(endpoint)
    if endpoint["VpcEndpointType"] == "Interface":
        own = endpoint["VpcEndpointId"].removeprefix("vpce-")
        attributes["DnsEntries"] = [f"Z{own.upper()}:vpce-{own}-{n}.invalid" for n in MEMBERS]
        attributes["NetworkInterfaceIds"] = [f"eni-{own[:-1]}{n}" for n in MEMBERS]
    return attributes
