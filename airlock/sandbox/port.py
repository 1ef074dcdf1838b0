"""What a sandbox must do. Packing calls and reading results is the same for all of them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from airlock.core.capability import Capability
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError

NETWORK = Capability.NETWORK_HTTP | Capability.NETWORK_SOCKET


@dataclass(frozen=True)
class Job:
    """One call."""

    payload: bytes  # the worker's first input
    modules: frozenset[str]  # what it will import
    capabilities: Capability
    roots: tuple[str, ...]  # the folders that the file system capabilities name
    timeout: float
    stream: bool  # whether more input follows
    reports_cost: bool = False  # whether the tool's own code does


class Ended(Exception):
    """The worker is gone. The text says how it went: "exited with status 3"."""


class Run(Protocol):
    """A worker (`inside/worker.py`) that has been given its job."""

    def send(self, data: bytes) -> None:
        """Give the worker more input."""

    def read(self) -> tuple[bytes, int]:
        """Wait for output: more of the replies, and how many bytes the tool has printed since.

        Raises `TimeoutError` once the job's time is up, and `Ended`.
        """

    def interrupt(self) -> None:
        """Make `read` raise soon. Called from another thread; never waits."""

    def close(self) -> None:
        """End the worker and all that it started."""


@runtime_checkable
class Sandbox(Protocol):
    @property
    def timeout(self) -> float:
        """Seconds for a call of a tool that declares no `timeout`."""

    def unavailable(self) -> str | None:
        """Why this sandbox cannot be had and what to do about it, or None if it can."""

    def start(self, job: Job) -> Run:
        """Start a fresh worker, or raise `not_started(...)`."""


def not_started(reason: str, hint: str = DO_NOT_RETRY) -> Refusal:
    return Refusal("sandbox_unavailable", f"The tool did not run. {reason}", hint, note=reason)


def to_environment(env: Mapping[str, str] | None) -> dict[str, str]:
    if not isinstance(env, Mapping | None):
        raise SetupError("env must map the names of variables to their values.")
    for name, value in (env or {}).items():
        is_text = isinstance(name, str) and isinstance(value, str)
        if not (is_text and name) or "=" in name or "\0" in name + value:
            raise SetupError(f"env must map names to text, which it does not for {name!r}.")
    return dict(env or {})
