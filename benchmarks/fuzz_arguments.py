"""Coverage-guided fuzzing of `guard.call`, by signature and by schema, with values and JSON text.

Needs `atheris`, and takes libFuzzer's options:

    python -m benchmarks.fuzz_arguments -max_total_time=120
"""

import json
import logging
import sys
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypedDict
from uuid import UUID

from pydantic import BaseModel, Field

import airlock


class Colour(Enum):
    RED = "red"
    DARK_BLUE = "dark_blue"


class Level(IntEnum):
    LOW = 1


class Cat(BaseModel):
    kind: Literal["cat"]
    max_price: Decimal = Decimal(0)
    sender: str = Field("", alias="from")


class Dog(BaseModel):
    kind: Literal["dog"]
    friends: "list[Cat | Dog]" = []


@dataclass
class Point:
    x: int
    y: float = 0


class Pair(NamedTuple):
    x: int
    y: str = ""


class Options(TypedDict):
    x: NotRequired[Annotated[int, Field(ge=0, multiple_of=2)]]
    when: NotRequired[date | datetime | timedelta]


def closed(
    x: int = 0,
    y: float | bool = 0,
    dry_run: bool = False,
    text: Annotated[str, Field(max_length=9, pattern="^[a-z0-9]*$")] = "",
    amount: Annotated[Decimal, Field(gt=0, max_digits=30, multiple_of=0.01)] = Decimal(1),
    key: UUID | bytes | None = None,
    path: airlock.SafePath = ".",
    colours: frozenset[Colour] = frozenset(),
    levels: dict[Level, list[int]] | dict[int, str] | None = None,
    rows: list[dict[str, int | str]] | None = None,
    pet: Annotated[Cat | Dog, Field(discriminator="kind")] | None = None,
    friends: list[Cat | Dog] | None = None,
    point: Point | tuple[int, str] | None = None,
    pair: Pair | None = None,
    options: Options | None = None,
    anything: Any = None,
    unique: set | None = None,
):
    pass


def open_ended(*rows: Point, dry_run: bool = False, **others: int | list[str]):
    pass


TOOLS = ["closed", "closed", "closed", "open_ended"]
NAMES = [*closed.__annotations__, "kind", "max_price", "from", "when", "dryRun", "maxPrice", "1"]
ATOMS = [
    *(None, True, 0, 1, -1, 5.0, 0.5, 1e23, 1e308, 10**30, 10**400, float("nan")),
    *("", "5", "1.5", "1e99", "1e9999", "true", "null", "cat", "dog", "Dog", "RED", "red", "a, b"),
    *("['a']", "2027-03-01", "PT1H", "\ud800", "[EMAIL_3fa9c1d2]", "ada@example.com"),
]
NUMBERS = [
    "0.12345678901234567890",
    "12345678901234567890.0",
    "1e-999",
    "1.0e-99999999999999999999",
]


def guards():
    described = airlock.Airlock()
    described(closed), described(open_ended)
    for settings in ({}, {"unknown_args": "block"}, {"coerce": True}):
        by_signature, by_schema = (airlock.Airlock(airlock.AirlockConfig(**settings)) for _ in "ab")
        by_signature(closed), by_signature(open_ended)
        for tool in described.tools():
            by_schema.tool(name=tool.name, input_schema=tool.input_schema)(lambda **_: None)
        yield from (by_signature, by_schema)


def members(data, depth):
    def name():
        is_known = data.ConsumeIntInRange(0, 7)
        return data.PickValueInList(NAMES) if is_known else data.ConsumeUnicode(6)

    return {name(): value(data, depth) for _ in range(data.ConsumeIntInRange(0, 3))}


def value(data, depth):
    match data.ConsumeIntInRange(0, 6 if depth else 3):
        case 0 | 1:
            return data.PickValueInList(ATOMS)
        case 2:
            return data.ConsumeUnicode(data.ConsumeIntInRange(0, 12))
        case 3:
            return data.ConsumeFloat()
        case 4:
            return [value(data, depth - 1) for _ in range(data.ConsumeIntInRange(0, 3))]
        case 5:
            return members(data, depth - 1)
    return json.dumps(value(data, depth - 1))


def arguments(data):
    """A mapping, its JSON text, or that text damaged."""
    form, args = data.ConsumeIntInRange(0, 3), members(data, depth=5)
    if form < 2:
        return args
    text = json.dumps(args).replace("0.5", data.PickValueInList(["0.5", *NUMBERS]))
    cut = data.ConsumeIntInRange(0, len(text))
    return text if form == 2 else text[:cut] + data.ConsumeUnicode(4) + text[cut + 1 :]


def check(guard, name, args):
    response = guard.call(name, args)
    shown = json.loads(str(response))
    story = ascii((name, args, response))
    assert response.code in (None, "invalid_arguments", "too_large", "masked_value"), story
    assert response.ok or response.fix_hints, story
    if "suggested_args" in shown:
        assert guard.call(name, response.suggested_args).ok, story
        assert guard.call(name, json.dumps(shown["suggested_args"])).ok, story


def main():
    import atheris

    logging.disable(logging.CRITICAL)
    with atheris.instrument_imports(include=["airlock.arguments"]):
        every_guard = list(guards())
        check(every_guard[0], "closed", {"x": "5"})  # the code that refuses is imported on use

    def one_input(raw):
        data = atheris.FuzzedDataProvider(raw)
        guard, name = data.PickValueInList(every_guard), data.PickValueInList(TOOLS)
        check(guard, name, arguments(data))

    atheris.Setup(sys.argv, one_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
