"""Lists changes to policies, ingress rules and open endpoints, and says if they widen access."""

import ipaddress
import json
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product

from tenantry.model import formats
from tenantry.model.preview import AccessChange, Action
from tenantry.preview.compare import Delta
from tenantry.preview.evaluation.values import Call, Fields, Resource, Text, Value, at, listed
from tenantry.preview.formatting import ValueFormatter, format_value, qualify_logical_ids
from tenantry.preview.rules.exposure import concerns, is_routine

ATTACHMENTS = {
    "Roles": "role",
    "RoleName": "role",
    "Users": "user",
    "UserName": "user",
    "Groups": "group",
    "GroupName": "group",
    "Queues": "queue",
    "Topics": "topic",
    "Bucket": "bucket",
    "SecretId": "secret",
    "ResourceArn": "resource",
}
MEMBERSHIPS = ("AWS::IAM::User", "AWS::IAM::UserToGroupAddition", "AWS::IAM::InstanceProfile")
PERMISSIONS = ("AWS::Lambda::Permission", "AWS::Lambda::LayerVersionPermission")
PERMISSION_CONDITIONS = (
    "SourceArn",
    "SourceAccount",
    "PrincipalOrgID",
    "OrganizationId",
    "FunctionUrlAuthType",
    "EventSourceToken",
    "InvokedViaFunctionUrl",
)
EXECUTION_ROLES = ("Role", "RoleArn", "RoleARN", "TaskRoleArn", "ExecutionRoleArn")
PUBLIC_ACCESS_BLOCKS = (
    "BlockPublicAcls",
    "BlockPublicPolicy",
    "IgnorePublicAcls",
    "RestrictPublicBuckets",
)
PUBLIC_SETTINGS = (
    ("AWS::Lambda::Url", "AuthType", "NONE"),
    ("AWS::ApiGateway::Method", "AuthorizationType", "NONE"),
    ("AWS::ApiGatewayV2::Route", "AuthorizationType", "NONE"),
    ("AWS::S3::Bucket", "AccessControl", "PublicRead"),
    ("AWS::S3::Bucket", "AccessControl", "PublicReadWrite"),
    ("AWS::S3::Bucket", "AccessControl", "AuthenticatedRead"),
)

INGRESS_SOURCES = (
    "CidrIp",
    "CidrIpv6",
    "SourcePrefixListId",
    "SourceSecurityGroupId",
    "SourceSecurityGroupName",
)
PROTOCOLS = {"-1": "*", "1": "icmp", "6": "tcp", "17": "udp"}
PORT_BITS = 16
APIS = ("AWS::ApiGateway::RestApi", "AWS::ApiGatewayV2::Api")
# Without OPTIONS, which browsers send with no credentials.
METHODS = ("get", "put", "post", "delete", "head", "patch", "x-amazon-apigateway-any-method")
INGRESS = "ingress"
ROLE = "AWS::IAM::Role"

# A label or property name, with a policy statement, an ingress rule, or one Allows or Limits value.
Grant = tuple[str, Fields]
Grants = tuple[tuple[Grant, ...], tuple[Grant, ...]]  # before and after


def grants_of(delta: Delta) -> Grants:
    """Returns what the resource grants before and after, or nothing if that stays the same."""
    modified = delta.action is Action.MODIFY
    if modified and delta.old is delta.new:  # only what it refers to is renewed
        return (), ()
    old = tuple(_grants(delta.old, modified)) if delta.old else ()
    new = tuple(_grants(delta.new, modified)) if delta.new else ()
    return ((), ()) if set(old) == set(new) else (old, new)


