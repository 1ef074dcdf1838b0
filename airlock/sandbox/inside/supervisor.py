"""The jail's process 1: forks a worker for each call, watches it, and clears up after it.

It never sees a call's code or data, so no worker inherits anything from an earlier one.
"""

import gc
import json
import os
import pickle
import select
import signal
import site
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NoReturn

from . import OUT_OF_MEMORY, describe_exit, worker
from .jail import Cells, Plan, become_countable, close_range, enter_jail, open_process, wait_for

_WATCH_EVERY = 0.05
_MESSAGE_SIZE = 1 << 17


@dataclass(eq=False)
class _Cell:
    keeper: int
    worker: int
    namespace: str
    exited: int  # readable once the worker has
    lifeline: int | None  # the host writes the time limit here, and hangs up to end the call
    deadline: float | None = None  # None while the worker waits for a job
    verdict: str = ""


class _Supervisor:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._maker = Cells(plan)
        self._cells: list[_Cell] = []
        self._poll = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self.last_status = 0

    def on(self, fd: int, handler: Callable[[], object]) -> None:
        self._handlers[fd] = handler
        self._poll.register(fd, select.POLLIN)

    def off(self, fd: int | None) -> None:
        if fd in self._handlers:
            del self._handlers[fd]
            self._poll.unregister(fd)

    def run(self) -> None:
        watched = time.monotonic()
        while self._handlers:
            running = [cell for cell in self._cells if cell.deadline]
            # One event at a time: a handler may close descriptors that others were waiting on.
            for fd, _ in self._poll.poll(_WATCH_EVERY * 1000 if running else None)[-1:]:
                self._handlers[fd]()
            if time.monotonic() - watched >= _WATCH_EVERY:
                self._watch([cell for cell in self._cells if cell.deadline])
                watched = time.monotonic()

    def start(self, work: Callable[[Cells], object], lifeline: int | None) -> None:
        """Fork a worker, whose `work` starts by entering its cell."""
        keeper, pid = self._maker.fork()
        if not pid:
            try:
                work(self._maker)
            finally:
                os._exit(1)
        cell = _Cell(
            keeper, pid, os.readlink(f"/proc/{keeper}/ns/pid"), open_process(pid), lifeline
        )
        self._cells.append(cell)
        self.on(cell.exited, partial(self._clear, cell))
        if lifeline is None:
            cell.deadline = float("inf")
        else:
            self.on(lifeline, partial(self._listen, cell, lifeline))

    def _listen(self, cell: _Cell, lifeline: int) -> None:
        if seconds := os.read(lifeline, 64):
            cell.deadline = time.monotonic() + float(seconds)
        else:
            self._kill(cell, "was stopped")

    def _kill(self, cell: _Cell, verdict: str) -> None:
        cell.verdict = cell.verdict or verdict
        self.off(cell.lifeline)
        os.kill(cell.keeper, signal.SIGKILL)

    def _clear(self, cell: _Cell) -> None:
        self.last_status = wait_for(cell.worker)
        self._maker.clear(cell.keeper)
        self._cells.remove(cell)
        self.off(cell.exited)
        os.close(cell.exited)
        if cell.lifeline is None:
            if cell.verdict:
                print(f"The sandboxed program {cell.verdict}.", file=sys.stderr)
        else:
            self.off(cell.lifeline)
            with suppress(OSError):
                os.write(cell.lifeline, (cell.verdict or describe_exit(self.last_status)).encode())
            os.close(cell.lifeline)

    def _watch(self, running: list[_Cell]) -> None:
        """Enforce the limits that the kernel does not keep for a whole cell."""
        memory, threads = _use_by_namespace() if running else (Counter(), Counter())
        for cell in running:
            if time.monotonic() > (cell.deadline or 0):
                self._kill(cell, "ran out of time")
            elif memory[cell.namespace] > self._plan.memory:
                self._kill(cell, OUT_OF_MEMORY)
            elif threads[cell.namespace] > self._plan.processes + 1:  # the keeper is one
                self._kill(cell, "started too many processes")


