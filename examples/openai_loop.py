"""A hand-written loop over OpenAI's Chat Completions API. The model is scripted."""

import json

from openai.types.chat import ChatCompletionMessage
from refunds import CALLS, POLICY, refund

from airlock import Airlock, AirlockContext
from airlock.integrations.formats import openai_chat_result, openai_chat_tools

script = iter(enumerate(CALLS))


def complete(messages, tools):
    """Stands for `client.chat.completions.create(...).choices[0].message`."""
    for number, args in script:
        function = {"name": tools[0]["function"]["name"], "arguments": json.dumps(args)}
        call = {"id": f"call_{number}", "type": "function", "function": function}
        return ChatCompletionMessage(role="assistant", tool_calls=[call])
    return ChatCompletionMessage(role="assistant", content="Done.")


def approve(request):
    print("Approving:", request.describe())
    return True


guard = Airlock(policy=POLICY, approver=approve)
guard(refund)

with AirlockContext(session_id="ticket-7"):
    guard.trust(prompt := "Refund order A1.")
    messages = [{"role": "user", "content": prompt}]
    while (reply := complete(messages, openai_chat_tools(guard.tools()))).tool_calls:
        messages.append(reply)
        for call in reply.tool_calls:
            response = guard.call(call.function.name, call.function.arguments)
            messages.append(openai_chat_result(call.id, response))
            print("The model read:", messages[-1]["content"])
