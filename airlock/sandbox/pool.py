"""The host's side of the local sandbox: warm supervisors, each with a worker in reserve."""

from __future__ import annotations

import atexit
import json
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Hashable
from contextlib import nullcontext, suppress
from typing import Any
from weakref import WeakSet

from airlock.core.capability import Capability
from airlock.sandbox.local import supervisor_command
from airlock.sandbox.port import Ended, Job, not_started

_MOST_SUPERVISORS = 8
_PATIENCE = 30  # seconds for a supervisor to start, or to clear up
_CHUNK = 1 << 18
# Imported once, in the supervisor. Other packages may start threads or seed generators, which a
# fork would lose or repeat, so each worker imports them for itself.
_SAFE_TO_SHARE = sys.stdlib_module_names | {"pydantic", "pydantic_core"}


class _Worker:
    """A `Run`. It is forked, and confines itself, before its job is known."""

    def __init__(self, control: socket.socket, modules: set[str]) -> None:
        self._channel, channel = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        printed, output = os.pipe()  # not a socket, which /dev/stdout could not open
        self._printed = open(printed, "rb", buffering=0)  # noqa: SIM115
        self._poll = select.poll()
        self._deadline = 0.0
        self._lingers = False
        _workers.add(self)
        with channel, lifeline, open(output, "wb", buffering=0):
            fds = [channel.fileno(), output, lifeline.fileno()]
            socket.send_fds(control, [" ".join(["cloudpickle", *modules]).encode()], fds)
        for source in (self._channel, self._printed, self._lifeline):
            self._poll.register(source, select.POLLIN)

    def begin(self, job: Job) -> None:
        self._deadline = time.monotonic() + job.timeout
        self._lingers = Capability.PROCESS_SPAWN in job.capabilities
        self._lifeline.send(str(job.timeout).encode())

    def send(self, data: bytes) -> None:
        with suppress(OSError):  # `read` will say what became of the worker
            self._channel.sendall(data)

    def read(self) -> tuple[bytes, int]:
        while (left := self._deadline - time.monotonic()) > 0:
            ready = dict(self._poll.poll(min(left, _PATIENCE) * 1000))
            if self._channel.fileno() in ready:
                with suppress(ConnectionError):
                    if data := self._channel.recv(_CHUNK):
                        return data, 0
                self._poll.unregister(self._channel)
            elif self._printed.fileno() in ready:
                if data := self._printed.read(_CHUNK):
                    return b"", len(data)
                self._poll.unregister(self._printed)
            elif ready and time.monotonic() < self._deadline:
                raise Ended(self._verdict())
        raise TimeoutError

    def _verdict(self) -> str:
        """Comes once every process of the call is gone."""
        self._lifeline.settimeout(_PATIENCE)
        with suppress(OSError):
            return self._lifeline.recv(200).decode() or "was killed"
        return "was killed"

    def interrupt(self) -> None:
        self._lingers = True
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if self._lingers:  # a lone worker that has answered is not worth waiting for
            self.interrupt()
            self._verdict()
        self.drop()

    def drop(self) -> None:
        for end in (self._channel, self._printed, self._lifeline):
            end.close()


class _Supervisor:
    def __init__(self, settings: dict[str, Any]) -> None:
        self._imported: set[str] = set()
        self._spare: _Worker | None = None
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._control.send(json.dumps(settings).encode())
            process = subprocess.Popen(
                supervisor_command("serve_calls"),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                cwd="/",
                env={n: v for n, v in os.environ.items() if n == "LD_LIBRARY_PATH"},
                start_new_session=True,
            )
        _processes[:] = [process, *(earlier for earlier in _processes if earlier.poll() is None)]
        self._control.settimeout(_PATIENCE)
        with process.stderr or nullcontext():
            with suppress(OSError):
                if self._control.recv(16):
                    return
            process.kill()
            self.drop()
            complaint = process.communicate()[1].decode(errors="replace").strip()
        raise OSError(complaint.rpartition("\n")[2] or "its supervisor did not answer")

    def take(self, job: Job) -> _Worker:
        new = {m for m in job.modules - self._imported if m.partition(".")[0] in _SAFE_TO_SHARE}
        self._imported |= job.modules
        if new and self._spare:
            self._spare.drop()
            self._spare = None
        worker = self._spare or _Worker(self._control, new)
        self._spare = None
        worker.begin(job)
        self._spare = _Worker(self._control, set())
        return worker

    def drop(self) -> None:
        """Hang up. The supervisor exits when its last call has ended."""
        self._control.close()
        if self._spare:
            self._spare.drop()


_lock = threading.Lock()
_supervisors: dict[Hashable, _Supervisor] = {}  # the most recently used is last
_processes: list[subprocess.Popen[bytes]] = []
_workers: WeakSet[_Worker] = WeakSet()


def _take(key: Hashable, settings: Callable[[], dict[str, Any]], job: Job) -> _Worker:
    if supervisor := _supervisors.pop(key, None):
        with suppress(ConnectionError):  # someone has killed it
            worker = supervisor.take(job)
            _supervisors[key] = supervisor
            return worker
        supervisor.drop()
    if len(_supervisors) >= _MOST_SUPERVISORS:
        _supervisors.pop(next(iter(_supervisors))).drop()
    _supervisors[key] = supervisor = _Supervisor(settings())
    return supervisor.take(job)


def start(key: Hashable, settings: Callable[[], dict[str, Any]], job: Job) -> _Worker:
    """Run a job under the supervisor that has these settings, for which `key` stands."""
    try:
        with _lock:
            worker = _take(key, settings, job)
        worker.send(job.payload)
    except OSError as error:
        raise not_started(f"The local sandbox could not start ({error}).") from None
    return worker


@atexit.register
def _drop_all() -> None:
    """Also in a forked child, which must neither share its parent's workers nor keep them alive."""
    global _lock
    _lock = threading.Lock()
    while _supervisors:
        _supervisors.popitem()[1].drop()
    for worker in _workers:
        worker.drop()
    while _processes:
        with suppress(subprocess.TimeoutExpired):
            _processes.pop().wait(1)


os.register_at_fork(after_in_child=_drop_all)
