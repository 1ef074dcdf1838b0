"""Newline-delimited JSON-RPC on our own standard streams, and on those of a child process.

Both hand `receive` what `jsonrpc.reader` does. Neither knows of MCP.
"""

from __future__ import annotations

import asyncio
import os
import shutil
import signal
import stat
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, cast

from airlock.core.config import MIB
from airlock.core.errors import SetupError
from airlock.core.threads import in_thread
from airlock.mcp import jsonrpc
from airlock.mcp.jsonrpc import Message

_POSIX = os.name == "posix"
_CHUNK = 64 * 1024
_MOST_UNSENT = 2 * jsonrpc.LARGEST_MESSAGE
_GRACE = 0.8  # seconds for each step of stopping a child; clients allow about two in all
# Its input ends when we do, even by `kill -9`. It then ends the child's process group.
_WATCHDOG = 'read _; kill -TERM "-$1" && sleep 1 && kill -KILL "-$1"'


class Stdio(asyncio.Protocol):
    """Our standard input and output. Once it is open, stray prints go to standard error."""

    def __init__(self, receive: Callable[[Any], object]) -> None:
        self._lines = jsonrpc.reader(receive)
        self._loop = asyncio.get_running_loop()
        self._pipe: asyncio.WriteTransport | None = None
        self.input_ended = asyncio.Event()
        self.output_ended = asyncio.Event()
        self.congested = False  # the other side has stopped reading, so we have too

    async def open(self) -> None:
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)
        if _is_pipe(self._output.fileno()):
            self._pipe, _ = await self._loop.connect_write_pipe(lambda: self, self._output)
            self._pipe.set_write_buffer_limits(16 * MIB)
        if _is_pipe(0):
            self._loop.add_reader(0, self._read)
        else:
            in_thread(self._read_blocking)

    def send(self, message: Message | list[Message]) -> None:
        if self._pipe is None:
            self._output.write(jsonrpc.encode(message))
            self._output.flush()
        elif not self._pipe.is_closing():
            self._pipe.write(jsonrpc.encode(message))

    async def close(self) -> None:
        """Wait until all that was sent has been read."""
        if self._pipe:
            self._pipe.close()
            await self.output_ended.wait()

    def connection_lost(self, exc: Exception | None) -> None:
        self.output_ended.set()

    def pause_writing(self) -> None:
        self.congested = self._loop.remove_reader(0)

    def resume_writing(self) -> None:
        if self.congested:
            self.congested = False
            self._loop.add_reader(0, self._read)

    def _read(self) -> None:
        try:
            data = os.read(0, _CHUNK)
        except ConnectionError:
            data = b""
        if not data:
            self._loop.remove_reader(0)
        self._take(data)

    def _read_blocking(self) -> None:
        while data := os.read(0, _CHUNK):
            self._loop.call_soon_threadsafe(self._take, data)
        self._loop.call_soon_threadsafe(self._take, b"")

    def _take(self, data: bytes) -> None:
        if data:
            self._lines.feed(data)
        else:
            self._lines.flush()
            self.input_ended.set()


def _is_pipe(descriptor: int) -> bool:
    """Whether an event loop can watch it, which it cannot a file, or anything on Windows."""
    mode = os.fstat(descriptor).st_mode
    return _POSIX and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def locate(program: str, env: Mapping[str, str], cwd: str | None = None) -> str:
    given = os.path.join(cwd, program) if cwd and os.path.dirname(program) else program
    if found := shutil.which(given, path=env.get("PATH")):
        return os.path.abspath(found)
    raise SetupError(f"The program {program!r} was not found. Give its full path.")


class Child(asyncio.SubprocessProtocol):
    """A program that never outlives this one, and nor does the rest of its process group."""

    def __init__(self, receive: Callable[[Any], None], lost: Callable[[str], None]) -> None:
        self._lines = jsonrpc.reader(receive)
        self._lost: Callable[[str], None] | None = lost
        self._loop = asyncio.get_running_loop()
        self._exited = asyncio.Event()
        self._process: asyncio.SubprocessTransport | None = None
        self._watchdog: subprocess.Popen[bytes] | None = None

    async def start(
        self, command: Sequence[str], env: Mapping[str, str], cwd: str | None = None
    ) -> None:
        program = locate(command[0], env, cwd)
        self._process, _ = await self._loop.subprocess_exec(
            lambda: self,
            *(program, *command[1:]),
            stderr=None,
            env=env,
            cwd=cwd,
            start_new_session=_POSIX,
        )
        self._input = cast("asyncio.WriteTransport", self._process.get_pipe_transport(0))
        if _POSIX:
            self._watchdog = subprocess.Popen(
                ["/bin/sh", "-c", _WATCHDOG, "airlock-watchdog", str(self._process.get_pid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
                start_new_session=True,
            )

    def send(self, message: Message, tool: Message | None = None) -> None:
        """`tool` matters only over HTTP, where it says which arguments go into headers."""
        if self._input.get_write_buffer_size() > _MOST_UNSENT:
            self._lose("stopped reading its input")
        elif not self._input.is_closing():
            self._input.write(jsonrpc.encode(message))

    async def close(self) -> None:
        """End its input; if it stays, ask it to stop; then kill whatever is left."""
        self._lost = None
        process, self._process = self._process, None
        if process is None:
            return
        try:
            self._input.close()
            if not await self._exits():
                _stop(process, "SIGTERM")
                await self._exits()
        finally:
            _stop(process, "SIGKILL")
            if self._watchdog:
                with self._watchdog:
                    self._watchdog.kill()
        await self._exits()
        process.close()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        self._lines.feed(cast("bytes", data))

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._lose_soon()

    def process_exited(self) -> None:
        self._exited.set()
        self._lose_soon()

    def _lose_soon(self) -> None:
        # Its last words and its exit status arrive apart, in either order.
        self._loop.call_later(0.1, self._lose)

    def _lose(self, why: str = "closed its input or output") -> None:
        lost, self._lost = self._lost, None
        if lost and self._process:
            self._lines.flush()
            status = self._process.get_returncode()
            lost(why if status is None else f"exited with status {status}")

    async def _exits(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), _GRACE)
        return self._exited.is_set()


def _stop(process: asyncio.SubprocessTransport, signal_name: str) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.get_pid(), getattr(signal, signal_name))


def on_signals(handler: Callable[[], object], *names: str) -> None:
    """Run `handler` on the event loop at each of these signals that the platform has."""
    loop = asyncio.get_running_loop()
    for name in names if _POSIX else ():
        loop.add_signal_handler(getattr(signal, name), handler)
