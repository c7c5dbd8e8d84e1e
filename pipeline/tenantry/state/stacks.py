"""Reads what a tenant's stack really runs, for wherever the ledger may be wrong."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

from tenantry.aws.session import Aws
from tenantry.aws.tenant_stacks import RootStack, TenantStacks, fleet_stacks
from tenantry.errors import Findings, TenantryError
from tenantry.model import formats
from tenantry.model.adoption import is_shell
from tenantry.model.moves import NOTE_KEY, MoveNote
from tenantry.model.parameters import effective_values
from tenantry.model.records import InstanceKey, State
from tenantry.model.release import (
    NESTED_STACK,
    Release,
    ReleasedService,
    Template,
    is_intact,
    nested_stacks,
    template_key,
    with_declarations,
)
from tenantry.state.store import Store
from tenantry.template.intrinsics import mapping
from tenantry.template.reader import parse_document

NEVER_CREATED = ("CREATE_FAILED", "ROLLBACK_COMPLETE", "ROLLBACK_FAILED")
ASSET_KEY = re.compile(r"(?:code|files|cdk)/[0-9a-f]{64}[.\w]*")


@dataclass(frozen=True)
class LiveStack:
    stacks: TenantStacks
    root: RootStack
    template: Template

    @cached_property
    def template_key(self) -> str:
        """Names its release's template, which it does not quite run during a move."""
        return self.note.root if self.note else template_key(self.template)

    @cached_property
    def note(self) -> MoveNote | None:
        text = mapping(self.template, "Metadata").get(NOTE_KEY)
        return formats.loads(MoveNote, text) if text else None

    def is_of(self, release: Release) -> bool:
        return release.root == self.template_key and release.tags == self.root.tags

    def matches(self, release: Release, state: State) -> bool:
        """Tells whether it runs the state, as far as can be seen. NoEcho values cannot be."""
        values = effective_values(release.parameters, state.overrides)
        return self.is_of(release) and all(
            parameter.no_echo or self.root.values.get(name) == values.get(name)
            for name, parameter in release.parameters.items()
        )


class StackReader:
    def __init__(self, aws: Aws, store: Store) -> None:
        self._aws = aws
        self._store = store

    def read(self, key: InstanceKey, stack_id: str | None) -> LiveStack | None:
        """Returns None if there is no such stack, and raises if it cannot be known."""
        stacks = TenantStacks(self._aws, key, stack_id or "")
        root = stacks.describe() if stack_id else None
        if root is None or root.status in NEVER_CREATED:
            return None
        if root.status.endswith("IN_PROGRESS"):
            raise TenantryError(f"Its stack is {root.status}.")
        return LiveStack(stacks, root, parsed_template(stacks.template()))

    def newest_stack_id(self, key: InstanceKey) -> str | None:
        """Searches the tenant's account for a stack that the fleet's set has made."""
        found = sorted(fleet_stacks(self._aws, key), key=lambda stack: stack.created)
        return found[-1].id if found else None

    def release_of(self, live: LiveStack, likely: Iterable[str]) -> Release:
        """Finds the stored release that a stack runs, trying the `likely` digests first.

        Otherwise it takes the oldest, since a later one may never have been approved.

        For a template or tags that no stored release has, it makes a release from the stack, so
        that the preview and the guard can start from that.
        """
        similar = None
        services: dict[str, ReleasedService] = {}
        for digest in chain(likely, self._oldest_first()):
            if release := self._store.find_release(digest):
                if live.is_of(release):
                    return release
                similar = similar or (release if release.root == live.template_key else None)
                services |= {each.logical_id: each for each in release.services}
        found = replace(similar or self._recover(live, services), tags=live.root.tags).sealed()
        self._store.remember(found)
        return found

    def with_template(self, root: str) -> list[Release]:
        """Returns every stored release that has this root template."""
        found = filter(None, map(self._store.find_release, self._stored))
        return [release for release in found if release.root == root]

    def _oldest_first(self) -> Iterator[str]:
        yield from reversed(self._stored)  # a generator, so that it lists only when it is reached

    @cached_property
    def _stored(self) -> list[str]:
        return list(self._store.stored_releases())

    def _recover(self, live: LiveStack, known: Mapping[str, ReleasedService]) -> Release:
        templates: dict[str, Template] = {}
        template = live.template
        if live.note:  # its release is what a move is taken back to
            content = self._store.regional(live.stacks.key.region).get(live.note.root)
            if content is None:
                raise TenantryError("It is in the middle of a move, and its template is lost.")
            template = json.loads(content)
        root = self._collect(live.stacks, live.stacks.stack_id, template, templates)
        services = [
            replace(known.get(name) or _unknown_service(name), template=key)
            for name, key in nested_stacks(templates[root]).items()
            if key
        ]
        assets = tuple(sorted(set(ASSET_KEY.findall(json.dumps(templates)))))
        release = Release(root, templates, assets, {}, tuple(services), {}, {}, recovered=True)
        # A half-adopted stack has the code of its old stack, which no release bucket need hold.
        return with_declarations(replace(release, assets=()) if is_shell(release) else release)

    def _collect(
        self,
        stacks: TenantStacks,
        stack_id: str | None,
        template: Template,
        templates: dict[str, Template],
    ) -> str:
        """Adds a template and those nested in it to `templates`, and returns its key."""
        region, template = stacks.key.region, deepcopy(template)
        resources = stacks.resources(stack_id) if stack_id else ()
        children = {r.logical_id: r.physical_id for r in resources if r.type == NESTED_STACK}
        for name, key in nested_stacks(template).items():
            content = self._store.regional(region).get(key) if key else None
            if key and content and is_intact(key, content):
                child = json.loads(content)
            elif name in children:
                child = parsed_template(stacks.template(children[name]))
            elif key:
                raise TenantryError(f"The template of its nested stack {name} is lost.")
            else:
                continue  # someone else's, and switched off in this tenant
            found = self._collect(stacks, children.get(name), child, templates)
            if found != key:  # a copy in our bucket takes its place
                bucket = self._aws.names.release_bucket("${AWS::Region}")
                url = f"https://{bucket}.s3.${{AWS::Region}}.${{AWS::URLSuffix}}/{found}"
                template["Resources"][name]["Properties"]["TemplateURL"] = {"Fn::Sub": url}
        key = template_key(template)
        templates[key] = template
        return key


def _unknown_service(logical_id: str) -> ReleasedService:
    return ReleasedService(logical_id.lower().removesuffix("stack") or "stack", logical_id, "")


def parsed_template(body: Template | str) -> Template:
    document = parse_document(body, "template", Findings()) if isinstance(body, str) else None
    template = document.body if document else body
    if not isinstance(template, dict):
        raise TenantryError("Its template cannot be parsed.")
    return template
