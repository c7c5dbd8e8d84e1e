"""`tenantry dev`."""

import re
import signal
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

import typer

from tenantry.cli.options import invocation
from tenantry.cli.output import PROGRESS, show_error
from tenantry.errors import TenantryError, UsageError
from tenantry.words import one_line
from tenantry.workflows.context import Checkout
from tenantry.workflows.dev.host import AwsHost, Host
from tenantry.workflows.dev.loop import DevRequest, develop

app = typer.Typer()


@app.command()
def dev(
    ctx: typer.Context,
    tenant: Annotated[
        str | None, typer.Argument(help="Whose values to use. Default: one of the first wave.")
    ] = None,
    account: Annotated[
        str | None,
        typer.Option(metavar="ID", help="Use this AWS account of your own, not the embedded AWS."),
    ] = None,
    region: Annotated[
        str | None, typer.Option("--region", metavar="REGION", help="Default: the tenant's first.")
    ] = None,
    allow_loss: Annotated[
        list[str] | None,
        typer.Option(metavar="SERVICE.RESOURCE", help="Permit the loss of its data, once."),
    ] = None,
) -> None:
    """Run one tenant, put each edit into it as you save, and print its logs. Ctrl-C stops."""
    given = invocation(ctx)
    checkout = Checkout(given.root, given.fleet_file, PROGRESS)
    if account is None:
        from tenantry.emulator.dev import EmbeddedHost  # slow to import, with boto3

        host: Host = EmbeddedHost(checkout)
    elif given.local:
        raise UsageError("--account uses real AWS, and --local forbids that.", "Leave one out.")
    elif re.fullmatch(r"[0-9]{12}", account):
        host = AwsHost(checkout, account)
    else:
        raise UsageError(f"{account} is not an account id.", "Give its 12 digits.")
    # A shell starts a background job with SIGINT ignored.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        develop(host, DevRequest(tenant, region, allow_loss or ()), _Terminal())


class _Terminal:
    def print(self, lines: Sequence[str]) -> None:
        if lines:
            PROGRESS.clear()
            print("".join(f"{one_line(line)}\n" for line in lines), end="", flush=True)

    def error(self, error: TenantryError) -> None:
        show_error(error, as_json=False)
