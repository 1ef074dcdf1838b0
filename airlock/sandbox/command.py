"""Confining a whole program, such as an MCP server, in the local sandbox."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from airlock.core.errors import SandboxUnavailable, SetupError
from airlock.sandbox import view
from airlock.sandbox.local import LocalSandbox, base_environment, supervisor_command

_SCRIPTS = (".py", ".js", ".mjs", ".cjs", ".ts")


def confine_command(
    command: Sequence[str],
    *,
    env: Mapping[str, str],
    read: Sequence[str] = (),
    write: Sequence[str] = (),
    network: bool = False,
    cwd: str | None = None,
) -> list[str]:
    """The argv that runs `command` confined. Start it with `env`: only the names are in it."""
    sandbox = LocalSandbox(memory_mb=4096, processes=256, scratch_mb=1024)
    if reason := sandbox.unavailable():
        raise SandboxUnavailable(reason)
    search = env.get("PATH", os.environ.get("PATH", os.defpath))
    program, software = _locate(command[0] if command else "", search)
    arguments = list(command[1:])
    for index, argument in enumerate(arguments):
        path = os.path.abspath(os.path.join(cwd or "", argument))
        if argument.endswith(_SCRIPTS) and os.path.isfile(path):
            arguments[index] = path
            software += _script(path)
            break
    opened = view.to_paths("read", read), view.to_paths("write", write)
    plan = sandbox.plan(software, *opened, network=network, spawn=True, cwd=cwd)
    base = base_environment(os.path.dirname(program))
    settings = json.dumps({"plan": plan, "env": base, "keep": [*env, "PATH"]})
    return [*supervisor_command("serve_command"), settings, program, *arguments]


def _locate(name: str, search: str) -> tuple[str, list[str]]:
    """The path of a program, and the files that it needs."""
    if not (found := shutil.which(name, path=search)):
        raise SetupError(f"The program {name!r} was not found.")
    program = os.path.abspath(found)
    needs = []
    if re.fullmatch(r"python[\d.]*t?", os.path.basename(program)):
        program, base = _ask_python(program)
        needs += view.installation(base)
    for path in {Path(program), Path(program).resolve()}:
        needs += view.installation(str(path.parent.parent)) if path.parent.name == "bin" else []
    with open(program, "rb") as file:
        first_line = os.fsdecode(file.readline(256))
    if first_line.startswith("#!"):
        words = [w for w in first_line[2:].split() if w != "/usr/bin/env" and w[0] != "-"]
        needs += _script(program) + _locate(words[0], search)[1]
    return program, [program, *needs]


def _ask_python(program: str) -> tuple[str, str]:
    """The interpreter behind a version manager's shim, and its installation."""
    code = "import sys; print(sys.executable); print(sys.base_prefix)"
    question = [program, "-I", "-S", "-c", code]  # -S: no installed package runs on the host
    answer = subprocess.run(question, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if answer.returncode:
        raise SetupError(f"{program} does not start: {answer.stderr.strip()}")
    executable, base = answer.stdout.splitlines()
    return executable, base


def _script(path: str) -> list[str]:
    """A script, and where Node looks for its packages. Its neighbours may be anything."""
    folders = Path(path).resolve().parents
    return [path, *(str(f / name) for f in folders for name in ("node_modules", "package.json"))]
