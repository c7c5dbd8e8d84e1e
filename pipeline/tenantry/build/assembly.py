"""Runs the stages that turn services and shared layers into a build."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tenantry.build.binding import Build, DerivedDigests
from tenantry.build.cache import Cache
from tenantry.build.checks.functions import check_code
from tenantry.build.checks.limits import check_limits
from tenantry.build.checks.portability import (
    check_cdk_bootstrap,
    check_names,
    check_regions_and_schedules,
)
from tenantry.build.code.origins import origin_of
from tenantry.build.code.packer import Packer
from tenantry.build.code.specs import ZipSpecFactory
from tenantry.build.expansion import ExpansionJob, ExpansionPool
from tenantry.build.identity import build_digest, describe_templates
from tenantry.build.layers import SharedLayers
from tenantry.build.lint_settings import LintSettings
from tenantry.build.moves import moved_entries
from tenantry.build.prepare import TemplatePreparer, template_url
from tenantry.build.root import root_template
from tenantry.build.sources.constraints import ValueConstraint
from tenantry.build.sources.monorepo import Sources
from tenantry.build.tree import NestedNode, TemplateNode
from tenantry.build.versions import mark_deployments, mark_versions
from tenantry.errors import Findings, Location
from tenantry.model.names import Names
from tenantry.model.release import Release, ReleasedService, Template, template_key
from tenantry.model.settings import Fleet
from tenantry.progress import Progress
from tenantry.template.intrinsics import is_known

# cfn-lint's warnings of what CDK writes by itself, such as a DependsOn beside a reference.
_CDK_HABITS = ("W1020", "W3005", "W8001", "W8003")


@dataclass(frozen=True)
class Assembled:
    """A build that may be shipped only if no error was found."""

    build: Build
    files: Mapping[str, bytes]  # the assets that are not zips
    constraints: list[ValueConstraint]


def assemble(
    folder: Path,
    fleet: Fleet,
    sources: Sources,
    cache: Cache,
    findings: Findings,
    progress: Progress,
    packs_code: bool = True,
) -> Assembled:
    """Prepares, expands and lints the templates, packs the code, and checks the result.

    Without the code, only the result's constraints are of use.
    """
    root = TemplateNode(root_template(fleet, sources))
    factory = ZipSpecFactory(folder, cache, findings, sources.services)
    preparer = TemplatePreparer(fleet.names, factory, findings)
    for service in sources.services:
        preparer.add(root, service.logical_id, service, service.stack)
    layers = SharedLayers(root, sources, preparer)
    layers.attach_all()
    described = describe_templates(fleet.names, root)

    nodes = list(root.descendants())
    settings = LintSettings(folder, findings)
    jobs = [_job(fleet, node, settings) for node in (root, *nodes)]
    with ExpansionPool(cache, jobs) as expansions:
        wanted = list(preparer.zips.values()) if packs_code else []
        packages = Packer(folder, cache).pack_all(wanted, findings, progress)
        root_expansion, *node_expansions = expansions.results(progress)

    root.body = root_expansion.template or root.body
    for node, expansion in zip(nodes, node_expansions, strict=True):
        node.body = expansion.template or node.body
        for problem in expansion.problems:
            node.report(problem, findings)
    derived = DerivedDigests()
    constraints = [*sources.constraints(), *mark_versions(fleet, root, derived, findings)]
    mark_deployments(root, derived, findings)

    lengths = {kind: each for e in node_expansions for kind, each in e.max_lengths.items()}
    check_code(nodes, preparer.code, layers.attached, packages, cache, findings)
    constraints += check_names(fleet, nodes, lengths, findings)
    check_regions_and_schedules(fleet, nodes, findings)
    check_cdk_bootstrap(nodes, findings)
    check_limits(fleet, root, findings)
    # After another error, a service or a resource may be missing.
    moved = () if findings.errors else moved_entries(root, findings)
    if not findings.errors:  # the root's errors would only repeat those of the services
        for problem in (problem for problem in root_expansion.problems if problem.is_error):
            place = ".".join(map(str, problem.key_path))
            message = f"In the root template, at {place}: {problem.message}"
            findings.error(Location(fleet.file), message, problem.fix)

    templates: dict[str, Template] = {}
    draft = Release(
        root=_store_templates(fleet.names, root, templates),
        templates=templates,
        assets=tuple(sorted(preparer.files)),
        parameters=dict(fleet.parameters),
        services=tuple(map(_released_service, root.children.values())),
        layers=dict(sorted(layers.released.items())),
        tags=dict(fleet.tags),
        moved=moved,
    )
    packed = {key: spec for key, spec in preparer.zips.items() if spec in packages}
    zips = {key: packages[spec].key for key, spec in packed.items()}
    origins = {spec: origin_of(folder, spec) for spec in packages}
    unpinned = {key: origin for key, spec in packed.items() if (origin := origins[spec])}
    digest = build_digest(described, zips | {key: each.digest for key, each in unpinned.items()})
    own_files = {key: each.own_files for key, each in unpinned.items()}
    build = Build(digest, draft, derived.inputs, zips, own_files)
    return Assembled(build, preparer.files, constraints)


def _job(fleet: Fleet, node: TemplateNode, settings: LintSettings) -> ExpansionJob:
    regions = list(fleet.regions)
    if not isinstance(node, NestedNode):
        # E3005 checks DependsOn against conditions, but cannot see which values tenants may have.
        own = settings.of(settings.root / fleet.file) or {}
        ignored = [*own.get("ignore_checks", []), "E3005", "W"]
        return ExpansionJob(node.body, False, {}, regions, {"ignore_checks": ignored})
    stack = node.stack
    fixed = {name: value for name, value in stack.scope.values.items() if is_known(value)}
    lint = settings.of(stack.path)
    if stack.is_synthesized and lint is not None:
        lint = lint | {"ignore_checks": [*lint.get("ignore_checks", []), *_CDK_HABITS]}
    return ExpansionJob(node.body, stack.is_sam, fixed, regions, lint)


def _store_templates(names: Names, node: TemplateNode, templates: dict[str, Template]) -> str:
    """Stores the templates under their keys, innermost first, and returns the node's own key."""
    for child in node.children.values():
        key = _store_templates(names, child, templates)
        child.properties["TemplateURL"] = template_url(names, key)
    key = template_key(node.body)
    templates[key] = node.body
    return key


def _released_service(node: NestedNode) -> ReleasedService:
    settings = node.service.settings
    return ReleasedService(
        id=settings.id,
        logical_id=node.logical_id,
        template=template_key(node.body),
        enabled_when=dict(settings.enabled_when),
        health=settings.health,
        migrations=settings.migrations,
        requires=settings.requires,
    )
