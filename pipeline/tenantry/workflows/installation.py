"""Installs Tenantry: in a monorepo, in an AWS account, and in the pipeline's next run."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Literal

from tenantry.build.testing import run_tests
from tenantry.errors import UsageError
from tenantry.installation.access import access_template, management_template
from tenantry.installation.bootstrap import bootstrap
from tenantry.installation.doctor import DoctorCheck, diagnose
from tenantry.installation.handoff import write_handoff
from tenantry.installation.synthesis import VENDOR, pipeline_files, synthesize
from tenantry.scaffold.starters import monorepo_files, write_new
from tenantry.workflows.context import Checkout

TemplateName = Literal["roles", "management", "pipeline"]


def init(folder: Path, name: str | None, region: str, branch: str) -> tuple[list[str], list[str]]:
    """Starts a monorepo. Returns the files that it wrote, and those that were there already."""
    files = monorepo_files(folder, name, region, branch) | pipeline_files()
    if any((folder / VENDOR).glob("tenantry-*.whl")):  # the buildspec expects exactly one
        files = {path: data for path, data in files.items() if not path.startswith(VENDOR)}
    written = write_new(folder, files)
    return written, sorted(files.keys() - written)


def install(checkout: Checkout) -> list[str]:
    """Creates or updates the infrastructure, and returns the names of what changed."""
    return list(bootstrap(checkout.aws, checkout.root, checkout.installed_fleet, checkout.progress))


def read_template(checkout: Checkout, name: TemplateName) -> object:
    """Returns one of the installation's templates, without deploying it."""
    fleet = checkout.installed_fleet
    if name == "pipeline":
        return json.loads(synthesize(checkout.root, fleet))
    if fleet.account is None:
        raise UsageError(
            f"{fleet.file} names no infrastructure account for the roles to trust.",
            'Add `account: "<12 digits>"` to it.',
        )
    return access_template(fleet) if name == "roles" else management_template(fleet)


def check_installation(checkout: Checkout) -> list[DoctorCheck]:
    roster = replace(checkout.roster, fleet=checkout.installed_fleet)
    return list(diagnose(checkout.aws, roster, checkout.progress))


def check_services(checkout: Checkout) -> list[str]:
    """Runs the tests of the services and shared layers, and returns the folders that have any."""
    return run_tests(checkout.root.resolve(), checkout.progress)


def build_handoff(checkout: Checkout, out: Path) -> str:
    """Builds the release and the pipeline for the later steps. Returns the release's digest."""
    candidate = checkout.candidate
    write_handoff(checkout.root, candidate.roster, candidate.bundle, out)
    return candidate.bundle.release.digest
