"""Knows which windows and freezes a person has approved, without asking the ledger."""

from contextlib import contextmanager
from typing import NamedTuple

from tenantry.model.settings import TenantState

from benchmarks.windows import is_inside


class Files(NamedTuple):
    window: object
    freezes: tuple
    own: dict  # windows, by account
    held: frozenset  # accounts

    def allows(self, account, at, expedited, is_new):
        """A tenant's own window holds for a running stack, even if the plan is expedited."""
        own = None if is_new else self.own.get(account)
        if expedited:
            return own is None or is_inside(own, at)
        frozen = any(freeze.start <= at < freeze.end for freeze in self.freezes)
        return is_inside(own or self.window, at) and not frozen


class Calendars:
    def __init__(self, world):
        self._world = world
        self._ever = [self._files()]
        self._timeline = [(0, list(self._ever))]  # from when on which of them may be in force

    def _files(self):
        settings, tenants = self._world.fleet.rollout, self._world.tenants.values()
        present = [tenant for tenant in tenants if tenant.state is not TenantState.RETIRED]
        return Files(
            settings.window,
            settings.freezes,
            {tenant.account: tenant.window for tenant in present if tenant.window},
            frozenset(tenant.account for tenant in present if tenant.state is TenantState.HELD),
        )

    @contextmanager
    def approving(self):
        """If the block is killed or refused, it is not known whether the files came into force."""
        self._ever.append(files := self._files())
        possible = [files]
        earlier = self._timeline[-1][1]
        self._timeline.append((self._world.sim.clock.now(), possible))
        try:
            yield
        except BaseException:
            possible += earlier
            raise

    def forget(self):
        self._timeline.append((self._world.sim.clock.now(), list(self._ever)))

    def at(self, time):
        return next(possible for since, possible in reversed(self._timeline) if since <= time)
