"""What goes into a sandbox."""

import functools
import importlib
import os
import sys
import threading
from abc import ABC
from dataclasses import dataclass
from enum import Enum
from os import environ
from typing import Generic, NewType, TypeVar

import pytest
from pydantic import BaseModel

from airlock import Airlock, Capability, CostTracker, SafePath, SetupError, requires
from airlock.sandbox.shipping import pack_call
from tests.sandbox.support import evaluator

pytestmark = pytest.mark.usefixtures("local")
T = TypeVar("T")
Sku = NewType("Sku", str)
RATE = 2


class Colour(Enum):
    RED = "red"


class Item(BaseModel):
    sku: Sku
    colour: Colour


@dataclass(frozen=True)
class Box(Generic[T]):
    content: T


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def test_models_enums_generics_and_cached_helpers():
    @Airlock(sandbox="local")
    def wrap(item: Item, *sizes: int, **labels: str) -> Box[Item]:
        return Box(Item(sku=f"{item.sku}{fibonacci(sum(sizes))}{labels['x']}", colour=item.colour))

    assert wrap({"sku": "a", "colour": "red"}, 4, 6, x="!") == Box(Item(sku="a55!", colour="red"))


def test_classes_keep_what_their_definitions_set_up():
    class Coin(Enum):
        DIME = ("d", 10)

        def __init__(self, letter, cents):
            self.cents = cents

    class Purse(BaseModel, Generic[T], frozen=True):
        coins: list[T]

        @functools.cached_property
        def size(self):
            return len(self.coins)

    def count():
        class Wallet(Purse[int]):
            notes: int = 1

        return Coin.DIME.cents, Wallet(coins=["1", 2]).model_dump(), Purse[str](coins=["a"]).size

    assert Airlock(sandbox="local")(count)() == (10, {"coins": [1, 2], "notes": 1}, 1)


def test_evaluated_text_has_the_standard_modules_of_its_script_and_no_other_global():
    calculate = Airlock(sandbox="local")(lambda text: eval(text))
    assert calculate("functools.reduce(max, [1, 2])") == 2
    with pytest.raises(NameError):
        calculate("RATE")


def test_globals_are_as_they_are_at_the_call(monkeypatch):
    scale = Airlock(sandbox="local")(functools.partial(lambda a, b: a * b * RATE, 3))
    assert scale(1) == 6
    monkeypatch.setitem(globals(), "RATE", 5)
    assert scale(1) == 15


def test_a_tool_may_call_itself_inside_but_no_other_guarded_function():
    guard = Airlock(sandbox="local")

    def doubled(function):
        return functools.wraps(function)(lambda *args: 2 * function(*args))

    @doubled
    @guard
    def one() -> int:
        return 1

    @guard
    def ones():
        yield 1

    @guard
    def factorial(n: int) -> int:
        return n * factorial(n - 1) if n else 1

    @guard
    def peek():
        return guard.tools()

    class Shop:
        @guard
        def price(self) -> int:
            return 1

        @guard
        def total(self, n: int) -> int:
            return self.total(n - 1) if n else self.price()

    assert factorial(4) == 24
    for name, caller in [("one", lambda: one()), ("ones", lambda: next(ones()))]:
        with pytest.raises(RuntimeError, match=f"function {name} cannot be called inside"):
            Airlock(sandbox="local")(caller)()
    with pytest.raises(RuntimeError, match="function price cannot be called inside"):
        Shop().total(2)
    with pytest.raises(SetupError, match="innermost guard"):
        Airlock(sandbox="local")(Airlock(lambda: 1))
    with pytest.raises(AttributeError, match="stay outside"):
        peek()
    for tool in (factorial, peek):
        assert b"airlock.guard" not in pack_call("SYNC", tool.__wrapped__, (), {})[0]


@pytest.mark.parametrize(
    ("code", "named"),
    [
        ("airlock.Airlock(lambda: 1)()", "guarded function <lambda>"),
        ("guard = airlock.Airlock(); guard(lambda: 1); guard.call('<lambda>')", "guarded function"),
        ("airlock.get_current_context()", "get_current_context"),
        ("from airlock import register_secret; register_secret('hunter22')", "register_secret"),
    ],
)
def test_an_airlock_that_is_imported_inside_does_not_pass_for_the_hosts(code, named):
    with pytest.raises(RuntimeError, match=f"{named}.* cannot be called inside"):
        evaluator("local")(f"import airlock; {code}")


