"""Arguments as text, and the limits of size and depth."""

import json
from dataclasses import dataclass
from decimal import Decimal
from types import MappingProxyType

import pytest

from airlock import Airlock, AirlockConfig


def send(args, **limits):
    guard = Airlock(AirlockConfig(**limits))

    @guard
    def tool(x=None, items: list | None = None):
        return x is not None

    return guard.call("tool", args)


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.parametrize(
    "args",
    ['{"x": 1}', b'{"x": 1}', '\ufeff{"x": 1}\r\n', '"{\\"x\\": 1}"', MappingProxyType({"x": 1})],
)
def test_forms_of_arguments(args):
    assert send(args).result is True


@pytest.mark.parametrize("args", [None, "", " \n", b"", "null", "{}"])
def test_no_arguments(args):
    assert send(args).result is False


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        ('{"x": 1', "line 1, column 8"),
        ('{"x": 1, "x": 2}', "Duplicate key 'x'"),
        ('{"x": {"a": 1, "a": 1}}', "Duplicate key 'a'"),
        ('{"x": NaN}', "x: Expected a finite number"),
        ('{"x": [1e999]}', "x: Expected a finite number"),
        ('{"x": ' + "9" * 5000 + "}", "too many digits"),
        ('{"x": 1e-99999999999999999999}', "too many digits"),
        (b'{"x": "\xff"}', "not UTF-8"),
        ("[1]", "got list"),
        (5, "got int"),
        ({1: 2}, "Keys should be strings"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_arguments(args, hint):
    response = send(args)
    assert response.code == "invalid_arguments"
    assert hint in response.fix_hints[0]


def test_depth():
    for form in (dict, json.dumps):
        assert send(form({"x": nested(64)})).ok
        assert send(form({"x": nested(65)})).code == "too_large"
    assert send('{"x": ' + "[" * 100_000).code == "too_large"
    assert send({"items": json.dumps(nested(200))}).code == "too_large"


def test_a_cycle_is_too_deep():
    cycle = []
    cycle += [cycle, cycle]
    assert send({"x": cycle}).code == "too_large"


@dataclass
class Note:
    text: str


@pytest.mark.parametrize(
    "args",
    [
        {"x": "a" * 1001},
        {"x": "é" * 501},
        {"x": b"a" * 1001},
        {"x": [0] * 1001},
        {"x": {"k" * 1001: 1}},
        {"k" * 1001: 1},
        {"x": Note("a" * 1001)},
        {"x": {1: "é" * 501}},
        {"x": MappingProxyType({"k" * 1001: 1})},
        json.dumps({"x": "é" * 501}, ensure_ascii=False),
    ],
    ids=range(10),
)
def test_size(args):
    assert send(args, max_argument_bytes=1000).code == "too_large"
    assert send(args, max_argument_bytes=10_000).ok


def test_one_text_many_times_over_is_not_copied():
    assert send({"x": ["é" * 1_000_000] * 500_000}).code == "too_large"


LONG = "0.123456789012345678901"


@dataclass
class Line:
    amount: Decimal
    rate: float


@pytest.mark.parametrize(
    ("annotation", "text", "expected"),
    [
        (Decimal, LONG, Decimal(LONG)),
        (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
        (Decimal, "1e-400", Decimal("1e-400")),
        (Decimal | None, LONG, Decimal(LONG)),
        (dict[str, Decimal], f'{{"a": {LONG}}}', {"a": Decimal(LONG)}),
        (list[Decimal], f'"[{LONG}]"', [Decimal(LONG)]),
        (Line, f'{{"amount": {LONG}, "rate": {LONG}}}', Line(Decimal(LONG), float(LONG))),
        (int, "12345678901234567890.0", 12345678901234567890),
        (int, "1.0000000000000000001", None),
        (str, LONG, None),
        (float, LONG, float(LONG)),
        (float | str, LONG, float(LONG)),
        (list, f"[{LONG}]", [float(LONG)]),
    ],
)
def test_a_long_number_is_rounded_only_for_a_float(annotation, text, expected):
    received = []

    def tool(x):
        received.append(x)

    tool.__annotations__["x"] = annotation
    guard = Airlock()
    guard(tool)
    response = guard.call("tool", f'{{"x": {text}}}')
    assert repr(received) == repr([] if expected is None else [expected])
    assert response.code == ("invalid_arguments" if expected is None else None)
    assert "suggested_args" not in response
