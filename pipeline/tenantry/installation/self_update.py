"""Proposes a change to the pipeline itself, as a change set that a person must approve.

The template and the wheel come from Build, so here they are data and never run.
"""

import hashlib
import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import unified_diff
from pathlib import Path
from typing import Any

from tenantry.aws.change_sets import ChangeSet, ChangeSetError
from tenantry.aws.s3 import Bucket
from tenantry.aws.session import Aws, Reply
from tenantry.aws.stacks import CAPABILITIES, InfrastructureStack, parse_template
from tenantry.errors import Blocked, TenantryError
from tenantry.git import COMMIT_ID
from tenantry.infra.wheel import Wheel
from tenantry.installation.synthesis import render
from tenantry.model import formats
from tenantry.model.release import template_bytes
from tenantry.model.settings import Promotion
from tenantry.state.store import Store
from tenantry.words import clip, duration

PIPELINE_FOLDER, TEMPLATE_FILE = "pipeline", "template.json"  # in the handoff
MAX_TEMPLATE_BYTES = 1_000_000  # CloudFormation's limit
MAX_WHEEL_BYTES = 50_000_000
WHEEL_NAME = re.compile(r"tenantry-[\w.+!]+-py3-none-any\.whl", re.ASCII)
PIN = re.compile(r"wheels/([0-9a-f]{64})/")
PROMOTION = re.compile(r'"TENANTRY_PROMOTION"[^{]*"Value": ("(?:\\.|[^"])*")')
PLAIN_NAMES = re.compile(r"[a-z0-9-]{1,40} \([0-9]{12}, [a-z0-9-]{1,30}\)")
RECORDS = ("Ledger", "RecordsBucket")
VERBS = {"Add": "to add", "Modify": "to change", "Remove": "to remove"}


@dataclass(frozen=True)
class Proposal:
    change_set: str
    verdict: str
    report: str


def pipeline_changed(aws: Aws, handoff: Path) -> bool:
    """Tells whether the handoff's template differs from the deployed one."""
    return not InfrastructureStack(aws, aws.names.pipeline_stack).has_template(_template(handoff))


def publish(aws: Aws, template: bytes, wheel: Wheel) -> str:
    """Stores the template and the wheel under their digests, and returns the template's URL."""
    names = aws.names
    bucket = Bucket(aws, names.tooling_bucket, names.home_region)
    key = f"templates/{hashlib.sha256(template).hexdigest()}.json"
    bucket.require_ours()
    bucket.put_once(wheel.pin.key, wheel.content)
    bucket.put_once(key, template)
    return names.object_url(names.home_region, key, bucket.name)


def propose(aws: Aws, handoff: Path, commit: str = "") -> Proposal:
    """Creates the change set for the handoff's template, and stores a report on it."""
    new, wheel = parse_template(_template(handoff)), _wheel(handoff)
    _check(new, wheel)
    # Written anew, so that a duplicate key cannot show us one thing and CloudFormation another.
    template = template_bytes(new)
    stack = InfrastructureStack(aws, aws.names.pipeline_stack)
    old = stack.template()
    name = f"pipeline-{hashlib.sha256(template).hexdigest()[:32]}"
    changes = _create(aws, stack.change_set(name), publish(aws, template, wheel))
    _refuse_loss_of_records(changes)
    upgraded = set(PIN.findall(json.dumps(old))) != {wheel.sha256}
    verdict = _verdict(changes, upgraded)
    verdict += promotion_change(old, new)
    if COMMIT_ID.fullmatch(commit):
        verdict += f" This is the pipeline as commit {commit[:7]} defines it."
    lines = unified_diff(_lines(old), _lines(new), "deployed", "proposed", n=8, lineterm="")
    page = render("pipeline.html", verdict=verdict, changes=changes, lines=list(lines))
    return Proposal(name, verdict, Store(aws).put_report(f"pipeline/{name}", page))


def _read(path: Path, max_bytes: int) -> bytes:
    if not path.is_file() or path.stat().st_size > max_bytes:
        raise _bad_handoff(
            f"{PIPELINE_FOLDER}/{path.name} is missing, or is over {max_bytes:,} bytes."
        )
    return path.read_bytes()


def _template(handoff: Path) -> bytes:
    return _read(handoff / PIPELINE_FOLDER / TEMPLATE_FILE, MAX_TEMPLATE_BYTES)


