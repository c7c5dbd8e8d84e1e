"""Stands in for what others publish on AWS: public layers and public SSM parameters."""

import hashlib
import re
from typing import Any

from ministack.core.responses import get_account_id, get_region
from ministack.services import lambda_svc

from tenantry.emulator.server import Json, Original
from tenantry.emulator.server.stack_sets import host

IMAGE_PARAMETER = re.compile(r"/aws/service/(ami-[\w-]+/.+|.+/(image_id|ami-id))")
POWERTOOLS_PARAMETER = "/aws/service/powertools/"
POWERTOOLS_ACCOUNT = "017000801446"


def is_public_layer(arn: str) -> bool:
    """Returns whether a layer belongs to an account that the embedded AWS does not hold."""
    found = re.fullmatch(rf"arn:[\w-]+:lambda:{get_region()}:(\d{{12}}):layer:[\w-]+:\d+", arn)
    if not found or found[1] == get_account_id():
        return False
    members = (member.id for member in host.context.organization.members)
    publishers = (account for (account, _, _), _ in lambda_svc._layers.all_items())
    return found[1] not in {*members, *publishers}


def resolve_layer(original: Original, arn: str) -> Any:
    """Attaches a public layer as an empty one."""
    return ({"Content": {"CodeSize": 0}}, None) if is_public_layer(arn) else original(arn)


def public_parameter(original: Original, name: str) -> Json | None:
    known: Json | None = original(name)
    if known is None and IMAGE_PARAMETER.fullmatch(name):
        value = f"ami-{hashlib.sha256(name.encode()).hexdigest()[:17]}"
    elif name.startswith(POWERTOOLS_PARAMETER):
        value = f"arn:aws:lambda:{get_region()}:{POWERTOOLS_ACCOUNT}:layer:AWSLambdaPowertools:1"
    else:
        return known
    arn = f"arn:aws:ssm:{get_region()}::parameter{name}"
    return {
        "Name": name,
        "Type": "String",
        "Value": value,
        "Version": 1,
        "LastModifiedDate": 0,
        "ARN": arn,
    }
