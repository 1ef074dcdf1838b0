"""Each framework's real loop or client behind one interface, with a scripted model."""

import asyncio
import json
from dataclasses import dataclass, field
from inspect import iscoroutinefunction
from itertools import count

import agents
import fastmcp
import mcp
import pydantic_ai
from agents.testing.model import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mcp.server.mcpserver import MCPServer
from mcp.types import ElicitResult
from pydantic_ai import messages as parts
from pydantic_ai.models.function import FunctionModel

from airlock.integrations import fastmcp as for_fastmcp
from airlock.integrations import langchain as for_langchain
from airlock.integrations import mcp as for_mcp
from airlock.integrations.openai_agents import guard_tools
from airlock.integrations.pydantic_ai import AirlockCapability

_ids = count()


@dataclass
class Run:
    """A step is `(name, arguments)`, or a function of the replies so far that gives one."""

    steps: list
    answer: object = None  # what the person says, or a function that does
    replies: list = field(default_factory=list)  # as the model read them
    errors: list = field(default_factory=list)  # whether each was marked as an error
    offered: list = field(default_factory=list)
    schemas: dict = field(default_factory=dict)
    questions: list = field(default_factory=list)

    def next(self):
        if len(self.replies) < len(self.steps):
            step = self.steps[len(self.replies)]
            return *(step(self.replies) if callable(step) else step), f"call_{next(_ids)}"
        return None

    def saw(self, replies):
        self.replies = [text for text, _ in replies]
        self.errors = [error for _, error in replies]

    def ask(self, question):
        self.questions.append(question)
        assert len(self.questions) < 5
        return self.answer() if callable(self.answer) else self.answer

    def refusal(self, index=-1):
        assert self.errors[index] is not False
        return json.loads(self.replies[index])


class ChatModel(BaseChatModel):
    run: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **settings):
        self.run.offered = [tool.name for tool in tools]
        self.run.schemas = {t.name: t.tool_call_schema.model_json_schema() for t in tools}
        return self

    def _generate(self, messages, *args, **kwargs):
        outputs = [m for m in messages if isinstance(m, ToolMessage)]
        self.run.saw([(m.text, m.status == "error") for m in outputs])
        step = self.run.next()
        calls = [dict(zip(("name", "args", "id"), step, strict=True))] if step else []
        return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])


async def langchain(guard, tools, run, prompt, sync=False):
    agent = create_agent(
        ChatModel(run=run),
        [tool if hasattr(tool, "invoke") else langchain_tool(tool) for tool in tools],
        middleware=[for_langchain.AirlockMiddleware(guard)] if guard else [],
        checkpointer=InMemorySaver(),
    )
    config, given = {"configurable": {"thread_id": f"t{next(_ids)}"}}, {"messages": [prompt]}
    sync = sync and not any(map(iscoroutinefunction, tools))
    while True:
        state = agent.invoke(given, config) if sync else await agent.ainvoke(given, config)
        if "__interrupt__" not in state:
            return state
        answer = run.ask(state["__interrupt__"][0].value["description"])
        given = Command(resume=answer or {"type": "reject"})


async def langchain_sync(guard, tools, run, prompt):
    return await langchain(guard, tools, run, prompt, sync=True)


def openai_model(run):
    def respond(call):
        outputs = [item for item in call.input if item.get("type") == "function_call_output"]
        run.saw([(item["output"], None) for item in outputs])
        run.offered = [tool.name for tool in call.tools]
        run.schemas = {tool.name: tool.params_json_schema for tool in call.tools}
        step = run.next()
        return [function_call(*step[:2], call_id=step[2]) if step else assistant_message("Done")]

    return ScriptedModel([{"responder": respond}] * 20)


async def openai_agents(guard, tools, run, prompt):
    tools = [agents.function_tool(tool) if callable(tool) else tool for tool in tools]
    tools = guard_tools(guard, tools) if guard else tools
    agent = agents.Agent("agent", model=openai_model(run), tools=tools)
    config = agents.RunConfig(tool_not_found_behavior="return_error_to_model")
    while (result := await agents.Runner.run(agent, prompt, run_config=config)).interruptions:
        prompt = await agents.RunState.from_string(agent, result.to_state().to_string())
        for question in prompt.get_interruptions():
            (prompt.approve if run.ask(question.arguments) else prompt.reject)(question)
    return result


def pydantic_model(run):
    def respond(messages, info):
        outputs = [p for m in messages for p in m.parts if isinstance(p, parts.ToolReturnPart)]
        run.saw(
            [(p.model_response_str(wrap_if_error=False), p.outcome != "success") for p in outputs]
        )
        run.offered = [tool.name for tool in info.function_tools]
        run.schemas = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        step = run.next()
        return parts.ModelResponse([parts.ToolCallPart(*step) if step else parts.TextPart("Done")])

    return FunctionModel(respond)


async def pydantic(guard, tools, run, prompt):
    agent = pydantic_ai.Agent(
        pydantic_model(run),
        tools=tools,
        capabilities=[AirlockCapability(guard)] if guard else [],
        output_type=[str, pydantic_ai.DeferredToolRequests],
    )
    result = await agent.run(prompt)
    while not isinstance(requests := result.output, str):
        answers = {key: run.ask(meta["description"]) for key, meta in requests.metadata.items()}
        results = requests.build_results(approvals=answers)
        result = await agent.run(
            message_history=result.all_messages(), deferred_tool_results=results
        )
    return result


async def converse(server, run, mode):
    async def elicit(context, params):
        return ElicitResult(action="accept" if run.ask(params.message) else "decline", content={})

    callback = None if run.answer is None else elicit
    results = []
    async with mcp.Client(server, mode=mode, elicitation_callback=callback) as client:
        listed = (await client.list_tools()).tools
        run.offered = [tool.name for tool in listed]
        run.schemas = {tool.name: tool.input_schema for tool in listed}
        while step := run.next():
            results.append(await asyncio.wait_for(client.call_tool(*step[:2]), 20))
            run.saw([("\n".join(b.text for b in r.content), r.is_error) for r in results])
    return results


def sdk_server(guard, tools):
    middleware = [for_mcp.AirlockMiddleware(guard)] if guard else []
    server = MCPServer("server", middleware=middleware, log_level=None)
    for tool in tools:
        server.tool()(tool)
    return server


def fast_server(guard, tools):
    server = fastmcp.FastMCP(middleware=[for_fastmcp.AirlockMiddleware(guard)] if guard else [])
    for tool in tools:
        server.tool(tool)
    return server


def _served(build, mode):
    async def drive(guard, tools, run, prompt):
        server = build(guard, tools)
        return await converse(getattr(server, "_mcp_server", server), run, mode)

    return drive


AGENTS = {f.__name__: f for f in (langchain, langchain_sync, openai_agents, pydantic)}
SERVERS = {
    f"{build.__name__}-{mode}": _served(build, mode)
    for build in (sdk_server, fast_server)
    for mode in ("legacy", "auto")
}
ALL = AGENTS | SERVERS


async def play(framework, guard, tools, *steps, answer=None, prompt="Hello"):
    run = Run(list(steps), answer)
    run.outcome = await ALL[framework](guard, tools, run, prompt)
    return run


def policy(folder, text):
    path = folder / f"policy{next(_ids)}.yaml"
    path.write_text(f"version: 1\ndefault: allow\n{text}")
    return path