def _wheel(handoff: Path) -> Wheel:
    found = [
        path
        for path in (handoff / PIPELINE_FOLDER).glob("*.whl")
        if WHEEL_NAME.fullmatch(path.name)
    ]
    if len(found) != 1:
        raise _bad_handoff(f"{PIPELINE_FOLDER}/ must hold one wheel of Tenantry.")
    return Wheel(found[0].name, _read(found[0], MAX_WHEEL_BYTES))


def _bad_handoff(reason: str) -> TenantryError:
    fix = "End buildspec.yml with `tenantry step build`, and hand over its folder."
    return TenantryError(f"Build's output cannot be used: {reason}", fix)


def _check(template: object, wheel: Wheel) -> None:
    if not isinstance(template, dict):
        raise _bad_handoff("the pipeline's template is not a JSON object.")
    # A macro would run as the change set is made, which is before the approval.
    if "Transform" in template or '"Fn::Transform":' in json.dumps(template):
        raise Blocked(
            "The pipeline's template uses a transform.", "Remove it from pipeline/app.py."
        )
    if set(PIN.findall(json.dumps(template))) != {wheel.sha256}:
        raise _bad_handoff("the pipeline's template pins another wheel than the one beside it.")


def _create(aws: Aws, change_set: ChangeSet, url: str) -> list[Reply]:
    """Creates the change set, and lists its changes."""
    change_set.free_name()  # an earlier run's, made against what the stack held then
    role = aws.names.role_arn("deployment")
    change_set.create(TemplateURL=url, Capabilities=CAPABILITIES, RoleARN=role)
    try:
        return change_set.changes()  # by name, because the step's rights are on the stack
    except ChangeSetError as error:
        message = f"The pipeline's change set failed: {error.message}"
        raise TenantryError(message, "Correct pipeline/app.py.") from error


def _refuse_loss_of_records(changes: list[Reply]) -> None:
    for change in changes:
        lost = change["Action"] == "Remove" or change.get("Replacement") == "True"
        if lost and change["LogicalResourceId"] in RECORDS:
            raise Blocked(
                f"This change would replace or remove {change['LogicalResourceId']}, "
                "and the fleet would forget what its tenants run.",
                "Revert the commit that changes it.",
            )


def _verdict(changes: list[Reply], upgraded: bool) -> str:
    """Sums the changes up for the approval. It holds no pushed text, which could mislead."""
    counts = Counter(change["Action"] for change in changes)
    parts = [f"{counts[action]} {verb}" for action, verb in VERBS.items() if counts[action]]
    verdict = f"The pipeline itself changes: {', '.join(parts) or 'no resource'}."
    if any(change["ResourceType"].startswith("AWS::IAM::") for change in changes):
        verdict += " Permissions change."
    return verdict + (" Its steps will run another build of Tenantry." if upgraded else "")


def promotion_change(old: Any, new: Any) -> str:
    """Says how the `promotion` setting differs between two templates, if it does."""
    before, after = (set(PROMOTION.findall(json.dumps(each))) for each in (old, new))
    if before == after:
        return ""
    if not after:
        return f" The `promotion` setting is removed. It was {_promotion_text(before)}."
    if not before:
        return f" The `promotion` setting is added: {_promotion_text(after)}."
    was, becomes = _promotion_text(before), _promotion_text(after)
    if was == becomes:  # as when the other fleet's file is renamed
        return f" The `promotion` setting is written differently, and is still {was}."
    return f" The `promotion` setting changes from {was} to {becomes}."


def _promotion_text(values: set[str]) -> str:
    """The value was pushed, so only names and numbers are taken from it."""
    with suppress(TenantryError, ValueError, OverflowError):
        (value,) = values
        setting = formats.loads(Promotion, json.loads(value))
        source, soak = setting.source, clip(duration(setting.soak_seconds), 20)
        names = f"{source.fleet} ({source.account}, {source.home_region})"
        if PLAIN_NAMES.fullmatch(names):
            return (
                f"fleet {names} with {f'a soak of {soak}' if setting.soak_seconds else 'no soak'}"
            )
    return "an invalid value"


def _lines(template: Any) -> list[str]:
    """Splits the template into lines for a diff, and the buildspecs inside it too."""
    return re.split(r"\n|(?<!\\)\\n", json.dumps(template, indent=1, sort_keys=True))
