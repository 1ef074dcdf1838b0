"""The stored form of approval requests and of attempts at an effect."""

from __future__ import annotations

import json
from hashlib import blake2b
from typing import Any

from airlock.approvals.values import exactly, to_text
from airlock.core.context import AirlockContext
from airlock.core.errors import AirlockError, StoreError
from airlock.core.ports import Store

_VERSION = 1
FINGERPRINT_LENGTH = 20


class ApprovalError(AirlockError):
    """A decision that cannot be made: no such request, or not by this person."""


def check_decision(id: object, by: object) -> None:
    if not isinstance(id, str):
        raise ApprovalError(f"The id must be text, not {type(id).__name__}.")
    if not isinstance(by, AirlockContext):
        raise ApprovalError("by must be the person's AirlockContext, with their user id and roles.")


def fingerprint(store: Store, *parts: object) -> str:
    size = FINGERPRINT_LENGTH // 2
    return blake2b(to_text(exactly(parts)).encode(), digest_size=size, key=store.secret).hexdigest()


def encode(**fields: Any) -> bytes:
    """The fields must be JSON data."""
    return json.dumps({"version": _VERSION, **fields}).encode()


def decode(record: bytes) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(record)
    if (version := fields.pop("version")) > _VERSION:
        raise StoreError(
            f"The store holds a record of format {version}. Upgrade Airlock to use it."
        )
    return fields


def describe_caller(context: AirlockContext) -> dict[str, Any]:
    return {
        "agents": [member.agent_id for member in reversed(context.lineage)],
        "user_id": context.user_id,
        "workspace_id": context.workspace_id,
        "session_id": context.session_id,
        "roles": context.roles,
    }


def rebuild_caller(fields: dict[str, Any]) -> AirlockContext:
    principal, *delegates = fields["agents"]
    context = AirlockContext(principal, **{n: v for n, v in fields.items() if n != "agents"})
    for agent_id in delegates:
        context = context.delegate(agent_id, tools=())  # a description, which grants nothing
    return context
