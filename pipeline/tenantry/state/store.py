"""Stores releases, plans and reports in S3."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from urllib.parse import quote

from tenantry.aws.parallel import in_parallel
from tenantry.aws.s3 import Bucket
from tenantry.aws.session import Aws, AwsError
from tenantry.errors import Blocked, TenantryError, UsageError
from tenantry.model import formats
from tenantry.model.calendar import Calendar
from tenantry.model.digests import sealed
from tenantry.model.plan import Plan
from tenantry.model.records import Checkpoint, FleetRecord, Rollout
from tenantry.model.release import (
    MissingRelease,
    Release,
    Template,
    is_intact,
    load_release,
    template_bytes,
    template_key,
)
from tenantry.model.settings import Roster
from tenantry.progress import SILENT, Progress

ROSTER = "roster.json"
CHECKPOINT = "checkpoint.json"
CALENDARS = "calendars"


class Store:
    def __init__(self, aws: Aws) -> None:
        self._aws = aws
        self.records = Bucket(aws, aws.names.records_bucket, aws.names.home_region)
        self._releases: dict[str, Release] = {}

    def regional(self, region: str) -> Bucket:
        return Bucket(self._aws, self._aws.names.release_bucket(region), region)

    def object_url(self, region: str, key: str) -> str:
        return self._aws.names.object_url(region, key)

    def put_template(self, region: str, template: Template) -> str:
        """Stores a template that belongs to no release, and returns its URL."""
        key = template_key(template)
        self.regional(region).put_once(key, template_bytes(template))
        return self.object_url(region, key)

    def require_buckets(self, regions: Iterable[str]) -> None:
        """Refuses to go on unless each region's release bucket exists and is ours."""
        for region in sorted(set(regions)):
            self.regional(region).require_ours()

    def release(self, digest: str) -> Release:
        release = self.find_release(digest)
        if release is None:
            raise MissingRelease(
                f"The manifest of release {digest} is missing from {self.records.name}.",
                "Check out the commit that built it and run `tenantry plan`, which stores it "
                "again. Or run `tenantry ledger rebuild`, which reads it from the stacks.",
            )
        return release

    def find_release(self, digest: str) -> Release | None:
        if digest not in self._releases and (manifest := self.records.get(manifest_key(digest))):
            release = load_release(manifest)
            if release.digest == digest:
                self._releases[digest] = release
        return self._releases.get(digest)

    def remember(self, release: Release) -> None:
        """Lets `release` find one that may not be stored yet."""
        self._releases[release.digest] = release

    def stored_releases(self) -> dict[str, float]:
        """Returns when each release was stored, by digest, newest first."""
        return _listing(self.records, "releases/")

    def stored_plans(self) -> dict[str, float]:
        """Returns when each plan was stored, by digest, newest first."""
        return _listing(self.records, "plans/")

    def publish(
        self,
        release: Release,
        regions: Sequence[str],
        asset: Callable[[str], bytes] | None = None,
        progress: Progress = SILENT,
    ) -> int:
        """Uploads what is missing. Without `asset`, zips come from a region that has them."""

        def upload(target: tuple[str, str]) -> bool:
            bucket, key = self.regional(target[0]), target[1]
            if bucket.has(key):
                return False
            if key in release.templates:
                content = template_bytes(release.templates[key])
            else:
                content = asset(key) if asset else self._stored_asset(key, regions)
            bucket.put_once(key, content)
            return True

        self.require_buckets(regions)
        targets = [(region, key) for region in regions for key in release.keys]
        uploads = 0
        for done, uploaded in enumerate(in_parallel(upload, targets, self._aws.workers), 1):
            uploads += uploaded
            progress.update("Publishing", done, len(targets))
        # Last, so that a manifest always stands for a whole release.
        if not self.records.has(manifest_key(release.digest)):
            self.records.put_once(manifest_key(release.digest), formats.dumps(release).encode())
        self._releases[release.digest] = release
        return uploads

    def roster(self) -> Roster | None:
        """Returns the tenant files as the last push or rollout had them."""
        content = self.records.get(ROSTER)
        return formats.loads(Roster, content) if content else None

    def put_roster(self, roster: Roster) -> None:
        self.records.put(ROSTER, formats.dumps(roster).encode())

    def find_calendar(self, digest: str | None) -> Calendar | None:
        if digest is None:
            return Calendar()
        content = self.records.get(f"{CALENDARS}/{digest}.json")
        return formats.loads(Calendar, content) if content else None

    def put_calendar(self, calendar: Calendar) -> str | None:
        """Stores windows and freezes, which may be too many for a ledger item, under a digest."""
        if not calendar:
            return None
        digest = formats.digest(formats.plain(calendar))
        self.records.put_once(f"{CALENDARS}/{digest}.json", formats.dumps(calendar).encode())
        return digest

    def checkpoint(self) -> Checkpoint | None:
        content = self.records.get(CHECKPOINT)
        return formats.loads(Checkpoint, content) if content else None

    def put_checkpoint(self, head: FleetRecord, rollout: Rollout | None) -> None:
        """Copies the fleet's record, just after it has been written to the ledger."""
        checkpoint = Checkpoint(replace(head, rollout=None), self._aws.clock.now())
        if rollout:
            closed = head.rollout is None
            checkpoint = replace(
                checkpoint, rollout=rollout.id, release=rollout.release, closed=closed
            )
        try:
            self.records.put(CHECKPOINT, formats.dumps(checkpoint).encode())
        except AwsError as error:
            if (
                not error.denied
            ):  # an earlier version's roles may not; then a restore needs a rebuild
                raise

    def put_report(self, name: str, html: str) -> str:
        """Stores a page, and returns a console link. A signed one would expire with the build."""
        key, names = f"reports/{name}.html", self._aws.names
        self.records.put(key, html.encode(), "text/html; charset=utf-8")
        console = {
            "aws": "console.aws.amazon.com",
            "aws-us-gov": "console.amazonaws-us-gov.com",
            "aws-cn": "console.amazonaws.cn",
        }[names.partition]
        query = f"region={names.home_region}&prefix={quote(key)}"
        return f"https://{console}/s3/object/{self.records.name}?{query}"

    def _stored_asset(self, key: str, regions: Sequence[str]) -> bytes:
        for region in regions:
            content = self.regional(region).get(key)
            if content is not None and is_intact(key, content):
                return content
        raise TenantryError(
            f"No region's bucket has {key}.",
            "Check out the commit that built it, and run `tenantry plan`.",
        )


def manifest_key(digest: str) -> str:
    return f"releases/{digest}.json"


def _listing(bucket: Bucket, folder: str) -> dict[str, float]:
    found = sorted(bucket.objects(folder), key=lambda each: each.modified, reverse=True)
    return {each.key.removeprefix(folder).removesuffix(".json"): each.modified for each in found}


def save_plan(store: Store, plan: Plan) -> None:
    """Stores a plan, unless its digest is taken. What an approver has read never changes."""
    store.records.put_once(f"plans/{plan.digest}.json", formats.dumps(plan).encode())


def find_plan(store: Store, digest: str) -> Plan | None:
    """Loads the plan of a past rollout, or returns None if it is deleted or damaged."""
    try:
        return load_plan(store, digest)
    except AwsError:
        raise
    except TenantryError:
        return None


def load_plan(store: Store, digest: str) -> Plan:
    content = store.records.get(f"plans/{digest}.json")
    if content is None:
        raise UsageError(f"There is no stored plan {digest}.", "Make one with `tenantry plan`.")
    plan = formats.loads(Plan, content)
    if not digest == plan.digest == sealed(plan).digest:
        raise Blocked(f"The stored plan {digest} does not match its digest.", "Plan again.")
    return plan
