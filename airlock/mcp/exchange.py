"""A client's request, from its arrival to its answer."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Protocol

from airlock.core.context import AirlockContext
from airlock.mcp.jsonrpc import Message, member
from airlock.mcp.protocol import REVISION, meta_of


class Channel(Protocol):
    """The way back to the client."""

    def send(self, message: Message) -> None:
        """A notification or request that comes before the answer."""

    def answer(self, response: Message | list[Message] | None) -> None:
        """Called once for each message of the client's; None if it gets no response."""


class Exchange:
    task: asyncio.Task[None]
    headers: Mapping[str, str] | None = None  # of its HTTP request, if they must mirror it
    tool: Message | None = None  # the definition of the tool that it calls
    timed = False  # its tool has a time-out of its own

    def __init__(self, message: Message, context: AirlockContext, channel: Channel) -> None:
        self.message = message
        self.params = member(message, "params")
        self.stateless = REVISION in meta_of(message)
        self.context = context
        self.channel: Channel | None = channel  # None once it has been answered

    def answer(self, response: Message | None) -> None:
        """Only the first answer counts, and a notification gets none."""
        if channel := self.channel:
            self.channel = None
            id = self.message.get("id")
            channel.answer(response | {"id": id} if response and id is not None else None)


class Batch:
    """The channel of a batch, whose responses go back together."""

    def __init__(self, size: int, channel: Channel) -> None:
        self._unanswered = size
        self._responses: list[Message] = []
        self._channel = channel

    def send(self, message: Message) -> None:
        self._channel.send(message)

    def answer(self, response: Message | list[Message] | None) -> None:
        if isinstance(response, dict):
            self._responses.append(response)
        self._unanswered -= 1
        if not self._unanswered:
            self._channel.answer(self._responses or None)
