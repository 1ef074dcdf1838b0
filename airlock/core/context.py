"""Who is calling. The host sets it; a model's arguments never do."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any, Self
from weakref import WeakSet

from airlock.core.ports import Now
from airlock.core.quantities import to_count, to_names, to_seconds

# The clocks that hosts gave to guards. A grant does not know which guard will judge its age.
host_clocks: WeakSet[Now] = WeakSet()


@dataclass(frozen=True)
class Grant:
    """What a parent lets a sub-agent do."""

    parent: AirlockContext
    tools: tuple[str, ...] | None
    expires_in: float | None
    max_calls: int | None
    issued: float = field(default_factory=time.time)
    id: str = field(default_factory=lambda: os.urandom(12).hex())
    _readings: dict[Now, float | None] = field(
        default_factory=lambda: {now: now() for now in list(host_clocks)}, compare=False, repr=False
    )

    def age(self, now: Now) -> float:
        """Seconds since the grant was made, on a guard's clock."""
        real_age, reading = time.time() - self.issued, now()
        if reading is None:
            return real_age
        return reading - (self._readings.setdefault(now, reading - real_age) or 0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_readings": {}}


@dataclass(frozen=True, init=False)
class AirlockContext:
    """The caller of the tools that run inside `with` or `async with`."""

    agent_id: str | None
    user_id: str | None
    workspace_id: str | None
    session_id: str | None
    roles: tuple[str, ...]
    metadata: Mapping[str, Any] = field(hash=False)
    grant: Grant | None = field(repr=False)

    def __init__(
        self,
        agent_id: str | None = None,
        user_id: str | None = None,
        workspace_id: str | None = None,
        session_id: str | None = None,
        roles: Iterable[str] = (),
        metadata: Mapping[str, Any] | None = None,
        *,
        grant: Grant | None = None,
    ) -> None:
        vars(self).update(
            agent_id=_to_id(agent_id),
            user_id=_to_id(user_id),
            workspace_id=_to_id(workspace_id),
            session_id=_to_id(session_id),
            roles=to_names("roles", roles) if roles else (),
            metadata=MappingProxyType(dict(metadata or {})),
            grant=grant,
        )

    def delegate(
        self,
        agent_id: str,
        tools: Iterable[str] | None = None,
        expires_in: float | None = None,
        max_calls: int | None = None,
    ) -> AirlockContext:
        """A sub-agent's context: the same user and session, and at most this one's authority."""
        grant = Grant(
            self,
            None if tools is None else to_names("tools", tools),
            None if expires_in is None else to_seconds("expires_in", expires_in),
            None if max_calls is None else to_count("max_calls", max_calls),
        )
        return replace(self, agent_id=agent_id, grant=grant)

    @property
    def lineage(self) -> list[AirlockContext]:
        """This context, then those that it acts for, up to the one that the host made."""
        contexts = [self]
        while grant := contexts[-1].grant:
            contexts.append(grant.parent)
        return contexts

    @cached_property
    def principal_agent(self) -> str | None:
        """The agent whose allowances this caller draws on."""
        return self.lineage[-1].agent_id

    @cached_property
    def session(self) -> tuple[str | None, ...]:
        """Identifies the session. Without a `session_id` the caller stands for it."""
        agent = None if self.session_id else self.principal_agent
        return (self.workspace_id, self.user_id, self.session_id, agent)

    # The entered contexts live in the variable, not here, so threads and tasks can share one.
    def __enter__(self) -> Self:
        entered.set((self, entered.get()))
        return self

    def __exit__(self, *exception: object) -> None:
        # A suspended generator may have left another on top, which must not outlast this block.
        # Where one is closed from another task, its context is not there at all.
        context, outer = entered.get()
        while outer and context is not self:
            context, outer = outer
        if outer:
            entered.set(outer)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *exception: object) -> None:
        self.__exit__()

    def __reduce__(self) -> tuple[Any, ...]:
        identity = (self.agent_id, self.user_id, self.workspace_id, self.session_id)
        return type(self), (*identity, self.roles, dict(self.metadata)), {"grant": self.grant}


def _to_id(value: object) -> str | None:
    return None if value is None or value == "" else str(value)


ANONYMOUS = AirlockContext()
entered: ContextVar[tuple[AirlockContext, Any]] = ContextVar("caller", default=(ANONYMOUS, None))


def get_current_context() -> AirlockContext:
    """The innermost entered context, or an anonymous one."""
    return entered.get()[0]
