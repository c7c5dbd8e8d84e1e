"""`tenantry build`. It calls the build directly, so that it imports nothing else."""

from dataclasses import asdict

import typer

from tenantry.build.builder import build_release
from tenantry.cli.options import Json, invocation
from tenantry.cli.output import PROGRESS, show
from tenantry.errors import Findings
from tenantry.progress import note_warnings

app = typer.Typer()


@app.command()
def build(ctx: typer.Context, as_json: Json = False) -> None:
    """Build the release from services/ and shared_layers/. It needs no AWS account."""
    given, findings = invocation(ctx), Findings()
    built = build_release(given.root, given.fleet_file, findings, PROGRESS).summary
    note_warnings(PROGRESS, findings.warnings)
    text = f"Built release {built.release}\n  template: {built.template}\n  build: {built.build}"
    show(as_json, asdict(built), text)