def _grants(resource: Resource, modified: bool) -> Iterator[Grant]:
    properties = resource.get()
    if not isinstance(properties, Fields):
        return
    statements = [(key, s) for key, value in properties.items() for s in _statements(value)]
    yield from statements
    if resource.type in PERMISSIONS:
        yield "", _permission(properties)
    if (statements and resource.type.endswith("Policy")) or resource.type in MEMBERSHIPS:
        effects = {"Limits" if s.get("Effect") == "Deny" else "Allows" for _, s in statements}
        for effect, (key, noun) in product(sorted(effects or ["Allows"]), ATTACHMENTS.items()):
            yield from _simple_grants(effect, f"Applies to {noun}", properties.get(key))
    yield from _simple_grants("Allows", "Managed policy", properties.get("ManagedPolicyArns"))
    yield from _simple_grants(
        "Limits", "Permissions boundary", properties.get("PermissionsBoundary")
    )
    for kind, key, value in PUBLIC_SETTINGS:
        if (resource.type, properties.get(key)) == (kind, value):
            yield from _simple_grants("Allows", f"Open to anyone: {key}", value)
    yield from _simple_grants("Allows", "Open to anyone:", tuple(_open_routes(resource)))
    yield from ((INGRESS, rule) for rule in _ingress_rules(resource))
    for key in PUBLIC_ACCESS_BLOCKS:
        if at(properties, "PublicAccessBlockConfiguration", key) == "true":
            yield from _simple_grants("Limits", "Public access block", key)
    if modified:  # a new function's role is listed by itself
        for key in EXECUTION_ROLES:
            yield from _simple_grants("Allows", "Runs as", properties.get(key))


def _simple_grants(effect: str, label: str, values: Value) -> Iterator[Grant]:
    for value in listed(values):
        yield label, Fields({effect: value})


def _statements(value: Value) -> Iterator[Fields]:
    """Finds policy documents by their shape, so that it works for any resource type."""
    match value:
        case Fields() if "Statement" in value:
            for statement in listed(value["Statement"]):
                yield from _statement(statement)
        case Fields() if {"Effect", "Principal"} <= value.keys():
            yield from _statement(value)
        case Fields() | tuple():
            for item in value.values() if isinstance(value, Fields) else value:
                yield from _statements(item)
        case Call("Fn::If", (_, *branches)):
            yield from _statements(tuple(branches))
        case str() if '"Statement"' in value:
            try:
                yield from _statements(_frozen(json.loads(value)))
            except ValueError:
                yield Fields(Allows=value)
        case Text(parts) if any(isinstance(part, str) and '"Statement"' in part for part in parts):
            yield Fields(Allows=value)


def _statement(statement: Value) -> Iterator[Fields]:
    if not isinstance(statement, Fields):  # only the deployment knows it
        yield Fields(Allows=statement)
    elif "Effect" in statement:
        yield Fields({key: value for key, value in statement.items() if key != "Sid"})


def _frozen(value: object) -> Value:
    if isinstance(value, dict):
        return Fields({key: _frozen(item) for key, item in value.items()})
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return value if isinstance(value, str) else json.dumps(value)


def _permission(properties: Fields) -> Fields:
    limits = Fields({key: properties[key] for key in PERMISSION_CONDITIONS if key in properties})
    return Fields(
        Effect="Allow",
        Action=properties.get("Action"),
        Principal=properties.get("Principal"),
        Resource=properties.get("FunctionName") or properties.get("LayerVersionArn"),
        Condition=Fields({"": limits}),
    )


def access_change(
    name: str,
    kind: str,
    grants: Grants,
    action: Action,
    onboarding: bool,
    formatter: ValueFormatter,
) -> AccessChange | None:
    before, after = formatter.fill_shared(qualify_logical_ids(grants))
    old, new = ({_Rule.of(*grant) for grant in side} for side in (before, after))
    if old == new:
        return None
    whole_role = kind == ROLE and action is not Action.MODIFY
    accounts = {instance.key.account for instance in formatter.instances}
    notable = [
        (label, grant)
        for label, grant in {*before} ^ {*after}
        if not is_routine(label, grant, whole_role) or concerns(label, grant, accounts)
    ]
    granted = ((grant, _Rule.of(*grant)) for grant in notable if grant in after)
    more = [grant for grant, rule in granted if rule.allows and not rule.within(old)]
    found = sorted({each for label, grant in more for each in concerns(label, grant, accounts)})
    # What a removed role or bucket was denied goes with it; a removed policy frees its holder.
    binding = action is not Action.REMOVE or kind.endswith("Policy")
    denies_less = binding and any(not rule.allows and not rule.within(new) for rule in old - new)
    return AccessChange(
        resource=name,
        type=kind,
        added=_only_in(after, before),
        removed=_only_in(before, after),
        widens=bool(found) if onboarding else bool(more) or denies_less,
        tenants=len(formatter.tenants),
        onboarding=onboarding,
        routine=not notable,
        concerns=tuple(found),
    )


