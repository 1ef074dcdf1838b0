import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath
from typing import Any

import pytest
from cel_expr_python import cel
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, SecretStr

from airlock import Airlock, AirlockContext
from airlock.arguments import from_schema
from airlock.core.call import Call
from airlock.core.facts import Facts
from airlock.core.tool import Tool
from airlock.policy.conditions import Formula, to_condition
from tests.support import Clock

SCHEMA = {"type": "object", "properties": {"x": {}, "y": {}}}
TOOL = Tool("pay", "", from_schema(SCHEMA), Facts.of(risk="high", capabilities="network_http"))
CALLER = AirlockContext(user_id="ada", roles=["support"], metadata={"plan": {"seats": 3}})


class Colour(Enum):
    RED = "red"


class Line(BaseModel):
    price: Decimal


@dataclass
class Order:
    lines: tuple[Line, ...]


def holds(text, **args):
    return to_condition(text)(Call(TOOL, CALLER, args), Clock())


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("args.x == 5 && args.x > 4.5 && args.x in [5]", Decimal("5.00")),
        ("args.x == 0.1", Decimal("0.1")),
        ("args.x > 100", Decimal("100.00000000000000000001")),
        ("args.x < 100", Decimal("99.999999999999999999999")),
        ("args.x > 100", 10**400),
        ("args.x < -100", -(2**64)),
        ("args.x * 4 == 10 && 1 + args.x == 3.5 && 5 / args.x == 2", 2.5),
        ("args.x * 1.5 > 2 && args.x * 1.5 == 3 && args.x * 0.5 in [1] && has(args.x)", 2),
        ("size(args.x) > 0.5 && args.x.all(a, a.lowerAscii() == 'a')", ["A"]),
        ("double(args.x) >= 5 && int(args.x) < 5.5", "5"),
        ("args.x == 'red'", Colour.RED),
        ("args.x == [1, 'a']", (1, "a")),
        ("'a' in args.x", {"a"}),
        ("args.x == '2027-03-01'", date(2027, 3, 1)),
        ("timestamp(args.x) == now", datetime(2027, 1, 4, 11, tzinfo=timezone(timedelta(hours=1)))),
        ("args.x < now && now >= args.x", datetime(2020, 1, 1, tzinfo=UTC)),
        ("args.x > now + duration('24h')", date(2027, 3, 1)),
        ("timestamp(args.x) < now", "2020-01-01T00:00:00Z"),
        ("duration(args.x) > duration('1h')", timedelta(days=1)),
        ("args.x.startsWith('/srv/')", PurePosixPath("/srv/a")),
        ("args.x.lowerAscii() == 'abc'", SecretStr("ABC")),
        ("args.x.lines.exists(l, l.price > 1)", Order((Line(price=Decimal("1.5")),))),
        ("args['x'] == 1 && size(args) == 2 && args.exists(k, k == 'y')", 1),
        ("args.y == null && !has(args.y) && has(args.x)", 0),
        ("args.x == 'has(args.y) caller.nothing' // tool.nothing", "has(args.y) caller.nothing"),
        ("args.x.tool.anything == 1 && args.x.now == 2", {"tool": {"anything": 1}, "now": 2}),
        ("caller.user_id == 'ada' && 'support' in caller.roles && !has(caller.agent_id)", 0),
        ("caller.metadata.plan.seats == 3", 0),
        ("tool.name == 'pay' && tool.risk == 'high' && tool.effect == 'write'", 0),
        ("'network_http' in tool.capabilities && tool.cost == 1 && !tool.private", 0),
        ("tool.risk in ['low', 'high'] && tool.effect != 'wr' + 'ong' && caller.roles != []", 0),
        ("args.x == \"tool.risk == 'odd'\"", "tool.risk == 'odd'"),
        ("args.x.matches(r'\\bb\\b') // a word\n&& args.x.matches('\\\\bb')", "a b"),
        ("args['x'] == tool.risk // this || that\n&& args.x in ['high'] // && false", "high"),
        ("now.getHours('Europe/Paris') == 11", 0),
    ],
    ids=lambda value: str(value)[:30] if isinstance(value, str) else "",
)
def test_true(text, x):
    assert holds(text, x=x) is True


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("args.x > 1", "text"),
        ("args.x > 1", None),
        ("args.x > now", "tomorrow"),
        ("args.x > 1", float("nan")),
        ("args.x > 1", Decimal("NaN")),
        ("args.x", "true"),
        ("args.x", 1),
        ("args.undeclared == 1", 1),
        ("args.x == 'a'", "a\0b"),
        ("args.x != 'a'", "a\0b"),
        ("args.x.contains('b')", "a\0b"),
        ("'b' in args.x", ["a", "b\0"]),
        ("args.x.exists(a, a == 'c')", ["a", "b\0c"]),
        ("args.x == ['b']", ["b\0"]),
        ("args.x.a == 1", {"a\0": 1}),
        ("args.x == 'a'", "\ud800"),
        ("args.x.all(a, a > 0)", [1] * 20_000),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_cannot_be_worked_out(text, x):
    assert holds(text, x=x) is None


