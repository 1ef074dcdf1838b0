"""The server's side of Streamable HTTP, for the revisions with sessions and for those without."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from socket import socket
from typing import TYPE_CHECKING, Any

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from airlock import telemetry
from airlock.core.context import AirlockContext
from airlock.core.errors import SetupError
from airlock.mcp import jsonrpc, protocol
from airlock.mcp.clients import Client, Clients, Stream
from airlock.mcp.headers import REVISION_HEADER, SESSION_HEADER, check_mirrors
from airlock.mcp.jsonrpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    Fault,
    Message,
    member,
)
from airlock.mcp.pipes import on_signals
from airlock.mcp.protocol import CAPABILITIES, HANDSHAKE_REVISIONS, REVISION, meta_of
from airlock.mcp.proxy import Proxy
from airlock.mcp.site import Site

if TYPE_CHECKING:  # an open port has no use for its libraries
    from airlock.mcp.tokens import Tokens

_PATH = "/mcp"
_JSON = "application/json"
_METADATA = "/.well-known/oauth-protected-resource"
_KEEP_ALIVE = 15.0
_STREAM_HEADERS = {"cache-control": "no-store", "x-accel-buffering": "no"}
_SINGLE = ("host", "origin", "authorization", "mcp-")
_STATELESS_STATUS = {
    METHOD_NOT_FOUND: 404,
    protocol.HEADER_MISMATCH: 400,
    protocol.MISSING_CAPABILITY: 400,
    protocol.UNSUPPORTED_REVISION: 400,
}


class _Rejected(Exception):
    def __init__(self, status: int, why: str, headers: dict[str, str] | None = None) -> None:
        self.response = _json(Fault(INVALID_REQUEST, why).response(), status, headers)


class App:
    """`callers` is the one caller of an open port, or the tokens that tell callers apart."""

    def __init__(self, proxy: Proxy, site: Site, callers: Tokens | AirlockContext) -> None:
        self.clients = Clients(proxy)
        self._proxy = proxy
        self.site = site
        self._callers = callers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with suppress(ClientDisconnect), ExitStack() as request.state.endings:
            try:
                response = await self._respond(request)
            except _Rejected as rejected:
                response = rejected.response
            except Fault as fault:
                response = _json(fault.response(), _status(fault.error, 400))
            await response(scope, receive, send)

    def reload(self) -> None:
        if not isinstance(self._callers, AirlockContext):
            try:
                self._callers.reload()
            except (SetupError, OSError) as error:
                telemetry.warn("reload_failed", what="tokens", reason=str(error))
        self._proxy.reload()

    async def _respond(self, request: Request) -> Response:
        headers, path = request.headers, request.scope["path"].rstrip("/")
        names = [name for name, _ in headers.items() if name.startswith(_SINGLE)]
        if len(set(names)) < len(names):
            raise _Rejected(400, "A header is given twice.")
        if objection := self.site.objection(headers.get("host"), headers.get("origin")):
            raise _Rejected(403, objection)
        issuer = None if isinstance(self._callers, AirlockContext) else self._callers.issuer
        if issuer and path in (_METADATA, _METADATA + _PATH):
            resource = f"{request.base_url}".rstrip("/") + _PATH
            return JSONResponse({"resource": resource, "authorization_servers": [issuer]})
        if path != _PATH:
            raise _Rejected(404, f"The MCP endpoint is {_PATH}.")
        caller = await self._authenticate(request)
        if request.method == "POST":
            return await self._post(request, caller)
        if request.method not in ("GET", "DELETE") or SESSION_HEADER not in headers:
            raise _Rejected(405, "Send messages with POST.", {"allow": "POST"})
        client = self._client(request, caller)
        if request.method == "DELETE":
            await self.clients.end(client)
            return Response()
        return _events(_watched(request, client.listen()), {}, {})

    async def _authenticate(self, request: Request) -> AirlockContext:
        if isinstance(tokens := self._callers, AirlockContext):
            return tokens
        from airlock.mcp.tokens import bearer

        challenge = "Bearer"
        if token := bearer(request.headers.get("authorization")):
            caller = (
                await asyncio.to_thread(tokens.caller, token)
                if tokens.blocking
                else tokens.caller(token)
            )
            if caller:
                return caller
            challenge += ' error="invalid_token"' + "," * bool(tokens.issuer)
        if tokens.issuer:
            challenge += f' resource_metadata="{str(request.base_url).rstrip("/")}{_METADATA}"'
        raise _Rejected(401, "A valid bearer token is needed.", {"www-authenticate": challenge})

    def _client(self, request: Request, caller: AirlockContext) -> Client:
        if (id := request.headers.get(SESSION_HEADER)) is None:
            raise _Rejected(400, "The Mcp-Session-Id header is missing. Begin with initialize.")
        if not (client := self.clients.find(caller, id)):  # another caller's looks the same
            raise _Rejected(404, "There is no such session.")
        revision = request.headers.get(REVISION_HEADER)
        if revision not in (None, client.session.revision, *HANDSHAKE_REVISIONS):
            raise _Rejected(400, "The MCP-Protocol-Version is not that of this session.")
        return client

    async def _post(self, request: Request, caller: AirlockContext) -> Response:
        value = await _read(request)
        message = {} if type(value) is list else jsonrpc.check(value)
        stateless = _is_stateless(request, message)
        if stateless and not _is_request(message):
            return Response(status_code=202)  # there is nobody for it to concern
        opening = message.get("method") == "initialize" and _is_request(message)
        is_new = stateless or opening
        client = self.clients.open(caller, stateless) if is_new else self._client(request, caller)
        if client is None:
            raise _Rejected(429, "Too many sessions are in use.", {"retry-after": "5"})
        stream = _watched(request, client.stream(caller, _is_request(message)))
        if (exchange := client.session.receive(value, stream)) and stateless:
            exchange.headers = request.headers
            # A stateless client cancels by hanging up.
            request.state.endings.callback(lambda: stream.answered or exchange.task.cancel())
        first = await stream.next(_KEEP_ALIVE)
        session = {SESSION_HEADER: client.id} if opening else {}
        if first is None and not _is_request(message):
            return Response(status_code=202)
        if not first or "method" in first:
            return _events(stream, first, session)
        error = member(first, "error")
        if error and opening:
            await self.clients.end(client)
            return _json(first, 200)
        if error and not _is_request(message):
            return _json(first, 400)
        return _json(first, _status(error, 200) if stateless else 200, session)


def _is_request(message: Message) -> bool:
    return "method" in message and "id" in message


def _is_stateless(request: Request, message: Message) -> bool:
    """Raises the `Fault` of a stateless request that is malformed."""
    meta, headers = meta_of(message), request.headers
    old = headers.get(REVISION_HEADER) in (None, *HANDSHAKE_REVISIONS) or SESSION_HEADER in headers
    if old and REVISION not in meta:
        return False
    if not message:
        raise Fault(INVALID_REQUEST, "A message must be a JSON object.")
    try:
        if _is_request(message):
            if type(meta.get(REVISION)) is not str or type(meta.get(CAPABILITIES)) is not dict:
                raise Fault(INVALID_PARAMS, f"_meta needs {REVISION} and {CAPABILITIES}.")
            check_mirrors(headers, message)
            if message["method"] == "initialize":
                raise Fault(METHOD_NOT_FOUND, "This revision has no handshake.")
    except Fault as fault:
        fault.id = message["id"]
        raise
    return True


async def _read(request: Request) -> Any:
    # A page can post a form anywhere unasked, but not JSON.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
        raise _Rejected(415, f"The Content-Type must be {_JSON}.")
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > jsonrpc.LARGEST_MESSAGE:
            raise _Rejected(413, str(jsonrpc.too_large()))
    return jsonrpc.decode(bytes(body))


def _watched(request: Request, stream: Stream) -> Stream:
    """`stream`, which is closed when the client hangs up or the response ends."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        stream.close()

    request.state.endings.callback(asyncio.create_task(watch()).cancel)
    request.state.endings.callback(stream.close)
    return stream


