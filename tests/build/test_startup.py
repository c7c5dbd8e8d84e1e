"""The scripts that Lambda executes, and the manifests that the build does not install."""

import pytest

from tests.build.node import run, unzip
from tests.build.support import HANDLER, built, function, refused, sam, service, zipped

SHARED = {".cfnlintrc": "ignore_templates: ['services/**']\n"}
SCRIPT = "#!/bin/sh\necho started\n"
WINDOWS = SCRIPT.replace("\n", "\r\n").encode("utf-8-sig")
LAYER = "Own:\n  Type: AWS::Serverless::LayerVersion\n  Properties: {ContentUri: layer}\n"
CUSTOM = {"Runtime": "provided.al2023", "Handler": "job.handle"}
ADAPTER = "[arn:aws:lambda:eu-central-1:111111111111:layer:Adapter:1]"


def wrapped(path):
    return f"{{Variables: {{AWS_LAMBDA_EXEC_WRAPPER: {path}}}}}"


FILES = {
    **SHARED,
    "shared_layers/tools/bin/tool.py": WINDOWS,
    "shared_layers/tools/extensions/watch": SCRIPT.encode("utf-16"),
    **service(
        "app",
        sam(
            function(Layers="[!Ref Own]", Environment=wrapped("/opt/wrap"))
            + function("Custom", CodeUri="custom", **CUSTOM)
            + function("Zipped", CodeUri="made.zip", **CUSTOM)
            + function("Sound", CodeUri="sound.zip")
            + function("Command", CodeUri="custom", **CUSTOM)
            + function(
                "Web", Handler="run.sh", Environment=wrapped("/opt/bootstrap"), Layers=ADAPTER
            )
            + LAYER
        ),
        'layers: [tools]\nbuild: {Command: cp custom/* "$ARTIFACTS_DIR"}\n',
        {
            "layer/extensions/agent": b"#!/bin/sh\r\nexec ${0%/*}/../agent/main.sh\r\n",
            "layer/agent/main.sh": WINDOWS,
            "layer/wrap": WINDOWS,
            "custom/bootstrap": WINDOWS,
            "custom/job.sh": WINDOWS,
            "made.zip": zipped({"bootstrap": WINDOWS}),
            "sound.zip": zipped({"app.py": HANDLER}),
            "src/run.sh": WINDOWS,
            "src/sample.sh": WINDOWS,
        },
    ),
    **service(
        "complete",
        sam(function() + function("Ruby", Runtime="ruby3.4") + function("Go", **CUSTOM)),
        files={
            "src/Pipfile": '[packages]\nboto3 = "*"\nPyYAML = "*"\n[dev-packages]\npytest = "*"\n',
            "src/PyYAML-6.0.dist-info/METADATA": "",
            "src/setup.py": "setup(name='app')\n",
            "src/Gemfile": "gem 'aws-sdk-s3'\ngem 'jwt'\ngroup :test do\n  gem 'rspec'\nend\n",
            "src/vendor/bundle/ruby/3.4.0/gems/jwt-2.0/lib/jwt.rb": "",
            "src/app.rb": "require 'jwt'\n",
            "src/go.mod": "",
            "src/bootstrap": SCRIPT,
        },
    ),
    **service(
        "unused",
        sam(function()),
        files={
            "src/Pipfile": '[packages]\nrequests = "*"\n',
            "src/words.py": '"""Reads orders\nfrom customers."""\n',
        },
    ),
    **service(
        "unlisted",
        sam(function() + function("Layered", Layers=ADAPTER)),
        files={"src/app.py": "import boto3, json, requests\n" + HANDLER},
    ),
    **service(
        "no-wheel",
        sam(function() + "  Metadata: {BuildMethod: makefile}\n"),
        files={
            "src/Makefile": "build-Fn:\n\tsh pip install docopt -t $(ARTIFACTS_DIR)\n",
            "src/pip": 'test -z "$PIP_ONLY_BINARY" && exec cp app.py "$4"\n'
            "echo ERROR: No matching distribution found for docopt; exit 1\n",
        },
    ),
}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    return built(tmp_path_factory.mktemp("startup"), FILES)


