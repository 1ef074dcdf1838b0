"""Taking a model's call through the pipeline, with a framework's handler as the tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from operator import is_
from typing import Any

from airlock import replies
from airlock.core.call import Call
from airlock.core.context import AirlockContext
from airlock.core.plain import to_json
from airlock.core.response import AirlockResponse
from airlock.doors import awaiting, blocking, raw
from airlock.doors.relay import Relay
from airlock.integrations.entries import Entry

_UNOPENED: Any = object()


class ToolFailure(Exception):
    """Stands for a failed reply where the pipeline expects an exception."""


class Exchange(Relay):
    """A model's call. A subclass translates for its framework, in the first methods below."""

    route: Entry
    reply: Any = None  # the handler's
    _data: Any = _UNOPENED
    _failed = False

    def __init__(self, route: Entry, context: AirlockContext, sent: Any) -> None:
        Call.__init__(self, route.tool, context, sent)
        self.route, self.decorator = route, route.decorator

    def refused(self, refusal: AirlockResponse) -> Any:
        """The framework's tool error."""
        raise NotImplementedError

    def open(self, reply: Any) -> Any:
        """The data in a reply. Only that is labelled and masked."""
        return reply

    def close(self, reply: Any, masked: Any) -> Any:
        """The reply, around other data."""
        return masked

    def is_failure(self, reply: Any) -> bool:
        """Whether the tool failed, and the framework made a reply of that."""
        return False

    def noted(self, reply: Any, note: str) -> Any:
        """The reply, with a note for the model."""
        if isinstance(reply, str):
            return f"{reply}\n\n{note}"
        return AirlockResponse(status="success", result=reply, fix_hints=[note])

    def record(self, reply: Any) -> Any:
        """What `once` keeps of a reply, as plain data."""
        return reply

    def restore(self, record: Any) -> Any:
        """A reply, from its record."""
        return record

    def run(self, handler: Callable[[dict[str, Any]], Any]) -> Any:
        """The framework's reply. The tool's error is raised."""

        def execute(call: Call) -> Any:
            self._data, self._failed = _UNOPENED, False
            return self._receive(handler(self.checked()))

        self.execute = execute
        with self.context:
            if pipeline := blocking.admit(self.route, self):
                if self.replayed:
                    self._replay()
                blocking.finish(pipeline, self)
        return self._outcome()

    async def arun(self, handler: Callable[[dict[str, Any]], Awaitable[Any]]) -> Any:
        async def execute(call: Call) -> Any:
            self._data, self._failed = _UNOPENED, False
            return self._receive(await handler(self.checked()))

        self.execute = execute
        with self.context:
            if pipeline := await awaiting.admit(self.route, self):
                if self.replayed:
                    self._replay()
                    await awaiting.settle(pipeline, self)
                else:
                    await awaiting.finish(pipeline, self, pipeline.run)
        return self._outcome()

    def hide(self, value: Any) -> Any:
        """Mask what a framework's exception carries beside its text."""
        return self.route.select(self).masker.text(self, value)

    def checked(self) -> dict[str, Any]:
        """The arguments to run. They are the caller's own object if the checks changed nothing."""
        args, sent = self.args, self.sent
        if own := self.route.own_defaults:
            args = {k: v for k, v in args.items() if k in sent or k not in own or v != own[k]}
        is_same = args == sent and all(map(is_, args.values(), sent.values()))  # 5.0 is not 5
        return sent if is_same else dict(args)

    def _replay(self) -> None:
        self.reply = self.restore(self.result)
        self.result = self._data = self.open(self.reply)

    def _receive(self, reply: Any) -> Any:
        self.reply, self._data = reply, self.open(reply)
        if self.screened and self.inner:
            return self._data  # the decorator has accounted for it
        if self.is_failure(reply):
            self._failed = True
            self.holds += (self,)
            raise ToolFailure(to_json(self._data))
        if self.tool.facts.once:
            self.holds += (self,)
            return self.record(reply)
        return self._data

    # As the last of the call's holds: after `once` has its record, and where a fault is caught.
    def settle(self, call: Call) -> None:
        if self._failed:
            self.result = self.route.select(self).masker.result(self, self._data)
        elif self._data is not _UNOPENED:
            self.result = self._data

    def release(self) -> None:
        pass

    def _outcome(self) -> Any:
        del self.execute  # a cycle, which would keep the arguments and result alive
        if self.refusal is not None:
            return self.refused(raw.respond(self))
        if self.error is not None and not self._failed:
            raise self.error
        reply = self.result
        if self._data is not _UNOPENED:
            reply = self.reply if reply is self._data else self.close(self.reply, reply)
        if self.inner and self.inner.answers:
            self.answers += self.inner.answers
        if (self.stripped or self.answers) and (notes := replies.notes(self)):
            return self.noted(reply, " ".join(notes))
        return reply
