"""The exceptions that Airlock raises, and those of frameworks that it must leave alone."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from airlock.core.response import AirlockResponse

Code = Literal[
    "invalid_arguments",
    "unknown_tool",
    "denied",
    "capability_denied",
    "identity_required",
    "rate_limited",
    "budget_exceeded",
    "circuit_open",
    "approval_required",
    "approval_denied",
    "masked_value",
    "too_large",
    "timeout",
    "sandbox_unavailable",
    "in_doubt",
    "tool_failed",
    "internal_error",
]

DO_NOT_RETRY = "Do not retry this call; tell the user."


class AirlockError(Exception):
    """The base of every exception that Airlock raises to the host."""


class SetupError(AirlockError, ValueError):
    """A mistake in set-up, raised at decoration or load time."""


class PolicyError(SetupError):
    """A policy that cannot be loaded."""


class SandboxUnavailable(SetupError):
    """No sandbox can be had on this machine."""


class StoreError(AirlockError):
    """The store could not be read or written."""


class ToolError(AirlockError):
    """Stands for a tool's exception that could not be handed on as it was."""


class Blocked(AirlockError):
    """A refused call, under `on_refusal="raise"` or inside a transaction."""

    def __init__(self, response: AirlockResponse) -> None:
        super().__init__(response)
        self.response = response


class Refusal(Exception):
    """How a stage stops a call. The pipeline turns it into a response; hosts never see it.

    `details` are further keys of that response. `note` is for the operator's log only.
    """

    def __init__(self, code: Code, error: str, *hints: str, note: str = "", **details: Any) -> None:
        self.code = code
        self.error = error
        self.hints = hints
        self.note = note
        self.details = details


class Pause(BaseException):
    """Raised by a door's approver that gets its answer in a later request."""


def missing_extra(extra: str, feature: str) -> SetupError:
    return SetupError(f'{feature} needs the {extra} extra: pip install "airlock-firewall[{extra}]"')


# By name, so that no framework has to be imported.
_CONTROL_FLOW = {
    ("agents", "_AgentToolCheckpointError"),
    ("langgraph", "GraphBubbleUp"),
    ("mcp", "UrlElicitationRequiredError"),
    ("pydantic_ai", "ApprovalRequired"),
    ("pydantic_ai", "CallDeferred"),
    ("pydantic_ai", "SkipToolExecution"),
    ("pydantic_ai", "_ValidationDeferral"),
}
_ADVICE = {("pydantic_ai", "ModelRetry"), ("pydantic_ai", "ToolRetryError")}


def _is_among(error: BaseException, names: set[tuple[str, str]]) -> bool:
    return any((c.__module__.partition(".")[0], c.__name__) in names for c in type(error).__mro__)


def is_control_flow(error: BaseException) -> bool:
    """Whether `error` steers the host (a pause, a cancellation) and must reach it untouched."""
    return not isinstance(error, Exception) or _is_among(error, _CONTROL_FLOW)


def is_failure(error: BaseException) -> bool:
    """Whether `error` says that the tool, or what stands behind it, is unwell."""
    if isinstance(error, Refusal):
        return error.code in ("timeout", "tool_failed")
    return not (is_control_flow(error) or isinstance(error, Blocked) or _is_among(error, _ADVICE))
