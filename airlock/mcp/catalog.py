"""The tools behind a session: checked against their pins, and put under the guard."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, cast

from airlock import telemetry
from airlock.arguments import from_schema
from airlock.assembly.route import DeadEnd, Route
from airlock.core.call import Call
from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError
from airlock.core.tool import Tool
from airlock.doors.raw import any_arguments
from airlock.mcp.jsonrpc import Message
from airlock.mcp.pins import Pins
from airlock.mcp.schemas import widened
from airlock.mcp.server import Upstream, list_all

if TYPE_CHECKING:
    from airlock.guard import Airlock
    from airlock.masking import Masker
    from airlock.policy.model import SecurityPolicy

_FRESH_FOR = 60.0  # seconds; a server need not say that its tools have changed


@dataclass
class Entry:
    definition: Message
    route: Route
    toolbox: Toolbox

    @property
    def withheld(self) -> bool:
        return isinstance(self.route, DeadEnd)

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

    def enter(self, definitions: list[Message]) -> list[Entry]:
        named = [each for each in definitions if type(each.get("name")) is str]
        return list(map(self._entry, named, self._pins.check(named)))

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
            entry = self._entries[key] = Entry(definition, self._route(definition, changes), self)
        return entry

    def _route(self, definition: Message, changes: list[str]) -> Route:
        name = definition["name"]
        if changes:
            remedy = "restart the proxy to accept it"
            if file := self._pins.file:
                remedy = f"review it with: airlock pins diff {file}"
            why = f"its {' and '.join(changes)} changed after it was pinned"
            return self._withhold(name, why, "pins", f"{why}; {remedy}")
        try:
            parameters = from_schema(definition.get("inputSchema", {"type": "object"}))
            description = str(definition.get("description") or "")
            tool = Tool(name, description, parameters, confined=self._is_confined(name))
            return self.guard.route(tool)
        except (SetupError, RecursionError) as error:
            return self._withhold(name, "the firewall cannot check calls to it", None, str(error))

    def _withhold(self, name: str, why: str, rule: str | None, reason: str) -> Route:
        telemetry.warn("tool_withheld", tool=name, reason=reason)
        return _Withheld(self.guard, name, f"{name} is withheld: {why}.", rule)


class _Withheld(DeadEnd):
    def __init__(self, guard: Airlock, name: str, error: str, rule: str | None) -> None:
        self._refusal = Refusal("denied", error, DO_NOT_RETRY, rule=rule)
        super().__init__(guard.services, Tool(name, "", any_arguments()), self._refusal)

    def select(self, call: Call) -> Any:
        self._refusal.__traceback__ = None  # it would grow with every call
        return super().select(call)


class Catalog:
    def __init__(self, toolbox: Toolbox, upstream: Upstream) -> None:
        self._toolbox = toolbox
        self._upstream = upstream
        self._entries: dict[str, Entry] = {}
        self._fresh_until = 0.0
        self._changes = 0
        self._fetches = 0
        self._fetching = asyncio.Lock()

    def expire(self) -> None:
        self._fresh_until = 0.0
        self._changes += 1

    def page(self, definitions: list[Message], context: AirlockContext) -> list[Message]:
        """What a caller may see of a page that the server has listed."""
        entries = self._toolbox.enter(definitions)
        self._entries |= {entry.definition["name"]: entry for entry in entries}
        return [deepcopy(entry.listed) for entry in entries if self._offers(entry, context)]

    def known(self, name: str) -> Entry | None:
        return self._entries.get(name) if time.monotonic() < self._fresh_until else None

    async def find(self, name: str, envelope: Message) -> Entry | None:
        """Ask the server, as a client may call a tool that it never listed."""
        fetches = self._fetches
        async with self._fetching:
            # A fetch that began after this call arrived will do for it.
            if not self.known(name) and (self._fetches == fetches or not self._fresh_until):
                self._fetches += 1
                changes, self._fresh_until = self._changes, 0.0
                found = await list_all(self._upstream, "tools/list", "tools", envelope)
                self._entries = {e.definition["name"]: e for e in self._toolbox.enter(found)}
                if changes == self._changes:
                    self._fresh_until = time.monotonic() + _FRESH_FOR
        return self._entries.get(name)

    def names(self, context: AirlockContext) -> list[str]:
        return [name for name, entry in self._entries.items() if self._offers(entry, context)]

    def _offers(self, entry: Entry, context: AirlockContext) -> bool:
        return not entry.withheld and entry.route.offer(context) is not None
