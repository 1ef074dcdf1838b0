"""structlog events, sent to the standard logger `airlock`."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from airlock.core.call import Call
from airlock.core.errors import AirlockError, Blocked, Refusal, ToolError
from airlock.masking import mask

if TYPE_CHECKING:
    from logging import Logger

_WARNING = 30
_LONGEST_VALUE = 500
_MOST_STRIPPED = 1000  # names remembered for each tool
_reported: WeakKeyDictionary[object, set[str]] = WeakKeyDictionary()


@cache
def _logger() -> Logger:
    import logging

    return logging.getLogger("airlock")


@cache
def _structured() -> Any:
    """A logger of our own, so that the host's `structlog.configure` neither affects nor sees it."""
    import structlog

    # Values are written as `repr`s, so that no text can forge a line or drive a terminal.
    render = structlog.processors.KeyValueRenderer(key_order=["event"])

    def to_record(logger: Any, method: str, event: Any) -> Any:
        fields = {name: _cut(value) for name, value in mask(event).items() if value is not None}
        return (f"airlock: {render(logger, method, dict(fields))}",), {"extra": {"airlock": fields}}

    return structlog.BoundLogger(_logger(), processors=[to_record], context={})


def _cut(value: object) -> object:
    return value[:_LONGEST_VALUE] if isinstance(value, str) else value


def warn(event: str, **fields: object) -> None:
    if _logger().isEnabledFor(_WARNING):
        _structured().warning(event, **fields)


def warn_of_fault(event: str, error: BaseException, **fields: object) -> None:
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    warn(
        event,
        **fields,
        error=type(error).__name__,
        detail=_detail(error),
        at=f"{frames[-1].filename}:{frames[-1].lineno}" if frames else None,
    )


def _detail(error: BaseException) -> str | None:
    """Only our own words and the system's: any other message may quote an argument."""
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return os.strerror(error.errno)
    ours = isinstance(error, AirlockError) and not isinstance(error, Blocked | ToolError)
    return str(error) if ours else None


def log_outcome(call: Call, refusal: Refusal | None) -> None:
    if not (refusal or call.stripped or call.shadowed) or not _logger().isEnabledFor(_WARNING):
        return
    tool, context = call.tool.name, call.context
    for name in call.stripped:
        _warn_of_stripped(call, name[:_LONGEST_VALUE])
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


def _warn_of_stripped(call: Call, name: str) -> None:
    """Once, since a client may add one name to every call."""
    known = _reported.setdefault(call.tool.parameters, set())
    if name not in known:
        if len(known) >= _MOST_STRIPPED:
            known.clear()
        known.add(name)
        warn("argument_stripped", tool=call.tool.name, argument=name)
