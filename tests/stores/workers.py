"""Guards and real processes for the store and audit tests."""

import multiprocessing
import resource
import signal
from contextlib import contextmanager

from airlock import Airlock, SecurityPolicy

_FORK = multiprocessing.get_context("fork")


def guarded(rate=None, asynchronous=False, **settings):
    """Makes one call each time it is called, and gives its response."""
    policy = SecurityPolicy(rate_limits={"*": rate}) if rate else None
    guard = Airlock(policy=policy, **settings)

    @guard
    def send(text: str):
        return "sent"

    call = guard.acall if asynchronous else guard.call
    return lambda: call("send", {"text": "hello"})


def fork(work):
    process = _FORK.Process(target=work, daemon=True)
    process.start()
    return process


def finished(process):
    process.join(60)
    return process.exitcode


def in_processes(count, work):
    """What `work` returns in each of `count` processes that start together."""
    start, results = _FORK.Barrier(count), _FORK.SimpleQueue()

    def run():
        start.wait()
        results.put(work())

    processes = [fork(run) for _ in range(count)]
    assert [finished(process) for process in processes] == [0] * count
    return [results.get() for _ in processes]


@contextmanager
def no_room_past(size):
    """No file can grow past `size`, as on a full disk. For a process of its own."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
