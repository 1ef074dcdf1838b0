"""`airlock learn` and `airlock diff`, on trails that a real guard wrote."""

import json
import subprocess
import sys
import tempfile
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from airlock import Airlock, AirlockConfig, AirlockContext
from airlock.cli import main
from tests.support import Clock

SHADOW = "version: 1\nmode: shadow\n"
OLD = """
version: 1
roles: {viewer: {}, support: {}}
rules:
  - {id: reads, allow: get_order}
  - {id: refunds, allow: refund, roles: [support]}
  - {id: large, deny: refund, when: args.amount > 100}
"""


def airlock(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


class Shop:
    def __init__(self, folder, policy=SHADOW, arguments=True, trail="audit.jsonl", **more):
        self.folder, self.trail, self.clock = folder, folder / trail, Clock()
        config = AirlockConfig(audit_arguments=arguments)
        policy = self.write("in-force.yaml", policy)
        self.guard = guard = Airlock(config, policy, audit=self.trail, clock=self.clock, **more)

        @guard.tool(effect="read")
        def get_order(order_id: int, since: datetime | None = None): ...

        @guard.tool(effect="irreversible")
        def refund(amount: Decimal, currency: str = "EUR", to: str | None = None): ...

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def call(self, roles, tool, user="u1", **args):
        self.clock.advance(1)
        with AirlockContext(user_id=user, session_id="s", roles=roles):
            return self.guard.call(tool, args)

    def trade(self):
        for number in range(30):
            self.call(["viewer"], "get_order", order_id=number, since="2027-01-01T00:00:00Z")
            self.call(["support"], "refund", amount=number * 5, to="kim@shop.example")
        return self

    def learned(self):
        done = airlock("learn", self.trail)
        assert done.exit_code == 0
        return Shop(self.folder, done.stdout, trail="second.jsonl")

    def diff(self, old, new, *flags):
        paths = self.write("old.yaml", old), self.write("new.yaml", new)
        return airlock("diff", *paths, self.trail, *flags)

    def changes(self, old, new):
        counts = json.loads(self.diff(old, new, "--json").stdout)["calls"]
        return {change: count for change, count in counts.items() if count}


def test_a_learned_policy_allows_what_was_done_and_little_more(tmp_path):
    shop = Shop(tmp_path).trade().learned().trade()
    assert '"deny"' not in shop.trail.read_text()
    assert shop.call(["viewer"], "get_order", order_id=10**9).ok
    assert shop.call(["support"], "refund", amount=200, user="u2").ok
    for roles, args in [
        (["viewer"], {"amount": 5}),
        ([], {"amount": 5}),
        (["support"], {"amount": 5000}),
        (["support"], {"amount": -5}),
        (["support"], {"amount": 5, "currency": "BTC"}),
    ]:
        assert shop.call(roles, "refund", **args).code == "denied"
    codes = [shop.call(["support"], "refund", amount=1).code for _ in range(21)]
    assert codes == [None] * 20 + ["rate_limited"]


def test_roles_that_were_held_together_are_needed_together(tmp_path):
    shop = Shop(tmp_path, arguments=False)
    shop.call(["a", "b"], "refund", amount=1)
    shop.call([], "get_order", order_id=1)
    shop = shop.learned()
    assert [shop.call(r, "refund", amount=9999).ok for r in (["a"], ["b"], ["b", "a"])] == [0, 0, 1]
    assert [shop.call(roles, "get_order", order_id=1).ok for roles in ([], ["a"])] == [1, 0]


def test_refused_and_flagged_calls_teach_nothing(tmp_path):
    shop = Shop(tmp_path, SHADOW + "flow: {untrusted: ask}")
    shop.call(["a"], "get_order", order_id=1)
    assert shop.call(["a"], "refund", amount=1, to="someone").ok
    shop.call(["b"], "get_order", order_id="x")
    report = json.loads(airlock("learn", shop.trail, "--json").stdout)
    assert report["calls"] == {"learned": 1, "refused": 1, "flagged": 1}
    assert [rule["id"] for rule in report["policy"]["rules"]] == ["a-get_order"]


def test_what_needed_approval_still_does(tmp_path):
    policy = "version: 1\ndefault: allow\nrules: [{id: r, ask: refund}]"
    shop = Shop(tmp_path, policy, approver=lambda request: True).trade()
    assert shop.learned().call(["support"], "refund", amount=5).code == "approval_required"


def test_it_writes_tests_that_pass_and_overwrites_nothing(tmp_path):
    words = ["learn", Shop(tmp_path).trade().trail, "-o", tmp_path / "p.yaml"]
    assert airlock(*words, "--tests", tmp_path / "p.test.yaml").exit_code == 0
    assert airlock("check", tmp_path / "p.yaml").exit_code == 0
    assert airlock("test", tmp_path / "p.test.yaml", "--min-coverage", 100).exit_code == 0
    assert airlock(*words).exit_code == 2


NAMES = st.text('ab*[]?"\\#: {é', min_size=1, max_size=4).map("<{}>".format)
VALUES = st.none() | st.booleans() | st.integers() | st.floats(-1e18, 1e18) | st.text(max_size=9)
ARGS = st.dictionaries(st.sampled_from(["x", "in", "a b", "id"]), VALUES | st.lists(VALUES))


@settings(max_examples=40)
@given(st.lists(st.tuples(st.lists(NAMES, max_size=2), NAMES, ARGS), min_size=1, max_size=8))
def test_any_trail_is_allowed_by_what_is_learned_from_it(calls):
    def send(shop):
        for name in {name for _, name, _ in calls} | {"zz"}:
            shop.guard.tool(name)(lambda **args: None)
        return [shop.call(roles, name, **args).ok for roles, name, args in calls]

    with tempfile.TemporaryDirectory() as folder:
        shop = Shop(Path(folder))
        assert all(send(shop))
        assert all(send(shop := shop.learned()))
        assert not any(shop.call(roles, "zz").ok for roles, _, _ in calls)


@pytest.mark.parametrize(
    "damage", [{"roles": 7}, {"roles": [None]}, {"decision": "Allow"}, {"effect": []}, {"user": 1}]
)
def test_a_damaged_line_is_reported_and_the_rest_is_read(tmp_path, damage):
    shop = Shop(tmp_path).trade()
    lines = shop.trail.read_text().splitlines()
    lines[3] = json.dumps(json.loads(lines[3]) | damage)
    shop.trail.write_text("\n".join([*lines[:5], "{broken", *lines[5:]]) + "\n")
    for done in (airlock("learn", shop.trail), shop.diff(OLD, OLD)):
        assert done.exit_code == 0 and "59 calls" in done.stdout
        assert "line 4" in done.stderr and "line 6" in done.stderr


def test_another_kind_of_file_does_not_pass_for_an_empty_trail(tmp_path):
    shop = Shop(tmp_path)
    shop.trail.write_text(OLD)
    for done in (airlock("learn", shop.trail), shop.diff(OLD, OLD)):
        assert done.exit_code == 2 and "not an audit trail" in done.stderr


@pytest.mark.parametrize("split", [lambda n: n < 30, lambda n: n % 2], ids=["rotated", "machines"])
def test_several_files_are_read_in_order_of_time(tmp_path, split):
    shop = Shop(tmp_path)
    for _ in range(60):
        shop.clock.advance(600)
        shop.call([], "get_order", order_id=1)
    whole, lines = airlock("learn", shop.trail).stdout, shop.trail.read_text().splitlines(True)
    other = shop.write("other.jsonl", "".join(line for n, line in enumerate(lines) if split(n)))
    shop.trail.write_text("".join(line for n, line in enumerate(lines) if not split(n)))
    assert airlock("learn", shop.trail, other).stdout == whole
    assert "Unchanged: 60 of 60" in shop.diff(OLD, whole, other).stdout


def test_changes_are_grouped_with_the_newly_allowed_first(tmp_path):
    shop = Shop(tmp_path, OLD).trade()
    new = OLD.replace("> 100", "> 120").replace("allow: get_order", "deny: get_order")
    assert shop.changes(OLD, new) == {"newly_allowed": 4, "newly_denied": 30, "unchanged": 26}
    shown = shop.diff(OLD, new)
    assert shown.exit_code == 0
    assert shown.stdout.startswith(
        "Newly allowed: 4\n        4  refund as support: deny (large) -> allow (refunds)\n"
    )
    assert shop.diff(OLD, new, "--fail-on", "newly-allowed").exit_code == 1
    tighter = OLD.replace("> 100", "> 50")
    assert shop.diff(OLD, tighter, "--fail-on", "newly-allowed").exit_code == 0
    assert shop.diff(OLD, tighter, "--fail-on", "any").exit_code == 1


@pytest.mark.parametrize(
    ("limit", "denied"),
    [("tools: get_order, rate: 10/hour", 20), ("tools: refund, budget: 50, of: args.amount", 16)],
)
def test_limits_are_replayed_on_the_trails_clock(tmp_path, limit, denied):
    shop = Shop(tmp_path, OLD).trade()
    shop.clock.advance(3600)
    shop.call([], "get_order", order_id=1)
    assert shop.changes(OLD, OLD + f"limits: [{{id: n, {limit}}}]")["newly_denied"] == denied


def test_without_arguments_only_what_turns_on_them_cannot_be_judged(tmp_path):
    shop = Shop(tmp_path, OLD, arguments=False).trade()
    assert shop.changes(OLD, OLD.replace("> 100", "> 120")) == {"not_judged": 30, "unchanged": 30}
    assert (
        shop.diff(OLD, OLD.replace("> 100", "> 120"), "--fail-on", "newly-allowed").exit_code == 1
    )
    closed = OLD.replace("allow: get_order", "deny: get_order")
    assert shop.changes(OLD, closed) == {"newly_denied": 30, "unchanged": 30}


@pytest.mark.parametrize("to", ["kim@shop.example", "4111 1111 1111 1111"])
def test_a_masked_value_that_no_rule_reads_hides_no_change(tmp_path, to):
    shop = Shop(tmp_path, OLD)
    assert shop.call(["support"], "refund", amount=110, to=to).code == "denied"
    assert to not in shop.trail.read_text()
    policies = shop.write("old.yaml", OLD), shop.write("new.yaml", OLD.replace("100", "120"))
    # In a process of its own, which does not know what the placeholders stand for.
    command = [sys.executable, "-m", "airlock", "diff", *policies, shop.trail]
    assert subprocess.check_output(command, text=True).startswith("Newly allowed: 1")


@pytest.mark.parametrize(
    ("owner", "change"), [("kim", "newly_denied"), ("kim@shop.example", "not_judged")]
)
def test_a_rule_on_metadata_is_judged_unless_that_was_masked(tmp_path, owner, change):
    shop = Shop(tmp_path, OLD)
    with AirlockContext(metadata={"owner": owner}):
        shop.guard.call("get_order", {"order_id": 1})
    rule = f"  - {{id: kim, deny: get_order, when: 'caller.metadata.owner == \"{owner}\"'}}"
    assert shop.changes(OLD, OLD + rule) == {change: 1}


def test_nor_can_a_rule_on_a_masked_value_or_a_part_that_leaves_no_trace(tmp_path):
    shop = Shop(tmp_path, OLD).trade()
    new = OLD + "  - {id: outside, deny: refund, when: '!args.to.endsWith(\"@shop.example\")'}\n"
    assert shop.changes(OLD, new) == {"not_judged": 21, "unchanged": 39}
    assert "cannot show how: flow" in shop.diff(OLD, OLD + "flow: {untrusted: ask}").stdout
