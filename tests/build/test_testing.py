"""The generated buildspec runs each service's own tests before it builds."""

import yaml
from tenantry.installation.synthesis import render

from tests.build.node import manifest, tarball, vendored
from tests.build.support import FLEET
from tests.support import contents, tenantry, write

CHECK = """\
require('fs').writeFileSync('coverage.txt', '');
require('assert').equal(require('checker') + require('../../../libs/shared'), 'checker 1.0.0!');
require('assert').equal(process.env.CI, 'true');
"""
FAILS = manifest(scripts={"test": "echo expected 1 to be 2 && exit 1"})
FILES = {
    "pipeline/fleet.yaml": FLEET,
    **tarball("checker"),
    "libs/shared.js": "module.exports = '!';\n",
    "services/app/src/package.json": manifest(
        scripts={"test": "node check.js"}, devDependencies=vendored("checker")
    ),
    "services/app/src/check.js": CHECK,
    "services/app/tests/integration/package.json": FAILS,
    "services/app/node_modules/gyp/test_gyp.py": "assert False\n",
    "services/python/tests/test_it.py": "import extra\ndef test_it(): open('stray', 'w')\n",
    "services/python/tests/integration/test_deployed.py": "assert False\n",
    ".tenantry/test/extra.py": "",
    "services/own/service.yaml": "test: test -f service.yaml\n",
    "services/own/test_never.py": "assert False\n",
    "services/skipped/service.yaml": "test: false\n",
    "services/skipped/package.json": FAILS,
    "services/untested/package.json": manifest(
        scripts={"test": 'echo "Error: no test specified" && exit 1'}
    ),
}


def buildspec_command():
    commands = yaml.safe_load(render("buildspec.yml", tenantry="x"))["phases"]["build"]["commands"]
    return commands[-2].removeprefix("tenantry ").split()


def test_tests_run_with_their_development_dependencies_and_leave_nothing_behind(tmp_path):
    before = contents(write(tmp_path, FILES) / "services")
    ran = tenantry(tmp_path, *buildspec_command(), "--json")
    assert ran.json == {"passed": ["services/app/src", "services/own", "services/python"]}
    assert contents(tmp_path / "services") == before


def test_a_failed_test_fails_the_build_and_shows_its_output(tmp_path):
    files = {
        "pipeline/fleet.yaml": FLEET,
        "services/own/service.yaml": "test: exit 3\n",
        "services/python/service.yaml": "test: true\n",
        "services/python/it_test.py": "def test_it(): assert 'left' == 'right'\n",
        "shared_layers/js/nodejs/package.json": FAILS,
    }
    ran = tenantry(write(tmp_path, files), *buildspec_command(), expect=1)
    assert "expected 1 to be 2" in ran.err
    assert "assert 'left' == 'right'" in ran.err
    assert "of services/own, services/python, shared_layers/js/nodejs failed." in ran.err
