"""structlog events, sent to the standard logger `airlock`."""

from __future__ import annotations

import logging
import traceback
from functools import cache, lru_cache
from typing import Any

from airlock.core.call import Call
from airlock.core.errors import AirlockError, Refusal
from airlock.masking import mask

_logger = logging.getLogger("airlock")
_LONGEST_VALUE = 500


@cache
def _structured() -> Any:
    """A logger of our own, so that the host's `structlog.configure` neither affects nor sees it."""
    import structlog

    # Values are written as `repr`s, so that no text can forge a line or drive a terminal.
    render = structlog.processors.KeyValueRenderer(key_order=["event"])

    def to_record(logger: Any, method: str, event: Any) -> Any:
        fields = {name: _cut(value) for name, value in mask(event).items() if value is not None}
        return (f"airlock: {render(logger, method, dict(fields))}",), {"extra": {"airlock": fields}}

    return structlog.BoundLogger(_logger, processors=[to_record], context={})


def _cut(value: object) -> object:
    return value[:_LONGEST_VALUE] if isinstance(value, str) else value


def warn(event: str, **fields: object) -> None:
    if _logger.isEnabledFor(logging.WARNING):
        _structured().warning(event, **fields)


def warn_of_fault(event: str, error: BaseException, **fields: object) -> None:
    """Only our own messages are logged: another's may quote an argument."""
    frames = traceback.extract_tb(error.__traceback__)
    warn(
        event,
        **fields,
        error=type(error).__name__,
        detail=str(error) if isinstance(error, AirlockError | OSError) else None,
        at=f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None,
    )


def log_outcome(call: Call, refusal: Refusal | None) -> None:
    if not _logger.isEnabledFor(logging.WARNING):
        return
    tool, context = call.tool.name, call.context
    for name in call.stripped:
        _warn_of_stripped(tool, name[:_LONGEST_VALUE])
    events = [("would_refuse", shadowed) for shadowed in call.shadowed]
    for event, cause in events + ([("refused", refusal)] if refusal else []):
        warn(
            event,
            tool=tool,
            code=cause.code,
            rule=cause.details.get("rule"),
            reason=cause.error,
            note=cause.note or None,
            approval_id=cause.details.get("approval_id"),
            agent=context.agent_id,
            user=context.user_id,
            workspace=context.workspace_id,
        )


@lru_cache(maxsize=4096)
def _warn_of_stripped(tool: str, name: str) -> None:
    """Cached, so that a client which adds one name to every call is reported once."""
    warn("argument_stripped", tool=tool, argument=name)