def _only_in(grants: tuple[Grant, ...], others: tuple[Grant, ...]) -> tuple[str, ...]:
    """Describes the grants that the others lack. If only one list differs, it gives what is new."""
    known = {_Rule.of(*other) for other in others}
    texts = set()
    for scope, statement in grants:
        if (rule := _Rule.of(scope, statement)) in known:
            continue
        for key in ("Action", "Resource"):
            rest = scope, statement | {key: None}
            alike = [other for label, other in others if (label, other | {key: None}) == rest]
            if alike and key in statement:
                had = {item for other in alike for item in listed(other.get(key))}
                if items := set(listed(statement[key])) - had:
                    texts.add(_sentence(Fields(statement | {key: tuple(items)})))
                break
        else:
            texts.add(rule.text)
    return tuple(sorted(texts))


@dataclass(frozen=True)
class _Rule:
    text: str
    allows: bool
    scope: str
    cases: frozenset[tuple[str, ...]]  # each an action, a resource and a principal, as patterns
    limits: frozenset[Value]  # conditions and exceptions: the more, the narrower

    @staticmethod
    def of(scope: str, statement: Fields) -> "_Rule":
        if scope == INGRESS:
            target = frozenset([statement["group"]])
            return _Rule(
                _ingress_sentence(statement), True, scope, _ingress_cases(statement), target
            )
        if "Effect" not in statement:
            [(effect, value)] = statement.items()
            text, limits = f"{scope} {format_value(value)}", frozenset([value])
            return _Rule(text, effect == "Allows", scope, frozenset([()]), limits)
        actions = [_pattern(action).lower() for action in listed(statement.get("Action", "*"))]
        resources = map(_pattern, listed(statement.get("Resource", "*")))
        principals = map(_pattern, _principals(statement.get("Principal", "*")))
        exceptions = [
            (key, item)
            for key in ("NotAction", "NotResource", "NotPrincipal")
            for item in _principals(statement.get(key))
        ]
        return _Rule(
            _sentence(statement),
            statement["Effect"] != "Deny",
            scope,
            frozenset(product(actions, resources, principals)),
            frozenset((*exceptions, *_conditions(statement))),
        )

    def within(self, rules: set["_Rule"]) -> bool:
        wider = [
            case
            for rule in rules
            if (rule.allows, rule.scope) == (self.allows, self.scope) and rule.limits <= self.limits
            for case in rule.cases
        ]
        return all(
            case in wider or any(all(map(_covers, other, case)) for other in wider)
            for case in self.cases
        )


def _covers(pattern: str, narrower: str) -> bool:
    literal = "[?" if "*" in narrower else "["
    return fnmatchcase(narrower, "".join(f"[{c}]" if c in literal else c for c in pattern))


def _pattern(value: Value) -> str:
    parts = value.parts if isinstance(value, Text) else (value,)
    return "".join(p if isinstance(p, str) else f"<{formats.digest(repr(p))}>" for p in parts)


def _principals(value: Value) -> tuple[Value, ...]:
    if isinstance(value, Fields):
        return tuple(principal for kind in sorted(value) for principal in listed(value[kind]))
    return listed(value)


def _conditions(statement: Fields) -> list[tuple[str, frozenset[Value]]]:
    block = statement.get("Condition", Fields())
    if not isinstance(block, Fields) or not all(isinstance(v, Fields) for v in block.values()):
        return [("", frozenset([block]))]
    return [
        (f"{key} {operator or 'is'}", frozenset(listed(values)))
        for operator, tests in sorted(block.items())
        for key, values in sorted(tests.items())
    ]


