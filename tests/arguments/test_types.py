"""The Python types that a signature can declare."""

import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Protocol, TypedDict
from uuid import UUID

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    RootModel,
    SecretStr,
)

from airlock import Airlock


class Colour(Enum):
    RED = "red"


class Size(StrEnum):
    BIG = "big"


class Level(IntEnum):
    LOW = 1


@dataclass
class Point:
    x: int
    limit: float = float("inf")


class Pair(NamedTuple):
    a: int
    b: str


class Options(TypedDict):
    depth: int
    note: NotRequired[str]


class Mail(BaseModel):
    model_config = ConfigDict(strict=True)
    sender: str = Field(alias="from")
    day: date | None = None
    amount: float = 0


class Open(BaseModel, extra="allow"):
    n: int


class Made(BaseModel):
    n: int
    label: str

    def __init__(self, **data):
        super().__init__(**{"label": "made"} | data)


class Connection:
    pass


class Closable(Protocol):
    def close(self): ...


@dataclass
class Job:
    output: Closable


STREAM = (item for item in ())
CONNECTION = Connection()
Split = Annotated[list[str], BeforeValidator(lambda v: v.split(",") if type(v) is str else v)]


def run(annotation, value):
    received = []

    def tool(it):
        received.append(it)

    tool.__annotations__["it"] = annotation
    guard = Airlock(unknown_args_mode="block")
    guard(tool)
    assert list(guard.tools()[0].input_schema["properties"]) == ["it"]
    return guard.call("tool", {"it": value}), received


@pytest.mark.parametrize(
    ("annotation", "sent", "expected"),
    [
        (date, "2027-03-01", date(2027, 3, 1)),
        (datetime, "2027-03-01T10:00:00Z", datetime(2027, 3, 1, 10, tzinfo=UTC)),
        (time, "10:30", time(10, 30)),
        (timedelta, "PT1H", timedelta(hours=1)),
        (Colour, "red", Colour.RED),
        (Size, "big", Size.BIG),
        (Level, 1, Level.LOW),
        (Literal[Colour.RED], "red", Colour.RED),
        (UUID, str(UUID(int=1)), UUID(int=1)),
        (Decimal, "0.10", Decimal("0.10")),
        (Decimal, 0.1, Decimal("0.1")),
        (Path, "a/b", Path("a/b")),
        (bytes, "abc", b"abc"),
        (SecretStr, "abc", SecretStr("abc")),
        (float, 5, 5.0),
        (int, 1e23, 10**23),
        (int | str, "5", "5"),
        (int | float, 5.0, 5.0),
        (int | str, 5.0, 5),
        (tuple[int, int], [1, 2], (1, 2)),
        (tuple[int, ...], "[1, 2]", (1, 2)),
        (set[int], [1, 2], {1, 2}),
        (frozenset[int], [1], frozenset({1})),
        (deque[int], [1], deque([1])),
        (Sequence[int], (1, 2), (1, 2)),
        (Iterable[int], [1, 2], [1, 2]),
        (Mapping[str, int], {"a": 1.0}, {"a": 1}),
        (dict[int, str], {"1": "a"}, {1: "a"}),
        (dict[Level, str], {"1": "a"}, {Level.LOW: "a"}),
        (dict[Literal[1, 2], str], {"2": "a"}, {2: "a"}),
        (IPv4Address, "192.0.2.1", IPv4Address("192.0.2.1")),
        (Closable, STREAM, STREAM),
        (list[Closable] | None, [STREAM], [STREAM]),
        (Job, {"output": STREAM}, Job(STREAM)),
        (Pair, [1, "a"], Pair(1, "a")),
        (Point, {"x": 1}, Point(1)),
        (Options, {"depth": 1}, {"depth": 1}),
        (Mail, {"from": "a", "day": "2027-03-01"}, Mail(**{"from": "a", "day": date(2027, 3, 1)})),
        (Open, {"n": 1, "more": 2}, Open(n=1, more=2)),
        (Made, {"n": 1}, Made(n=1)),
        (RootModel[list[int]], [1], RootModel[list[int]]([1])),
        (Split, "a,b", ["a", "b"]),
        (Connection, CONNECTION, CONNECTION),
        (Callable[[], int], int, int),
        (Any, "[1]", "[1]"),
    ],
)
def test_the_tool_receives_the_declared_type(annotation, sent, expected):
    for value in (sent, expected):
        response, received = run(annotation, value)
        assert received == [expected], response
        assert type(received[0]) is type(expected)


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (date, 0),
        (date, "86400"),
        (date, "1 March"),
        (datetime, 1_700_000_000),
        (timedelta, True),
        (Colour, "RED"),
        (Level, True),
        (Level, "1"),
        (Literal[True], 1),
        (bool, 1),
        (str, b"abc"),
        (Decimal, "NaN"),
        (Decimal, True),
        (Path, 5),
        (SecretStr, 5),
        (Sequence[str], "abc"),
        (Iterable[str], "abc"),
        (Iterable[int], ["a"]),
        (list[int], iter([1])),
        (tuple[int, int], [1]),
        (tuple[int, int], [1, 2, 3]),
        (Pair, ["1", "a"]),
        (Point, {"x": "1"}),
        (Point, {"x": 1, "z": 1}),
        (Point, Point(1, float("nan"))),
        (Options, {"depth": 1, "z": 1}),
        (Mail, {"from": "a", "z": 1}),
        (Mail, Mail(**{"from": "a", "amount": float("nan")})),
        (Open, {"n": 1, "more": float("nan")}),
        (Made, {"n": "1"}),
        (Made, {}),
        (Connection, "connection"),
        (Closable, "connection"),
        (Job, {"output": CONNECTION}),
        (IPv4Address, 5),
        (dict[Level, str], {"2": "a"}),
        (Annotated[int, Field(gt=0)], 0),
        (Any, {"a": [float("nan")]}),
        (dict, {"a": float("-inf")}),
    ],
)
def test_other_values_are_refused(annotation, sent):
    response, received = run(annotation, sent)
    assert (response.code, received) == ("invalid_arguments", [])
    assert response.fix_hints[0].startswith(("it", "Remove unknown parameters: it.z"))


def test_a_hint_shows_the_form_of_a_date():
    assert run(date, "1 March")[0].fix_hints[0].endswith('Try: it="YYYY-MM-DD"')


def test_an_instance_is_passed_as_it_is():
    point = Point(1)
    assert run(Point, point)[1][0] is point


def test_a_models_own_rules_are_left_alone():
    run(Open, {"n": 1})
    assert Open(n="1").n == 1


def test_plain_types_do_not_import_pydantic():
    script = """
import sys
from airlock import Airlock, SafePath
@Airlock()
def tool(a: int, b: list[str] | None = None, c=1): return a
assert tool(1) == 1 and "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_protocol_is_left_as_it_was():
    run(Closable, STREAM)
    with pytest.raises(TypeError):
        isinstance(STREAM, Closable)


def test_a_validator_that_trips_over_raw_data_refuses_the_argument():
    trimmed = Annotated[str, BeforeValidator(lambda text: text.strip())]
    assert run(trimmed, 5)[0].suggested_args == {"it": "5"}
    first = Annotated[str, BeforeValidator(lambda text: text.split()[0])]
    assert run(first, "")[0].fix_hints[0].startswith("it: The tool cannot read this value")


def test_a_validator_that_fails_on_valid_data_is_not_the_models_fault():
    broken = Annotated[str, AfterValidator(lambda text: text.missing)]
    assert run(broken, "a")[0].code == "internal_error"
