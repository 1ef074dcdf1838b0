"""The tools behind a session: checked against their pins, and put under the guard."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, cast

from airlock import telemetry
from airlock.arguments import from_schema
from airlock.assembly.route import DeadEnd, Route
from airlock.core.call import Call
from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError
from airlock.core.tool import Tool
from airlock.doors.raw import any_arguments
from airlock.mcp.jsonrpc import Fault, Message
from airlock.mcp.pins import Pins
from airlock.mcp.protocol import envelope_of
from airlock.mcp.schemas import widened
from airlock.mcp.upstream import Declined, Tasks, Upstream, list_all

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
        shown, config = dict(self.definition), self.toolbox.config
        if config.max_output_chars:  # a result that is cut fits no schema
            shown.pop("outputSchema", None)
        elif config.sanitize_output and "outputSchema" in shown:
            masker, call = self.toolbox.masker, Call(self.route.tool, ANONYMOUS, {})
            shown["outputSchema"] = widened(
                shown["outputSchema"], lambda value: masker.text(call, value) != value
            )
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
    def __init__(self, toolbox: Toolbox, upstream: Upstream) -> None:
        self.version = 0  # a list that was asked for under an earlier one may be out of date
        self.chores = Tasks()
        self._toolbox = toolbox
        self._upstream = upstream
        self._entries: dict[str, Entry] = {}
        self._recheck_at = time.monotonic() + _FRESH_FOR
        self._fetches = 0
        self._fetched: dict[str, Entry] | None = None
        self._fetching = asyncio.Lock()

    def expire(self) -> None:
        self._entries, self._fetched = {}, None
        self.version += 1

    def page(self, tools: list[Message], context: AirlockContext, version: int) -> list[Message]:
        """What a caller may see of a page that the server has listed."""
        entries = self._toolbox.enter(tools)
        if version == self.version:
            self._entries |= entries
        return [deepcopy(entry.listed) for entry in entries.values() if entry.offered_to(context)]

    async def find(self, name: str, request: Message) -> Entry | None:
        """A client may call a tool that it never listed, so the server may have to be asked."""
        if name not in self._entries:
            return (await self._fetch(envelope_of(request))).get(name)
        if time.monotonic() > self._recheck_at:
            self._recheck_at = time.monotonic() + _FRESH_FOR
            self.chores.start(self._recheck(envelope_of(request)))
        return self._entries[name]

    def names(self, context: AirlockContext) -> list[str]:
        return [name for name, entry in self._entries.items() if entry.offered_to(context)]

    async def _recheck(self, envelope: Message) -> None:
        with suppress(
            Fault, Declined, OSError, SetupError
        ):  # a call will meet the same, and say so
            await self._fetch(envelope)

    async def _fetch(self, envelope: Message) -> dict[str, Entry]:
        earlier = self._fetches
        async with self._fetching:
            if self._fetched is not None and self._fetches > earlier:
                return self._fetched  # it began after this one was asked for
            self._fetches += 1
            version, self._fetched = self.version, None
            tools = await list_all(self._upstream, "tools/list", "tools", envelope)
            entries = self._toolbox.enter(tools)
            if version == self.version:
                self._entries = self._fetched = entries
            return entries
