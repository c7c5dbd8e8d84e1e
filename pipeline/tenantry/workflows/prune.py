"""Deletes stored releases that no tenant runs and no rollback needs."""

from dataclasses import dataclass, replace
from itertools import pairwise

from tenantry.aws.pipeline import Pipeline
from tenantry.config.fleet import promoting_fleets
from tenantry.errors import Blocked, TenantryError
from tenantry.model.records import Event, Outcome
from tenantry.state.lock import Lock, LockLost
from tenantry.state.snapshot import read_snapshot
from tenantry.state.store import load_plan, manifest_key
from tenantry.workflows.context import Checkout, Context

PROMOTABLE_DAYS = 30


@dataclass(frozen=True)
class Garbage:
    releases: tuple[str, ...]
    objects: tuple[tuple[str, str], ...]  # region and key
    size: int


def find_garbage(context: Context, keep: int, days: float) -> Garbage:
    """Lists what can go. Anything newer than `days` stays, since its plan may be on its way."""
    aws, store = context.aws, context.store
    cutoff = aws.clock.now() - days * 86400
    snapshot = read_snapshot(aws, store)
    head, found = snapshot.head, snapshot.stack_set
    if head.rollout:
        raise TenantryError(
            "A rollout is open, and may need any release.", "Prune once it has ended."
        )
    unknown = any(instance.pending for instance in snapshot.instances.values())
    if unknown or found.is_ahead or found.unmanaged or found.forgotten:
        raise TenantryError(
            "The ledger does not know what every stack runs, so any release may be needed.",
            "Push, or run `tenantry apply`. Retire any tenant whose stack stays unreadable.",
        )
    stored = store.stored_releases()
    running = {instance.runs.release for instance in snapshot.instances.values() if instance.runs}
    needed = running | {head.proven, *head.earlier[:keep], *_promotable(context)}
    needed |= {digest for digest, modified in stored.items() if modified > cutoff}
    # A tenant that is behind may have to pass through the releases in between.
    behind = [index for index, digest in enumerate(head.earlier) if digest in running]
    between = head.earlier[: max(behind, default=0)]
    if head.proven and any(service.migrations for service in store.release(head.proven).services):
        needed |= set(between)
    needed |= {each.digest for each in map(store.find_release, between) if each and each.moved}
    approval = Pipeline(aws).waiting()
    if approval and approval.run.stage != "Pipeline" and approval.run.plan:
        moves = load_plan(store, approval.run.plan).moves
        needed |= {digest for move in moves for digest in move.releases}
    updates = filter(None, (each.awaited(head.proven) for each in snapshot.instances.values()))
    for digest in {update.plan for update in updates}:
        moves = tuple(move for move in load_plan(store, digest).moves if move.scheduled)
        needed |= {digest for move in moves for digest in move.releases}
    unneeded = sorted(stored.keys() - needed)
    kept_keys = {
        key for digest in needed & stored.keys() if digest for key in store.release(digest).keys
    }
    keys = {key for digest in unneeded for key in store.release(digest).keys} - kept_keys
    used = (instance_key.region for instance_key in snapshot.instances)
    regions = sorted({context.roster.fleet.home_region, *context.roster.fleet.regions, *used})
    objects = [
        (region, each)
        for region in regions
        for each in (store.regional(region).objects() if keys else ())
        if each.key in keys
    ]
    located = tuple((region, each.key) for region, each in objects)
    return Garbage(tuple(unneeded), located, sum(each.size for _, each in objects))


def _promotable(context: Context) -> set[str]:
    """Returns what the fleet has run lately, if another promotes from it.

    It has no right to ask that fleet which of them it still wants.
    """
    if not (isinstance(context, Checkout) and promoting_fleets(context.root, context.fleet)):
        return set()
    cutoff = context.aws.clock.now() - PROMOTABLE_DAYS * 86400
    ran = (r for r in context.ledger.rollouts.all() if r.outcome is not Outcome.ROLLED_BACK)
    return {each.release for each, following in pairwise(ran) if following.started > cutoff}


def delete_garbage(context: Context, garbage: Garbage, keep: int, days: float) -> None:
    """Deletes the garbage under the lock, unless the fleet has changed since it was listed."""
    with Lock(context.aws, "tenantry prune").held(context.progress) as lock:
        if find_garbage(context, keep, days) != garbage:
            raise Blocked("The fleet has changed since you were asked.", "Run it again.")
        _delete(context, garbage, lock)


def _delete(context: Context, garbage: Garbage, lock: Lock) -> None:
    """Deletes manifests last, so that a run that is killed finds the same garbage again."""
    aws, store, ledger = context.aws, context.store, context.ledger
    head = ledger.head()
    earlier = tuple(digest for digest in head.earlier if digest not in garbage.releases)
    if earlier != head.earlier and not ledger.heads.swap(head, replace(head, earlier=earlier)):
        raise LockLost
    for done, (region, key) in enumerate(garbage.objects, 1):
        lock.renew()
        store.regional(region).delete(key)
        context.progress.update("Pruning", done, len(garbage.objects))
    for digest in garbage.releases:
        lock.renew()
        store.records.delete(manifest_key(digest))
    reason = ", ".join(digest[:12] for digest in garbage.releases)[:2000]
    ledger.record(Event(aws.clock.now(), "pruned", aws.identity().arn, reason))
