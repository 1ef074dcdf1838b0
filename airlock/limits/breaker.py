"""The circuit breaker: pybreaker's state machine, behind a gate that admits one probe."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from math import ceil

from airlock.core.call import Call
from airlock.core.errors import Refusal, is_failure
from airlock.core.quantities import to_count, to_seconds


class CircuitState(StrEnum):
    CLOSED = "closed"
    OPEN = "open"
    HALF_OPEN = "half_open"


@dataclass
class CircuitStats:
    failure_count: int = 0
    success_count: int = 0
    rejected_count: int = 0
    consecutive_failures: int = 0
    times_opened: int = 0


@dataclass(frozen=True)
class BreakerSettings:
    """Given to a guard, these make a separate breaker for each tool."""

    failure_threshold: int = 5
    success_threshold: int = 2
    timeout: float = 30


AGGRESSIVE_BREAKER = BreakerSettings(3, 1, 10)
DEFAULT_BREAKER = BreakerSettings()
CONSERVATIVE_BREAKER = BreakerSettings(10, 5, 60)


class CircuitBreaker:
    """Shared by all the tools that it is given to."""

    def __init__(
        self, failure_threshold: int = 5, success_threshold: int = 2, timeout: float = 30
    ) -> None:
        import pybreaker

        self.failure_threshold = to_count("failure_threshold", failure_threshold, least=1)
        self.success_threshold = to_count("success_threshold", success_threshold, least=1)
        self.timeout = to_seconds("timeout", timeout)
        self._machine = pybreaker.CircuitBreaker(
            failure_threshold, success_threshold=success_threshold, throw_new_error_on_trip=False
        )
        self._lock = threading.RLock()
        self._stats = CircuitStats()
        self._reopens = 0.0
        self._probing = False

    @property
    def state(self) -> CircuitState:
        with self._lock:
            return CircuitState(self._current().replace("-", "_"))

    @property
    def stats(self) -> CircuitStats:
        with self._lock:
            return replace(self._stats, consecutive_failures=self._machine.fail_counter)

    def check(self, call: Call) -> None:
        """Refuse if the call would not be let through now."""
        with self._lock:
            if self._current() == "open" or self._probing:
                wait = ceil(max(self._reopens - time.monotonic(), 0) * 1000) / 1000 or 1.0
                error = f"{call.tool.name} has been failing, so calls to it are paused."
                hint = f"Retry in {ceil(wait)} seconds, not sooner, or use another tool."
                raise Refusal("circuit_open", error, hint, retry_after=wait)

    def enter(self, call: Call) -> None:
        with self._lock:
            if self._current() != "closed":
                try:
                    self.check(call)
                except Refusal:
                    self._stats.rejected_count += 1
                    raise
                self._probing = True
            call.holds += (_Passage(self._leave, self._stats.times_opened, self._probing),)

    def _current(self) -> str:
        if self._machine.current_state == "open" and time.monotonic() >= self._reopens:
            self._machine.half_open()
        return self._machine.current_state

    def _leave(self, passage: _Passage, failed: bool | None) -> None:
        with self._lock:
            if passage.is_probe:
                self._probing = False
            if failed is None:
                return
            self._stats.failure_count += failed
            self._stats.success_count += not failed
            # A call that began before the breaker last opened says nothing about the recovery.
            is_news = failed or passage.is_probe or self._machine.fail_counter
            if is_news and passage.times_opened == self._stats.times_opened:
                with suppress(_Failed):
                    self._machine.call(_replay, failed)
                if self._machine.current_state == "open":
                    self._stats.times_opened += 1
                    self._reopens = time.monotonic() + self.timeout


class _Failed(Exception):
    pass


def _replay(failed: bool) -> None:
    """pybreaker holds a lock while it runs a function, so it is shown only the outcome."""
    if failed:
        raise _Failed


@dataclass(slots=True)
class _Passage:
    leave: Callable[[_Passage, bool | None], None]
    times_opened: int
    is_probe: bool

    def release(self) -> None:
        self.leave(self, None)

    def settle(self, call: Call) -> None:
        self.leave(self, False if call.error is None else is_failure(call.error) or None)
