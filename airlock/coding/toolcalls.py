"""What an Agent Client Protocol agent wants to do, as calls of Claude Code's tools."""

from __future__ import annotations

import os
import shlex
from typing import Any, TypeGuard

from airlock.mcp.jsonrpc import Message, member

Wanted = tuple[str, dict[str, Any]]  # a tool's name and its arguments

_FILE_TOOLS = {"read": "Read", "edit": "Edit", "delete": "Delete", "move": "Move"}
_OTHER_TOOLS = {"think": "Think", "switch_mode": "SwitchMode"}
_PATH_KEYS = ["file_path", "filePath", "notebook_path", "abs_path", "absolute_path", "path"]
_PATH_KEYS += ["dir_path", "source", "destination"]


def objects(value: object) -> list[Message]:
    return [item for item in value if type(item) is dict] if type(value) is list else []


def of_permission(tool_call: Message, folder: str) -> list[Wanted]:
    """One call for each file that is named anywhere in the request."""
    kind, raw = str(tool_call.get("kind")), member(tool_call, "rawInput")
    diffs = [each for each in objects(tool_call.get("content")) if each.get("type") == "diff"]
    named = [each.get("path") for each in (*objects(tool_call.get("locations")), *diffs)]
    named += [raw.get(key) for key in _PATH_KEYS]
    paths = list(dict.fromkeys(path for path in named if isinstance(path, str)))
    if diffs:
        raw = raw | {"diffs": diffs}
    if kind == "execute":
        command = raw.get("command", raw.get("cmd", tool_call.get("rawInput")))
        if _are_words(command):
            command = shlex.join(command)
        if isinstance(command, str):
            more = raw["args"] if _are_words(raw.get("args")) else []
            command = _line(command, more, raw.get("cwd", raw.get("workdir")), folder)
        return [("Bash", raw | {"command": command})]
    if kind in _FILE_TOOLS or diffs:
        # With no path the call is still judged, and is outside every directory.
        name = _FILE_TOOLS[kind if kind in ("delete", "move") or not diffs else "edit"]
        return [(name, raw | {"file_path": path}) for path in paths or [""]]
    if kind == "search":
        return [("Grep", raw | {"path": path}) for path in paths or [folder]]
    if kind == "fetch":
        return [("WebSearch" if "query" in raw and "url" not in raw else "WebFetch", raw)]
    name = str(tool_call.get("name") or _OTHER_TOOLS.get(kind, "Other"))
    if name == "Other" and "command" in raw:  # the kind is optional, and rules on commands are not
        return [(name, raw), *of_permission(tool_call | {"kind": "execute"}, folder)]
    return [(name, raw)]


def of_request(method: str, params: Message, folder: str) -> Wanted:
    """For a request that the editor would carry out."""
    if method == "fs/read_text_file":
        return "Read", {"file_path": params["path"]}
    if method == "fs/write_text_file":
        return "Write", {"file_path": params["path"], "content": params["content"]}
    words, env = params.get("args") or [], params.get("env") or []
    if not _are_words([params["command"], *words]) or type(words) is not list:
        raise TypeError("A command and its arguments must be text.")
    assigned = "".join(f"{shlex.quote(e['name'])}={shlex.quote(e['value'])} " for e in env)
    return "Bash", {
        "command": _line(assigned + params["command"], words, params.get("cwd"), folder)
    }


def _are_words(value: object) -> TypeGuard[list[str]]:
    return type(value) is list and all(type(word) is str for word in value)


def _line(command: str, words: list[str], cwd: object, folder: str) -> str:
    """`command` is left unquoted, since editors hand it to a shell."""
    line = " ".join([command, *map(shlex.quote, words)])
    if isinstance(cwd, str) and (cwd := os.path.realpath(os.path.join(folder, cwd))) != folder:
        return f"cd {shlex.quote(cwd)} && {line}"
    return line
