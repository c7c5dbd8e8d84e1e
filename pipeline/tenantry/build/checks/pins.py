"""Warns of dependencies whose versions may differ between builds, or between services."""

from collections.abc import Iterable

from tenantry.build.code.node.projects import PRODUCTION, SECTIONS, NodeProject
from tenantry.build.code.requirements import Dependency
from tenantry.build.code.specs import ZipSpec
from tenantry.errors import Findings


def check_pins(specs: Iterable[ZipSpec], findings: Findings) -> None:
    first: dict[str, Dependency] = {}
    lists = {spec.requirements.where: spec.requirements for spec in specs if spec.requirements}
    for _, requirements in sorted(lists.items()):
        for each in requirements.unpinned():
            findings.warn(
                each.where,
                f"{each.name} is not pinned, so the same commit may build another release later.",
                f"Write {each.name}==VERSION, or compile the file with `uv pip compile`.",
            )
        for name, pin in requirements.pins.items():
            other = first.setdefault(name, pin)
            is_reported = any(
                problem.where in (pin.where, other.where) for problem in findings.errors
            )
            if other.pin != pin.pin and other.where.file != pin.where.file and not is_reported:
                findings.warn(
                    pin.where,
                    f"{name} is pinned to {pin.pin} here and to {other.pin} at {other.where}.",
                    "Pin one version, best in a shared layer.",
                )


def check_locks(specs: Iterable[ZipSpec], findings: Findings) -> None:
    unlocked: set[NodeProject] = set()
    for spec in specs:
        unlocked.update(p for each in spec.node_modules for p in each.project.unlocked(PRODUCTION))
        if spec.esbuild and spec.esbuild.project:
            unlocked.update(spec.esbuild.project.unlocked(SECTIONS))
    for where, manager in sorted({(each.where, each.manager) for each in unlocked}):
        findings.warn(
            where,
            "This project has no lock file, so the same commit may build another release later.",
            f"Run `{manager} install` in its folder, and commit the lock.",
        )
