"""The decorator alone, under each framework's own."""

import json
import subprocess
import sys
from functools import partial
from typing import Annotated

import agents
import anyio
import fastmcp
import pydantic_ai
import pytest
from langchain.tools import InjectedState, ToolRuntime, tool
from langgraph.types import interrupt
from mcp.server.mcpserver import Context
from pydantic import BaseModel

from airlock import Airlock, CircuitBreaker, SecurityPolicy
from tests.integrations.frameworks import ALL, SERVERS, play

ONE_CALL = {"rate_limits": {"*": "1/hour"}}


class Receipt(BaseModel):
    total: int


def pay(amount: int, note: str = "") -> Receipt:
    """Pay an amount."""
    return Receipt(total=amount)


async def pay_later(amount: int) -> int:
    """Pay an amount later."""
    return amount


@pytest.mark.parametrize("framework", ALL)
@pytest.mark.parametrize("function", [pay, pay_later])
async def test_the_schema_is_the_same_and_a_refusal_keeps_its_hints(framework, function):
    step = function.__name__, {"amount": 5}
    guarded = Airlock(policy=SecurityPolicy(**ONE_CALL))(function)
    run = await play(framework, None, [guarded], step, step)
    bare = await play(framework, None, [function], step)
    assert (run.schemas, run.replies[0]) == (bare.schemas, bare.replies[0])
    refusal = json.loads(run.replies[1])
    assert refusal["code"] == "rate_limited" and refusal["fix_hints"]
    assert framework not in SERVERS or run.errors == [False, True]


def in_langchain(x: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]) -> bool:
    """Use the context."""
    return bool(runtime.tool_call_id and state["messages"])


def in_openai(ctx: agents.RunContextWrapper, x: int) -> bool:
    return isinstance(ctx, agents.RunContextWrapper)


def in_pydantic(ctx: pydantic_ai.RunContext, x: int) -> bool:
    return ctx.tool_name == "in_pydantic"


async def in_sdk(x: int, ctx: Context) -> bool:
    return ctx.request_id is not None


def in_fastmcp(x: int, ctx: fastmcp.Context) -> bool:
    return ctx.request_id is not None


@pytest.mark.parametrize("adapter", [False, True])
@pytest.mark.parametrize(
    ("framework", "function"),
    [
        ("langchain", in_langchain),
        ("openai_agents", in_openai),
        ("pydantic", in_pydantic),
        ("sdk_server-auto", in_sdk),
        ("fast_server-auto", in_fastmcp),
    ],
)
async def test_an_injected_context_passes_unseen(framework, function, adapter):
    guard, name = Airlock(), function.__name__
    run = await play(framework, guard if adapter else None, [guard(function)], (name, {"x": 1}))
    assert run.replies[0].lower() == "true"
    assert list(run.schemas[name]["properties"]) == ["x"]


@pytest.mark.parametrize("framework", SERVERS)
async def test_a_tools_own_code_still_gets_the_plain_refusal(framework):
    denied = Airlock(policy=SecurityPolicy(allowed_tools=[]))(pay)

    def direct() -> str:
        return denied(1).code

    async def threaded() -> str:
        return (await anyio.to_thread.run_sync(partial(denied, amount=1))).code

    run = await play(framework, None, [direct, threaded], ("direct", {}), ("threaded", {}))
    assert run.replies == ["denied", "denied"]


async def test_a_refusal_fits_a_langchain_tool_with_an_artifact():
    @tool(response_format="content_and_artifact")
    @Airlock(policy=SecurityPolicy(allowed_tools=[]))
    def search() -> tuple[str, list]:
        """Search."""
        return "found", []

    run = await play("langchain", None, [search], ("search", {}))
    assert json.loads(run.replies[0])["code"] == "denied"


def interrupts() -> str:
    """Ask."""
    return str(interrupt({"description": "Sure?"}))


def defers(ctx: pydantic_ai.RunContext) -> str:
    if not ctx.tool_call_approved:
        raise pydantic_ai.ApprovalRequired({"description": "Sure?"})
    return "True"


@pytest.mark.parametrize("layer", ["decorator", "adapter", "both"])
@pytest.mark.parametrize(
    ("framework", "function"), [("langchain", interrupts), ("pydantic", defers)]
)
async def test_a_tools_own_pause_passes_and_is_no_failure(framework, function, layer):
    guard = Airlock(circuit_breaker=CircuitBreaker(1))
    tools = [function if layer == "adapter" else guard(function)]
    adapter = None if layer == "decorator" else guard
    run = await play(framework, adapter, tools, (function.__name__, {}), answer=True)
    assert (run.questions, run.replies) == (["Sure?"], ["True"])


def test_a_refusal_imports_no_framework():
    program = """if True:
        import sys, airlock, airlock.integrations.formats
        assert airlock.Airlock()(lambda x: x)().code == "invalid_arguments"
        frameworks = {"agents", "fastmcp", "langchain_core", "mcp", "openai", "pydantic_ai"}
        assert frameworks.isdisjoint(sys.modules)"""
    subprocess.run([sys.executable, "-c", program], check=True)
