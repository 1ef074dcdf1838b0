"""Trying again after a transient failure."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from airlock.core.call import Call, Run
from airlock.core.errors import Refusal, SetupError, is_failure
from airlock.core.quantities import check_function, to_count, to_seconds
from airlock.core.tool import Kind, Tool

Errors = type[BaseException] | tuple[type[BaseException], ...]

# By name, so that no HTTP client has to be imported.
_TRANSIENT = {
    "ConnectionError",
    "TimeoutError",
    "Timeout",  # requests
    "ChunkedEncodingError",
    "NetworkError",  # httpx
    "TimeoutException",
    "RemoteProtocolError",
    "ClientConnectionError",  # aiohttp
}
_END = object()


def is_transient(error: BaseException) -> bool:
    """A connection error, a time-out, or HTTP 429 or 5xx."""
    if isinstance(error, Refusal):
        return error.code == "timeout"
    for holder in (getattr(error, "response", None), error):
        status = getattr(holder, "status_code", None) or getattr(holder, "status", None)
        if isinstance(status, int):
            return status == 429 or 500 <= status <= 599
    names = {kind.__name__ for kind in type(error).__mro__}
    if "URLError" in names and isinstance(reason := getattr(error, "reason", None), BaseException):
        return is_transient(reason)
    return "SSLError" not in names and not names.isdisjoint(_TRANSIENT)


@dataclass(frozen=True)
class RetryPolicy:
    """`retry_on` is exception types, or a function that judges an exception."""

    max_retries: int = 3
    base_delay: float = 1
    max_delay: float = 30
    retry_on: Errors | Callable[[BaseException], bool] = is_transient

    def __post_init__(self) -> None:
        to_count("max_retries", self.max_retries)
        vars(self).update({n: to_seconds(n, vars(self)[n]) for n in ("base_delay", "max_delay")})
        chosen: Any = self.retry_on
        if isinstance(chosen, type) or not callable(chosen):
            kinds = tuple(chosen) if isinstance(chosen, list | tuple | set) else (chosen,)
            if not all(isinstance(k, type) and issubclass(k, BaseException) for k in kinds):
                raise SetupError("retry_on must be exception types, or a function of an exception.")
            vars(self)["retry_on"] = kinds
        else:
            check_function("retry_on", chosen, "exception")

    def applies_to(self, error: BaseException) -> bool:
        chosen = self.retry_on
        wanted = isinstance(error, chosen) if isinstance(chosen, tuple) else chosen(error)
        return bool(wanted) and is_failure(error)


NO_RETRY = RetryPolicy(0, 0, 0)
FAST_RETRY = RetryPolicy(3, 0.1, 1)
STANDARD_RETRY = RetryPolicy(3, 1, 30)
AGGRESSIVE_RETRY = RetryPolicy(5, 0.5, 60)
PATIENT_RETRY = RetryPolicy(10, 2, 300)


def retrying(run: Run, tool: Tool, policy: RetryPolicy) -> Run:
    """`run`, tried again under `policy`. A stream is tried again only until its first item."""
    facts = tool.facts
    harmless = facts.effect in (None, "read") and not facts.once
    if not (harmless if facts.idempotent is None else facts.idempotent):
        raise SetupError(
            f"{tool.name} is not idempotent, so a retry could repeat its effect. "
            "Declare idempotent=True if that is safe, or guard it without a retry policy."
        )
    import tenacity

    settings: dict[str, Any] = {
        "stop": tenacity.stop_after_attempt(policy.max_retries + 1),
        "wait": tenacity.wait_random_exponential(policy.base_delay, policy.max_delay),
        "retry": tenacity.retry_if_exception(policy.applies_to),
        "reraise": True,
    }

    # Starting tenacity costs several times a whole call, so it is shown the first attempt only
    # if that fails.
    def retried(call: Call, attempt: Run = run) -> Any:
        price = call.cost
        try:
            return attempt(call)
        except Exception as error:
            again = _after(error, attempt, price)
        return tenacity.Retrying(**settings)(again, call)

    async def retried_async(call: Call, attempt: Run = run) -> Any:
        price = call.cost
        try:
            return await attempt(call)
        except Exception as error:
            again = _after(error, attempt, price)

        async def awaited() -> Any:
            return await again(call)

        return await tenacity.AsyncRetrying(**settings)(awaited)

    def start(call: Call) -> tuple[Any, Any]:
        return (source := run(call)), next(source, _END)

    async def start_async(call: Call) -> tuple[Any, Any]:
        return (source := run(call)), await anext(source, _END)

    def stream(call: Call) -> Generator[Any, None, Any]:
        source, first = retried(call, start)
        with closing(source):
            if first is not _END:
                yield first
            return (yield from source)

    async def stream_async(call: Call) -> AsyncGenerator[Any]:
        source, first = await retried_async(call, start_async)
        async with aclosing(source):
            if first is not _END:
                yield first
            async for item in source:
                yield item

    wrappers: dict[Kind, Run] = {
        Kind.SYNC: retried,
        Kind.ASYNC: retried_async,
        Kind.STREAM: stream,
        Kind.ASYNC_STREAM: stream_async,
    }
    return wrappers[tool.kind]


def _after(failure: Exception, attempt: Run, price: Decimal | None) -> Run:
    """Fails once as the first attempt did, and is `attempt` from then on."""
    failures = [failure]

    def again(call: Call) -> Any:
        if failures:
            raise failures.pop()
        if price is not None:  # what failed attempts reported stays spent
            call.sunk, call.cost = call.reported, call.reported + price
        return attempt(call)

    return again
