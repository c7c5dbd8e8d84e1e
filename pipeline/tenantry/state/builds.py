"""Records which releases a fleet has made of a build, and reads what a promotion needs."""

import re
from functools import cached_property

from tenantry.aws.session import Aws, AwsError
from tenantry.errors import TenantryError
from tenantry.model import formats
from tenantry.model.promotion import BuildRecord
from tenantry.model.records import FleetRecord, Rollout
from tenantry.model.release import is_intact
from tenantry.state.ledger import Ledger
from tenantry.state.store import Store

BUILDS = "builds"  # the folder in the records bucket
_DIGEST = re.compile(r"[0-9a-f]{32}")


def record_build(store: Store, record: BuildRecord) -> None:
    key = _folder(record.build) + f"{record.release}.json"
    try:
        if not store.records.has(key):
            store.records.put_once(key, formats.dumps(record).encode())
    except AwsError as error:
        if not error.denied:  # a viewer may plan too
            raise


class BuildHistory:
    """Reads what one fleet, ours or another, has done with a build. It writes nothing."""

    def __init__(self, aws: Aws, build: str | None, store: Store | None = None) -> None:
        self.names = aws.names
        self.store = store or Store(aws)
        self._ledger = Ledger(aws)
        self._build = build

    @cached_property
    def head(self) -> FleetRecord:
        return self._ledger.head()

    @cached_property
    def closed(self) -> list[Rollout]:
        return self._ledger.rollouts.all()

    @cached_property
    def records(self) -> list[BuildRecord]:
        """The build's records, newest first, of the releases that someone approved in the fleet."""
        if self._build is None:
            return []
        # The head is read first, so a rollout that closes meanwhile is in one of the two.
        rollouts = [self.head.rollout, *reversed(self.closed)]
        approved = dict.fromkeys([*(r.release for r in rollouts if r), self.head.proven])
        folder, bucket = _folder(self._build), self.store.records
        stored = {each.key for each in bucket.objects(folder)}
        keys = (key for release in approved if (key := f"{folder}{release}.json") in stored)
        return [formats.loads(BuildRecord, bucket.get(key) or b"") for key in keys]

    def is_readable(self) -> bool:
        try:
            return self.records is not None
        except TenantryError:
            return False

    def zip(self, key: str) -> bytes:
        """Returns a zip of the fleet's, once it has been checked against its digest."""
        bucket = self.store.regional(self.names.home_region)
        content = bucket.get(key)
        if content is None or not is_intact(key, content):
            raise TenantryError(
                f"{key} in {bucket.name} is missing, or does not match its digest.",
                f"Restore its first version, or let {self.names.fleet} prove a new build.",
            )
        return content


def _folder(build: str) -> str:
    if not _DIGEST.fullmatch(build):
        raise TenantryError("The build's digest is not 32 hex digits.", "Build again.")
    return f"{BUILDS}/{build}/"