def _status(error: Message, otherwise: int) -> int:
    code = error.get("code")
    return _STATELESS_STATUS.get(code, otherwise) if type(code) is int else otherwise


def _json(body: Any, status: int, headers: dict[str, str] | None = None) -> Response:
    return Response(jsonrpc.encode(body), status, headers, _JSON)


def _events(stream: Stream, first: Any, headers: dict[str, str]) -> Response:
    async def events() -> AsyncIterator[bytes]:
        item = first
        while item is not None:
            yield b"event: message\ndata: %s\n" % jsonrpc.encode(item) if item else b":\n\n"
            item = await stream.next(_KEEP_ALIVE)

    return StreamingResponse(events(), 200, _STREAM_HEADERS | headers, "text/event-stream")


class _Server(uvicorn.Server):
    def __init__(self, app: App) -> None:
        settings: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False}
        super().__init__(
            uvicorn.Config(app, lifespan="off", ws="none", timeout_graceful_shutdown=2, **settings)
        )
        self._app = app

    async def startup(self, sockets: list[socket] | None = None) -> None:
        on_signals(self._app.reload, "SIGHUP")
        print(f"airlock: serving {self._app.site.url}{_PATH}", file=sys.stderr, flush=True)
        await super().startup(sockets)

    async def shutdown(self, sockets: list[socket] | None = None) -> None:
        await self._app.clients.close()  # which ends the streams that would be waited for
        await super().shutdown(sockets)


def serve_http(proxy: Proxy, site: Site, callers: Tokens | AirlockContext) -> None:
    with site.bind() as listener, suppress(KeyboardInterrupt):
        _Server(App(proxy, site, callers)).run([listener])
