"""A syntax error is refused in all that a Python handler always imports, for any runtime."""

import pytest

from tests.build.support import HANDLER, function, refused, sam, service

BROKEN = "\ndef x(:\n"
NEWEST = "python3.14"
CASES = {
    "handler": (NEWEST, {"app.py": BROKEN + HANDLER}, "app.py, line 2"),
    "oldest": ("python3.11", {"app.py": BROKEN + HANDLER}, "app.py, line 2"),
    "imported": (
        NEWEST,
        {
            "app.py": "from lib.first import value\n" + HANDLER,
            "lib/first.py": "from . import second\n",
            "lib/second.py": "import app\nfrom .deep.third import *\n",
            "lib/deep/third.py": BROKEN,
        },
        "lib/deep/third.py, line 2",
    ),
    "layer": (NEWEST, {"app.py": "import common.rules\n" + HANDLER}, "common/__init__.py, line 2"),
    "new-syntax": (NEWEST, {"app.py": "type Id = int\nname = t'{Id}'\n" + HANDLER}, None),
    "unused": (NEWEST, {"script.py": "print 'old'\n"}, None),
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    files = {
        ".cfnlintrc": "ignore_templates: ['services/**']\n",
        "shared_layers/common/common/__init__.py": BROKEN,
    }
    for name, (runtime, code, _) in CASES.items():
        own = {f"src/{file}": text for file, text in code.items()}
        files |= service(name, sam(function(Runtime=runtime)), "layers: [common]\n", own)
    found = refused(tmp_path_factory.mktemp("syntax"), files).errors
    return {each.where.file.split("/")[1]: each.message for each in found}


@pytest.mark.parametrize("name", CASES)
def test_only_code_that_cannot_be_imported_is_refused(errors, name):
    if place := CASES[name][2]:
        assert f"cannot be imported: {place}" in errors[name]
    else:
        assert name not in errors
