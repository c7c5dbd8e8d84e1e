"""Puts into a plan what the other fleet has proven, and any weakening of `promotion`."""

from dataclasses import replace

from tenantry.model.plan import Notice, Plan
from tenantry.model.promotion import PromotionCheck, PromotionStatus, Proof
from tenantry.model.settings import Promotion
from tenantry.plan.planner import HOW_TO_EXPEDITE, DraftPlan
from tenantry.words import count, duration, moment

_GO_ON = "run `tenantry approve` for a push that waits, or `tenantry apply`."
_AWAIT_PROOF = f"Once {{fleet}} has proven it{{soaked}}, {_GO_ON}"
ANOTHER_BUILD = (
    " It ran commit {} as another build. Either this checkout has changes that are not committed, "
    "or a CDK app synthesizes differently from one build to the next. If so, pin the app's "
    "dependencies or commit its lock."
)
# What is missing, and what to do about it.
_WORDS = {
    PromotionStatus.NOT_NEEDED: ("This fleet has the build already.", ""),
    PromotionStatus.PROVEN: ("{proved}.{soak_ended}", ""),
    PromotionStatus.SOAKING: ("{proved}. {soak} ends at {end}.", f"After that, {_GO_ON}"),
    PromotionStatus.ROLLING_OUT: ("The fleet {fleet} is still rolling out {build}.", _AWAIT_PROOF),
    PromotionStatus.ROLLED_BACK: (
        "The fleet {fleet} rolled back {build}, so it cannot be promoted.",
        "Fix or revert the commit, and let {fleet} prove the result.",
    ),
    PromotionStatus.REPLACED: (
        "{proved}, and began to replace it at {replaced}. {soak} would have ended at {end}.",
        "Promote the build that {fleet} runs now, once that has soaked.",
    ),
    PromotionStatus.HALTED: ("The fleet {fleet} halted its rollout of {build}.", _AWAIT_PROOF),
    PromotionStatus.NO_TENANTS: (
        "The fleet {fleet} has no record of {build} passing in any tenant.",
        f"Roll it out to a tenant of {{fleet}}. {_AWAIT_PROOF}",
    ),
    PromotionStatus.DIFFERS: (
        "The fleet {fleet} ran {build}, but this plan differs from that in {detail}.",
        "Make a new plan, which takes that fleet's zips: choose Release change in the pipeline's "
        "console, or run `tenantry plan`.",
    ),
    PromotionStatus.PRUNED: (
        "The fleet {fleet} ran {build} and has deleted it since, so its zips cannot be promoted.",
        "Promote a newer build, or let {fleet} roll this commit out again.",
    ),
    PromotionStatus.NOT_RUN: ("The fleet {fleet} has not run {build}.{detail}", _AWAIT_PROOF),
    PromotionStatus.UNKNOWN: (
        "It is not known whether the fleet {fleet} has proven {build}: {detail}",
        "Run `tenantry --fleet {file} bootstrap` and `tenantry bootstrap`, which let this fleet "
        f"read that one. Then {_GO_ON}",
    ),
}


def described(
    setting: Promotion,
    build: str | None,
    status: PromotionStatus,
    proof: Proof | None = None,
    detail: str = "",
) -> PromotionCheck:
    """Returns the check with its message. A plan's digest covers it, so it never says "ago"."""
    fleet, seconds = setting.source.fleet, setting.soak_seconds
    words = {
        "fleet": fleet,
        "file": setting.file,
        "detail": detail,
        "build": f"build {build[:12]}" if build else "this build",
        "soak": f"The soak of {duration(seconds)}",
        "soaked": f" and run it for {duration(seconds)}" if seconds else "",
    }
    if proof:
        where = f"in {count(proof.tenants, 'tenant')} at {moment(proof.at)}"
        words["proved"] = f"The fleet {fleet} proved {words['build']} {where}"
        words["end"] = moment(proof.at + seconds)
        words["replaced"] = moment(proof.replaced_at or 0)
        words["soak_ended"] = f" {words['soak']} ended at {words['end']}." if seconds else ""
    message, fix = (text.format_map(words) for text in _WORDS[status])
    return PromotionCheck(setting, build, status, proof, message, fix)


def with_promotion(drafted: DraftPlan, check: PromotionCheck | None) -> DraftPlan:
    """Adds the check to a draft, with a warning if the last rollout had a stricter setting."""
    before = drafted.snapshot.head.promotion
    if check is None or not (check.setting or before):
        return drafted
    drafted = _with_weakening(drafted, before, check.setting)
    return replace(drafted, plan=with_check(drafted.plan, check))


def with_check(plan: Plan, check: PromotionCheck) -> Plan:
    """Returns the plan with this check and its blocker, in place of any earlier ones."""
    earlier = plan.promotion and plan.promotion.message
    blockers = [each for each in plan.blockers if each.message != earlier]
    if check.status.blocks and plan.steps:
        blockers.append(Notice(check.message, f"{check.fix} {HOW_TO_EXPEDITE}", expeditable=True))
    return replace(plan, promotion=check, blockers=tuple(blockers))


def without_check(drafted: DraftPlan, before: Promotion | None) -> DraftPlan:
    """Says what an offline plan can say of promotion. `before` is the base's setting."""
    plan, setting = drafted.plan, drafted.roster.fleet.promotion
    if setting and plan.release != plan.live_release:
        message = (
            f"An offline plan cannot tell whether {setting.source.fleet} has proven this build."
        )
        drafted = drafted.with_notices(warnings=[Notice(message, "Plan against the live fleet.")])
    return _with_weakening(drafted, before, setting)


def _with_weakening(
    drafted: DraftPlan, before: Promotion | None, after: Promotion | None
) -> DraftPlan:
    if before is None:
        return drafted
    fleet = before.source.fleet
    if after is None:
        label, change = "promotion removed", f"lets builds ship that {fleet} has not proven"
    elif after.source != before.source:
        label = "promotion changed"
        change = f"takes builds from {after.source.fleet} in account {after.source.account}, "
        change += f"and no longer from {fleet} in account {before.source.account}"
    elif after.soak_seconds < before.soak_seconds:
        label, change = "soak shortened", f"shortens the soak in {fleet} from "
        change += f"{duration(before.soak_seconds)} to {duration(after.soak_seconds)}"
    else:
        return drafted
    warning = Notice(
        f"{drafted.roster.fleet.file} now {change}.",
        "If that is not intended, reject the plan and put `promotion` back.",
    )
    drafted = replace(drafted, plan=replace(drafted.plan, labels=(*drafted.plan.labels, label)))
    return drafted.with_notices(warnings=[warning])