@pytest.mark.parametrize(
    ("resource", "file"),
    [
        ("Own", "extensions/agent"),
        ("Own", "wrap"),
        ("ToolsLayer", "bin/tool.py"),
        ("ToolsLayer", "extensions/watch"),
        ("Custom", "bootstrap"),
        ("Custom", "job.sh"),
        ("Zipped", "bootstrap"),
        ("Command", "job.sh"),
        ("Web", "run.sh"),
    ],
)
def test_a_script_saved_on_windows_starts(shop, tmp_path, resource, file):
    resources = shop.root["Resources"] | shop.resources("app")
    unzip(shop.object(resources[resource]), tmp_path)
    assert run(tmp_path, tmp_path / file) == "started\n"


def test_other_files_keep_their_bytes(shop):
    assert shop.files(shop.resources("app")["Web"])["sample.sh"] == WINDOWS
    assert shop.object(shop.resources("app")["Sound"]) == FILES["services/app/sound.zip"]


def test_a_manifest_is_a_warning_if_nothing_imports_it_and_none_if_it_is_met(shop):
    [warning] = [each for each in shop.warnings if "does not install" in each.message]
    assert warning.where.file == "services/unused/template.yaml"
    assert "lacks its requests" in warning.message


def test_a_python_import_that_nothing_supplies_is_a_warning(shop):
    [warning] = [each for each in shop.warnings if "does not supply" in each.message]
    assert warning.where.file == "services/unlisted/template.yaml"
    assert "of Fn needs requests" in warning.message


def test_a_makefile_may_install_a_package_that_has_no_wheel(shop):
    assert set(shop.files(shop.resources("no-wheel")["Fn"])) == {"app.py"}


IMPORTS = {"app.py": "import yaml\n" + HANDLER}
FAULTS = {
    "pipenv": ({}, IMPORTS | {"Pipfile": '[packages]\r\npyyaml = "*"\r\n'}, "pipenv requirements"),
    "pinned": (
        {},
        {"app.py": "import six\n" + HANDLER, "Pipfile": '[packages]\nsix = "==1.17.0"'},
        "its six",
    ),
    "setup": ({}, IMPORTS | {"setup.py": "setup(install_requires=['pyyaml>=6'])"}, "its pyyaml"),
    "cfg": ({}, IMPORTS | {"setup.cfg": "[options]\ninstall_requires =\n  pyyaml\n"}, "its pyyaml"),
    "conda": ({}, IMPORTS | {"environment.yml": "dependencies:\n- pyyaml=6\n"}, "its pyyaml"),
    "ruby": ({"Runtime": "ruby3.4"}, {"Gemfile": "gem 'jwt'", "app.rb": "require 'jwt'"}, "bundle"),
    "go": (CUSTOM, {"go.mod": ""}, "go build"),
    "rust": (CUSTOM, {"Cargo.toml": ""}, "cargo lambda"),
    "maven": ({"Runtime": "java21"}, {"pom.xml": "", "target/classes/A.class": ""}, "mvn package"),
    "gradle": (
        {"Runtime": "java21"},
        {"build.gradle": "", "gradle/wrapper/a.jar": ""},
        "gradle build",
    ),
    "dotnet": ({"Runtime": "dotnet8"}, {"A.csproj": "", "bin/Debug/A.dll": ""}, "dotnet publish"),
    "wrapper": ({"Environment": wrapped("/opt/wrap")}, {}, "no zip has that file"),
}


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    files = dict(SHARED)
    for name, (properties, own, _) in FAULTS.items():
        own = {f"src/{path}": text for path, text in own.items()}
        files |= service(name, sam(function(**properties)), files=own)
    layered = {"src/app.py": IMPORTS["app.py"], "layer/python/requirements.txt": "pyyaml\n"}
    files |= service("layer", sam(function(Layers="[!Ref Own]") + LAYER), files=layered)
    return refused(tmp_path_factory.mktemp("manifests"), files).errors


@pytest.mark.parametrize("name", FAULTS)
def test_code_that_lacks_its_build_is_refused_with_the_way_out(errors, name):
    [error] = [each for each in errors if f"/{name}/" in each.where.file]
    assert FAULTS[name][2] in str(error)


def test_a_layer_whose_requirements_are_not_installed_is_refused(errors):
    [error] = [each for each in errors if "/layer/" in each.where.file]
    assert "python/requirements.txt, so Fn lacks its pyyaml" in error.message
