"""Who may read what when a fleet promotes from one in another account, or in its own."""

import json
from dataclasses import replace

import pytest
from tenantry.config.fleet import load_fleet
from tenantry.emulator.server.iam.policy import Access, Decision, Principal, ResourcePolicy, decide
from tenantry.infra.permissions import Permissions, document
from tenantry.infra.spec import PipelineSpec
from tenantry.installation.access import access_template
from tenantry.installation.storage import storage_template
from tenantry.installation.synthesis import synthesize
from tenantry.model.names import Names, TenantRole
from tenantry.model.settings import Promotion

from tests.infra.conftest import CHECKED_APP
from tests.infra.fleets import FLEET, NAMES, properties
from tests.infra.test_permissions import ANYTHING, holders, partition, who_may
from tests.support import write

# The fleet is in the middle of a chain, so that one template has both sides.
DEV = Names("dev", "222222222222", "us-east-1")
PRODUCTION = Names("production", "333333333333", "us-east-1")
READERS = {"gate", "preview", "rollout", "viewer"}


def fleet_file(names, source=None):
    text = f'name: {names.fleet}\naccount: "{names.account}"\nregions: [{names.home_region}]\n'
    text += f"promotion: {{from: pipeline/{source.fleet}.yaml}}" if source else ""
    return {f"pipeline/{names.fleet}.yaml": text}


@pytest.fixture(scope="module")
def chained(tmp_path_factory):
    files = fleet_file(DEV) | fleet_file(NAMES, DEV) | fleet_file(PRODUCTION, NAMES)
    root = write(tmp_path_factory.mktemp("chain"), files | {"pipeline/app.py": CHECKED_APP})
    fleet = load_fleet(root, root / f"pipeline/{NAMES.fleet}.yaml")
    return fleet, json.loads(synthesize(root, fleet))


def stored(bucket, key):
    return NAMES.bucket_arn(bucket, key)


def test_only_the_roles_that_plan_may_cross_and_only_into_the_promotion_role(chained):
    _, template = chained
    assert who_may(template, Access("sts:AssumeRole", DEV.role_arn("promotion"))) == READERS
    assert who_may(template, Access("sts:AssumeRole", DEV.role_arn("rollout"))) == set()


def test_the_promotion_role_alone_trusts_another_fleet_and_never_the_one_promoted_from(chained):
    fleet, template = chained
    trusted = {
        (role["RoleName"], other.fleet, name)
        for role in properties(template, "IAM::Role")
        if "Fn::" not in json.dumps(role["AssumeRolePolicyDocument"])  # our own pipeline's role
        for other in (DEV, PRODUCTION)
        for name in [*holders(template), "administrator"]
        if decide(
            Principal(other.role_arn(name), other.account),
            Access("sts:AssumeRole", NAMES.role_arn(role["RoleName"])),
            [ANYTHING],
            ResourcePolicy(NAMES.account, role["AssumeRolePolicyDocument"], True),
        )
        is Decision.ALLOWED
    }
    assert trusted == {(NAMES.role("promotion"), "production", name) for name in READERS}
    policies = properties(template, "S3::BucketPolicy") + properties(template, "SNS::TopicPolicy")
    others = [access_template(fleet), storage_template(fleet, NAMES.home_region, [])]
    assert DEV.account not in json.dumps([policies, others])


def test_the_promotion_role_reads_proofs_and_zips_and_nothing_else(chained):
    _, template = chained
    table, records = NAMES.arn("dynamodb", f"table/{NAMES.ledger_table}"), NAMES.records_bucket
    code = stored(NAMES.release_bucket(NAMES.home_region), "code/a.zip")
    expected = [
        (Access("dynamodb:Query", table, partition("rollout")), True),
        (Access("s3:GetObject", stored(records, "releases/a.json")), True),
        (Access("s3:GetObject", code), True),
        (Access("dynamodb:Query", table, partition("instance")), False),
        (Access("dynamodb:PutItem", table, partition("rollout")), False),
        (Access("s3:GetObject", stored(records, "plans/a.json")), False),
        (Access("s3:GetObject", stored(records, "roster.json")), False),
        (Access("s3:PutObject", code, {"s3:if-none-match": "*"}), False),
    ]
    assert [(each, "promotion" in who_may(template, each)) for each, _ in expected] == expected


def test_build_can_write_no_record_of_a_build_and_nobody_can_replace_one(chained):
    _, template = chained
    record = Access("s3:PutObject", stored(NAMES.records_bucket, "builds/a/b.json"))
    once = replace(record, keys={"s3:if-none-match": "*"})
    assert who_may(template, once) == {"gate", "preview", "rollout", "break-glass policy"}
    assert who_may(template, record) == set()


def test_in_one_account_the_same_roles_read_without_a_grant_and_people_by_the_gateway():
    staging = replace(NAMES, fleet="the-longest-fleet-name-y")
    fleet = replace(FLEET, promotion=Promotion("pipeline/staging.yaml", staging))
    ours, usual = (Permissions(PipelineSpec.of(each)) for each in (fleet, FLEET))
    keys = {"aws:ResourceAccount": NAMES.account}
    read = Access("s3:GetObject", stored(staging.records_bucket, "builds/a/b.json"), keys)
    caller = Principal(NAMES.role_arn("any"), NAMES.account)
    roles = {name: getattr(ours, name)() for name in (*READERS, "build", "drift")}
    for name, statements in (roles | {"viewer": ours.gateway(TenantRole.READER)}).items():
        policy = document(statements)
        assert (decide(caller, read, [policy]) is Decision.ALLOWED) == (name in READERS)
        assert len(json.dumps(policy, separators=(",", ":"))) < 10_240
    for name in ("viewer", "approver", "break_glass"):  # these have little room
        assert getattr(ours, name)() == getattr(usual, name)()
