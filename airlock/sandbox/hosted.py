"""The hosted sandbox: a fresh E2B virtual machine for each call."""

from __future__ import annotations

import inspect
import io
import math
import os
import queue
import shlex
import sys
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError, missing_extra
from airlock.core.quantities import to_names, to_seconds
from airlock.core.spelling import did_you_mean
from airlock.sandbox.inside import describe_exit
from airlock.sandbox.port import NETWORK, Ended, Job, Run, not_started, to_environment

_TO_START = 60  # seconds that the service keeps a machine beyond the call, should the host die
_TO_INSTALL = 300
_MAIN = """
import io, os, sys
replies = os.dup(1)
os.dup2(2, 1)
if sys.version_info[:2] != {version}:
    complaint = "it has Python %d.%d; name a template with the host's {version[0]}.{version[1]}"
    os.write(replies, (complaint % sys.version_info[:2] + "\\n").encode())
    sys.exit()
requests = open(os.dup(0), "rb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
from inside.worker import serve
serve(requests, replies, io.BytesIO(__loader__.get_data("job")))
"""


class E2BSandbox:
    """Runs each call on E2B. `connection` is passed to its SDK: `api_key`, `domain` and so on."""

    def __init__(
        self,
        *,
        timeout: float | str = 30,
        template: str | None = None,
        packages: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        **connection: Any,
    ) -> None:
        self.timeout = to_seconds("timeout", timeout)
        self._template = template
        self._packages = to_names("packages", packages)
        self._env = to_environment(env)
        if connection and find_spec("e2b"):
            _check_keywords(connection)
        # With E2B_DEBUG set, the SDK would run the code on this machine.
        self._connection: dict[str, Any] = connection | {"debug": False}

    def unavailable(self) -> str | None:
        if find_spec("e2b") is None:
            return str(missing_extra("e2b", "The E2B sandbox"))
        if not (self._connection.get("api_key") or os.environ.get("E2B_API_KEY")):
            return 'The E2B sandbox needs a key: set E2B_API_KEY, or use sandbox="local".'
        return None

    def start(self, job: Job) -> Run:
        if reason := self.unavailable():
            raise not_started(reason)
        import e2b

        online = bool(job.capabilities & NETWORK)
        machine = None
        try:
            machine = e2b.Sandbox.create(
                self._template,
                timeout=math.ceil(job.timeout) + _TO_START + _TO_INSTALL * bool(self._packages),
                allow_internet_access=online or bool(self._packages),
                **self._connection,
            )
            if self._packages:  # before any of the tool's code or data is there
                install = shlex.join(["python3", "-m", "pip", "install", "--", *self._packages])
                machine.commands.run(install, timeout=_TO_INSTALL)
                if not online:
                    machine.update_network({"allow_internet_access": False})
            program = f"/tmp/airlock-{os.urandom(8).hex()}.zip"
            machine.files.write(program, _bundle(job))
        except BaseException as error:
            _kill(machine)
            if not isinstance(error, Exception):
                raise
            raise _explain(error) from None
        return _Machine(machine, f"exec python3 {program}", self._env, job)


def _check_keywords(given: Iterable[str]) -> None:
    import e2b

    known = {*e2b.ApiParams.__annotations__, *inspect.signature(e2b.Sandbox.create).parameters}
    known |= {"packages", "env"}
    known -= {"allow_internet_access", "debug", "opts"}  # capabilities decide on the network
    for name in sorted(set(given) - known):
        raise SetupError(f"E2BSandbox takes no {name!r}.{did_you_mean(name, known)}")


def _bundle(job: Job) -> bytes:
    """A program that holds the worker and its job, so that a template needs only Python."""
    import zipfile

    import cloudpickle

    inside = Path(__file__).with_name("inside")
    sources = [inside / name for name in ("__init__.py", "worker.py", "wire.py", "stand_ins.py")]
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as bundle:
        for source in (*sources, *Path(cloudpickle.__file__).parent.glob("*.py")):
            bundle.writestr(f"{source.parent.name}/{source.name}", source.read_bytes())
        bundle.writestr("__main__.py", _MAIN.format(version=sys.version_info[:2]))
        bundle.writestr("job", job.payload)
    return file.getvalue()


def _explain(error: Exception) -> Refusal:
    from e2b import CommandExitException, exceptions

    if isinstance(error, exceptions.AuthenticationException):
        return not_started("E2B did not accept the key. Check E2B_API_KEY.")
    if isinstance(error, CommandExitException):
        return not_started(f"E2B could not install the packages: {error.stderr[-300:].strip()}")
    if isinstance(error, exceptions.RateLimitException | exceptions.ServiceBusyException):
        return not_started("E2B is busy.", "Try again in a minute.")
    lasting = 400 <= (getattr(error, "status_code", None) or 0) < 500
    reason = f"E2B could not start a sandbox ({type(error).__name__}: {error})."
    return not_started(reason, DO_NOT_RETRY if lasting else "Try again in a minute.")


def _kill(machine: Any) -> None:
    if machine is not None:
        with suppress(Exception):  # the service ends it at the time limit that it was given
            machine.kill()


class _Machine:
    """A `Run`. The SDK's reads cannot be interrupted, so a thread does them."""

    def __init__(self, machine: Any, command: str, env: dict[str, str], job: Job) -> None:
        self._machine = machine
        self._deadline = time.monotonic() + job.timeout
        self._events: queue.SimpleQueue[tuple[bytes, int] | Ended] = queue.SimpleQueue()
        self._wanted = threading.Semaphore()  # so that a flood is not held in memory
        self._closed = False
        options = {"envs": env, "stdin": job.stream or None, "timeout": job.timeout + 1}
        self._listener = threading.Thread(target=self._listen, args=(command, options), daemon=True)

    def _listen(self, command: str, options: dict[str, Any]) -> None:
        from e2b import CommandExitException

        ending = describe_exit(0)
        try:
            self._process = self._machine.commands.run(command, background=True, **options)
            for replies, printed, _ in self._process:
                self._wanted.acquire()
                if self._closed:
                    self._process.disconnect()
                    return
                self._events.put(((replies or "").encode(), len((printed or "").encode())))
            self._process.wait()
        except CommandExitException as error:
            ending = describe_exit(error.exit_code)
        except Exception as error:
            ending = f"was lost, and may have run ({type(error).__name__} from E2B)"
        self._events.put(Ended(ending))

    def send(self, data: bytes) -> None:
        try:
            self._process.send_stdin(data)
        except Exception as error:
            self._events.put(Ended(f"was lost ({type(error).__name__} from E2B)"))

    def read(self) -> tuple[bytes, int]:
        if self._listener.ident is None:  # only now, so that a cancelled call never runs
            self._listener.start()
        with suppress(queue.Empty):
            if (left := self._deadline - time.monotonic()) > 0:
                event = self._events.get(timeout=left)
                self._wanted.release()
                if isinstance(event, Ended):
                    raise event
                return event
        raise TimeoutError

    def interrupt(self) -> None:
        self._events.put(Ended("was stopped"))

    def close(self) -> None:
        self._closed = True
        self._wanted.release()
        _kill(self._machine)
