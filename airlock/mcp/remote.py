"""The client's side of Streamable HTTP. Nothing of a caller's own HTTP request is sent on."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, Any

import httpx

from airlock import telemetry
from airlock.mcp import jsonrpc
from airlock.mcp.endpoints import Address
from airlock.mcp.headers import REVISION_HEADER, SESSION_HEADER, mirrors
from airlock.mcp.jsonrpc import LARGEST_MESSAGE, Fault, Message, member
from airlock.mcp.protocol import CANCELLED, INITIALIZED, envelope_of
from airlock.mcp.upstream import Tasks

if TYPE_CHECKING:
    from airlock.mcp.server import Server

_EVENTS = "text/event-stream"
_ACCEPT = {"accept": f"application/json, {_EVENTS}"}
_NOTIFY_TIMEOUT = 10
_LONGEST_PAUSE = 30.0
_tls = cache(httpx.create_ssl_context)  # slow to make


class _Body:
    """The messages in a response: server-sent events, or JSON."""

    def __init__(self, receive: Callable[[Any], None]) -> None:
        self._receive = receive
        self._data = bytearray()
        self.last_event: bytes | None = None
        self.pause = 1.0  # before reconnecting

    async def read(self, response: httpx.Response) -> None:
        events = response.headers.get("content-type", "").lower().startswith(_EVENTS)
        lines = jsonrpc.Lines(self._event_line if events else self._json_line)
        self._data.clear()
        async for chunk in response.aiter_bytes():
            lines.feed(chunk)
            if len(self._data) > LARGEST_MESSAGE:
                self._receive(jsonrpc.too_large())
                return
        lines.flush()
        if not events:
            self._deliver()

    def _event_line(self, line: bytes | Fault) -> None:
        if isinstance(line, Fault):
            self._receive(line)
            return
        field, _, value = line.removesuffix(b"\r").partition(b":")
        if field == b"data":
            self._data += value + b"\n"
        elif field == b"id":
            self.last_event = value.strip() or None
        elif field == b"retry" and value.strip().isdigit():
            self.pause = min(max(float(value) / 1000, 0.05), _LONGEST_PAUSE)
        elif line in (b"", b"\r"):
            self._deliver()

    def _json_line(self, line: bytes | Fault) -> None:
        """The specification's own reference server streams one message to a line."""
        if isinstance(line, Fault):
            self._receive(line)
        elif self._data or type(value := jsonrpc.decode(line)) is Fault:
            self._data += line + b"\n"
        else:
            self._receive(value)

    def _deliver(self) -> None:
        data, self._data = bytes(self._data), bytearray()
        if data.strip():
            self._receive(jsonrpc.decode(data))


class Remote:
    def __init__(self, address: Address, server: Server) -> None:
        self._url = httpx.URL(address.url)
        self._server = server
        self._client = httpx.AsyncClient(
            headers=httpx.Headers(_ACCEPT | dict(address.headers)),
            verify=_tls(),
            timeout=httpx.Timeout(None, connect=10),
            limits=httpx.Limits(max_connections=None),
            follow_redirects=True,
            event_hooks={"request": [self._stay_at_home]},
        )
        self._session: dict[str, str] = {}  # the headers that a handshake has settled
        self._tasks = Tasks()
        self._streams: dict[Any, asyncio.Task[None]] = {}
        self._notifying: asyncio.Task[None] | None = None

    def send(self, message: Message, tool: Message | None = None) -> None:
        if "method" in message and "id" in message:
            work = self._request(message, tool, self._notifying)
            self._streams[message["id"]] = task = self._tasks.start(work)
            task.add_done_callback(lambda _: self._streams.pop(message["id"]))
            return
        if message.get("method") == CANCELLED:
            if stream := self._streams.get(message["params"]["requestId"]):
                stream.cancel()
            if not self._session:  # to a stateless server, closing the stream says it
                return
        self._notifying = self._tasks.start(self._notify(message, self._notifying))

    async def close(self) -> None:
        if self._notifying:
            await asyncio.wait([self._notifying], timeout=1)
        await self._tasks.cancel()
        if SESSION_HEADER in self._session:
            with suppress(httpx.HTTPError):
                await self._client.delete(self._url, headers=self._session, timeout=1)
        await self._client.aclose()

    async def _stay_at_home(self, request: httpx.Request) -> None:
        """Our headers hold credentials, so a redirect may change the path only."""
        if (request.url.scheme, request.url.netloc) != (self._url.scheme, self._url.netloc):
            raise httpx.TooManyRedirects("It redirects to another host.")

    def _post(self, message: Message, tool: Message | None = None) -> Any:
        headers = mirrors(message, tool) if envelope_of(message) else self._session
        headers = headers | {"content-type": "application/json"}
        return self._client.stream(
            "POST", self._url, content=jsonrpc.encode(message), headers=headers
        )

    async def _notify(self, message: Message, earlier: asyncio.Task[None] | None) -> None:
        await _after(earlier)
        try:
            async with asyncio.timeout(_NOTIFY_TIMEOUT), self._post(message) as response:
                await response.aread()
        except (httpx.HTTPError, TimeoutError) as error:
            telemetry.warn_of_fault("not_delivered", error, method=message.get("method"))
        if message.get("method") == INITIALIZED:
            self._tasks.start(self._listen())

    async def _request(
        self, message: Message, tool: Message | None, earlier: asyncio.Task[None] | None
    ) -> None:
        await _after(earlier)
        id, server, why = message["id"], self._server, "ended its reply without an answer"
        handshake = message["method"] == "initialize"

        def receive(value: Any) -> None:
            if handshake and (revision := member(value, "result").get("protocolVersion")):
                self._session[REVISION_HEADER] = str(revision)
            if response.is_success or "jsonrpc" in member(value):
                server.receive(value, id)

        body = _Body(receive)
        try:
            async with self._post(message, tool) as response:
                if self._has_expired(response):
                    return
                if handshake and SESSION_HEADER in response.headers:
                    self._session[SESSION_HEADER] = response.headers[SESSION_HEADER]
                if not response.is_success:
                    why = f"answered with HTTP status {response.status_code}"
                await body.read(response)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # Not the error's text, which may quote the URL and a key in it.
            why = f"could not be reached ({type(error).__name__})"
        # Before 2026-07-28 a server may close a stream, and go on with it when asked.
        while self._session and body.last_event and server.awaits(id):
            await asyncio.sleep(body.pause)
            if not await self._get(body):
                break
        server.fail(id, why)

    async def _listen(self) -> None:
        body = _Body(self._server.receive)
        while (opened := await self._get(body)) is not False:
            await asyncio.sleep(body.pause if opened else _LONGEST_PAUSE / 6)

    async def _get(self, body: _Body) -> bool | None:
        """Whether the server offers the stream; None if it could not be reached."""
        headers = httpx.Headers(self._session)
        if body.last_event:
            headers["last-event-id"] = body.last_event.decode(errors="replace")
        try:
            async with self._client.stream("GET", self._url, headers=headers) as response:
                if not response.headers.get("content-type", "").startswith(_EVENTS):
                    return False
                await body.read(response)
        except httpx.HTTPError:
            return None
        return response.is_success

    def _has_expired(self, response: httpx.Response) -> bool:
        if expired := response.status_code == 404 and SESSION_HEADER in self._session:
            self._session.clear()
            self._server.lost("had ended the session. A retry opens a new one", pause=0)
        return expired


async def _after(task: asyncio.Task[None] | None) -> None:
    """Nothing overtakes a notification, such as the one that ends the handshake."""
    if task and not task.done():
        await asyncio.wait([task])
