"""Options that several commands share."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from airlock.core.ports import Store
from airlock.core.spelling import did_you_mean

if TYPE_CHECKING:
    from airlock.policy.model import SecurityPolicy

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
roles = click.option("--role", "roles", multiple=True, help="A role of the caller; repeatable.")
user = click.option("--user", help="The caller's user id.")
workspace = click.option("--workspace", help="The caller's workspace id.")
store = click.option("--store", help="Where state is kept: sqlite:///path or redis://host.")
audit = click.option(
    "--audit", type=click.Path(dir_okay=False), is_eager=True, help="The audit trail's file."
)
trails = click.argument(
    "trails",
    metavar="AUDIT...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False),
)


def _needs_trail(context: click.Context, option: click.Parameter, wanted: bool) -> bool:
    if wanted and not isinstance(context.params.get("audit"), str):  # eager, so already read
        raise click.UsageError("--audit-arguments needs --audit.")
    return wanted


audit_arguments = click.option(
    "--audit-arguments",
    is_flag=True,
    callback=_needs_trail,
    help="Record masked arguments in the trail, for learn and diff.",
)


def unknown_roles(policy: SecurityPolicy, held: Iterable[str]) -> list[str]:
    """Not an error, as a condition may ask for a role that the policy does not declare."""
    known = dict(policy.roles)
    unknown = (role for role in dict.fromkeys(held) if role not in known)
    return [f"The policy has no role {role!r}.{did_you_mean(role, known)}" for role in unknown]


def warn_of_unknown_roles(policy: SecurityPolicy | None, held: Iterable[str]) -> None:
    for note in unknown_roles(policy, held) if policy else ():
        click.echo(f"airlock: {note}", err=True)


def existing_store(url: str, trail: str | None) -> Store:
    """The store that a guard made. A mistyped path must not look like an empty store or trail."""
    from airlock.stores import open_store, sqlite_path

    if (path := sqlite_path(url)) and not os.path.exists(path):
        raise click.BadParameter(f"There is no database at {path}.", param_hint="--store")
    store = open_store(url)
    if url.lower().startswith("memory:"):
        click.echo("No guard shares a memory store, so the inbox will stay empty.", err=True)
    if trail and not os.path.exists(trail := os.path.expanduser(trail)):
        click.echo(f"There was no trail at {trail}, so a new one starts there.", err=True)
    return store
