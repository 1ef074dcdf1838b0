import os
import time
from contextlib import suppress
from pathlib import Path

from airlock import Airlock, AirlockConfig


def evaluator(sandbox, config=None, **facts):
    """A guarded tool that runs statements, and returns what they leave in `result`."""

    @Airlock(config or AirlockConfig(sanitize_output=False), sandbox=sandbox).tool(**facts)
    def run(code: str):
        scope = {}
        exec("import os, socket, subprocess, sys, time\n" + code, scope)
        return scope.get("result")

    return run


def new_mark():
    """A process name that nothing else has, and the statement by which a process takes it."""
    name = os.urandom(6).hex()
    return name, f"import ctypes; ctypes.CDLL(None).prctl(15, b'{name}')\n"


def marked(name):
    found = []
    for file in Path("/proc").glob("[0-9]*/comm"):
        with suppress(OSError):
            found += [int(file.parent.name)] if file.read_text().strip() == name else []
    return found


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
