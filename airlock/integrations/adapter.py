"""What an adapter remembers between calls: its tools, its sessions and its open questions."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from airlock.approvals.records import fingerprint
from airlock.approvals.request import ApprovalRequest
from airlock.core.call import Call, running
from airlock.core.context import ANONYMOUS, AirlockContext, get_current_context
from airlock.core.errors import SetupError
from airlock.core.response import AirlockResponse
from airlock.core.tool import Kind
from airlock.doors import raw
from airlock.guard import Airlock
from airlock.integrations.entries import Entry

K = TypeVar("K")
V = TypeVar("V")

_MOST_REMEMBERED = 10_000


class Recent(dict[K, V]):
    """Forgets what was written longest ago."""

    _writing = threading.Lock()

    def put(self, key: K, value: V) -> V:
        with self._writing:
            self.pop(key, None)
            self[key] = value
            if len(self) > _MOST_REMEMBERED:
                del self[next(iter(self))]
        return value


class Output(NamedTuple):
    """In a conversation, stands for what a tool has returned."""

    tool_name: str


# The user's words and the outputs in a conversation, from an index on.
Reader = Callable[[Sequence[Any], int], Iterable[str | Output]]


class Adapter:
    def __init__(self, guard: Airlock) -> None:
        if not isinstance(guard, Airlock):
            raise SetupError(f"An adapter takes an Airlock, not {type(guard).__name__}.")
        self.guard = guard
        self.own_session = os.urandom(12).hex()  # for a server whose one client has no name
        self._entries: Recent[tuple[str, Kind], tuple[object, Entry]] = Recent()
        self._read: Recent[object, tuple[int, object]] = Recent()
        self._last_caller: tuple[tuple[object, ...], AirlockContext] = ((), ANONYMOUS)

    def entry(
        self,
        name: str,
        source: Any,
        kind: Kind = Kind.ASYNC,
        describe: Callable[[Any, Kind], tuple[Any, ...]] = lambda source, kind: source,
    ) -> Entry:
        """`source` is a schema and a function, or what `describe` finds them in. It may change."""
        known, entry = self._entries.get((name, kind), (None, None))
        is_same = known is source or known == source
        if entry is None or not is_same or (entry.fault and entry.may_be_repaired):
            entry = Entry(self.guard, name, kind, *describe(source, kind))
            self._entries.put((name, kind), (source, entry))
        return entry

    def caller(self, session_id: object, user_id: str | None = None) -> AirlockContext:
        """The host's context, with what the framework knows where the host has said nothing."""
        host = get_current_context()
        if host.session_id and (host.user_id or not user_id):
            return host
        given, context = self._last_caller
        if given != (host, session_id, user_id):
            session_id, user_id = host.session_id or session_id, host.user_id or user_id
            context = replace(host, session_id=session_id, user_id=user_id)  # type: ignore[arg-type]
            self._last_caller = (host, session_id, user_id), context
        return context

    def unknown(
        self, name: str, offered: Iterable[str], context: AirlockContext
    ) -> AirlockResponse:
        route = raw.unknown_tool(self.guard.services, name, list(offered))
        return raw.run(route, Call(route.tool, context, {}))

    def catch_up(
        self, entry: Entry, context: AirlockContext, history: Sequence[Any], read: Reader
    ) -> None:
        """Tell flow control what is new in the conversation."""
        for route in entry.routes:
            call = Call(route.tool, context, {})
            if not (history and (flow := route.select(call).flow)):
                continue
            key = (route.services, call.context.session)
            count, last = self._read.get(key, (None, None))
            continues = count and count <= len(history) and history[count - 1] == last
            for item in read(history, count if count and continues else 0):
                if isinstance(item, Output):
                    # Where this process meets the session, its state may lack earlier results.
                    if count is None and not self._is_trusted(item.tool_name, context):
                        flow.read(call.context, item.tool_name, None)
                elif running.get() is None:  # inside a tool, the "user" is another model
                    flow.trust(call.context, item)
            self._read.put(key, (len(history), history[-1]))

    async def catch_up_async(
        self, entry: Entry, context: AirlockContext, history: Sequence[Any], read: Reader
    ) -> None:
        if any(route.services.store.blocking for route in entry.routes):
            await asyncio.to_thread(self.catch_up, entry, context, history, read)
        else:
            self.catch_up(entry, context, history, read)

    def _is_trusted(self, name: str, context: AirlockContext) -> bool:
        for kind in (Kind.ASYNC, Kind.SYNC):
            if (known := self._entries.get((name, kind))) and (tool := known[1].offer(context)):
                facts = tool.facts
                return facts.output == "trusted" and not (facts.untrusted_fields or facts.private)
        return False

    def show(self, request: ApprovalRequest, *question: object) -> None:
        """Note which call a framework's pause, identified by `question`, puts before a person."""
        services = self.guard.services
        bag, name = self._slot(request, question)
        item, ttl = {name: request.binding.encode()}, services.config.approval_ttl
        services.store.remember(bag, item, ttl, _MOST_REMEMBERED, services.now())

    def has_changed(self, request: ApprovalRequest, *question: object) -> bool:
        """Whether that pause is known to have shown another call."""
        services = self.guard.services
        bag, name = self._slot(request, question)
        (shown,) = services.store.recall(bag, [name], services.now())
        return shown not in (None, request.binding.encode())

    def _slot(self, request: ApprovalRequest, question: object) -> tuple[Any, str]:
        bag = ("paused", request.caller.workspace_id, request.caller.session_id)
        return bag, fingerprint(self.guard.services.store, question)
