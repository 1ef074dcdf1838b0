"""An OpenAI Agents SDK agent behind Airlock. The model is scripted, so this needs no key."""

from agents import Agent, Runner, function_tool, set_tracing_disabled
from agents.testing.model import ScriptedModel, assistant_message, function_call
from refunds import CALLS, POLICY, refund

from airlock import Airlock
from airlock.integrations.openai_agents import guard_tools

set_tracing_disabled(True)
script = [[function_call("refund", args, call_id=f"call_{n}")] for n, args in enumerate(CALLS)]
agent = Agent(
    "support",
    model=ScriptedModel([*script, [assistant_message("Done.")]]),
    tools=guard_tools(Airlock(policy=POLICY), [function_tool(refund)]),
)

state = Runner.run_sync(agent, "Refund order A1.").to_state()
for pause in state.get_interruptions():
    print("Approving:", pause.name, pause.arguments)
    state.approve(pause)
for item in Runner.run_sync(agent, state).new_items:
    if item.type == "tool_call_output_item":
        print("The model read:", item.output)
