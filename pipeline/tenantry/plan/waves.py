"""Decides who is in which wave: everyone for a new release, and those who share a new value."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from tenantry.model.adoption import is_shell
from tenantry.model.plan import Edit, Move
from tenantry.model.records import Instance, InstanceKey, Result
from tenantry.model.release import Release
from tenantry.model.settings import LAST_WAVE, RolloutSettings, Roster, Tenant, TenantState, Wave
from tenantry.model.snapshot import Snapshot
from tenantry.plan import migrations
from tenantry.plan.diagnostics import Diagnostics
from tenantry.plan.targets import HALF_ADOPTED, MAY_WAIT, WAITS
from tenantry.words import abbreviate

MOST_PILOTS = 5  # for each shared change
MASS_EDIT = 10  # if a parameter changes in so many tenants, that is one change, whatever its values

ValueChange = tuple[str, str]  # a parameter, and its new value


@dataclass(frozen=True)
class WavePlanner:
    release: Release
    roster: Roster
    snapshot: Snapshot
    diagnostics: Diagnostics

    def assign(self, moves: Sequence[Move]) -> list[Move]:
        """Returns the moves with their waves and edits. Those in no wave follow afterwards."""
        groups = self._value_changes(moves)
        by_parameter: dict[str, list[Move]] = defaultdict(list)
        for (name, _), group in groups.items():
            by_parameter[name] += group
        shared = [group for group in groups.values() if len(_accounts(group)) > 1]
        shared += (group for group in by_parameter.values() if len(_accounts(group)) >= MASS_EDIT)
        edits = {move.key: Edit.OWN for group in groups.values() for move in group}
        edits |= {move.key: Edit.SHARED for group in shared for move in group}
        unproven = self.release.digest != self.snapshot.head.proven
        if unproven:
            members = self._provers(moves)
        else:
            members = [m for m in moves if edits.get(m.key) is Edit.SHARED and not m.scheduled]
        waves = self._choose(members, unproven) if members else {}
        waves |= dict.fromkeys(_pilots(shared, waves), pilot_wave(self._settings).name)

        def assigned(move: Move) -> Move:
            wave, edit = waves.get(move.key), edits.get(move.key)
            if wave and unproven and not move.released:
                # It is onboarded, or a rollout that did not pass has left it on the release.
                prepared = move.after if move.before not in (None, move.after) else None
                move = replace(move, prepared=prepared, released=move.after)
            instance = self.snapshot.instances.get(move.key)
            if instance and instance.unchecked_since is not None and move.after and not edit:
                move = replace(move, recheck=True)
            return replace(move, wave=wave, edit=edit) if wave or edit else move

        return [assigned(move) for move in moves]

    @property
    def _settings(self) -> RolloutSettings:
        return self.roster.fleet.rollout

    def _value_changes(self, moves: Sequence[Move]) -> dict[ValueChange, list[Move]]:
        """Finds who gets which new value through their own overrides, and not by a default."""
        groups = defaultdict(list)
        for move in moves:
            before, after = move.before, move.after
            if not (before and after) or before.overrides == after.overrides:
                continue
            old = self.snapshot.release(before.release).parameters
            same = after.release == self.release.digest
            new = (self.release if same else self.snapshot.release(after.release)).parameters
            for name, parameter in new.items():
                default = old[name].default if name in old else None
                values = before.overrides.get(name, default), after.overrides.get(name)
                wanted = parameter.default if values[1] is None else values[1]
                if values[0] != wanted and (values[0], wanted) != (default, parameter.default):
                    groups[name, wanted or ""].append(move)
        return groups

    def _provers(self, moves: Sequence[Move]) -> list[Move]:
        """Returns the moves that can prove the release. A new tenant does only as a last resort."""
        upgrades = [m for m in moves if m.after and m.after.release == self.release.digest]
        leaving = {move.key for move in moves if move.after is None}
        instances = self.snapshot.instances
        running = {i.runs.release for p, i in instances.items() if i.runs and p not in leaving}
        # A half-adopted instance can prove nothing, and waits for a release that is proven.
        staying = any(not (r and is_shell(r)) for r in map(self.snapshot.find_release, running))
        provers = [m for m in upgrades if (m.before or not staying) and not m.scheduled]
        if not provers and any(move.scheduled for move in upgrades):
            self.diagnostics.block(
                "No tenant can prove this release, because each active one has its own window.",
                "Take `window` out of the file of a tenant that may go first, such as staging.",
            )
        elif upgrades and not provers:
            self.diagnostics.block(
                "No active tenant can prove this release, so no new tenant may get it.",
                "Set `state: active` on a held tenant, or onboard without changing the release.",
            )
        return provers

    def _choose(self, moves: Sequence[Move], is_release: bool) -> dict[InstanceKey, str]:
        """Puts each move in its tenant's wave, unless that tenant is already broken."""
        reasons = (WAITS, MAY_WAIT, HALF_ADOPTED)  # those tenants are in no wave yet
        waiting = {
            name for name, each in self.diagnostics.left_out.items() if each.reason in reasons
        }
        waiting -= {move.tenant for move in moves}
        waves = assign_waves(
            (t for t in self.roster.tenants if t.name not in waiting), self._settings
        )
        broken = {i.account for i in self.snapshot.instances.values() if self._is_broken(i)}
        # A rollback clears a tenant's failure, so failing two changes in a row counts as well.
        failing = broken | {a for a, each in self.snapshot.head.strikes.items() if len(each) > 1}
        chosen: dict[InstanceKey, str] = {}
        for wave in (*(wave.name for wave in self._settings.waves), LAST_WAVE):
            members = [move for move in moves if waves[move.tenant] == wave]
            sound = [move for move in members if move.account not in failing]
            # Somebody must go through the wave, and the change may be the very fix.
            if not sound and (not chosen if wave == LAST_WAVE else is_release):
                sound = members
            chosen |= {move.key: wave for move in sound}
            if is_release and not members and wave != LAST_WAVE:
                self._check_empty_wave(wave, waves)
        if not chosen:
            chosen = {move.key: waves[move.tenant] for move in moves}
        self._warn_of_deferred([move for move in moves if move.key not in chosen], broken)
        return chosen

    def _warn_of_deferred(self, moves: Sequence[Move], broken: set[str]) -> None:
        later = (
            "They get the change once it has passed the waves, and their failure will not roll it "
            "back."
        )
        if names := [move.tenant for move in moves if move.account in broken]:
            message = f"Already broken: {abbreviate(names)}. {later}"
            self.diagnostics.warn(message, "`tenantry status` shows the causes.", names)
        if names := [move.tenant for move in moves if move.account not in broken]:
            message = f"Failed their last two changes, and were rolled back: {abbreviate(names)}."
            self.diagnostics.warn(f"{message} {later}", "`tenantry history` lists those.", names)

    def _is_broken(self, instance: Instance) -> bool:
        snapshot, runs, key = self.snapshot, instance.runs, instance.key
        if runs is None:
            return False
        if instance.result.is_failure or instance.result is Result.SUSPENDED:
            return True
        if not snapshot.migrations:
            return False
        pending = migrations.pending(snapshot.release(runs.release), runs, key, snapshot.finished)
        made = (snapshot.migrations.get((key, service.id)) for service, _ in pending)
        return any(progress and progress.cause for progress in made)

    def _check_empty_wave(self, wave: str, waves: Mapping[str, str]) -> None:
        left_out = [
            each for name, each in self.diagnostics.left_out.items() if waves.get(name) == wave
        ]
        if left_out:
            why = "; ".join(f"{each.tenant}: {each.reason}" for each in left_out[:5])
            self.diagnostics.block(
                f"Wave {wave} cannot pass: none of its tenants can get the release ({why}).",
                f"Put `wave: {wave}` in the file of an active tenant.",
            )
        else:
            has_own = any(tenant.window and tenant.wave == wave for tenant in self.roster.tenants)
            but = " without a window of its own" if has_own else ""
            self.diagnostics.warn(
                f"Wave {wave} has no running tenant{but}, so it is skipped and protects nobody.",
                f"Put `wave: {wave}` in a tenant's file.",
            )


