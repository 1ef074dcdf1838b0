"""The HTTP headers that mirror a stateless request's body, and so must agree with it."""

from __future__ import annotations

import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from typing import Any

from airlock.mcp.jsonrpc import Fault, Message, member
from airlock.mcp.protocol import HEADER_MISMATCH, REVISION, meta_of

REVISION_HEADER = "mcp-protocol-version"
SESSION_HEADER = "mcp-session-id"

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAMED_BY |= dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId")
_ENCODED = re.compile(r"=\?base64\?(.*)\?=", re.DOTALL)
HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def mirrors(message: Message, tool: Message | None = None) -> dict[str, str]:
    """The headers to send with `message`. `tool` is the definition of the tool that it calls."""
    values = _mirrored(message, tool)
    return {name: _encode(_text(value)) for name, value in values.items() if value is not None}


def check_mirrors(
    headers: Mapping[str, str], message: Message, tool: Message | None = None
) -> None:
    for name, value in _mirrored(message, tool).items():
        sent = headers.get(name)
        if not (value is None if sent is None else _agrees(sent, value)):
            raise Fault(HEADER_MISMATCH, f"The {name} header is missing, or differs from the body.")


def _mirrored(message: Message, tool: Message | None) -> dict[str, Any]:
    method, params = message["method"], member(message, "params")
    values = {REVISION_HEADER: meta_of(message).get(REVISION), "mcp-method": method}
    if method in _NAMED_BY:
        values["mcp-name"] = params.get(_NAMED_BY[method])
    return values | dict(_marked(member(tool, "inputSchema"), member(params, "arguments")))


def _marked(schema: Message, arguments: Message) -> Iterator[tuple[str, Any]]:
    for key, described in member(schema, "properties").items():
        name, value = member(described).get("x-mcp-header"), arguments.get(key)
        if type(name) is str and HEADER_NAME.fullmatch(name) and type(value) not in (dict, list):
            yield f"mcp-param-{name.lower()}", value
        yield from _marked(member(described), member(value))


def _text(value: object) -> str:
    return str(value).lower() if type(value) is bool else str(value)


def _encode(text: str) -> str:
    if (
        text.isascii()
        and text.isprintable()
        and text == text.strip()
        and not _ENCODED.fullmatch(text)
    ):
        return text
    return f"=?base64?{b64encode(text.encode(errors='replace')).decode()}?="


def _agrees(sent: str, value: object) -> bool:
    try:
        if encoded := _ENCODED.fullmatch(sent):
            sent = b64decode(encoded[1], validate=True).decode()
        elif not sent.isascii():
            return False
        is_number = type(value) is int or isinstance(value, float)
        return value is not None and (sent == _text(value) or (is_number and float(sent) == value))
    except ValueError:
        return False
