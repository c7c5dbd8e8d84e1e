import pytest
from tenantry.preview.predict import predict

from tests.preview.support import TAKES_NAME, function, release, transition

READ = "{Effect: Allow, Action: s3:GetObject, Resource: 'arn:aws:s3:::a/*'}"
DENY = "{Effect: Deny, Action: 's3:*', Resource: '*', Principal: '*'}"
OWN_ORG = "Condition: {StringEquals: {aws:PrincipalOrgID: o-1}}"


def access(before, after):
    old, new = (
        release({"orders": f"Resources: {{Keep: {{Type: AWS::SNS::Topic}}, {body}}}"})
        for body in (before and f"It: {before}", after and f"It: {after}")
    )
    return predict([transition(1, old, new), transition(2, old, new)], ()).access


def role(*statements, more=""):
    policy = f"[{{PolicyName: p, PolicyDocument: {{Statement: [{', '.join(statements)}]}}}}]"
    return f"{{Type: AWS::IAM::Role, Properties: {{{more}Policies: {policy}}}}}"


def attached(kind, holder, *statements):
    document = f"{{Statement: [{', '.join(statements)}]}}"
    return f"{{Type: '{kind}', Properties: {{{holder}, PolicyDocument: {document}}}}}"


def permission(more):
    fixed = "Action: lambda:InvokeFunction, FunctionName: f, Principal: s3.amazonaws.com"
    return f"{{Type: AWS::Lambda::Permission, Properties: {{{fixed}, {more}}}}}"


def group(ports="FromPort: 443, ToPort: 443", source="CidrIp: 10.1.0.0/16", protocol="tcp"):
    rule = f"{{IpProtocol: {protocol}, {source}, {ports}}}"
    return f"{{Type: AWS::EC2::SecurityGroup, Properties: {{SecurityGroupIngress: [{rule}]}}}}"


def api(operation, default=""):
    body = f"{{{default}paths: {{/orders: {{get: {{{operation}}}, options: {{}}}}}}}}"
    return f"{{Type: AWS::ApiGateway::RestApi, Properties: {{Body: {body}}}}}"


def test_only_the_actions_that_differ_are_listed():
    [change] = access(role(READ), role(READ.replace("s3:GetObject", "[s3:GetObject, s3:Put*]")))
    assert (change.added, change.removed) == (("Allow s3:Put* on arn:aws:s3:::a/*",), ())


def test_ingress_and_open_routes_read_as_sentences():
    assert access("", group())[0].added == ("Allow tcp 443 from 10.1.0.0/16",)
    assert access("", api(""))[0].added == ("Open to anyone: GET /orders",)


def test_tables_of_one_name_in_two_services_are_told_apart():
    owner = "Resources: {Table: {Type: AWS::DynamoDB::Table}}\nOutputs: {N: {Value: !Ref Table}}"
    reads = role("{Effect: Allow, Action: get, Resource: !Ref Name}")
    services = {"a": owner, "b": owner, "c": f"{TAKES_NAME}Resources: {{It: {reads}}}"}
    old, new = (
        release(services, wiring={"c": {"Parameters": {"Name": {"Fn::GetAtt": [of, "Outputs.N"]}}}})
        for of in "AB"
    )
    preview = predict([transition(1, old, new)], ())
    assert preview.access[0].added == ("Allow get on ${B/Table}",)
    [found] = preview.groups[0].changes[0].properties
    assert (found.before, found.after) == ("${A/Table}", "${B/Table}")


