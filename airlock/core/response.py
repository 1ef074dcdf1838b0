"""What a caller gets back."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

_LISTS = ("fix_hints", "blocked_args", "stripped_args", "validation_errors")


class AirlockResponse(dict[str, Any]):
    """An outcome. Its keys are also attributes, and its `str()` is JSON."""

    status: Literal["success", "blocked", "error"]
    tool_name: str
    result: Any
    error: str | None
    code: str | None
    fix_hints: list[str]
    blocked_args: list[str]
    stripped_args: list[str]
    validation_errors: list[dict[str, Any]]
    suggested_args: dict[str, Any] | None
    rule: str | None
    retry_after: float | None
    approval_id: str | None

    __slots__ = ()

    @property
    def ok(self) -> bool:
        return self.status == "success"

    def __getattr__(self, name: str) -> Any:
        if name not in AirlockResponse.__annotations__:
            raise AttributeError(name)
        return self.get(name, [] if name in _LISTS else None)

    def __str__(self) -> str:
        from airlock.core.plain import to_json

        return to_json(self)


@dataclass(frozen=True)
class Decision:
    """What would happen to a call."""

    effect: Literal["allow", "ask", "deny"]
    code: str | None = None
    rule: str | None = None
    reason: str = ""
