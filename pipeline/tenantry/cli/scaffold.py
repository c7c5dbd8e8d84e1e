"""Commands that start a monorepo, a service or a layer."""

from pathlib import Path
from typing import Annotated

import typer

from tenantry.cli.options import Json, add_group, invocation
from tenantry.cli.output import show
from tenantry.scaffold.starters import CdkLanguage, new_layer, new_service
from tenantry.workflows import installation

app = typer.Typer()
new_app = add_group(app, "new", help="Start a service or a shared layer.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(help="Also the name of its folder.")]

NEXT_STEPS = """
Try it without an AWS account:
  tenantry dev              # runs one tenant as you edit
  tenantry local up         # installs the whole fleet
  tenantry --local apply"""


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(help="Where. It may hold a project already.")] = Path(),
    name: Annotated[
        str | None, typer.Option(help="The fleet's name. Default: from the folder's.")
    ] = None,
    region: Annotated[str, typer.Option(help="The fleet's first region.")] = "us-east-1",
    branch: Annotated[str, typer.Option(help="The branch that deploys.")] = "deploy",
    as_json: Json = False,
) -> None:
    """Start a monorepo. No existing file is changed."""
    written, kept = installation.init(folder, name, region, branch)
    lines = [f"wrote {path}" for path in written] + [f"kept  {path}" for path in kept]
    if written and "buildspec.yml" in kept:
        lines.append("\nYour buildspec.yml must do what the one from a fresh `tenantry init` does.")
    show(as_json, {"written": written, "kept": kept}, "\n".join([*lines, NEXT_STEPS]))


@new_app.command()
def service(
    ctx: typer.Context,
    name: Name,
    cdk: Annotated[bool, typer.Option("--cdk", help="As a CDK app, in Python.")] = False,
    typescript: Annotated[
        bool, typer.Option("--typescript", help="As a CDK app in TypeScript.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Start a service, with a function, an alarm and a test."""
    language = CdkLanguage.TYPESCRIPT if typescript else CdkLanguage.PYTHON if cdk else None
    advice = "Check it with `tenantry build`."
    if typescript:
        advice = f"Run `npm install` in services/{name}, and commit the lock. {advice}"
    _show(as_json, new_service(invocation(ctx).root, name, language), advice)


@new_app.command()
def layer(ctx: typer.Context, name: Name, as_json: Json = False) -> None:
    """Start a shared layer, with a package and a test."""
    advice = f"To use it, add {name} to `layers` in a service.yaml."
    _show(as_json, new_layer(invocation(ctx).root, name), advice)


def _show(as_json: bool, written: list[str], advice: str) -> None:
    show(as_json, {"written": written}, "".join(f"wrote {path}\n" for path in written) + advice)
