"""Taking a model's call through the pipeline, with a framework's handler as the tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from airlock import replies
from airlock.core.call import Call
from airlock.core.context import AirlockContext
from airlock.core.plain import to_json
from airlock.core.response import AirlockResponse
from airlock.doors import awaiting, blocking, raw
from airlock.doors.relay import Relay
from airlock.integrations.entries import Entry
from airlock.pipeline import Pipeline


class Parcel(NamedTuple):
    """A framework's reply, opened. Only `data` is labelled and masked."""

    data: Any
    close: Callable[[Any], Any] = lambda data: data  # the reply again, around other data
    failed: bool = False  # the tool failed, and the framework made a reply of that
    record: Any = None  # what `once` must keep, where `data` is not enough


class ToolFailure(Exception):
    """Stands for a failed reply where the pipeline expects an exception."""


class Exchange(Relay):
    """A model's call. Subclasses translate for their framework."""

    route: Entry
    parcel: Parcel | None = None
    _masked_failure: Any = None

    def __init__(self, route: Entry, context: AirlockContext, sent: Any) -> None:
        Call.__init__(self, route.tool, context, sent)
        self.route, self.decorator = route, route.decorator

    def open(self, reply: Any) -> Parcel:
        return Parcel(reply)

    def restore(self, record: Any) -> Any:
        """A reply, from what `once` has kept of it."""
        return record

    def run(self, handler: Callable[[dict[str, Any]], Any]) -> AirlockResponse:
        """The outcome, with the framework's reply as its result. The tool's error is raised."""
        self.execute = lambda call: self._receive(handler(self._arguments()))
        with self.context:
            if pipeline := blocking.admit(self.route, self):
                self._prepare(pipeline)
                blocking.finish(pipeline, self)
        return self._outcome()

    async def arun(self, handler: Callable[[dict[str, Any]], Awaitable[Any]]) -> AirlockResponse:
        async def execute(call: Call) -> Any:
            return self._receive(await handler(self._arguments()))

        self.execute = execute
        with self.context:
            if pipeline := await awaiting.admit(self.route, self):
                self._prepare(pipeline)
                if self.replayed:
                    await awaiting.settle(pipeline, self)
                else:
                    await awaiting.finish(pipeline, self, pipeline.run)
        return self._outcome()

    @property
    def note(self) -> str:
        """What to tell the model beside the result."""
        return replies.response(self).fix_hints[-1] if self.stripped else ""

    @property
    def is_unchanged(self) -> bool:
        """Whether the handler's reply leaves as it came."""
        return self.parcel is None or self.result is self.parcel.data

    def hide(self, value: Any) -> Any:
        """Mask what a framework's exception carries beside its text."""
        return self.route.select(self).masker.text(self, value)

    def _arguments(self) -> dict[str, Any]:
        self.parcel = None  # of an earlier attempt
        return dict(self.args)

    def _prepare(self, pipeline: Pipeline) -> None:
        self._masker = pipeline.masker
        if self.replayed:
            self.parcel = self.open(self.restore(self.result))
            self.result = self.parcel.data

    def _receive(self, reply: Any) -> Any:
        if self.screened and self.inner:
            return reply  # the decorator has labelled and masked it
        parcel = self.parcel = self.open(reply)
        if parcel.failed or parcel.record is not None:
            self.holds += (self,)
        if parcel.failed:
            raise ToolFailure(to_json(parcel.data))
        return parcel.data if parcel.record is None else parcel.record

    # As the last of the call's holds: after `once` has its record, and where a fault is caught.
    def settle(self, call: Call) -> None:
        if (parcel := self.parcel) and parcel.failed:
            self._masked_failure = self._masker.result(self, parcel.data)
        elif parcel:
            self.result = parcel.data

    def release(self) -> None:
        pass

    def _outcome(self) -> AirlockResponse:
        parcel = self.parcel
        if self.refusal is not None:
            return raw.respond(self)
        if parcel and parcel.failed:
            return AirlockResponse(status="success", result=parcel.close(self._masked_failure))
        if self.error is not None:
            raise self.error
        reply = parcel.close(self.result) if parcel else self.result
        return AirlockResponse(status="success", result=reply)


def noted(value: Any, note: str) -> Any:
    """A tool's result with an exchange's `note`."""
    if not note:
        return value
    if isinstance(value, str):
        return f"{value}\n\n{note}"
    return AirlockResponse(status="success", result=value, fix_hints=[note])
