"""A hand-written loop over Anthropic's Messages API. The model is scripted."""

from refunds import CALLS, POLICY, refund

from airlock import Airlock, AirlockContext
from airlock.integrations.formats import anthropic_result, anthropic_tools

script = iter(enumerate(CALLS))


def create(messages, tools):
    """Stands for `client.messages.create(...).to_dict()`."""
    for number, args in script:
        use = {"type": "tool_use", "id": f"toolu_{number}", "name": tools[0]["name"], "input": args}
        return {"stop_reason": "tool_use", "content": [use]}
    return {"stop_reason": "end_turn", "content": [{"type": "text", "text": "Done."}]}


def approve(request):
    print("Approving:", request.describe())
    return True


guard = Airlock(policy=POLICY, approver=approve)
guard(refund)

with AirlockContext(session_id="ticket-7"):
    guard.trust(prompt := "Refund order A1.")
    messages = [{"role": "user", "content": prompt}]
    while (reply := create(messages, anthropic_tools(guard.tools())))["stop_reason"] == "tool_use":
        uses = [block for block in reply["content"] if block["type"] == "tool_use"]
        results = [anthropic_result(u["id"], guard.call(u["name"], u["input"])) for u in uses]
        messages.append({"role": "assistant", "content": reply["content"]})
        messages.append({"role": "user", "content": results})
        for result in results:
            print("The model read:", result["content"])
