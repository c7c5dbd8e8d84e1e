import json
import re

import pytest
from tenantry.errors import TenantryError
from tenantry.infra.wheel import build_wheel
from tenantry.installation.self_update import pipeline_changed, promotion_change, propose
from tenantry.model import formats
from tenantry.model.names import Names
from tenantry.model.settings import Promotion

from tests.installation.conftest import FLEET_FILE, NAMES, monorepo
from tests.support import write


def handoff(installed, folder, edit):
    stacks = installed.client("cloudformation")
    template = stacks.get_template(StackName=NAMES.pipeline_stack)["TemplateBody"]
    edit(template)
    build_wheel(write(folder, {"pipeline/template.json": json.dumps(template)}) / "pipeline")
    return folder


def test_the_deployed_template_is_no_change(installed, tmp_path):
    assert not pipeline_changed(installed.aws(), handoff(installed, tmp_path, len))


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda template: template.update(Transform="Macro"), "uses a transform"),
        (lambda template: template.update(Metadata=[{"Fn::Transform": {}}]), "uses a transform"),
        (lambda template: template["Resources"].pop("Ledger"), "would replace or remove Ledger"),
        (lambda template: template.update(Resources={}), "pins another wheel"),
        (lambda template: template.update(Description="x" * 1_000_000), "is over 1,000,000 bytes"),
    ],
)
def test_a_template_that_must_not_be_offered_is_refused(installed, tmp_path, edit, reason):
    with pytest.raises(TenantryError, match=reason):
        propose(installed.aws(), handoff(installed, tmp_path, edit))


def test_pushed_text_stays_text_in_the_report_and_out_of_the_verdict(installed, tmp_path):
    def edit(template):
        template["Resources"]["Notices"]["Properties"]["DisplayName"] = "<script>plan x</script>"

    made = propose(installed.aws(), handoff(installed, tmp_path, edit))

    assert re.fullmatch(r"The pipeline itself changes: \d+ to change\.", made.verdict)
    key = made.report.partition("prefix=")[2]
    page = installed.client("s3").get_object(Bucket=NAMES.records_bucket, Key=key)["Body"].read()
    assert b"&lt;script&gt;plan x" in page
    assert b"<script>" not in page


def test_the_verdict_says_when_the_promotion_setting_changes(installed, tmp_path):
    def edit(template):
        for resource in template["Resources"].values():
            if resource["Type"] == "AWS::CodeBuild::Project":
                setting = {"Name": "TENANTRY_PROMOTION", "Type": "PLAINTEXT", "Value": '{"a":1}'}
                resource["Properties"]["Environment"]["EnvironmentVariables"].append(setting)

    made = propose(installed.aws(), handoff(installed, tmp_path, edit), "c" * 40)
    assert made.verdict.endswith(
        "is added: an invalid value. This is the pipeline as commit ccccccc defines it."
    )


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (
            ("staging", 7200),
            None,
            "is removed. It was fleet staging (111111111111, eu-west-1) with",
        ),
        (None, ("staging", 0), "is added: fleet staging (111111111111, eu-west-1) with no soak."),
        (("qa", 7200), ("qa", 60), "a soak of 2 h to fleet qa ("),
        (("qa", 0), ("qa. Approve this", 0), "with no soak to an invalid value."),
    ],
)
def test_the_verdict_says_from_what_to_what(before, after, words):
    def template(fleet, soak):
        setting = Promotion("other.yaml", Names(fleet, "1" * 12, "eu-west-1"), soak)
        return {"Name": "TENANTRY_PROMOTION", "Type": "PLAINTEXT", "Value": formats.dumps(setting)}

    assert words in promotion_change(before and template(*before), after and template(*after))


def test_the_same_change_is_offered_again_while_aws_is_slow_to_free_its_name(installed, tmp_path):
    def edit(template):
        template["Resources"]["Notices"]["Properties"]["DisplayName"] = "Again"

    folder = handoff(installed, tmp_path, edit)
    with installed.cloud.switched(change_set_deletion_seconds=2):
        first = propose(installed.aws(), folder)
        assert propose(installed.aws(), folder) == first


def test_a_push_cannot_turn_the_pipeline_into_another_fleets(installed, tmp_path):
    root = monorepo(tmp_path, {"pipeline/fleet.yaml": FLEET_FILE.replace("depot", "other")})
    step = {"TENANTRY_FLEET_NAME": NAMES.fleet}
    ran = installed.run("step", "build", "out", root=root, expect=2, env=step)
    assert "installed with `name: depot`" in ran.err


def test_build_does_not_empty_a_folder_that_is_not_its_own(installed):
    ran = installed.run("step", "build", "services", expect=2)
    assert "holds other files" in ran.err
    assert (installed.root / "services/jobs/template.yaml").exists()
