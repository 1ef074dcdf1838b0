"""`airlock audit`: check a trail's chain, and read its records."""

from __future__ import annotations

import json
import re
import sys
import time
from collections.abc import Callable
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, get_args

import click

from airlock.cli import options
from airlock.core.errors import Code, SetupError
from airlock.core.plain import visible
from airlock.core.quantities import to_seconds

if TYPE_CHECKING:
    from airlock.audit import Record

_FILE = click.Path(exists=True, dir_okay=False)
_DETAILS = ("code", "rule", "error", "happened", "workspace", "user", "agent", "approval", "cost")


@click.group("audit")
def command() -> None:
    """Check and read an audit trail."""


def _to_hash(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[0-9a-f]{64}", text := text.strip().lower()):
        raise click.BadParameter("give the 64 hex digits that an earlier check printed.")
    return text


@command.command()
@click.argument("files", nargs=-1, required=True, type=_FILE)
@click.option("--head", callback=_to_hash, help="An earlier check's head, to detect a cut tail.")
@options.as_json
def verify(files: tuple[str, ...], head: str | None, as_json: bool) -> None:
    """Check the hash chain of a trail, or of its rotated files in any order.

    A trail that was written with AIRLOCK_KEY needs the same key here.
    """
    from airlock import audit

    with audit.progress_bar("Verifying", *files) as progress:
        result = audit.verify(*files, head=head, progress=progress)
    if as_json:
        lists = {n: [each._asdict() for each in vars(result)[n]] for n in ("faults", "notes")}
        click.echo(json.dumps({"ok": result.ok} | vars(result) | lists))
    else:
        for finding in (*result.faults, *(f"note: {note}" for note in result.notes)):
            click.echo(visible(str(finding)))
        if result.ok:
            keyed = "keyed" if result.keyed else "not keyed, as AIRLOCK_KEY is not set"
            click.echo(f"Intact: {result.records:,} records ({keyed}).")
        else:
            click.echo(f"Broken. Faults: {result.fault_count:,}. Good records: {result.records:,}.")
        if result.head:
            click.echo(f"Head: {result.head}")
    if not result.ok:
        raise SystemExit(1)


def _to_time(ctx: click.Context, param: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        return datetime.fromisoformat(text).timestamp()
    except ValueError:
        pass
    try:
        return time.time() - to_seconds("It", text)
    except SetupError:
        raise click.BadParameter("give a time such as 2027-03-01T09:00Z, or an age: 2h.") from None


def _choice(*words: str) -> click.Choice[str]:
    return click.Choice(words, case_sensitive=False)


@command.command()
@click.argument("file", type=_FILE)
@click.option("--tool", help="A tool's name, or a glob.")
@click.option("--user", help="A user id.")
@click.option("--agent", help="An agent id.")
@click.option("--workspace", help="A workspace id.")
@click.option("--session", help="A session id.")
@click.option("--decision", type=_choice("allow", "ask", "deny"))
@click.option(
    "--outcome",
    type=_choice("succeeded", "failed", "refused", "withheld", "replayed", "interrupted"),
)
@click.option("--code", type=_choice(*get_args(Code)), metavar="CODE", help="A refusal's code.")
@click.option("--rule", help="The id of the rule or limit that decided.")
@click.option("--shadowed", is_flag=True, help="Only what shadow mode let pass.")
@click.option("--event", help="start, call, or another kind; or a glob, such as 'approval_*'.")
@click.option("--since", callback=_to_time, help="A time (local unless it has a zone), or an age.")
@click.option("--until", callback=_to_time, help="The same.")
@click.option("--last", "-n", type=click.IntRange(0), help="Only the last N that match.")
@options.as_json
def show(file: str, last: int | None, as_json: bool, **filters: Any) -> None:
    """Print the records that match every filter; with --json, one object a line."""
    from airlock import audit

    wanted = _matcher(**filters)
    if last is not None:
        damage = f"{visible(file)}: a damaged line was skipped. `audit verify` gives its number."
        for record in audit.tail(file, last, wanted, lambda: click.echo(damage, err=True)):
            print(_line(record, as_json))
        return
    # On a terminal the records themselves show progress, and a bar would cut into them.
    with audit.progress_bar("Reading", file, hidden=sys.stdout.isatty()) as progress:
        for item in audit.read_trail(file, progress):
            if isinstance(item, audit.Damaged):
                click.echo(f"{visible(file)}, {item}", err=True)
            elif wanted(item):
                print(_line(item, as_json))


def _matcher(
    since: float | None, until: float | None, shadowed: bool, **fields: str | None
) -> Callable[[Record], bool]:
    from airlock.audit import time_of

    given = {name: value for name, value in fields.items() if value is not None}

    def has(record: Record, name: str, value: str) -> bool:
        if name in ("tool", "event"):
            return name in record and fnmatchcase(str(record[name]), value)
        return record.get(name) == value

    return lambda record: (
        all(has(record, name, value) for name, value in given.items())
        and (not shadowed or "shadowed" in record)
        and (since is None or time_of(record) >= since)
        and (until is None or time_of(record) < until)
    )


def _line(record: Record, as_json: bool) -> str:
    if as_json:
        return json.dumps(record)
    details = [f"{name}={record[name]}" for name in _DETAILS if name in record]
    for each in passed if isinstance(passed := record.get("shadowed"), list) else ():
        if isinstance(each, dict):  # the chain is not checked here, so a record may hold anything
            details.append(f"shadowed={each.get('code')}({each.get('rule')})")
    what = record.get("outcome", record["event"])
    line = "  ".join([record["time"], f"{what!s:<11}", str(record.get("tool", "-")), *details])
    return line if line.isascii() and line.isprintable() else visible(line)
