"""JSON-RPC messages, and their framing as lines. Nothing here knows of MCP or does I/O."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import pydantic_core

from airlock.core.config import MIB
from airlock.mcp import decimals

Message = dict[str, Any]

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

LARGEST_MESSAGE = 64 * MIB
_END = 256  # bytes kept from each end of a message that cannot be read, to find its id
_SHORT = 2000  # bytes; json reads so few sooner than they could be searched for decimals
_parse = json.JSONDecoder(parse_float=decimals.read_number).decode

_MEMBERS = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_ID = rb'"id"\s*:\s*(-?\d{1,20}|"[ !#-\[\]-~]*")\s*'
_SHORT_MEMBER = rb'"\w+"\s*:\s*"[^"\\]*"\s*'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:%s,\s*)*%s," % (_SHORT_MEMBER, _ID))
_ID_LAST = re.compile(rb"[,{]\s*%s(?:,\s*%s)*\}\s*\Z" % (_ID, _SHORT_MEMBER))


class Fault(Exception):
    """An error that is to be answered. `id` is set where the message was too broken to handle."""

    def __init__(self, code: int, message: str, data: Any = None, id: Any = None) -> None:
        super().__init__(message)
        self.id = id
        self.error = {"code": code, "message": message} | ({} if data is None else {"data": data})

    def response(self, id: Any = None) -> Message:
        return {"jsonrpc": "2.0", "id": self.id if id is None else id, "error": self.error}


def request(method: str, params: Message | None = None) -> Message:
    """A notification, or a request that has yet to get its id."""
    return {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})


def success(result: Any, id: Any = None) -> Message:
    return {"jsonrpc": "2.0", "id": id, "result": result}


def member(value: Any, *path: str) -> Message:
    """The object at `path`, or an empty one where the sender put none or something else."""
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value if type(value) is dict else {}


def is_id(value: object) -> bool:
    return type(value) in (str, int)


# pydantic_core is several times faster than json, which is left with what that rounds or refuses:
# decimals, half of a surrogate pair (as JavaScript leaves when it cuts a text), deep nesting, a
# byte order mark.
def encode(message: Message | list[Message]) -> bytes:
    """One line of ASCII, so that no reader can split it elsewhere."""
    if decimals.has_long(message):
        return decimals.spelt_out(message).encode() + b"\n"
    with suppress(ValueError):
        if (line := pydantic_core.to_json(message)).isascii():
            return line + b"\n"
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def decode(data: bytes) -> Any:
    """The JSON value in `data`, or the `Fault` that stands for it."""
    if len(data) > _SHORT:
        with suppress(ValueError):
            value = pydantic_core.from_json(data, cache_strings="keys")
            if not decimals.holds(value, float):
                return value
    try:
        return _parse(data.decode(errors="surrogatepass").removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return Fault(PARSE_ERROR, "The message is not valid JSON.", id=_find_id(data))


def too_large(ends: bytes = b"") -> Fault:
    error = f"The message is larger than {LARGEST_MESSAGE // MIB} MiB."
    return Fault(INVALID_REQUEST, error, id=_find_id(ends))


def check(value: Any) -> Message:
    """`value`, if it is one well-formed message."""
    if type(value) is Fault:
        raise value
    if type(value) is not dict:
        raise Fault(INVALID_REQUEST, "A message must be a JSON object.")
    id = value.get("id")
    if value.get("jsonrpc") != "2.0":
        flaw = 'A message must have "jsonrpc": "2.0".'
    elif has_lookalike(value, _MEMBERS):
        flaw = "A member's name differs from one of JSON-RPC's only in letter case."
    elif "method" not in value:
        if ("result" in value) != ("error" in value) and (id is None or is_id(id)):
            return value
        flaw = "A message must have a method, a result or an error."
    elif type(value["method"]) is not str:
        flaw = "The method must be text."
    elif "id" in value and not is_id(id):
        flaw = "The id must be text or a whole number."
    elif type(value.get("params")) not in (dict, type(None)):
        flaw = "The params must be an object."
    else:
        return value
    raise Fault(INVALID_REQUEST, flaw, id=id if is_id(id) else None)


def has_lookalike(value: Message, names: Collection[str]) -> bool:
    """Whether a parser that ignores case, as Go's does, would read a member that we did not."""
    return any(key not in names and key.casefold() in names for key in value)


def _find_id(data: bytes) -> Any:
    found = _ID_FIRST.match(data[:_END]) or _ID_LAST.search(data[-_END:])
    return found and (found[1][1:-1].decode() if found[1].startswith(b'"') else int(found[1]))


class Lines:
    """Cuts a stream into lines. One that is too long is dropped as it comes, leaving a `Fault`."""

    def __init__(self, deliver: Callable[[bytes | Fault], None]) -> None:
        self._deliver = deliver
        self._held: list[bytes] = []  # joined once: a growing buffer is copied again and again
        self._size = 0

    def feed(self, data: bytes) -> None:
        start = 0
        while (end := data.find(b"\n", start)) >= 0:
            self._hold(data[start:end])
            self._end_line()
            start = end + 1
        self._hold(data[start:])

    def flush(self) -> None:
        """End the line that has begun, as the end of the stream does."""
        if self._size:
            self._end_line()

    def _end_line(self) -> None:
        line, size = b"".join(self._held), self._size
        self._held, self._size = [], 0
        self._deliver(too_large(line) if size > LARGEST_MESSAGE else line)

    def _hold(self, data: bytes) -> None:
        if data:
            self._held.append(data)
            self._size += len(data)
        if self._size > LARGEST_MESSAGE:
            line = b"".join(self._held)
            self._held = [line[:_END], line[-_END:]]


def reader(receive: Callable[[Any], object]) -> Lines:
    """Gives `receive` each line's JSON value or `Fault`, for `check`. Blank lines are skipped."""

    def deliver(line: bytes | Fault) -> None:
        if isinstance(line, Fault):
            receive(line)
        elif line and not line.isspace():
            receive(decode(line))

    return Lines(deliver)
