"""Defines the role through which fleets in other accounts read what this one has proven."""

from aws_cdk import aws_iam as iam
from constructs import Construct

from tenantry.infra.permissions import read_proofs
from tenantry.infra.roles import role
from tenantry.model.names import PROMOTION_ROLE, Names

# The other fleet's roles that plan or open a rollout. People come through `viewer`.
READERS = ("gate", "preview", "rollout", "viewer")


def promotion_role(scope: Construct, names: Names, readers: tuple[Names, ...]) -> None:
    # A condition, because a role named as principal must exist, and is lost if it is made again.
    trusted = (
        iam.ArnPrincipal(reader.root_arn).with_conditions(
            {"ArnEquals": {"aws:PrincipalArn": [reader.role_arn(each) for each in READERS]}}
        )
        for reader in readers
    )
    role(scope, names, PROMOTION_ROLE, iam.CompositePrincipal(*trusted), read_proofs(names))
