"""A LangChain agent behind Airlock. The model is scripted, so this needs no key."""

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from refunds import CALLS, POLICY, refund

from airlock import Airlock
from airlock.integrations.langchain import AirlockMiddleware


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self


script = [
    AIMessage("", tool_calls=[{"name": "refund", "args": args, "id": f"call_{number}"}])
    for number, args in enumerate(CALLS)
]
agent = create_agent(
    ScriptedModel(messages=iter([*script, "Done."])),
    tools=[refund],
    middleware=[AirlockMiddleware(Airlock(policy=POLICY))],
    checkpointer=InMemorySaver(),
)

thread = {"configurable": {"thread_id": "ticket-7"}}
state = agent.invoke({"messages": ["Refund order A1."]}, thread)
for pause in state["__interrupt__"]:
    print("Approving:", pause.value["description"])
state = agent.invoke(Command(resume={"type": "approve"}), thread)
for message in state["messages"]:
    if message.type == "tool":
        print("The model read:", message.content)
