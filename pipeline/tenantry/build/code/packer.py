"""Makes each zip, unless the cache has it."""

import os
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

from tenantry.build.cache import Cache
from tenantry.build.code.commands import run_command
from tenantry.build.code.executables import with_executables, zip_with_executables
from tenantry.build.code.files import Files, Selection, content_digest, select_files
from tenantry.build.code.installer import LambdaTarget, install, uv_settings
from tenantry.build.code.node.esbuild import Bundler
from tenantry.build.code.node.managers import install_inputs
from tenantry.build.code.node.modules import installed_entries
from tenantry.build.code.requirements import Requirements
from tenantry.build.code.specs import NodeModules, ZipSpec
from tenantry.build.code.zips import (
    ARCHIVES,
    Package,
    add_to_zip,
    describe,
    entries_of,
    read_zip,
    write_zip,
)
from tenantry.errors import BadInput, Findings, Problem, TenantryError
from tenantry.progress import Progress


class Packer:
    def __init__(self, root: Path, cache: Cache) -> None:
        self._root = root
        self._cache = cache
        self._warnings: list[Problem] = []

    def pack_all(
        self, specs: Iterable[ZipSpec], findings: Findings, progress: Progress
    ) -> dict[ZipSpec, Package]:
        """Makes the zips in parallel. One that fails is left out, with its errors in `findings`."""
        packages = {}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            wanted = dict.fromkeys(spec for spec in specs if not spec.is_refused)
            started = {spec: pool.submit(self._pack, spec) for spec in wanted}
            for done, (spec, future) in enumerate(started.items(), 1):
                try:
                    packages[spec] = future.result()
                except BadInput as error:
                    findings.errors.extend(error.problems)
                progress.update("Packing code", done, len(started))
        findings.warnings += sorted(set(self._warnings) - set(findings.warnings))
        return packages

    def _select(self, folder: Path, selection: Selection, without: Collection[Path] = ()) -> Files:
        return select_files(self._root, folder, selection, without, self._warnings)

    def _pack(self, spec: ZipSpec) -> Package:
        try:
            return self._make(spec)
        except PermissionError as error:
            path = Path(error.filename or "/")
            if not path.is_relative_to(self._root) or path.is_relative_to(
                self._cache.folder.resolve()
            ):
                raise
            message = f"{path.relative_to(self._root)} cannot be read."
            raise BadInput([Problem(spec.where, message, "Check its permissions.")]) from error
        except (zipfile.BadZipFile, zlib.error, NotImplementedError, RuntimeError) as error:
            message = f"{spec.path.name} is not a zip that Lambda could open: {error}."
            fix = "Make it again. If git holds it in LFS, fetch it."
            raise BadInput([Problem(spec.where, message, fix)]) from error

    def _make(self, spec: ZipSpec) -> Package:
        executables = sorted(spec.executables)
        if command := spec.command:
            sources = self._select(command.sources, Selection.TO_BUILD, spec.without)
            how = [command.text, command.directory, command.result, command.variables]
            return self._cached(
                [how, executables],
                [sources],
                lambda: zip_with_executables(run_command(command, sources), executables),
            )
        if esbuild := spec.esbuild:
            sources = self._select(esbuild.sources, Selection.NODE, spec.without)
            return Bundler(self._root, self._cache).bundle(esbuild, spec.path, sources)
        files = self._select(spec.path, spec.selection, spec.without)
        if spec.path.suffix in ARCHIVES and spec.path.is_file():
            return self._cached(
                ["archive", executables],
                [files],
                lambda: zip_with_executables(spec.path.read_bytes(), executables),
            )
        bases = [self._node_modules(each) for each in spec.node_modules]
        if spec.requirements and spec.target:
            bases.append(self._dependencies(spec.requirements, spec.target, spec.site))
        elif not files:
            message = "There is nothing to zip here once tests and ignored files are left out."
            raise BadInput([Problem(spec.where, message, "Add the code, or correct the path.")])
        inputs = [spec.prefix, executables, [base.key for base in bases]]
        return self._cached(inputs, [files], lambda: self._zip(spec, files, bases))

    def _zip(self, spec: ZipSpec, files: Files, bases: list[Package]) -> bytes:
        """Adds the files to the zips of their dependencies, the first of which is only copied."""
        entries = with_executables(entries_of(files, spec.prefix), spec.executables)
        if not bases:
            return write_zip(entries)
        first, *others = (self._cache.object_path(base.key).read_bytes() for base in bases)
        installed = [entry for other in others for entry in read_zip(other)]
        return add_to_zip(first, list({e.name: e for e in (*installed, *entries)}.values()))

    def _node_modules(self, modules: NodeModules) -> Package:
        project, target, prefix = modules.project, modules.target, modules.prefix
        files = install_inputs(project)

        def make() -> bytes:
            entries = installed_entries(project, files, target)
            return write_zip(entry._replace(name=prefix + entry.name) for entry in entries)

        return self._cached([project.where, target, prefix], [files], make)

    def _dependencies(
        self, requirements: Requirements, target: LambdaTarget, prefix: str
    ) -> Package:
        paths = [each.path for each in requirements.dependencies if each.path]
        paths += requirements.wheel_folders
        local = {path: self._select(path, Selection.TO_BUILD) for path in paths}
        wanted = [each.text for each in requirements.dependencies]
        limits = [each.text for each in requirements.constraints]
        inputs = [wanted, limits, requirements.options, target, prefix, uv_settings(self._root)]
        sources = [local[path] for path in paths]
        return self._cached(
            inputs, sources, lambda: install(self._root, requirements, local, target, prefix)
        )

    def _cached(
        self, inputs: object, sources: Sequence[Files], make: Callable[[], bytes]
    ) -> Package:
        """Returns the cached zip for these inputs, or makes and caches it."""
        digests = list(map(content_digest, sources))
        key = self._cache.key("package", inputs, digests)
        with self._cache.lock(key):
            record = self._cache.get(key)
            if record and self._cache.object(record["key"]) is not None:
                return Package(**record)
            content = make()
            if digests != list(map(content_digest, sources)):  # the key would not match the zip
                raise TenantryError("A source file changed during the build.", "Build again.")
            package = describe(content)
            self._cache.put_object(package.key, content)
            self._cache.put(key, asdict(package))
            return package
