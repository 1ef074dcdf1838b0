"""A small shop's tools, on a real SQLite database and real files, behind one guard."""

import json
import logging
import sqlite3
import tempfile
from pathlib import Path
from typing import Literal

import click

from airlock import Airlock, AirlockConfig, AirlockContext, SafePath, SecurityPolicy

logging.getLogger("airlock").setLevel(logging.ERROR)  # the refusals are printed below

scratch = tempfile.TemporaryDirectory()
notes = Path(scratch.name).resolve()
database = sqlite3.connect(notes / "shop.db")
database.row_factory = sqlite3.Row
database.executescript("""
    CREATE TABLE orders (id INTEGER, status TEXT, email TEXT, card TEXT);
    INSERT INTO orders VALUES (1, 'open', 'kim@shop.example', '4111 1111 1111 1111'),
                              (2, 'open', 'lee@shop.example', '5555 5555 5555 4444');
""")

POLICIES = {
    "viewer": SecurityPolicy(allowed_tools=["list_*", "get_*"], allowed_roles=["viewer"]),
    "support": SecurityPolicy(allowed_roles=["support"], rate_limits={"refund": "1/hour"}),
}
guard = Airlock(AirlockConfig(roots=[notes]), policy=lambda caller: POLICIES[caller.roles[0]])


@guard.tool(effect="read")
def list_orders(status: Literal["open", "refunded"], limit: int = 10) -> list[int]:
    rows = database.execute("SELECT id FROM orders WHERE status = ? LIMIT ?", (status, limit))
    return [row["id"] for row in rows]


@guard.tool(effect="read")
def get_order(id: int) -> dict:
    return dict(database.execute("SELECT email, card FROM orders WHERE id = ?", (id,)).fetchone())


@guard.tool(effect="irreversible")
def refund(id: int) -> str:
    database.execute("UPDATE orders SET status = 'refunded' WHERE id = ?", (id,))
    return f"refunded order {id}"


@guard.tool(effect="write")
def save_note(path: SafePath, text: str) -> str:
    return f"saved {Path(path).write_text(text)} characters"


def step(title):
    click.secho(f"\n{title}", bold=True)


def send(name, **args):
    """Make a call as a model would, and show what the model gets back."""
    response = guard.call(name, json.dumps(args))
    click.echo(f"  {name} {json.dumps(args)}")
    if response.ok:
        click.secho(f"    ok: {json.dumps(response.result)}", fg="green")
    else:
        click.secho(f"    {response.code}: {response.error}", fg="red")
    for hint in response.fix_hints:
        click.secho(f"      {hint}", fg="yellow")
    return response


with AirlockContext(user_id="viewer-1", roles=["viewer"]):
    step("1. A bad call is corrected from its hint")
    refusal = send("list_orders", status="Open", limit="5")
    send("list_orders", **refusal.suggested_args)

    step("2. An invented argument is stripped")
    send("list_orders", status="open", as_admin=True)

    step("3. A viewer may not refund")
    send("refund", id=1)

with AirlockContext(user_id="support-1", roles=["support"]):
    step("4. Support may, once an hour")
    send("refund", id=1)
    send("refund", id=2)

    step("5. The result is masked, yet the model can use the address")
    order = send("get_order", id=1).result
    send("save_note", path="refund.txt", text=f"Tell {order['email']}")
    click.echo(f"  refund.txt holds: {(notes / 'refund.txt').read_text()}")

database.close()
scratch.cleanup()