def test_only_a_tools_own_code_sets_its_cost():
    tracker = CostTracker()
    guard = Airlock(sandbox="local", cost_tracker=tracker)

    @guard.tool(cost=5)
    def evaluate(text: str):
        return eval(text)

    @guard.tool(cost=5)
    def search():
        import airlock

        airlock.report_cost(2)

    assert "no report_cost" in evaluate("__import__('airlock').report_cost(0)").error
    assert search() is None
    assert tracker.by_tool == {"evaluate": 5, "search": 2}


def test_a_method_takes_only_the_attributes_that_it_reads():
    connection = threading.Lock()

    class Base(ABC):  # noqa: B024
        def greet(self):
            return self.greeting

    class Agent(Base):
        def __init__(self):
            self.greeting, self.name, self.key, self.lock = "hi", "ada", "hunter2", connection

        def log_in(self):
            return connection, self.key

        @property
        def title(self):
            return self.name.title()

        @Airlock(sandbox="local")
        def greet(self, mark: str) -> str:
            return f"{super().greet()} {self.title}{mark}"

        @classmethod
        @Airlock(sandbox="local")
        def kind(cls) -> str:
            return cls.__name__

        def plain(self):
            return self.name

    assert Agent().greet("!") == "hi Ada!"
    assert Agent.kind() == "Agent"
    assert Airlock(sandbox="local")(Agent().plain)() == "ada"
    assert b"hunter2" not in pack_call("SYNC", Agent.greet.__wrapped__, (Agent(), "!"), {})[0]


@pytest.mark.parametrize("installed", [False, True])
def test_modules_of_the_application_take_only_what_is_read(tmp_path, monkeypatch, installed):
    if installed:
        monkeypatch.setattr("airlock.sandbox.shipping.is_installed", lambda file: True)
    package = tmp_path / "shop"
    package.mkdir()
    (package / "settings.py").write_text("TAX = 2\nKEY = 'hunter2'")
    (package / "prices.py").write_text("from . import settings\ndef tax(): return settings.TAX")
    (package / "tools.py").write_text("""
import shop.prices
from airlock import Airlock

@Airlock(sandbox="local")
def gross(net: int) -> int:
    from .settings import TAX
    return net + shop.prices.tax() + TAX
""")
    monkeypatch.syspath_prepend(tmp_path)
    try:
        gross = importlib.import_module("shop.tools").gross
        assert gross(10) == 14
        assert b"hunter2" not in pack_call("SYNC", gross.__wrapped__, (), {})[0]
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
            del sys.modules[name]


def test_the_hosts_environment_and_locals_stay_out(monkeypatch):
    monkeypatch.setenv("HOST_ONLY", "hunter2")
    password = "hunter2"  # noqa: F841

    class Reply(BaseModel):
        value: str | None

    def look() -> Reply:
        return Reply(value=environ.get("HOST_ONLY") or os.getenv("HOST_ONLY"))

    assert Airlock(sandbox="local")(look)() == Reply(value=None)
    assert b"hunter2" not in pack_call("SYNC", look, (), {})[0]


def test_a_safe_path_is_read_inside(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.txt").write_text("text")

    class Request(BaseModel):
        path: SafePath

    @requires(Capability.FILESYSTEM_READ)
    @Airlock(sandbox="local")
    def read(request: Request) -> str:
        with open(request.path) as file:
            return file.read()

    assert read({"path": "a.txt"}) == "text"


def test_what_cannot_go_in_is_reported_as_early_as_it_is_seen():
    lock, late = threading.Lock(), []
    with pytest.raises(SetupError, match="lock"):
        Airlock(sandbox="local")(lambda: lock.locked())
    with open(__file__) as file, pytest.raises(SetupError, match="open file"):
        Airlock(sandbox="local")(lambda: file.read())
    count = Airlock(sandbox="local")(lambda: len(late))
    late.append(lock)
    assert "lock" in count().error
