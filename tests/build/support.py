"""Builds scratch monorepos in this process, which imports cfn-lint and SAM only once."""

import io
import json
import re
import zipfile
from dataclasses import dataclass
from textwrap import dedent, indent

import pytest
from tenantry.build.builder import build_release
from tenantry.build.bundles import Bundle
from tenantry.errors import BadInput, Findings
from tenantry.progress import SILENT

from tests.support import write

FLEET = """\
name: shop
regions: [eu-central-1]
parameters:
  Tier: {default: standard, allowed: [standard, premium]}
  Greeting: {default: hello}
"""
HANDLER = "def handle(event, context):\n    return event\n"
QUEUE = "Resources:\n  Queue: {Type: AWS::SQS::Queue}\n"


def sam(resources, before=""):
    head = "Transform: AWS::Serverless-2016-10-31\n" + dedent(before)
    return f"{head}Resources:\n{indent(dedent(resources), '  ')}"


def function(name="Fn", *extra, **properties):
    properties = {"Runtime": "python3.13", "Handler": "app.handle", "CodeUri": "src"} | properties
    lines = [f"{key}: {value}" for key, value in properties.items() if value] + list(extra)
    body = indent("\n".join(lines), "    ")
    return f"{name}:\n  Type: AWS::Serverless::Function\n  Properties:\n{body}\n"


def service(name, template, settings=None, files=None):
    own = {"template.yaml": template, "src/app.py": HANDLER, "service.yaml": settings}
    own |= files or {}
    return {f"services/{name}/{path}": text for path, text in own.items() if text is not None}


def wheel(name, version, tag="py3-none-any", files=None):
    """A path and its content, so that most tests need no package index."""
    info = f"{name}-{version}.dist-info"
    content = {
        f"{name}/__init__.py": f"VERSION = {version!r}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        **(files or {}),
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    return {f"wheels/{name}-{version}-{tag}.whl": zipped(content)}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in files.items():
            archive.writestr(zipfile.ZipInfo(path), content)
    return buffer.getvalue()


def elf(architecture):
    return b"\x7fELF" + bytes(14) + {"x86_64": 62, "arm64": 183}[architecture].to_bytes(2, "little")


@dataclass
class Built:
    bundle: Bundle
    warnings: list

    @property
    def release(self):
        return self.bundle.release

    @property
    def root(self):
        return self.release.root_template

    def template(self, service):
        [key] = [each.template for each in self.release.services if each.id == service]
        return self.release.templates[key]

    def resources(self, service):
        return self.template(service)["Resources"]

    def properties(self, service, resource):
        return self.resources(service)[resource]["Properties"]

    def object(self, holder):
        """The bytes of the one asset that a piece of a template names."""
        [key] = re.findall(r"(?:code|files|cdk)/[0-9a-f]{64}\.\w+", json.dumps(holder))
        return self.bundle.asset(key)

    def files(self, holder):
        with zipfile.ZipFile(io.BytesIO(self.object(holder))) as archive:
            return {name: archive.read(name) for name in archive.namelist()}

    def nested(self, resource):
        [key] = re.findall(r"templates/\w+\.json", resource["Properties"]["TemplateURL"]["Fn::Sub"])
        return self.release.templates[key]


def built(root, files=None, cache=None):
    findings = Findings()
    bundle = build_release(root, _prepared(root, files), findings, SILENT, cache).bundle
    return Built(bundle, findings.warnings)


def refused(root, files=None):
    findings = Findings()
    with pytest.raises(BadInput):
        build_release(root, _prepared(root, files), findings, SILENT)
    return findings


def _prepared(root, files):
    fleet_file = root / "pipeline/fleet.yaml"
    write(root, ({} if fleet_file.exists() else {"pipeline/fleet.yaml": FLEET}) | (files or {}))
    return fleet_file