def test_a_widened_policy_reads_as_statements():
    [change] = access(role(READ), role(READ.replace("s3:GetObject", "'s3:*'")))
    assert (change.resource, change.widens, change.tenants) == ("orders.It", True, 2)
    assert change.added == ("Allow s3:* on arn:aws:s3:::a/*",)
    assert change.removed == ("Allow s3:GetObject on arn:aws:s3:::a/*",)


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (role(READ), role(READ.replace("a/*", "*"))),
        (role(READ), role(READ.replace("s3:GetObject", "[S3:Get*, s3:PutObject]"))),
        (role(READ.replace("}", f", {OWN_ORG}}}")), role(READ)),
        (role(READ, DENY), role(READ)),
        (role(READ, DENY), role(READ, DENY.replace("s3:*", "s3:Put*"))),
        (role(READ.replace("Action: s3:GetObject", "NotAction: [a:b, c:d]")),
         role(READ.replace("Action: s3:GetObject", "NotAction: a:b"))),
        (role(READ), role(READ, more="ManagedPolicyArns: [admin], ")),
        (role(READ, more="PermissionsBoundary: fence, "), role(READ)),
        ("", role(READ, DENY)),
        (attached("AWS::S3::BucketPolicy", "Bucket: b", DENY), ""),
        (attached("AWS::IAM::Policy", "Roles: [a]", READ),
         attached("AWS::IAM::Policy", "Roles: [a, b]", READ)),
        (attached("AWS::SQS::QueuePolicy", "Queues: [q]", READ[:-1] + ", Principal: {AWS: 1}}"),
         attached("AWS::SQS::QueuePolicy", "Queues: [q]", READ.replace("}", ", Principal: '*'}"))),
        (permission("SourceArn: a"), permission("")),
        (group(), group(source="CidrIp: 10.0.0.0/8")),
        (group(), group("FromPort: 400, ToPort: 443")),
        (group(), group("", protocol="-1")),
        (group(source="SourceSecurityGroupId: sg-1"), group(source="CidrIp: 0.0.0.0/0")),
        ("", "{Type: AWS::EC2::SecurityGroupIngress, Properties: {GroupId: a, CidrIpv6: '::/0'}}"),
        (api("security: [{Pool: []}]"), api("")),
        (api("x-amazon-apigateway-auth: {type: AWS_IAM}"), api("")),
        (api("", "security: [{Pool: []}], "), api("security: [{NONE: []}]")),
        ("{Type: AWS::Lambda::Url, Properties: {AuthType: AWS_IAM}}",
         "{Type: AWS::Lambda::Url, Properties: {AuthType: NONE}}"),
        ("{Type: AWS::S3::Bucket, Properties: "
         "{PublicAccessBlockConfiguration: {BlockPublicAcls: true}}}",
         "{Type: AWS::S3::Bucket}"),
        ("{Type: AWS::Logs::ResourcePolicy}",
         """{Type: AWS::Logs::ResourcePolicy, Properties:
             {PolicyDocument: '{"Statement": [{"Effect": "Allow", "Action": "logs:*"}]}'}}"""),
    ],
)  # fmt: skip
def test_only_one_direction_widens(narrow, wide):
    assert [change.widens for change in access(narrow, wide)] == [True]
    assert [change.widens for change in access(wide, narrow)] == [False]


def test_reordering_and_renaming_statements_changes_no_access():
    assert access(role(READ, DENY), role(DENY, READ.replace("{", "{Sid: Read, "))) == ()


def test_a_function_that_gets_another_role_is_listed():
    [change] = access(function(), function().replace("role/any", "role/admin"))
    assert change.added == ("Runs as arn:aws:iam::000000000000:role/admin",)


def trusting(principal, more=""):
    statement = f"{{Effect: Allow, Action: sts:AssumeRole, Principal: {principal}{more}}}"
    document = f"AssumeRolePolicyDocument: {{Statement: [{statement}]}}"
    return f"{{Type: AWS::IAM::Role, Properties: {{{document}}}}}"


ADMIN, OUTSIDE = ("administrator rights",), ("open beyond the account",)
FROM = ", Condition: {{ArnLike: {{aws:SourceArn: {}}}}}".format


@pytest.mark.parametrize(
    ("resource", "concerns"),
    [
        (trusting("{AWS: 'arn:aws:iam::999999999999:root'}"), OUTSIDE),
        (trusting("{AWS: !Sub 'arn:aws:iam::${AWS::AccountId}:root'}"), ()),
        (trusting("{AWS: !Ref 'AWS::AccountId'}"), ()),
        (trusting("{AWS: '{{resolve:ssm:/partner}}'}"), OUTSIDE),
        (trusting("{Federated: accounts.google.com}"), OUTSIDE),
        (trusting("{Service: lambda.amazonaws.com}"), ()),
        (trusting("'*'"), OUTSIDE),
        (trusting("'*'", FROM("!Ref Keep")), ()),
        (trusting("{Service: sns.amazonaws.com}", FROM("'arn:aws:sns:x:999999999999:t'")), OUTSIDE),
        (permission("SourceArn: 'arn:aws:s3:::uploads'"), ()),
        (permission("SourceAccount: '999999999999'"), OUTSIDE),
        (role(READ), ()),
        (role(READ.replace("s3:GetObject", "'*'")), ADMIN),
        (role(READ.replace("s3:GetObject", "'iam:Put*'")), ADMIN),
        (role(READ.replace("Action: s3:GetObject", "NotAction: 's3:*'")), ADMIN),
        (group(), ()),
        (group(source="CidrIp: 0.0.0.0/0"), OUTSIDE),
        (api(""), OUTSIDE),
    ],
)
@pytest.mark.parametrize("tenants", [1, 2])
def test_a_new_stack_widens_access_only_where_there_is_a_concern(resource, concerns, tenants):
    new = release({"orders": f"Resources: {{Keep: {{Type: AWS::SNS::Topic}}, It: {resource}}}"})
    [change] = predict([transition(n, None, new) for n in range(tenants)], ()).access
    assert (change.concerns, change.widens) == (concerns, bool(concerns))


def test_a_service_that_may_now_assume_an_old_role_widens_access():
    one, two = "{Service: a.amazonaws.com}", "{Service: [a.amazonaws.com, b.amazonaws.com]}"
    assert [change.widens for change in access("", trusting(one))] == [False]
    assert [change.widens for change in access(trusting(one), trusting(two))] == [True]


def test_only_the_resources_that_differ_are_listed():
    [change] = access(
        role(READ), role(READ.replace("'arn:aws:s3:::a/*'", "['arn:aws:s3:::a/*', b]"))
    )
    assert (change.added, change.removed) == (("Allow s3:GetObject on b",), ())
