"""An approval, as MCP puts it to the person."""

from __future__ import annotations

from typing import TYPE_CHECKING

from airlock.mcp.jsonrpc import Message, member

if TYPE_CHECKING:
    from airlock.approvals.request import ApprovalRequest

APPROVAL = "airlock-approval"  # our key among `inputRequests`, and the start of our `requestState`
ELICIT = "elicitation/create"


def takes_forms(modes: object) -> bool:
    """`modes` is a client's `elicitation` capability. One that names no mode means forms."""
    return type(modes) is dict and ("form" in modes or "url" not in modes)


def form(request: ApprovalRequest) -> Message:
    return {
        "message": f"Airlock: allow this call?\n{request.describe()}",
        "requestedSchema": {"type": "object", "properties": {}},
    }


def interim(request: ApprovalRequest, state: str) -> Message:
    """The result that asks a stateless client."""
    return {
        "resultType": "input_required",
        "inputRequests": {APPROVAL: {"method": ELICIT, "params": form(request)}},
        "requestState": state,
    }


def answer_in(params: Message) -> Message:
    """What a stateless client's retry says to `interim`, if anything."""
    return member(params, "inputResponses", APPROVAL)


def needs_input(result: Message) -> bool:
    return result.get("resultType") == "input_required"
