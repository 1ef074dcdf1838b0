"""A guard whose calls end up in the console, and ways to read the console's pages."""

import html
import re
import subprocess
import time
from contextlib import contextmanager
from hashlib import sha256

from airlock import Airlock, AirlockContext

POLICY = """
version: 1
default: allow
roles: {manager: {}}
rules:
  - {id: large-refunds, ask: refund, when: args.amount > 100, approvers: [manager]}
  - {id: all-notes, ask: note}
  - {id: no-wiping, deny: wipe}
limits:
  - {id: refunded, tools: refund, budget: 100000, of: args.amount}
  - {id: everyones, tools: refund, budget: 900000, of: args.amount, per: global}
"""
MANAGER = AirlockContext(user_id="boss", workspace_id="acme", roles=["manager"])


class Shop:
    def __init__(self, folder, policy=POLICY, **settings):
        (folder / "shop.yaml").write_text(policy)
        self.store, self.trail = f"sqlite:///{folder}/airlock.db", folder / "audit.jsonl"
        settings = {"store": self.store, "audit": self.trail} | settings
        self.guard = guard = Airlock(policy=folder / "shop.yaml", **settings)

        @guard
        def refund(amount: int) -> str:
            return f"refunded {amount}"

        @guard.tool(once=["invoice"])
        def pay(invoice: str) -> str:
            raise ConnectionResetError

        guard.tool("note")(lambda **args: "noted")
        guard.tool("wipe")(lambda: "wiped")

    def call(self, tool, user="clerk", workspace="acme", **args):
        with AirlockContext("bot", user, workspace):
            return self.guard.call(tool, args)

    def ask(self, amount=250, **caller):
        return self.call("refund", amount=amount, **caller).approval_id

    def status(self, id):
        return self.guard.approvals.get(id).status


def write_tokens(path, **people):
    entries = (
        f"  - {{sha256: '{sha256(name.encode()).hexdigest()}', user: {name}, {rest}}}"
        for name, rest in people.items()
    )
    path.write_text("version: 1\ntokens:\n" + "\n".join(entries))
    return str(path)


def words(response):
    """A page as it reads."""
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", response.text)).split())


def decide(client, id, verdict="approve", headers=None, **fields):
    csrf = re.search(r'name="csrf" value="(\w+)"', client.get("/").text)[1]
    form = {"csrf": csrf, "id": id, "verdict": verdict} | fields
    return client.post("/decide", data=form, headers=headers)


def eventually(look, wanted):
    deadline = time.monotonic() + 30
    while wanted not in (seen := look()):
        assert time.monotonic() < deadline, seen
        time.sleep(0.02)
    return seen


@contextmanager
def started(*command):
    """A process that serves a console, and the address that it prints."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, next(line for line in process.stdout if "http://" in line).split()[-1]
        finally:
            process.terminate()
