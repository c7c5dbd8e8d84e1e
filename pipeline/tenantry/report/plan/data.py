"""Turns a plan into JSON. Scripts read these keys, so each is named here and none may go."""

from tenantry.model.plan import Move, Plan
from tenantry.model.preview import Change, Group, Risk
from tenantry.model.promotion import PromotionCheck
from tenantry.plan.finish import finish
from tenantry.report.outline import Json, fields
from tenantry.report.plan.adoption import adoption_document
from tenantry.report.plan.data_loss import all_risks, rolls_back
from tenantry.report.plan.findings import finding_document
from tenantry.report.plan.summary import action, changed_overrides, headline, step_of
from tenantry.words import timestamp


def document(plan: Plan) -> Json:
    preview, times = plan.preview, finish(plan)
    return {
        "plan": plan.digest,
        "verdict": plan.verdict,
        "headline": headline(plan),
        **fields(plan, "fleet release live_release offline labels"),
        "blockers": [fields(notice, "message fix names expeditable") for notice in plan.blockers],
        "expeditable": plan.is_applicable and bool(plan.blockers),
        "warnings": [fields(notice, "message fix names") for notice in plan.warnings],
        "promotion": _promotion(plan.promotion),
        "commits": [fields(commit, "id author subject") for commit in plan.commits],
        "commits_complete": None if plan.commits_gap is None else not plan.commits_gap,
        "commits_gap": plan.commits_gap or None,
        "unproven": [fields(each, "release commit included") for each in plan.unproven],
        "findings": [finding_document(finding) for finding in preview.findings],
        "risks": [risk_document(risk) for risk in all_risks(plan)],
        "deleted": [fields(risk, "resource type tenants kept_by") for risk in preview.deleted],
        "automatic_rollback": rolls_back(plan),
        "kept_on_rollback": list(preview.kept_on_rollback),
        "one_way": {
            "resources": list(preview.one_way_resources),
            "instances": [fields(key, "account region") for key in preview.one_way],
        },
        "access": [
            fields(change, "resource type added removed widens tenants onboarding routine concerns")
            for change in preview.access
        ],
        "groups": [_group(group) for group in preview.groups],
        "costs": [fields(c, "resource type monthly_usd instances basis") for c in preview.costs],
        **fields(plan, "route route_reason"),
        "steps": [
            fields(step, "kind name summary tenants seconds bake_seconds confirm")
            for step in plan.steps
        ],
        "seconds": plan.seconds,
        "starts_at": times and timestamp(times.start),
        "steps_finish_at": times and timestamp(times.rollout),
        "finishes_at": times and timestamp(times.everyone),
        "calendar_changes": [fields(c, "message loosens names") for c in plan.calendar_changes],
        "checks": plan.checks and fields(plan.checks, "alarms functions central_alarms unwatched"),
        "migrations": [fields(m, "service id tenants irreversible") for m in plan.migrations],
        "left_out": [fields(left, "tenant reason counts") for left in plan.left_out],
        **fields(preview, "likely_failures unchecked"),
        "instances": [_instance(move, plan) for move in plan.moves],
        **({"adoption": adoption_document(plan, plan.adoption)} if plan.adoption else {}),
    }


def risk_document(risk: Risk) -> Json:
    keys = "resource type action why tenants fingerprint kept_by blocks in_place acknowledged"
    return fields(risk, f"{keys} likely_destinations")


def _promotion(check: PromotionCheck | None) -> Json | None:
    if check is None or check.setting is None:
        return None
    proof, soak = check.proof, check.setting.soak_seconds
    return {
        "from": check.setting.source.fleet,
        **fields(check, "build status message"),
        "soak_seconds": soak,
        "proven_at": timestamp(proof.at) if proof else None,
        "tenants": proof.tenants if proof else None,
        "soak_ends": timestamp(proof.at + soak) if proof else None,
    }


def _group(group: Group) -> Json:
    return {
        **fields(group, "tenants regions onboarding"),
        "changes": [_change(change) for change in group.changes],
        "interim": [_change(change) for change in group.interim],
        "other": list(group.other),
        "confirmation": fields(group.confirmation, "status tenant detail disagreements"),
    }


def _change(change: Change) -> Json:
    return fields(
        change, "service resource type action replacement data_loss routine moved_from"
    ) | {
        "properties": [
            fields(each, "path before after replacement certain") for each in change.properties
        ]
    }


def _instance(move: Move, plan: Plan) -> Json:
    overrides = changed_overrides(move, plan.secret_parameters)
    return {
        "tenant": move.tenant,
        "account": move.account,
        "region": move.region,
        "action": action(move),
        "wave": move.wave,
        "step": step_of(move, plan),
        "live_release": move.before and move.before.release,
        "overrides": [fields(change, "parameter before after") for change in overrides],
    }
