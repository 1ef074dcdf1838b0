"""What each framework's adapter adds to a call, beside what the decorator adds.

A framework's own dispatch takes far longer than either, and varies by more. So each hook is timed
alone, with the objects that a real run gave it and a handler that returns that run's reply. A
hook that only calls its handler is timed likewise and subtracted, as the bare function is from the
decorator. FastMCP gives a hook no schema, so a second row leaves out its own `get_tool`.
Where the checks change the arguments, as by filling in a default, LangChain and the MCP servers
also copy their request; this call needs no copy.
"""

import asyncio
import os
import time
from copy import deepcopy
from functools import partial

from airlock import Airlock
from benchmarks.harness import Row, microseconds, show

os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", OPENAI_AGENTS_DISABLE_TRACING="1")

ROUNDS = 500  # many and short, so that some are undisturbed on a busy machine
ARGS = {"order_id": "A1", "amount": 20, "note": "damaged in transit"}


async def refund(order_id: str, amount: int, note: str = "") -> str:
    """Refund an order."""
    return "refunded"


def cost(start):
    """Of a coroutine that never waits."""

    def run():
        try:
            start().send(None)
        except StopIteration:
            return
        raise RuntimeError("The coroutine waited.")

    return microseconds(run, rounds=ROUNDS, clock=time.perf_counter)


def returning(reply):
    async def handler(*args, **kwargs):
        return reply

    return handler


async def passing(request, handler):
    return await handler(request)


def added(hook, request, handler):
    return cost(partial(hook, request, handler)) - cost(partial(passing, request, handler))


async def langchain(guard):
    from langchain.tools import tool
    from langchain_core.messages import AIMessage
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    from airlock.integrations.langchain import AirlockMiddleware

    hook, times = AirlockMiddleware(guard).awrap_tool_call, []

    async def measure(request, handler):
        reply = await handler(request)
        times.append(added(hook, request, returning(reply)))
        return reply

    node = ToolNode([tool(refund)], awrap_tool_call=measure)
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools").compile()
    asking = AIMessage("", tool_calls=[{"name": "refund", "args": ARGS, "id": "1"}])
    await graph.ainvoke({"messages": [asking]}, {"configurable": {"thread_id": "t"}})
    return times[0]


async def openai_agents(guard):
    import json

    from agents import function_tool
    from agents.tool_context import ToolContext

    from airlock.integrations.openai_agents import guard_tools

    tool, text = function_tool(refund), json.dumps(ARGS)
    tool.on_invoke_tool = returning("refunded")
    context = ToolContext(None, tool_name="refund", tool_call_id="1", tool_arguments=text)
    guarded, bare = (t.on_invoke_tool for t in (*guard_tools(guard, [tool]), tool))
    return cost(partial(guarded, context, text)) - cost(partial(bare, context, text))


async def pydantic_ai(guard):
    from pydantic_ai import Agent, RunContext
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.messages import ToolCallPart
    from pydantic_ai.models.test import TestModel

    from airlock.integrations.pydantic_ai import AirlockCapability

    agent, times = Agent(TestModel(call_tools=["measure"]), tools=[refund]), []
    hooks = AirlockCapability(guard)

    @agent.tool
    async def measure(ctx: RunContext) -> None:
        definition = ctx.tool_manager.get_tool_def("refund")
        given = {"call": ToolCallPart("refund", ARGS), "tool_def": definition, "args": ARGS}
        validated, result = returning(ARGS), returning("refunded")

        async def both(hooks):
            await hooks.wrap_tool_validate(ctx, handler=validated, **given)
            await hooks.before_tool_validate(ctx, **given)
            await hooks.wrap_tool_execute(ctx, handler=result, **given)

        times.append(cost(partial(both, hooks)) - cost(partial(both, AbstractCapability())))

    await agent.run("Hello")
    return times[0]


async def mcp_sdk(guard):
    from mcp import Client
    from mcp.server.mcpserver import MCPServer

    from airlock.integrations.mcp import AirlockMiddleware

    hook, times = AirlockMiddleware(guard), []

    async def measure(ctx, call_next):
        reply = await call_next(ctx)
        if ctx.method == "tools/call":
            times.append(added(hook, ctx, partial(returning(deepcopy(reply)), call_next)))
        return reply

    server = MCPServer("shop", middleware=[measure], log_level=None)
    server.add_tool(refund)
    async with Client(server) as client:
        await client.call_tool("refund", ARGS)
    return times[0]


async def waiting_cost(start):
    rounds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for _ in range(20):
            await start()
        rounds.append((time.perf_counter() - began) / 20 * 1e6)
    return min(rounds)


async def fastmcp(guard, with_lookup=True):
    from fastmcp import Client, FastMCP
    from fastmcp.server.middleware import Middleware

    from airlock.integrations.fastmcp import AirlockMiddleware

    hook, times = AirlockMiddleware(guard).on_call_tool, []

    class Measure(Middleware):
        async def on_call_tool(self, context, call_next):
            handler = returning(reply := await call_next(context))
            if not with_lookup:
                server.get_tool = returning(await server.get_tool("refund"))
            ours, bare = (partial(each, context, handler) for each in (hook, passing))
            times.append(await waiting_cost(ours) - await waiting_cost(bare))
            return reply

    server = FastMCP(tools=[refund], middleware=[Measure()])
    async with Client(server) as client:
        await client.call_tool("refund", ARGS)
    return times[0]


async def fastmcp_less_its_lookup(guard):
    return await fastmcp(guard, with_lookup=False)


def rows():
    measures = langchain, openai_agents, pydantic_ai, mcp_sdk, fastmcp, fastmcp_less_its_lookup
    for measure in measures:
        ours = asyncio.run(measure(Airlock()))
        # After the framework's imports: one of OpenTelemetry adds a test to every call.
        decorator = cost(partial(Airlock()(refund), **ARGS)) - cost(partial(refund, **ARGS))
        yield Row(f"Adapter: {measure.__name__}", ours, "µs", "the decorator", decorator, 2)


if __name__ == "__main__":
    show(rows())
