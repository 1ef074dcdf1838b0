"""A Pydantic AI agent behind Airlock. The model is scripted, so this needs no key."""

from pydantic_ai import Agent, DeferredToolRequests
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel
from refunds import CALLS, POLICY, refund

from airlock import Airlock
from airlock.integrations.pydantic_ai import AirlockCapability

script = iter([*(ToolCallPart("refund", args) for args in CALLS), TextPart("Done.")])
agent = Agent(
    FunctionModel(lambda messages, info: ModelResponse([next(script)])),
    tools=[refund],
    capabilities=[AirlockCapability(Airlock(policy=POLICY))],
    output_type=[str, DeferredToolRequests],
)

paused = agent.run_sync("Refund order A1.")
for question in paused.output.metadata.values():
    print("Approving:", question["description"])
answers = paused.output.build_results(approve_all=True)
result = agent.run_sync(message_history=paused.all_messages(), deferred_tool_results=answers)
for message in result.all_messages():
    for part in message.parts:
        if isinstance(part, ToolReturnPart):
            print("The model read:", part.content)
