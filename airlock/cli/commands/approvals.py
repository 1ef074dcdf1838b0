"""`airlock approvals`: decide waiting calls, and effects that are in doubt."""

from __future__ import annotations

import getpass
import json
import time
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from airlock.cli import options
from airlock.core.plain import visible

if TYPE_CHECKING:
    from airlock.approvals.desk import Approvals
    from airlock.core.context import AirlockContext


@click.group("approvals")
def command() -> None:
    """Decide waiting calls, and effects that are in doubt.

    Access to the store is the authority: --user and --role are taken on trust.
    """


def _with_desk(action: Callable[..., None]) -> Callable[..., None]:
    """Give the action the store's desk and the person who is deciding."""

    @click.option("--store", required=True, help="The guard's store: sqlite:///path or redis://…")
    @options.audit
    @click.option("--user", help="Your user id. Default: your login name.")
    @click.option("--role", "roles", multiple=True, help="A role that you hold; repeatable.")
    @click.option("--workspace", help="The workspace that you act in.")
    @options.as_json
    @wraps(action)
    def with_desk(
        store: str,
        audit: str | None,
        user: str | None,
        roles: tuple[str, ...],
        workspace: str | None,
        **own: Any,
    ) -> None:
        from airlock.approvals.desk import Approvals
        from airlock.approvals.records import ApprovalError
        from airlock.audit import Auditor
        from airlock.core.context import AirlockContext

        opened = options.existing_store(store, audit)
        auditor = Auditor(audit, opened, time.time, None) if audit else None
        by = AirlockContext(user_id=user or getpass.getuser(), workspace_id=workspace, roles=roles)
        desk = Approvals(opened, auditor, operator=True)
        try:
            action(desk, by, **own)
        except ApprovalError as error:
            matters = (*desk.pending(), *desk.in_doubt())
            missing = "".join(m.missing_options(by) for m in matters if m.id == own.get("id"))
            advice = missing and f" Add {visible(missing)}."
            raise click.ClickException(f"{error}{advice}") from error

    return with_desk


@command.command("list")
@_with_desk
def list_waiting(desk: Approvals, by: AirlockContext, as_json: bool) -> None:
    """Show what waits, in one workspace or in all."""
    pending = [r for r in desk.pending() if by.workspace_id in (None, r.caller.workspace_id)]
    in_doubt = [a for a in desk.in_doubt() if by.workspace_id in (None, a.caller.workspace_id)]
    if as_json:
        shown = {
            "pending": [request.as_data() for request in pending],
            "in_doubt": [attempt.as_data() for attempt in in_doubt],
        }
        click.echo(json.dumps(shown))
        return
    for request in pending:
        _show(f"Waiting: {request.id}", f"until {_local(request.expires)}", request.describe())
    for attempt in in_doubt:
        _show(f"In doubt: {attempt.id}", f"since {_local(attempt.started)}", attempt.describe())
    if not pending and not in_doubt:
        click.echo("Nothing is waiting.")


@command.command()
@click.argument("id")
@_with_desk
def approve(desk: Approvals, by: AirlockContext, id: str, as_json: bool) -> None:
    """Let a waiting call run once, when it is sent again."""
    desk.approve(id, by)
    _confirm(id, "approved", as_json)


@command.command()
@click.argument("id")
@click.option("--reason", help="Shown to the model.")
@_with_desk
def reject(desk: Approvals, by: AirlockContext, id: str, reason: str | None, as_json: bool) -> None:
    """Refuse a waiting call."""
    desk.reject(id, by, reason)
    _confirm(id, "rejected", as_json)


@command.command()
@click.argument("id")
@click.option(
    "--happened/--not-happened",
    default=None,
    help="If it happened, a repeat runs nothing. If not, a repeat runs the tool.",
)
@click.option("--reason", required=True, help="How you know; goes into the audit trail.")
@_with_desk
def resolve(
    desk: Approvals, by: AirlockContext, id: str, happened: bool | None, reason: str, as_json: bool
) -> None:
    """Say how an effect that is in doubt ended."""
    if happened is None:
        raise click.UsageError("Say which it was: --happened or --not-happened.")
    desk.resolve(id, by, happened=happened, reason=reason)
    _confirm(id, "resolved", as_json)


def _show(title: str, when: str, body: str) -> None:
    click.echo(f"{click.style(title, bold=True)} ({when})\n{body}\n")


def _local(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment):%Y-%m-%d %H:%M}"


def _confirm(id: str, status: str, as_json: bool) -> None:
    click.echo(json.dumps({"id": id, "status": status}) if as_json else f"{status.title()} {id}.")
