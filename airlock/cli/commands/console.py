"""`airlock console`"""

from __future__ import annotations

import getpass
import os
import signal
from contextlib import suppress
from typing import TYPE_CHECKING

import click

from airlock.cli import options
from airlock.core.errors import SetupError, missing_extra

if TYPE_CHECKING:
    from airlock.mcp.tokens import Tokens


@click.command("console")
@click.option("--store", required=True, help="The guard's store: sqlite:///path or redis://…")
@options.audit
@click.option("--listen", default="127.0.0.1:8740", show_default=True, metavar="[HOST:]PORT")
@click.option("--user", help="Who the link signs in as. Default: your login name.")
@click.option("--role", "roles", multiple=True, help="A role that you hold; repeatable.")
@click.option("--workspace", help="The only workspace that you see, and the one you decide in.")
@click.option("--tokens", type=click.Path(dir_okay=False), help="A team's tokens, not a link.")
@click.option("--allow-host", "hosts", multiple=True, help="Another name that browsers use for us.")
def command(
    store: str,
    audit: str | None,
    listen: str,
    user: str | None,
    roles: tuple[str, ...],
    workspace: str | None,
    tokens: str | None,
    hosts: tuple[str, ...],
) -> None:
    """Serve the approvals inbox and the activity page, and print a link that signs you in.

    Access to the store is the authority: --user and --role are taken on trust.
    """
    from airlock.core.context import AirlockContext
    from airlock.mcp.site import Site

    try:
        import python_multipart  # noqa: F401 (Starlette would miss it only at the first form)
        import uvicorn

        from airlock.console.app import Console
        from airlock.console.sign_in import SignIn
    except ImportError:
        raise missing_extra("console", "airlock console") from None

    if tokens and (user or roles or workspace):
        raise click.UsageError("With --tokens, people and their roles come from the tokens.")
    audit = audit and os.path.expanduser(audit)
    site, opened = Site(listen, bool(tokens), hosts), options.existing_store(store, audit)
    sign_in = SignIn(
        _team(tokens)
        if tokens
        else AirlockContext(user_id=user or getpass.getuser(), workspace_id=workspace, roles=roles)
    )
    console = Console(opened, audit, site, sign_in)
    try:
        listener = site.bind()
    except OSError as error:
        raise SetupError(f"{error.strerror}. Choose another with --listen; 0 picks one.") from None
    link = f"/sign-in?token={sign_in.link_token}" if sign_in.link_token else ""
    click.echo(f"The console is at {site.url}{link}")
    # No access log, which would hold the link.
    config = uvicorn.Config(
        console.app, log_level="warning", access_log=False, server_header=False, ws="none"
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _team(file: str) -> Tokens:
    """Read again on SIGHUP, as the proxy does."""
    from airlock.mcp.tokens import Tokens

    tokens = Tokens(file)

    def reload(*_: object) -> None:
        try:
            tokens.reload()
        except (SetupError, OSError) as error:
            click.echo(f"The old tokens stay in force. {error}", err=True)

    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, reload)
    return tokens
