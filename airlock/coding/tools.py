"""A coding agent's tools, as the hook, the relay and policy tests all hand them to the engine."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from airlock.arguments.safe import is_inside
from airlock.core.call import Call, Step
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.tool import Tool

_WRITERS = ("Write", "Edit", "MultiEdit", "NotebookEdit", "Delete", "Move")
_FILE = dict.fromkeys(("Read", *_WRITERS), "file_path")  # the parameter that holds a tool's path
_FILE |= {"NotebookEdit": "notebook_path", "Grep": "path", "Glob": "path"}
IN_PROJECT = frozenset({"Bash", *_FILE})


class AgentTools:
    """The tools at work in `folder`. None of them may write the files that are Airlock's `own`."""

    def __init__(self, folder: str, own: Iterable[str]) -> None:
        self.folder = os.path.realpath(folder)
        self._own = tuple(os.path.realpath(path).casefold() for path in own)

    def get(self, name: str) -> Tool:
        closed = self._own if name in _WRITERS else ()
        parameters: Any = _Unchecked(self.folder, _FILE.get(name, ""), closed)
        return Tool(name, "", parameters)

    def as_sent(self, name: str, args: dict[str, Any], cwd: str = "") -> dict[str, Any]:
        """A path inside the project is sent as the user would name it, for flow control's sake."""
        if name == "Bash" and isinstance(line := args.get("command"), str):
            # Rules take a relative path in a command to lie in the project.
            where = os.path.realpath(os.path.join(self.folder, cwd))
            if not is_inside(where, self.folder):
                return args | {"command": f"cd {shlex.quote(where)} && {line}"}
        parameter = _FILE.get(name, "")
        path = (args.get("path") or os.curdir) if parameter == "path" else args.get(parameter)
        if not (parameter and path and isinstance(path, str)):
            return args
        # Claude Code takes `..` out before it follows links.
        path = os.path.normpath(os.path.join(self.folder, cwd, os.path.expanduser(path)))
        return args | {parameter: path.removeprefix(self.folder + os.sep)}


@dataclass
class _Unchecked:
    """The agent has held the arguments to its tool's schema, which it does not tell us."""

    folder: str
    path_parameter: str
    closed: tuple[str, ...]
    schema: dict[str, Any] = field(default_factory=dict)
    names = None
    blocking = needs_instance = False

    def validator(self, *settings: object) -> Step:
        return self._resolve

    def _resolve(self, call: Call) -> None:
        """Rules see a path as it really is: absolute, with links followed."""
        path = call.args.get(self.path_parameter)
        if not (path and isinstance(path, str)) or "\0" in path:
            return
        real = os.path.realpath(os.path.join(self.folder, path))
        call.args = call.args | {self.path_parameter: real}
        # Here and not in a rule, which shadow mode would not enforce.
        real = real.casefold()
        if any(is_inside(real, own) or is_inside(own, real) for own in self.closed):
            error = "That is Airlock's own policy or state."
            raise Refusal("denied", error, DO_NOT_RETRY, rule="airlock-files")
