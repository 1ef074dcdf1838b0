"""The kinds of callable that can be guarded, in a module whose annotations are text."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict, Unpack

import pytest
from pydantic import AfterValidator, BaseModel, Field, ValidationError

from airlock import Airlock, AirlockContext
from airlock.core.errors import SetupError

if TYPE_CHECKING:
    from pydantic_ai import RunContext


def properties(guard):
    return guard.tools()[0].input_schema["properties"]


def test_types_local_to_a_function():
    class Inner(BaseModel):
        n: int

    @dataclass
    class Outer:
        inner: Inner

    @Airlock()
    def tool(outer: Outer):
        return outer.inner.n

    assert tool({"inner": {"n": 1}}) == 1
    assert tool({"inner": {"n": "1"}}).suggested_args == {"outer": {"inner": {"n": 1}}}


def test_methods_also_those_that_name_their_class():
    class Account:
        @Airlock()
        def list(self, names: list[str]):
            return names

        @Airlock()
        def same(self, other: Account, tags: list[str] = ()):
            return self is other

        @classmethod
        @Airlock()
        def make(cls, n: int):
            return cls, n

    account = Account()
    assert account.list(["a"]) == ["a"]
    assert account.same(account) is True
    assert account.same("x").code == "invalid_arguments"
    assert Account.make(1) == (Account, 1)
    assert Account.make("1").suggested_args == {"n": 1}


def test_a_bound_method_and_a_callable_object():
    class Adder:
        def __call__(self, n: int):
            return n + 1

    for function in (Adder(), Adder().__call__):
        guard = Airlock()
        guard.tool(name="add")(function)
        assert guard.call("add", {"n": 1, "self": 0}).result == 2


def test_a_function_may_have_a_parameter_named_cls():
    @Airlock()
    def classify(cls: str):
        return cls

    assert classify(5).code == "invalid_arguments"


def test_a_model_neither_sees_nor_changes_what_a_partial_binds():
    def query(table: str, limit: int, tenant: str):
        return table, limit, tenant

    guard = Airlock()
    guarded = guard.tool(name="query")(partial(query, "orders", tenant="acme"))
    assert list(properties(guard)) == ["limit"]
    assert guard.call("query", {"limit": 1, "tenant": "other"}).result == ("orders", 1, "acme")
    assert guarded(1, tenant="other") == ("orders", 1, "other")
    assert guarded(1, tenant=5).code == "invalid_arguments"


def test_variadic_and_positional_only_parameters():
    guard = Airlock()

    @guard
    def tool(a: int, /, b: int = 2, *rest: int, c: int = 3, **more: str):
        return a, b, rest, c, more

    assert tool(1) == (1, 2, (), 3, {})
    assert tool(1, 5, 6, 7, d="x") == (1, 5, (6, 7), 3, {"d": "x"})
    assert tool(1, 2, "x").fix_hints[0].startswith("rest[0]: Expected int")
    assert tool(1, d=5).suggested_args == {"a": 1, "d": "5"}
    assert guard.call("tool", {"a": 1, "rest": [9]}).result == (1, 2, (9,), 3, {})


def test_unpacked_keywords():
    class Keywords(TypedDict, total=False):
        depth: NotRequired[int]

    @Airlock()
    def tool(**keywords: Unpack[Keywords]):
        return keywords

    assert (tool(), tool(depth=1, ghost=1)) == ({}, {"depth": 1})


def test_calls_that_python_would_reject_are_refused():
    @Airlock()
    def tool(a, b=1):
        return a, b

    assert tool("anything") == ("anything", 1)
    assert "Too many positional" in tool(1, 2, 3).fix_hints[0]
    assert tool(1, a=2).fix_hints[0].startswith("a: Given twice")
    assert tool().fix_hints == ["a: Missing required parameter."]


def test_fields_as_defaults_and_aliases():
    guard = Airlock()

    @guard
    def tool(
        from_: Annotated[str, Field(alias="from")],
        count: int = Field(3, gt=0, description="How many"),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
    ):
        return from_, count, tags

    assert guard.call("tool", {"from": "a"}).result == tool("a") == ("a", 3, [])
    assert tool("a", 0).code == "invalid_arguments"
    assert list(properties(guard)) == ["from", "count", "tags"]
    assert properties(guard)["count"]["description"] == "How many"


def test_defaults_reach_the_tool_as_they_do_in_python():
    log = []

    @Airlock()
    def tool(entries: list = log, limit: int = None, wait: float = float("inf")):  # noqa: RUF013
        entries.append((limit, wait))

    tool(limit=None)
    assert log == [(None, float("inf"))]


@pytest.mark.parametrize("schema", [None, {"type": "object", "additionalProperties": True}])
def test_a_model_cannot_set_an_injected_parameter(schema):
    guard = Airlock()

    @guard.tool(input_schema=schema, inject={"tenant": lambda context: 7})
    def tool(tenant, n: int, **more):
        return tenant, n, more

    response = guard.call("tool", {"n": 1, "tenant": 8})
    assert (response.result, response.stripped_args) == ((7, 1, {}), ["tenant"])
    assert tool(n=1, tenant=8) == (7, 1, {})


def test_mistakes_in_set_up_raise_at_decoration():
    def unresolvable(x: Nowhere): ...  # noqa: F821

    with pytest.raises(SetupError, match="Nowhere"):
        Airlock()(unresolvable)
    with pytest.raises(SetupError, match="Did you mean 'token'"):
        Airlock().tool(inject={"tokn": str})(lambda token: None)


def test_a_pydantic_error_inside_the_tool_is_the_tools_failure():
    class Row(BaseModel):
        n: int

    guard = Airlock()

    @guard
    def tool(text: str):
        return Row(n=text)

    with pytest.raises(ValidationError):
        tool("x")
    assert guard.call("tool", {"text": "x"}).code == "tool_failed"


def test_a_refusal_shows_placeholders_and_not_what_they_stand_for():
    def quote(value):
        raise ValueError(f"{value} is not welcome")

    guard = Airlock()
    look_up = guard.tool(name="look_up")(lambda: "ada@example.com")

    @guard
    def send(to: list[str], cc: Annotated[str, AfterValidator(quote)] = ""): ...

    with AirlockContext(session_id="s"):
        placeholder = look_up()
        assert send(to=placeholder).suggested_args == {"to": [placeholder]}
        assert send(to=[], cc=placeholder).fix_hints == [f"cc: {placeholder} is not welcome."]


def test_frameworks_contexts_pass_through_unseen():
    from agents import RunContextWrapper
    from fastmcp import Context as FastContext
    from fastmcp.dependencies import Depends
    from langchain.tools import ToolRuntime
    from langchain_core.runnables import RunnableConfig
    from langchain_core.tools import InjectedToolCallId
    from langgraph.prebuilt import InjectedState
    from mcp.server.mcpserver import Context, Resolve

    guard = Airlock(unknown_args_mode="block")

    @guard
    def tool(
        a: RunContext[int],
        b: RunContextWrapper[int],
        c: FastContext | None,
        d: ToolRuntime,
        e: RunnableConfig,
        f: Annotated[str, InjectedToolCallId],
        g: Annotated[dict, InjectedState("key")],
        h: Context,
        i: Annotated[int, Resolve(int)],
        n: int,
        j: str = Depends(str),
    ):
        return a is b is c is d is e is f is g is h is i is j, n

    cycle = []
    cycle.append(cycle)
    assert list(properties(guard)) == ["n"]
    assert tool(*[cycle] * 9, 1, j=cycle) == (True, 1)
    assert guard.call("tool", {"n": 1, "e": {}}).blocked_args == ["e"]


def test_an_infinite_default_may_be_passed_back_as_frameworks_do():
    @Airlock
    def search(most: float = float("inf"), least: float = 0):
        return most

    assert search(most=float("inf"), least=0) == float("inf")
    assert search(most=float("-inf")).code == "invalid_arguments"
    assert search(least=float("inf")).code == "invalid_arguments"
