"""What a plan knows of another fleet's proof. These are stored formats."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tenantry.model.settings import Promotion


@dataclass(frozen=True)
class BuildRecord:
    """Says that a fleet bound a build to these zips, and got this release.

    Pushed code supplies all of it. So it only says where to look, and proves nothing.
    """

    build: str
    release: str
    zips: Mapping[str, str]  # keys, by their placeholders


class PromotionStatus(StrEnum):
    """How far the other fleet has come with a build. Of several zips, the first status wins."""

    NOT_NEEDED = "not_needed"
    PROVEN = "proven"
    SOAKING = "soaking"
    ROLLING_OUT = "rolling_out"
    ROLLED_BACK = "rolled_back"
    REPLACED = "replaced"
    HALTED = "halted"
    NO_TENANTS = "no_tenants"
    DIFFERS = "differs"
    PRUNED = "pruned"
    NOT_RUN = "not_run"
    UNKNOWN = "unknown"

    @property
    def blocks(self) -> bool:
        return self not in (PromotionStatus.NOT_NEEDED, PromotionStatus.PROVEN)


@dataclass(frozen=True)
class Proof:
    """When the other fleet proved a build, and for how long it then ran it."""

    release: str  # the other fleet's own
    at: float
    tenants: int
    replaced_at: float | None = None


@dataclass(frozen=True)
class PromotionCheck:
    setting: Promotion | None  # None: the fleet has none, or has it no longer
    build: str | None  # None: an earlier version of Tenantry built the release
    status: PromotionStatus
    proof: Proof | None = None
    message: str = ""
    fix: str = ""
