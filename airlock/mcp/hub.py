"""Several servers that stand as one. Tools and prompts are named `server__name`."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from functools import reduce
from typing import Any

from airlock import telemetry
from airlock.mcp import jsonrpc, protocol
from airlock.mcp.endpoints import Endpoint
from airlock.mcp.exchange import Exchange
from airlock.mcp.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, Fault, Message, member, success
from airlock.mcp.members import Member, complete, discovery, own_handshake
from airlock.mcp.protocol import HANDSHAKE_REVISIONS, STATELESS_REVISION, envelope_of, with_params
from airlock.mcp.server import Listener, Server
from airlock.mcp.upstream import list_all

_PATIENCE = 10.0  # seconds for which the others wait for a slow server
_ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
_MOST_OWNED = 100_000
# Method -> the key of its items, and the member that identifies one.
_LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
    "tasks/list": ("tasks", "taskId"),
}


class Hub:
    def __init__(
        self, endpoints: Mapping[str, Endpoint], listener: Listener, timeout: float
    ) -> None:
        self._listener = listener
        self._members = {
            name: Member(name, endpoint, self._from_server, timeout)
            for name, endpoint in endpoints.items()
        }
        self._opening: Message | None = None
        self._deadline = 0.0  # for the servers to join
        self._owners: dict[str, Member] = {}  # of URIs, URI templates and tasks

    async def request(self, message: Message, exchange: Exchange | None = None) -> Message:
        method, envelope = message["method"], envelope_of(message)
        await self._join(message, envelope)
        if method in ("tools/call", "prompts/get"):
            owner, name = self._split(member(message, "params").get("name"))
            response = await owner.request(with_params(message, name=name), exchange)
            result = member(response, "result")
            self._own(owner, (member(result, "task") or result).get("taskId"))
            return response
        if method in ("initialize", "server/discover"):
            result = self._greeting(message)
        elif method in _LISTS:
            result = await self._list(method, envelope)
        elif method == "subscriptions/listen" and exchange:
            return await self._subscribe(message, exchange)
        elif method in ("ping", "logging/setLevel") and not envelope:
            logging = self._offering("logging") if method != "ping" else []
            await self._each([each.request(message) for each in logging if not each.stateless])
            result = {}
        else:
            return await self._route(message, exchange)
        return success(complete(result, method) if envelope else result)

    async def notify(self, message: Message) -> None:
        if message["method"] != protocol.INITIALIZED:  # each has had its own
            for each in self._joined():
                if not each.stateless:
                    each.send(message)

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._members.values()))

    async def _join(self, message: Message, envelope: Message) -> None:
        if envelope and (revision := envelope[protocol.REVISION]) != STATELESS_REVISION:
            versions = {"supported": [STATELESS_REVISION], "requested": revision}
            raise Fault(protocol.UNSUPPORTED_REVISION, "Unsupported protocol version", versions)
        if message["method"] == "server/discover" and self._opening is None:
            await self._require_stateless(message)
        now, members = asyncio.get_running_loop().time(), self._members.values()
        if message["method"] == "initialize":
            for each in members:
                each.reset()
            self._opening, self._deadline = message, now + _PATIENCE
        elif self._opening is None:
            self._opening = discovery(envelope) if envelope else own_handshake()
            self._deadline = now + _PATIENCE
        elif now > self._deadline and not message["method"].endswith("/list"):
            return
        joining = {each.join(self._opening): each for each in members if not each.greeting}
        if joining:
            _, late = await asyncio.wait(joining, timeout=max(0, self._deadline - now))
            for task in late:
                task.add_done_callback(lambda task: self._announce(joining[task]))

    async def _require_stateless(self, opening: Message) -> None:
        """If this fails a client falls back to the handshake, under which all servers can ask."""
        probes = (each.needs_handshake(opening) for each in self._members.values())
        if True in await asyncio.gather(*probes, return_exceptions=True):
            raise Fault(METHOD_NOT_FOUND, "One of the servers needs the initialize handshake.")

    def _announce(self, late: Member) -> None:
        for kind in filter(late.offers, ("tools", "prompts", "resources")):
            changed = jsonrpc.request(f"notifications/{kind}/list_changed")
            self._listener(late, changed, None)

    def _greeting(self, message: Message) -> Message:
        offered = [member(each.greeting, "capabilities") for each in self._joined()]
        advice = ((each.name, each.greeting.get("instructions")) for each in self._joined())
        result: Message = {"capabilities": reduce(_merged, offered, {"tools": {}})}
        if text := "\n\n".join(f"For {name}__*:\n{text}" for name, text in advice if text):
            result["instructions"] = text
        if message["method"] == "initialize":
            asked = member(message, "params").get("protocolVersion")
            revision = asked if asked in HANDSHAKE_REVISIONS else HANDSHAKE_REVISIONS[-1]
            return result | {"protocolVersion": revision, "serverInfo": protocol.identity()}
        meta = {protocol.SERVER: protocol.identity()}
        return result | {"supportedVersions": [STATELESS_REVISION], "_meta": meta}

    async def _list(self, method: str, envelope: Message) -> Message:
        key, identifier = _LISTS[method]

        async def items_of(owner: Member) -> list[Message]:
            items = await list_all(owner, method, key, envelope)
            for item in items:
                if identifier != "name":
                    self._own(owner, item.get(identifier))
                elif type(item.get("name")) is str:
                    item["name"] = f"{owner.name}__{item['name']}"
            return items

        lists = await self._each([*map(items_of, self._offering(method.partition("/")[0]))])
        return {key: [item for items in lists for item in items]}

    async def _each(self, requests: list[Any], patience: float | None = _PATIENCE) -> list[Any]:
        """The outcomes of those that succeed in time."""

        async def attempt(request: Any) -> list[Any]:
            try:
                return [await asyncio.wait_for(request, patience)]
            except (Fault, TimeoutError) as error:
                telemetry.warn("server_skipped", reason=str(error) or "It did not answer in time.")
                return []

        return [
            outcome for found in await asyncio.gather(*map(attempt, requests)) for outcome in found
        ]

    async def _subscribe(self, message: Message, exchange: Exchange) -> Message:
        meta = {protocol.SUBSCRIPTION: message["id"]}
        granted = {"_meta": meta, "notifications": member(message, "params", "notifications")}
        if exchange.channel:
            exchange.channel.send(jsonrpc.request(_ACKNOWLEDGED, granted))
        listening = [each for each in self._members.values() if each.stateless]
        await self._each([each.request(message, exchange) for each in listening], None)
        return await asyncio.Future[Message]()  # it stays open for our own news of a reload

    async def _route(self, message: Message, exchange: Exchange | None) -> Message:
        """To the server that owns what it names, or else to each in turn until one knows it."""
        params, method = member(message, "params"), message["method"]
        reference = member(params, "ref")
        if "name" in reference:
            owner, name = self._split(reference["name"])
            return await owner.request(
                with_params(message, ref=reference | {"name": name}), exchange
            )
        named = str(params.get("uri") or params.get("taskId") or reference.get("uri"))
        others = self._offering("resources") if method.startswith("resources/") else self._joined()
        response = Fault(METHOD_NOT_FOUND, "No server knows this method.").response()
        for owner in [self._owners[named]] if named in self._owners else others:
            try:
                answer = await owner.request(message, exchange)
            except Fault as fault:
                answer = fault.response()
            if "result" in answer:
                return answer
            if member(answer, "error").get("code") != METHOD_NOT_FOUND:
                response = answer
        return response

    def _joined(self) -> list[Member]:
        return [each for each in self._members.values() if each.greeting]

    def _offering(self, capability: str) -> list[Member]:
        return [each for each in self._members.values() if each.offers(capability)]

    def _split(self, name: object) -> tuple[Member, str]:
        prefix, _, own_name = str(name).partition("__")
        if prefix not in self._members or not self._members[prefix].greeting:
            raise Fault(INVALID_PARAMS, "The name does not begin with that of a running server.")
        return self._members[prefix], own_name

    def _own(self, owner: Member, name: object) -> None:
        if type(name) is str:
            self._owners[name] = owner
            if len(self._owners) > _MOST_OWNED:
                del self._owners[next(iter(self._owners))]

    def _from_server(
        self, server: Server, message: Message | None, exchange: Exchange | None
    ) -> None:
        if not (message and message["method"] == _ACKNOWLEDGED):  # the client has had ours
            self._listener(server, message, exchange)


def _merged(one: Any, other: Any) -> Any:
    if type(one) is dict and type(other) is dict:
        return one | {key: _merged(one.get(key), value) for key, value in other.items()}
    return one or other
