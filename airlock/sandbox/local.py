"""The local sandbox, on Linux's own isolation. It needs no program, account or privilege."""

from __future__ import annotations

import os
import pickle
import re
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from airlock.core.capability import Capability
from airlock.core.config import MIB
from airlock.core.errors import Refusal
from airlock.core.quantities import to_count, to_seconds
from airlock.sandbox import view
from airlock.sandbox.port import NETWORK, Job, Run, to_environment

_USE_E2B = 'Or use E2B: pip install "airlock-firewall[e2b]" and set E2B_API_KEY.'
_ALLOW_NAMESPACES = (
    "It needs user namespaces. On Ubuntu 24.04 and later, install an AppArmor profile that allows "
    "this Python `userns`, or run `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. In "
    "Docker, pass `--security-opt` with each of seccomp=unconfined, apparmor=unconfined and "
    "systempaths=unconfined."
)
_AIRLOCK_INSIDE = "/.airlock"  # an editable install lies among files that must stay hidden


class LocalSandbox:
    """Runs each call in a fresh process with namespaces of its own.

    `read` and `write` list the files and folders that it sees, and `env` its variables.
    `processes` counts threads too.
    """

    def __init__(
        self,
        *,
        timeout: float | str = 30,
        memory_mb: int = 1024,
        processes: int = 64,
        scratch_mb: int = 256,
        read: view.Folders = (),
        write: view.Folders = (),
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.timeout = to_seconds("timeout", timeout)
        self._limits = (
            to_count("memory_mb", memory_mb, least=64) * MIB,
            to_count("processes", processes, least=1),
            to_count("scratch_mb", scratch_mb, least=1) * MIB,
        )
        self._read = view.to_paths("read", read)
        self._write = view.to_paths("write", write)
        self._env = to_environment(env)

    def unavailable(self) -> str | None:
        return _probe()

    def start(self, job: Job) -> Run:
        from airlock.sandbox import hiding, pool

        read, write = self._read, self._write
        if Capability.FILESYSTEM_WRITE in job.capabilities:
            write += job.roots
        else:
            read += job.roots
        network = bool(job.capabilities & NETWORK)
        spawn = Capability.PROCESS_SPAWN in job.capabilities
        if hides := bool(job.roots):
            listed = {os.path.realpath(path) for path in self._read + self._write}
            hidden = [[p for p in paths if p not in listed] for paths in hiding.search(job.roots)]
            job = replace(job, payload=pickle.dumps(hidden) + job.payload)

        def settings() -> dict[str, Any]:
            python = [*view.import_path(), *view.installation(sys.base_prefix)]
            python += view.installation(sys.prefix)
            python += [sys.executable, os.path.dirname(sys.executable)] if spawn else []
            plan = self.plan(python, read, write, network=network, spawn=spawn)
            package = os.path.dirname(os.path.dirname(__file__))
            plan[0].append((f"{_AIRLOCK_INSIDE}/airlock", package, False))
            env = base_environment(os.path.dirname(sys.executable)) | self._env
            path = [*view.import_path(), _AIRLOCK_INSIDE]
            return {"plan": plan, "env": env, "path": path, "prefix": sys.prefix, "hides": hides}

        # A folder that has been replaced needs mounting again.
        folders = tuple(os.path.exists(p) and os.stat(p).st_ino for p in read + write)
        opened = read, write, folders, folders and view.starting_directory(read + write)
        key = opened, hides, network, spawn, self._limits, *self._env.items()
        return pool.start(key, settings, job)

    def plan(
        self,
        software: Iterable[str],
        read: tuple[str, ...],
        write: tuple[str, ...],
        *,
        network: bool,
        spawn: bool,
        cwd: str | None = None,
    ) -> tuple[Any, ...]:
        """The fields of an `inside.jail.Plan`."""
        software = [*software, *view.LIBRARIES]
        software += view.NAMES_AND_CERTIFICATES if network else ()
        software += view.PROGRAMS if spawn else ()
        mounts, links = view.lay_out([*software, *read], write)
        directory = view.starting_directory(read + write, cwd)
        return mounts, links, directory, network, spawn, *self._limits


def base_environment(programs: str) -> dict[str, str]:
    return {
        "PATH": ":".join([programs, *view.PROGRAM_PATH]),
        "HOME": "/tmp",
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "OMP_NUM_THREADS": "1",  # numerical libraries would start a thread for every core
        "PYDANTIC_DISABLE_PLUGINS": "__all__",  # they report to services, and are slow to find
    }


def supervisor_command(entry: str) -> list[str]:
    """Starts a function of `inside/supervisor.py` in a bare interpreter."""
    code = (
        f"import sys; sys.path.append({os.path.dirname(__file__)!r}); "
        f"from inside.supervisor import {entry}; {entry}()"
    )
    return [sys.executable, "-I", "-S", "-X", "utf8", "-c", code]


@cache
def _probe() -> str | None:
    system = os.uname() if sys.platform == "linux" else None
    if (
        system is None
        or system.machine not in ("x86_64", "aarch64")
        or [int(part) for part in re.findall(r"\d+", system.release)[:2]] < [5, 14]
    ):
        return f"The local sandbox needs Linux 5.14 or later, on x86-64 or ARM64. {_USE_E2B}"
    from airlock.sandbox.calls import try_out

    try:
        try_out(LocalSandbox())
    except Refusal as refusal:
        return f"{refusal.note or refusal.error} {_ALLOW_NAMESPACES} {_USE_E2B}"
    return None
