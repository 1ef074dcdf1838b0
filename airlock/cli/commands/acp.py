"""`airlock acp`."""

import os
from typing import Any

import click

from airlock.cli import options


@click.command("acp", context_settings={"allow_interspersed_args": False})
@click.option("--policy", required=True, help="A policy file, or a shipped policy's name.")
@options.store
@options.audit
@options.audit_arguments
@options.user
@options.roles
@options.workspace
@click.argument("agent", metavar="-- COMMAND...", nargs=-1, required=True)
def command(agent: tuple[str, ...], **settings: Any) -> None:
    """Apply a policy between an editor and an Agent Client Protocol agent."""
    import asyncio

    from airlock.coding.acp import serve
    from airlock.coding.project import Project, Settings, Setup

    setup = Setup(Settings(**settings), os.getcwd())
    options.warn_of_unknown_roles(setup.policy, settings["roles"])
    Project(setup, "acp", "", [os.getcwd()])  # a mistake in set-up shows now, not in a session
    asyncio.run(serve(setup, agent))
