"""The way out for all that is no successful tool result: resources, prompts, errors, notices."""

from __future__ import annotations

import asyncio
from typing import Any

from airlock.core.call import Call
from airlock.core.context import AirlockContext
from airlock.core.errors import Refusal
from airlock.core.tool import Tool
from airlock.doors.raw import any_arguments
from airlock.mcp.catalog import Toolbox
from airlock.mcp.contents import Contents
from airlock.mcp.jsonrpc import INTERNAL_ERROR, Fault, Message, member
from airlock.mcp.protocol import with_params

_FRAME = ("jsonrpc", "id", "method")
_MOST_URIS = 100_000


def stand_in(context: AirlockContext) -> Call:
    """For the masker, where no tool was called."""
    return Call(Tool("", "", any_arguments()), context, {})


class Outlet:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._uris: dict[str, str] = {}  # as the client saw it -> as the server knows it

    async def mask(self, message: Message, call: Call, source: str | None = None) -> Message:
        if self._toolbox.blocking:
            return await asyncio.to_thread(self._mask, message, call, source)
        return self._mask(message, call, source)

    def _mask(self, message: Message, call: Call, source: str | None = None) -> Message:
        """Uses up `message`. With `source`, flow takes it for untrusted content from there."""
        toolbox = self._toolbox
        contents = Contents(body := {key: message[key] for key in message if key not in _FRAME})
        if source and toolbox.flow:
            toolbox.flow.read(call.context, source, contents.values)
        # Only what a model reads as content is cut to a length.
        mask = toolbox.masker.result if source or call.ran else toolbox.masker.text
        try:
            masked = mask(call, contents.values)
        except Refusal as refusal:
            raise Fault(INTERNAL_ERROR, "The answer is too large, and was withheld.") from refusal
        self.put_back(contents, masked)
        if masked is not contents.values and "cacheScope" in member(body, "result"):
            body["result"]["cacheScope"] = "private"  # placeholders belong to one session
        return {key: message[key] for key in _FRAME if key in message} | body

    def put_back(self, contents: Contents, masked: list[Any]) -> None:
        if masked is not contents.values:
            self._remember_uris(contents.values, masked)
            contents.put_back(masked)

    def with_real_uri(self, message: Message) -> Message:
        """A resource whose URI was masked can still be read. Only whole URIs are restored."""
        uri = str(member(message, "params").get("uri"))
        return with_params(message, uri=self._uris[uri]) if uri in self._uris else message

    def _remember_uris(self, values: list[Any], masked: list[Any]) -> None:
        for old, new in zip(values, masked, strict=False):
            real, shown = member(old).get("uri"), member(new).get("uri")
            if type(shown) is str and shown != real:
                self._uris[shown] = str(real)
                if len(self._uris) > _MOST_URIS:
                    del self._uris[next(iter(self._uris))]
