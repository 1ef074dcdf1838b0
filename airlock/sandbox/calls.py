"""Turns a tool's function into one of the same kind that runs in a sandbox."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from contextlib import asynccontextmanager, closing
from typing import Any

from airlock.core.call import running
from airlock.core.capability import Capability
from airlock.core.config import AirlockConfig
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError
from airlock.core.quantities import to_amount
from airlock.core.tool import Kind, Tool
from airlock.sandbox.port import Ended, Job, Run, Sandbox, not_started
from airlock.sandbox.results import Results
from airlock.sandbox.shipping import is_guarded, pack, pack_call
from airlock.sandbox.view import to_paths

_FILES = Capability.FILESYSTEM_READ | Capability.FILESYSTEM_WRITE
_DO_LESS = "Try again only with a smaller or simpler request."
_ADVICE = "Make it inside the function, or pass plain data."


class _Confined:
    """What is settled about a sandboxed tool at decoration."""

    def __init__(self, sandbox: Sandbox, tool: Tool, config: AirlockConfig) -> None:
        if tool.function is None:
            raise SetupError(f"{tool.name} has no Python function to run in a sandbox.")
        if is_guarded(tool.function):
            raise SetupError(
                f"{tool.name} has a guard already, whose checks cannot run inside a sandbox. "
                "Give the sandbox to the innermost guard."
            )
        self.sandbox, self.function, self.kind = sandbox, tool.function, tool.kind
        self.capabilities = tool.facts.capabilities
        self.timeout = sandbox.timeout if tool.facts.timeout is None else tool.facts.timeout
        self.most_output = config.max_output_bytes
        self.stream = tool.kind in (Kind.STREAM, Kind.ASYNC_STREAM)
        self.results = Results(tool.function, self.stream)
        self.roots = None if config.roots is None else [os.path.abspath(r) for r in config.roots]
        try:
            self.job((), {})
        except SetupError:
            raise
        except Exception as error:
            raise SetupError(
                f"{tool.name} uses something that cannot go into a sandbox: {error}. {_ADVICE}"
            ) from error

    def job(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Job:
        # Packed for each call, so that the function sees its globals as they are now.
        payload, modules, costs = pack_call(self.kind.name, self.function, args, kwargs)
        modules |= {"asyncio"} if self.kind in (Kind.ASYNC, Kind.ASYNC_STREAM) else set()
        return Job(
            payload,
            modules,
            self.capabilities,
            self._open_roots(),
            self.timeout,
            self.stream,
            costs,
        )

    def _open_roots(self) -> tuple[str, ...]:
        """The same folders that `SafePath` allows."""
        if not self.capabilities & _FILES:
            return ()
        roots = {os.getcwd()} - {"/"} if self.roots is None else self.roots
        return to_paths("roots", filter(os.path.exists, roots))


class _Call:
    """One call's conversation with its worker. Only `interrupt` does not block."""

    def __init__(self, tool: _Confined, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._tool, self._arguments = tool, (args, kwargs)
        self._run: Run | None = None
        self._buffer = bytearray()
        self._output = 0
        self._interrupted = self._answered = self._reports_cost = False
        self._charged = running.get()

    def step(self, sent: Any = None) -> tuple[bool, Any]:
        """Whether the tool has finished, and its result or its next item."""
        try:
            if self._run is None:
                self._run = self._start()
                if self._interrupted:
                    raise Ended("was stopped")
                if complaint := self._line(self._run):
                    raise not_started(f"The sandbox could not start ({complaint.decode()}).")
            else:
                self._run.send(pack(sent).payload)
            event, value = self._tool.results.read(self._line(self._run))
            while event == "cost":
                self._charge(value)
                event, value = self._tool.results.read(self._line(self._run))
            if isinstance(value, Ended):
                raise value
        except TimeoutError:
            late = f"The tool was stopped after {self._tool.timeout:g} s."
            raise Refusal("timeout", late, _DO_LESS) from None
        except Ended as end:
            raise Refusal("tool_failed", f"The sandboxed tool {end}.", _DO_LESS) from None
        self._answered = event != "yield"
        if event == "raise":
            raise value
        return self._answered, value

    def _start(self) -> Run:
        try:
            job = self._tool.job(*self._arguments)
        except Exception as error:
            problem = f"The tool did not run: it uses something that cannot go in ({error})."
            raise Refusal("tool_failed", problem, DO_NOT_RETRY, note=_ADVICE) from None
        self._reports_cost = job.reports_cost
        return self._tool.sandbox.start(job)

    def _charge(self, amount: object) -> None:
        """Text that a tool merely evaluates must not be able to make its calls free."""
        if not self._reports_cost:
            problem = "The sandboxed tool reported a cost, but its own code has no report_cost."
            raise Refusal("tool_failed", problem, DO_NOT_RETRY)
        try:
            cost = to_amount("The cost", amount)
        except SetupError:
            problem = "The sandboxed tool reported a cost that is negative, huge or not a number."
            raise Refusal("tool_failed", problem, DO_NOT_RETRY) from None
        if self._charged:
            self._charged.report(cost)

    def _line(self, run: Run) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            data, printed = run.read()
            self._buffer += data
            self._output += len(data) + printed
            if self._output > self._tool.most_output:
                flood = f"The tool was stopped: its output passed {self._tool.most_output:,} bytes."
                raise Refusal("too_large", flood, "Ask for less output.")
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        return line

    def interrupt(self) -> None:
        self._interrupted = True
        if self._run and not self._answered:
            self._run.interrupt()

    def close(self) -> None:
        self.interrupt()
        if self._run:
            self._run.close()


@asynccontextmanager
async def _off_loop(call: _Call) -> AsyncIterator[Callable[[Any], Any]]:
    """Steps a call in a thread of its own, since the loop's few would cap parallel calls."""
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    thread = ThreadPoolExecutor(1, "airlock-sandbox")
    try:
        yield lambda sent: asyncio.wrap_future(thread.submit(call.step, sent))
    finally:
        call.interrupt()
        closed = asyncio.wrap_future(thread.submit(call.close))
        thread.shutdown(wait=False)
        await asyncio.shield(closed)


def confine(sandbox: Sandbox, tool: Tool, config: AirlockConfig) -> Callable[..., Any]:
    """A function of the tool's kind that runs the tool's function in the sandbox."""
    confined = _Confined(sandbox, tool, config)

    def run(*args: Any, **kwargs: Any) -> Any:
        with closing(_Call(confined, args, kwargs)) as call:
            return call.step()[1]

    def stream(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with closing(_Call(confined, args, kwargs)) as call:
            finished, value = call.step()
            while not finished:
                finished, value = call.step((yield value))
            return value

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        async with _off_loop(_Call(confined, args, kwargs)) as step:
            return (await step(None))[1]

    async def stream_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        async with _off_loop(_Call(confined, args, kwargs)) as step:
            finished, value = await step(None)
            while not finished:
                finished, value = await step((yield value))

    kinds: dict[Kind, Callable[..., Any]] = {
        Kind.SYNC: run,
        Kind.ASYNC: run_async,
        Kind.STREAM: stream,
        Kind.ASYNC_STREAM: stream_async,
    }
    return kinds[tool.kind]


def try_out(sandbox: Sandbox) -> None:
    """Run a trivial call, raising what it does."""
    parameters: Any = None
    tool = Tool("probe", "", parameters, function=os.getpid, kind=Kind.SYNC)
    confine(sandbox, tool, AirlockConfig())()
