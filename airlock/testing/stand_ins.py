"""Tools that have the signatures and facts of real ones, and run nothing."""

from __future__ import annotations

import importlib
import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field, replace
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from airlock.arguments import from_schema
from airlock.core.errors import SetupError
from airlock.core.spelling import did_you_mean
from airlock.core.tool import Kind, Tool
from airlock.doors.raw import any_arguments
from airlock.guard import Airlock

VERSION = 1  # of the schema file
GUARD_NAME = r"([\w.]+|.+\.py):(\w+)"


@dataclass(frozen=True)
class StandIns:
    tools: Mapping[str, Tool] | None = None  # None: any name, with any arguments
    settings: Mapping[str, Any] = field(default_factory=dict)  # arguments of `Airlock`

    def get(self, name: str) -> Tool | None:
        if self.tools is None:
            return Tool(name, "", any_arguments(), confined=True)
        return self.tools.get(name)

    @classmethod
    def load(cls, source: Airlock | str | os.PathLike[str] | None, folder: str = "") -> StandIns:
        """From a guard, `module:guard` or a schema file. The last two are sought in `folder`."""
        if source is None:
            return cls()
        if isinstance(source, Airlock):
            return cls.of_guard(source)
        if found := re.fullmatch(GUARD_NAME, os.fspath(source)):
            return cls.of_guard(_import_guard(found[1], found[2], folder))
        return cls.of_listing(_read_listing(Path(folder, source)))

    @classmethod
    def of_guard(cls, guard: Airlock) -> StandIns:
        tools = {
            tool.name: replace(tool, function=None, kind=Kind.ASYNC, confined=True, inject={})
            for tool in guard.declared_tools()
        }
        kept = ("config", "agent_id", "unknown_args_mode", "capability_policy")
        return cls(tools, {name: getattr(guard.services, name) for name in kept})

    @classmethod
    def of_listing(cls, listing: Iterable[Mapping[str, Any]]) -> StandIns:
        """From MCP's tool objects."""
        tools = {}
        for each in listing:
            if not isinstance(each, Mapping) or not isinstance(name := each.get("name"), str):
                raise SetupError("Each tool must be an object with a name and an inputSchema.")
            try:
                parameters = from_schema(each.get("inputSchema") or {"type": "object"})
            except SetupError as error:
                raise SetupError(f"The tool {name!r}: {error}") from None
            tools[name] = Tool(name, str(each.get("description") or ""), parameters, confined=True)
        return cls(tools)


def _read_listing(path: Path) -> list[Any]:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        advice = "Give a schema file, or module:guard."
        raise SetupError(f"{path} cannot be read: {error.strerror}. {advice}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid JSON: {error}.") from None
    if isinstance(data, dict) and data.get("version", VERSION) != VERSION:
        raise SetupError(f"{path} is not in version {VERSION} of the format. Upgrade Airlock.")
    tools = data.get("tools") if isinstance(data, dict) else data
    if not isinstance(tools, list):
        raise SetupError(f'{path} must hold {{"tools": [...]}}, as `airlock init` writes it.')
    return tools


def _forget_namesake(package: str, folders: list[str]) -> None:
    """Two folders of tests may each have an `app.py` of their own."""
    wanted = getattr(PathFinder.find_spec(package, folders), "origin", None)
    loaded = getattr(sys.modules.get(package), "__file__", None)
    if wanted and loaded and os.path.realpath(wanted) != os.path.realpath(loaded):
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]


def _import_guard(module: str, name: str, folder: str) -> Airlock:
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.join(folder, module.removesuffix(".py")))
    # They stay on the path, as under pytest: the module may import its neighbours later.
    folders = [os.path.abspath(folder), os.getcwd()]
    sys.path[:] = dict.fromkeys([*folders, *sys.path])
    try:
        importlib.invalidate_caches()
        _forget_namesake(module.partition(".")[0], folders)
        with redirect_stdout(sys.stderr):  # or it would spoil `--json`
            members = vars(importlib.import_module(module))
    except (Exception, SystemExit) as error:
        raise SetupError(f"Importing {module} failed: {type(error).__name__}: {error}") from None
    guards = {key: value for key, value in members.items() if isinstance(value, Airlock)}
    if name not in guards:
        advice = did_you_mean(name, guards) or f" Its guards: {', '.join(guards) or 'none'}."
        raise SetupError(f"{module} has no Airlock object named {name!r}.{advice}")
    return guards[name]
