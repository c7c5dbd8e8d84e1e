"""SAM's `BuildMethod: esbuild`."""

import os
import shutil

import pytest

from tests.build.node import call, manifest, node_function, tarball, vendored
from tests.build.support import built, refused, sam, service
from tests.support import write


def bundled(name="Fn", settings="{}", **properties):
    return node_function(
        name, f"{{BuildMethod: esbuild, BuildProperties: {settings}}}", **properties
    )


GLOBALS = "Globals:\n  Function: {Environment: {Variables: {NODE_OPTIONS: --no-warnings}}}\n"
SHARED = {".cfnlintrc": "ignore_templates: ['services/**']\n"}
FILES = {
    **SHARED,
    **tarball("tiny", files={"index.js": "module.exports = require('path').sep"}),
    "tsconfig.json": '{"compilerOptions": {"paths": {"@/*": ["./services/app/lib/*"]}}}',
    **service(
        "app",
        sam(
            bundled(
                settings="{Minify: false, Sourcemap: true, EntryPoints: [handlers/app.ts]}",
                Handler="handlers/app.handle",
            )
            + bundled("Module", "{Format: esm}", Handler="handlers/app.handle")
            + bundled("Sdk", Handler="sdk.handle"),
            GLOBALS,
        ),
        files={
            "package.json": manifest(devDependencies=vendored("tiny", up=2)),
            "lib/words.ts": "export const word: string = 'hello';\n",
            "src/handlers/app.ts": """\
                import type { Handler } from "aws-lambda";
                import tiny from "tiny";
                import { word } from "@/words";
                export const handle: Handler = () => word + tiny;
                """,
            "src/sdk.ts": 'import { S3 } from "@aws-sdk/client-s3";\nexport const handle = S3;\n',
        },
    ),
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return write(tmp_path_factory.mktemp("esbuild"), FILES)


@pytest.fixture(scope="module")
def shop(root):
    return built(root)


def code(shop, name="Fn"):
    return shop.object(shop.resources("app")[name])


def test_the_handler_and_node_options_follow_the_bundle(shop, tmp_path):
    properties = shop.properties("app", "Fn")
    assert set(shop.files(properties)) == {"app.js", "app.js.map"}
    assert properties["Handler"] == "app.handle"
    assert (
        properties["Environment"]["Variables"]["NODE_OPTIONS"]
        == "--no-warnings --enable-source-maps"
    )
    assert call(tmp_path, code(shop)) == "hello/"


def test_an_es_module_loads_with_its_commonjs_dependencies(shop, tmp_path):
    assert call(tmp_path, code(shop, "Module"), file="app.mjs") == "hello/"


def test_an_sdk_that_the_project_does_not_list_comes_from_the_runtime(shop):
    assert b'require("@aws-sdk/client-s3")' in shop.files(shop.properties("app", "Sdk"))["sdk.js"]


def test_another_checkout_gives_the_same_bundles(shop, tmp_path):
    stale = {"services/app/node_modules/tiny/index.js": "stale"}
    assert built(tmp_path / "a b/ü", FILES | stale).release == shop.release


def test_an_edit_bundles_again_without_npm(shop, root, tmp_path, monkeypatch):
    (tmp_path / "node").symlink_to(shutil.which("node"))
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        edited = built(root, {"services/app/lib/words.ts": "export const word = 'bye';\n"})
        patch.setenv("PATH", os.devnull)  # no function imports this file
        assert built(root, {"services/app/src/app.py": ""}).release == edited.release
    assert call(tmp_path, code(edited)) == "bye/"


def test_what_cannot_be_bundled_is_refused(shop, root):
    functions = [
        bundled("Entry", "{EntryPoints: [gone.ts]}"),
        bundled("Syntax", Handler="broken.handle"),
        bundled("External", "{External: [sharp]}"),
        bundled("Mapping", "{Define: {A: b}}"),
        node_function("Unknown", "{BuildMethod: webpack}", CodeUri="plain"),
    ]
    files = {
        "src/app.ts": 'import sharp from "sharp";\nexport const handle = sharp;\n',
        "src/broken.ts": "\nexport const = 1",
        "plain/app.js": "exports.handle = 1",
    }
    # This monorepo's cache already has esbuild.
    errors = refused(root, service("faults", sam("".join(functions)), files=files)).errors
    shutil.rmtree(root / "services/faults")
    assert len(errors) == len(functions)
    for words in (
        "'gone.ts' of Entry is not in its code",
        "broken.ts:2:13",
        "imports sharp, which is not in its bundle",
        "Define must be a text",
        "BuildMethod webpack",
    ):
        assert words in "\n".join(map(str, errors))
