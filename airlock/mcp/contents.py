"""Telling a server's data from MCP's envelope, so that only the data is labelled and masked."""

from __future__ import annotations

import codecs
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from functools import partial
from itertools import zip_longest
from typing import Any

from airlock.mcp.jsonrpc import Message
from airlock.mcp.protocol import SERVER, SUBSCRIPTION

# Members that hold more envelope.
_STRUCTURE = frozenset(
    {"content", "contents", "error", "messages", "params", "prompts", "resource"}
    | {"resources", "resourceTemplates", "result", "task", "tasks"}
)
# Handles that the client must send back exactly.
_OPAQUE = frozenset(
    {"elicitationId", "nextCursor", "progressToken", "requestId", "requestState", "taskId"}
    | {"toolUseId", "traceparent", SERVER, SUBSCRIPTION}
)
# Members that the client acts on. They are left alone as long as they hold a number or a keyword.
_KEYWORDS = frozenset(
    {"cacheScope", "code", "isError", "level", "mimeType", "protocolVersion", "resultType"}
    | {"method", "role", "status", "ttlMs", "type"}
)
_KEYWORD = re.compile(r"[a-z_/+.-]{1,40}|sampling/createMessage")
# Members that describe data and are none: `{"password": {"type": "string"}}` is no secret.
_DESCRIPTIONS = frozenset({"capabilities", "icons", "requestedSchema", "serverInfo", "tools"})
_PROSE = frozenset({"default", "description", "examples", "title"})


class Contents:
    """The data in a result, an error or params. `put_back` writes its masked form in its place."""

    def __init__(self, body: Message) -> None:
        self.values: list[Any] = []
        self._writers: list[Callable[[Any], None]] = []
        self._has_files = False
        self._search(body)

    def put_back(self, masked: list[Any]) -> None:
        """`masked` is shorter than `values` where it has been cut to a length."""
        for write, old, new in zip_longest(self._writers, self.values, masked):
            if new is not old:
                write(new if type(new) is type(old) else type(old)())

    def _search(self, part: Any) -> None:
        if type(part) is list:
            for index, item in enumerate(part):
                if type(item) in (dict, list):
                    self._search(item)
                else:
                    self._take(part, index)
            return
        rest = {}
        for key, value in part.items():
            if key in ("text", "structuredContent"):
                continue
            if type(value) not in (dict, list):
                if key == _file_key(part):
                    self._take_file(part, key)
                elif not _is_protocol(part, key, value):
                    rest[key] = value
            elif key == "_meta" and type(value) is dict:
                self._take_members(value, {k: v for k, v in value.items() if k not in _OPAQUE})
            elif key in _STRUCTURE:
                self._search(value)
            elif key == "inputRequests" and type(value) is dict:
                self._search([each for each in value.values() if type(each) is dict])
            elif key in _DESCRIPTIONS:
                self._take_prose(value)
            else:
                rest[key] = value
        self._take_members(part, rest)
        if "text" in part:
            self._take(part, "text")
        if "structuredContent" in part:
            self._take_data(part, "structuredContent")

    def _take(self, part: Any, key: str | int) -> None:
        self.values.append(part[key])
        self._writers.append(partial(part.__setitem__, key))

    def _take_members(self, part: Message, members: Message) -> None:
        """With their keys, which may say what they are."""
        if members:
            self.values.append(members)
            self._writers.append(partial(_replace, part, members))

    def _take_data(self, part: Any, key: str | int) -> None:
        """A server that returns a file tends to repeat it in its structured result."""
        data = part[key]
        if not (self._has_files and _holds_file(data)):
            self._take(part, key)
        elif type(data) is list:
            for index in range(len(data)):
                self._take_data(data, index)
        else:
            rest = {}
            for name, value in data.items():
                if name == _file_key(data):
                    self._take_file(data, name)
                elif _holds_file(value):
                    self._take_data(data, name)
                else:
                    rest[name] = value
            self._take_members(data, rest)

    def _take_prose(self, description: Any) -> None:
        for part in objects(description):
            prose = {key: part[key] for key in _PROSE if type(part.get(key)) in (str, list)}
            self._take_members(part, prose)

    def _take_file(self, part: Message, key: str) -> None:
        self._has_files = True
        try:
            data = b64decode(part[key].replace("\n", "").replace("\r", ""), validate=True)
        except ValueError:
            self._take(part, key)
            return
        if encoding := _text_encoding(data):
            errors = "surrogateescape" if encoding == "utf-8" else "replace"
            self.values.append(data.decode(encoding, errors))
            self._writers.append(partial(_write_file, part, key, encoding))


def _is_protocol(part: Message, key: str, value: object) -> bool:
    if key in _KEYWORDS:
        return type(value) is not str or bool(_KEYWORD.fullmatch(value))
    return key in _OPAQUE or (key == "url" and part.get("mode") == "url")  # for the person to open


def _write_file(part: Message, key: str, encoding: str, text: str) -> None:
    part[key] = b64encode(text.encode(encoding, "surrogateescape")).decode()


def _text_encoding(data: bytes) -> str | None:
    """Servers label files by their extension, if at all. Images, sound and archives have NULs."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return None if b"\0" in data else "utf-8"


def _file_key(part: Message) -> str | None:
    key = "data" if part.get("type") in ("image", "audio") else "blob"
    return key if type(part.get(key)) is str else None


def _holds_file(data: Any) -> bool:
    return any(map(_file_key, objects(data)))


def _replace(part: Message, old: Message, new: Message) -> None:
    for key in old.keys() - new.keys():
        del part[key]
        if key in ("message", "name", "uri"):  # lost to a cut, and required
            part[key] = ""
    part.update(new)


def objects(value: Any) -> Iterator[Message]:
    """Every object in a JSON value."""
    if type(value) is dict:
        yield value
        value = list(value.values())
    for item in value if type(value) is list else ():
        yield from objects(item)
