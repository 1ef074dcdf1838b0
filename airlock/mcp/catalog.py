"""The tools behind a session: checked against their pins, and put under the guard."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

from airlock import telemetry
from airlock.arguments import from_schema
from airlock.assembly.route import DeadEnd, Route
from airlock.core.context import AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError
from airlock.core.tool import Tool
from airlock.doors.raw import any_arguments
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import Message, member
from airlock.mcp.pins import Pins
from airlock.mcp.protocol import envelope_of
from airlock.mcp.schemas import masked_schema
from airlock.mcp.upstream import Tasks, Upstream, items_of, list_all

if TYPE_CHECKING:
    from airlock.guard import Airlock
    from airlock.masking import Masker
    from airlock.policy.model import SecurityPolicy

_FRESH_FOR = 60.0  # seconds; a server need not say that its tools have changed


@dataclass
class Entry:
    definition: Message
    toolbox: Toolbox
    usable: Route | None = None
    objection: str = ""  # why it is withheld, if it is
    rule: str | None = None

    @property
    def route(self) -> Route:
        if self.usable:
            return self.usable
        name = self.definition["name"]
        error = f"{name} is withheld: {self.objection}."
        refusal = Refusal("denied", error, DO_NOT_RETRY, rule=self.rule)
        return DeadEnd(self.toolbox.guard.services, Tool(name, "", any_arguments()), refusal)

    def offered_to(self, context: AirlockContext) -> bool:
        return bool(self.usable and self.usable.offer(context))

    @cached_property
    def listed(self) -> Message:
        """The definition that a client sees."""
        shown = dict(self.definition)
        shown.setdefault("inputSchema", {"type": "object"})  # or a client rejects the whole list
        if output := masked_schema(shown.pop("outputSchema", None), self.toolbox.config):
            shown["outputSchema"] = output
        return shown


class Toolbox:
    """What all sessions share, so that each tool is compiled, and reported, once."""

    def __init__(self, guard: Airlock, pins: Pins, is_confined: Callable[[str], bool]) -> None:
        self.guard = guard
        self._pins = pins
        self._is_confined = is_confined
        self._renew()

    def reload(self) -> None:
        """What cannot be loaded stays as it was."""
        loads = {"policy": self.guard.reload} if self.policy else {}
        for what, load in (loads | {"pins": self._pins.load}).items():
            try:
                load()
            except (SetupError, OSError) as error:
                telemetry.warn("reload_failed", what=what, reason=str(error))
        self._renew()

    def enter(self, definitions: list[Message]) -> dict[str, Entry]:
        named = [each for each in definitions if type(each.get("name")) is str]
        entries = map(self._entry, named, self._pins.check(named))
        return {entry.definition["name"]: entry for entry in entries}

    def _renew(self) -> None:
        services = self.guard.services
        self.policy = cast("SecurityPolicy | None", services.policy)
        self.config = services.config_for(self.policy)
        self.masker: Masker = services.masker_for(self.policy)
        self.flow = services.flow_for(self.policy)
        self.blocking = services.store.blocking or self.masker.blocking
        self._entries: dict[tuple[str, bool], Entry] = {}

    def _entry(self, definition: Message, changes: list[str]) -> Entry:
        key = definition["name"], bool(changes)
        entry = self._entries.get(key)
        if entry is None or entry.definition != definition:
            entry = self._entries[key] = self._vet(definition, changes)
        return entry

    def _vet(self, definition: Message, changes: list[str]) -> Entry:
        name = definition["name"]
        if changes:
            why = f"its {' and '.join(changes)} changed after it was pinned"
            file = self._pins.file
            remedy = f"run airlock pins diff {file}" if file else "restart the proxy to accept that"
            telemetry.warn("tool_withheld", tool=name, reason=why, remedy=remedy)
            return Entry(definition, self, objection=why, rule="pins")
        try:
            parameters = from_schema(definition.get("inputSchema", {"type": "object"}))
            description = str(definition.get("description") or "")
            tool = Tool(name, description, parameters, confined=self._is_confined(name))
            return Entry(definition, self, self.guard.route(tool))
        except (SetupError, RecursionError) as error:
            telemetry.warn("tool_withheld", tool=name, reason=str(error))
            return Entry(definition, self, objection="the firewall cannot check calls to it")


class Catalog:
    """A list goes into the table that was current when it was asked for, so that one which a
    change has overtaken is dropped with that table."""

    def __init__(self, toolbox: Toolbox, upstream: Upstream) -> None:
        self.chores = Tasks()
        self._toolbox = toolbox
        self._upstream = upstream
        self._recheck_at = time.monotonic() + _FRESH_FOR
        self.expire()

    def expire(self) -> None:
        self._table: dict[str, Entry] = {}
        self._fetching: asyncio.Task[None] | None = None

    async def page(self, exchange: Exchange) -> Message:
        """The response to a client's `tools/list`, with what its caller may see."""
        table = self._table
        response = await self._upstream.request(exchange.message, exchange)
        if result := member(response, "result"):
            table.update(entries := self._toolbox.enter(items_of(result, "tools")))
            offered = (each for each in entries.values() if each.offered_to(exchange.context))
            result["tools"] = [deepcopy(entry.listed) for entry in offered]
            last = table and not (result["tools"] or result.get("nextCursor"))
            if last and not any(each.offered_to(exchange.context) for each in table.values()):
                remedy = "check the policy's tool names and the caller's roles"
                telemetry.warn("no_tool_allowed", roles=list(exchange.context.roles), remedy=remedy)
            if exchange.stateless or "cacheScope" in result:
                result["cacheScope"] = "private"
        return response

    async def tools_for(self, name: str, request: Message) -> dict[str, Entry]:
        """A client may call a tool that it never listed, so the server may have to be asked."""
        table = self._table
        if name not in table:
            await asyncio.shield(self._fetch(request))
        elif time.monotonic() > self._recheck_at:
            self._fetch(request)
        return table

    def _fetch(self, request: Message) -> asyncio.Task[None]:
        """Calls that come meanwhile share the outcome, even a time-out."""

        async def fill(table: dict[str, Entry]) -> None:
            tools = await list_all(self._upstream, "tools/list", "tools", envelope_of(request))
            table.update(self._toolbox.enter(tools))

        if self._fetching is None or self._fetching.done():
            self._recheck_at = time.monotonic() + _FRESH_FOR
            self._fetching = self.chores.start(fill(self._table))
            # If nobody waits for a failure, the next call will meet it, and say so.
            self._fetching.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._fetching
