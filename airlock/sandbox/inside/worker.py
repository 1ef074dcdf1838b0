"""Runs one call. Pickles come in from the host; only lines of JSON go back.

The first line is empty, or else says why the worker cannot start. Each later one is
`[event, value]`. A stream waits after each `yield` for the value to be sent into it.
"""

import gc
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from . import stand_ins
from .wire import NotData, dumps


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module == "airlock.sandbox.inside.stand_ins":
            return getattr(stand_ins, name)
        return super().find_class(module, name)


def _load(source: BinaryIO) -> Any:
    """An object, then the attributes of the hollow objects in it (see `shipping.py`)."""
    unpickler = _Unpickler(source)
    loaded = unpickler.load()
    while attributes := unpickler.load():
        for owner, name, value in attributes:
            if owner is None:
                sys.modules[name] = value
            else:
                (type if isinstance(owner, type) else object).__setattr__(owner, name, value)
    return loaded


def _run(job: tuple[Any, ...], exchange: Callable[[Any], Any]) -> Any:
    kind, function, args, kwargs = job
    if kind == "SYNC":
        return function(*args, **kwargs)
    if kind == "STREAM":
        stream, sent = function(*args, **kwargs), None
        while True:
            try:
                item = stream.send(sent)
            except StopIteration as end:
                return end.value
            sent = exchange(item)

    import asyncio

    async def drain() -> None:
        stream, sent = function(*args, **kwargs), None
        with suppress(StopAsyncIteration):
            while True:
                sent = exchange(await stream.asend(sent))

    # Not asyncio.run: closing the loop is wasted on a process that is about to be killed.
    work = function(*args, **kwargs) if kind == "ASYNC" else drain()
    return asyncio.new_event_loop().run_until_complete(work)


def _failure(error: BaseException) -> bytes:
    if isinstance(error, MemoryError):
        return dumps(["memory", None])
    if isinstance(error, SystemExit):
        return dumps(["exit", error.code if isinstance(error.code, int) else int(bool(error.code))])
    if isinstance(error, NotData):
        return dumps(["not data", str(error)])
    kind = type(error)
    report = [kind.__module__, kind.__name__, str(error)]
    try:
        return dumps(["raise", [*report, error.__reduce__()[1]]])
    except Exception:
        return dumps(["raise", [*report, (str(error),)]])


def serve(requests: BinaryIO, replies: int, job: BinaryIO | None = None) -> NoReturn:
    """Run the job, which is the first of the requests unless it is given."""
    pid = os.getpid()
    with open(replies, "wb") as sink:

        def reply(line: bytes) -> None:
            if os.getpid() != pid:  # a child that the tool forked has come back here
                os._exit(0)
            sink.write(line + b"\n")
            sink.flush()

        def exchange(item: Any) -> Any:
            reply(dumps(["yield", item]))
            return _load(requests)

        def tell_host(event: str, value: Any) -> None:
            if os.getpid() != pid:
                raise RuntimeError("Only the tool's first process can report to the host.")
            reply(dumps([event, value]))

        stand_ins.tell_host = tell_host
        sys.meta_path.insert(0, stand_ins.Finder)
        reply(b"")
        try:
            result = _run(_load(job or requests), exchange)
            gc.disable()  # it would go over a large result again and again
            outcome = dumps(["return", result])
        except BaseException as error:
            error.__traceback__ = None  # frees the tool's memory, which may have run out
            outcome = _failure(error)
        reply(outcome)
    os._exit(0)