def pilot_wave(settings: RolloutSettings) -> Wave:
    """Returns the wave for the few who go first with a value that no early wave gets."""
    name = "pilot"
    while any(wave.name == name for wave in settings.waves):
        name += "+"
    return Wave(name, bake_seconds=max((wave.bake_seconds for wave in settings.waves), default=0))


def _pilots(
    groups: Iterable[Sequence[Move]], waves: Mapping[InstanceKey, str]
) -> list[InstanceKey]:
    """Picks a tenth of each group that would otherwise get its value all at once."""
    pilots: set[str] = set()
    for group in groups:
        members = [move for move in group if move.key in waves]
        accounts = sorted(_accounts(members), key=rank)
        if pilots.isdisjoint(accounts) and all(waves[m.key] == LAST_WAVE for m in members):
            few = min(max(len(accounts) // 10, 1), MOST_PILOTS)
            pilots.update(accounts[:few] if len(accounts) > 1 else ())
    return [key for key in waves if key.account in pilots]


def _accounts(moves: Iterable[Move]) -> set[str]:
    return {move.account for move in moves}


def assign_waves(tenants: Iterable[Tenant], settings: RolloutSettings) -> dict[str, str]:
    """Returns each tenant's wave, by name.

    A share takes tenants in an order that only their accounts decide, so a new tenant moves at
    most one other across each boundary, and a rename moves none.
    """
    present = [tenant for tenant in tenants if tenant.state is not TenantState.RETIRED]
    waves = {tenant.name: tenant.wave or LAST_WAVE for tenant in present}
    free = [t for t in present if not (t.wave or t.window) and t.state is TenantState.ACTIVE]
    free.sort(key=lambda tenant: rank(tenant.account or tenant.email or ""))
    taken = 0
    for wave in settings.waves:
        if wave.share is not None:
            size = max(wave.share.of(len(present)), 1)
            waves |= {tenant.name: wave.name for tenant in free[taken : taken + size]}
            taken += size
    return waves


def rank(account: str) -> bytes:
    """Gives accounts a fixed order that favours neither old nor new ones."""
    return hashlib.sha256(account.encode()).digest()