def _use_by_namespace() -> tuple[Counter[str], Counter[str]]:
    memory: Counter[str] = Counter()
    threads: Counter[str] = Counter()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError, IndexError):
            tasks = os.listdir(f"/proc/{pid}/task")
            task = f"/proc/{pid}/task/{tasks[-1]}"  # the first may have ended while others go on
            namespace = os.readlink(f"{task}/ns/pid")
            threads[namespace] += len(tasks)
            with open(f"{task}/smaps_rollup") as totals:
                memory[namespace] += 1024 * int(totals.read().split("\nPss:")[1].split()[0])
    return memory, threads


def _work(channel: int, printed: int, hides: bool, cells: Cells) -> None:
    os.dup2(printed, 1)
    os.dup2(printed, 2)
    os.dup2(channel, 3, inheritable=False)
    close_range(4)
    requests = open(3, "rb", closefd=False)  # noqa: SIM115
    try:
        # What is to be hidden is known only at the call, so such a worker cannot get ready sooner.
        cells.enter(*pickle.load(requests) if hides else ())
    except OSError as error:
        os.write(3, f"{error}\n".encode())
        return
    signal.signal(signal.SIGINT, signal.default_int_handler)
    worker.serve(requests, 3)


def _accept(supervisor: _Supervisor, control: socket.socket, hides: bool) -> None:
    """Start a worker for the host, having imported what workers have lately needed."""
    message, fds, _, _ = socket.recv_fds(control, _MESSAGE_SIZE, 3)
    if not fds:
        supervisor.off(control.fileno())
        return
    for module in message.decode().split():
        if module not in sys.modules:
            with suppress(Exception):  # the worker that needs it will say what is wrong
                __import__(module)
                if module == "pydantic.main":  # it loads most of itself for its first model
                    sys.modules[module].create_model("Warm", field=(int, ...))
    gc.freeze()  # a collection in the worker would copy every page
    channel, printed, lifeline = fds
    supervisor.start(partial(_work, channel, printed, hides), lifeline)
    os.close(channel)
    os.close(printed)


def serve_calls() -> NoReturn:
    """Serve the host, whose socket is standard input, until it hangs up."""
    control = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    settings = json.loads(control.recv(_MESSAGE_SIZE))
    plan = Plan(*settings["plan"])
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        become_countable()
        enter_jail(plan)
    except OSError as error:
        sys.exit(str(error))
    os.environ.clear()
    os.environ.update(settings["env"])
    sys.path[:] = settings["path"]
    sys.prefix = sys.exec_prefix = settings["prefix"]
    site.setquit()
    supervisor = _Supervisor(plan)
    supervisor.on(control.fileno(), partial(_accept, supervisor, control, settings["hides"]))
    control.send(b"ready")
    supervisor.run()
    os._exit(0)


def serve_command() -> NoReturn:
    """Run the command that follows the settings on the command line, and exit as it does."""
    settings, command = json.loads(sys.argv[1]), sys.argv[2:]
    plan = Plan(*settings["plan"])
    env = settings["env"] | {
        name: os.environ[name] for name in settings["keep"] if name in os.environ
    }

    def work(cells: Cells) -> None:
        try:
            close_range(3)
            cells.enter()
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)
            os.execve(command[0], command, env)
        except OSError as error:
            print(f"{command[0]} did not start in the sandbox: {error}", file=sys.stderr)

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # No `become_countable`: programs whose ids differ ignore their own library paths and settings.
    enter_jail(plan)
    supervisor = _Supervisor(plan)
    # The keeper inherits this, so that the kernel reaps the orphans of a long-lived server.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    supervisor.start(work, None)
    close_range(0, 1)  # so that the client sees it when the server closes its end
    supervisor.run()
    os._exit(supervisor.last_status)