@given(
    st.integers(-(10**14), 10**14) | st.decimals(-1000, 1000, places=2),
    st.sampled_from([0, 1, -1]),
    st.integers(1, 12),
)
def test_numbers_compare_by_value(bound, side, places):
    amount = Decimal(bound) + side * Decimal(10) ** -places
    assert holds(f"args.x > {bound}", x=amount) is (amount > bound)
    assert holds(f"args.x == {bound}", x=amount) is (amount == bound)


@pytest.mark.parametrize(
    ("text", "x", "amount"),
    [
        ("args.x", Decimal("0.1234567890123456789"), "0.1234567890123456789"),
        ("args.x", 0.1, "0.1"),
        ("args.x * 3", 0.1, "0.3"),
        ("size(args.x)", [1, 2], "2"),
        ("args.x ? 1 : 2.5", False, "2.5"),
        ("args.x", True, None),
        ("args.x", "5", None),
        ("args.x * 1e308", 10.0, None),
    ],
)
def test_amounts(text, x, amount):
    assert Formula(text)(Call(TOOL, CALLER, {"x": x}), Clock()) == (amount and Decimal(amount))


@pytest.mark.parametrize(
    "rules", ["{allow: '*', when: args.x < 1}", "{allow: '*'}, {ask: '*', when: args.x > 1}"]
)
def test_a_condition_that_fails_never_helps_the_caller(load, rules):
    guard = Airlock(policy=load(f"rules: [{rules}]"))

    @guard
    def tool(x: Any = 0): ...

    assert guard.check("tool", {}).effect == "allow"
    assert guard.check("tool", {"x": "text"}).effect == "deny"


def test_threads_share_a_condition():
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda n: holds("args.x * 0.5 >= 1000", x=n), range(4000))
    assert list(found) == [n >= 2000 for n in range(4000)]


def test_conditions_hold_on_to_no_arguments():
    arenas = cel._InternalArena._get_instance_count
    holds("args.x > 1", x=1)
    before = arenas()
    tracemalloc.start()
    for number in range(200):
        assert holds("args.x > 100", x=number) is (number > 100)
        assert holds("args.x.a == ''", x={"a": "a" * 10_000, "b": ["\0", "b" * 10_000]}) is None
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 200_000 and arenas() <= before + 1


def test_a_condition_on_the_caller_alone_hides_the_tool(load):
    guard = Airlock(policy=load("rules: [{allow: '*', when: caller.user_id == 'ada'}]"))
    guard.tool(name="ping")(lambda: None)
    assert guard.tools() == []
    with CALLER:
        assert [tool.name for tool in guard.tools()] == ["ping"]