def _sentence(statement: Fields) -> str:
    def joined(values: Value) -> str:
        return ", ".join(sorted(map(format_value, values)))

    words = [format_value(statement["Effect"])]
    for key, lead in (
        ("Action", ""),
        ("NotAction", "everything except "),
        ("Resource", "on "),
        ("NotResource", "on everything except "),
        ("Principal", "for "),
        ("NotPrincipal", "for everyone except "),
    ):
        if key in statement:
            words.append(lead + joined(_principals(statement[key])))
    tests = [f"{test} {joined(values)}".strip() for test, values in _conditions(statement)]
    return " ".join([*words, "if " + " and ".join(tests)] if tests else words)


def _open_routes(resource: Resource) -> Iterator[str]:
    """Yields the operations of an OpenAPI body, as SAM writes one, that need no authorization."""
    paths = resource.get("Body", "paths") if resource.type in APIS else None
    for path, method in product(paths if isinstance(paths, Fields) else (), METHODS):
        operation = at(paths, path, method)
        if isinstance(operation, Fields) and not _needs_iam(operation):
            requirements = listed(operation.get("security", resource.get("Body", "security")))
            if not requirements or any(
                requirement in ({}, {"NONE": ()}) for requirement in requirements
            ):
                yield f"{'ANY' if '-' in method else method.upper()} {path}"


def _needs_iam(operation: Fields) -> bool:
    return str(at(operation, "x-amazon-apigateway-auth", "type")).upper() == "AWS_IAM"


def _ingress_rules(resource: Resource) -> Iterator[Fields]:
    rules = {
        "AWS::EC2::SecurityGroup": listed(resource.get("SecurityGroupIngress")),
        "AWS::EC2::SecurityGroupIngress": (resource.get(),),
    }
    for rule in rules.get(resource.type, ()):
        yield Fields(
            protocol=at(rule, "IpProtocol"),
            ports=(at(rule, "FromPort"), at(rule, "ToPort")),
            source=next(filter(None, (at(rule, key) for key in INGRESS_SOURCES)), rule),
            group=at(rule, "GroupId") or at(rule, "GroupName"),
        )


def _ingress_sentence(rule: Fields) -> str:
    ports = "-".join(
        dict.fromkeys(format_value(port) for port in rule["ports"] if port is not None)
    )
    protocol = _protocol(rule)
    traffic = "all traffic" if protocol == "*" else f"{protocol} {ports}".strip()
    target = f" to {format_value(rule['group'])}" if rule["group"] else ""
    return f"Allow {traffic} from {format_value(rule['source'])}{target}"


def _ingress_cases(rule: Fields) -> frozenset[tuple[str, ...]]:
    """Turns port and address ranges into patterns of leading bits, to compare as policies do."""
    protocol = _protocol(rule)
    ports = ["*"] if protocol == "*" else _port_patterns(*rule["ports"])
    return frozenset(product([protocol], ports, [_address_pattern(rule["source"])]))


def _protocol(rule: Fields) -> str:
    written = format_value(rule["protocol"]).lower()
    return PROTOCOLS.get(written, written)


def _port_patterns(first: Value, last: Value) -> list[str]:
    try:
        blocks = ipaddress.summarize_address_range(
            ipaddress.IPv4Address(int(first) << PORT_BITS),
            ipaddress.IPv4Address(((int(last) + 1) << PORT_BITS) - 1),
        )
        return [_leading_bits(block) for block in blocks]
    except (TypeError, ValueError):  # not known, or ICMP's type and code
        return [repr((first, last))]


def _address_pattern(source: Value) -> str:
    try:
        network = ipaddress.ip_network(source if isinstance(source, str) else "", strict=False)
    except ValueError:
        return f"4:{source!r}"  # only 0.0.0.0/0 is sure to cover it
    return f"{network.version}:{_leading_bits(network)}"


def _leading_bits(network: ipaddress.IPv4Network | ipaddress.IPv6Network) -> str:
    return f"{int(network.network_address):0{network.max_prefixlen}b}"[: network.prefixlen] + "*"
