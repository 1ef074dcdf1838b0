"""The stage that keeps a tool's paths within `directories`, and its URLs within `hosts`."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from typing import Any

from airlock.arguments.safe import Unsafe, check_path, check_url, is_inside, resolve_path, url_host
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig
from airlock.core.context import AirlockContext
from airlock.core.errors import Refusal
from airlock.core.tool import Tool
from airlock.policy.model import EVERYONE, SecurityPolicy

# Gives the text that the tool is to receive, or raises `Unsafe`.
Check = Callable[[AirlockContext, str], str]


def places(tool: Tool, policy: SecurityPolicy | None, config: AirlockConfig) -> Step:
    """URLs are held to `SafeURL`'s rules, and paths with no `directories` to `SafePath`'s."""
    roots = None if config.roots is None else [os.path.realpath(root) for root in config.roots]
    hosts = policy.hosts if policy else None
    checks: list[tuple[str, str, Check]] = []
    for name, access in tool.facts.paths.items():
        if policy and policy.directories is not None:
            checks.append((name, "directories", _Folders(policy, access, roots)))
        else:
            checks.append((name, "directories", lambda _, text: check_path(text, roots)))
    checks += [
        (name, "hosts", partial(_check_url, hosts, config)) for name in tool.facts.urls or ()
    ]

    def step(call: Call) -> None:
        for name, rule, check in checks:
            if (value := call.args.get(name)) is None:
                continue
            try:
                call.args = call.args | {name: _checked(value, partial(check, call.context))}
            except Unsafe as unsafe:
                error = f"This caller may not give {tool.name} that value for {name}."
                raise Refusal("denied", error, f"{name}: {unsafe}.", rule=rule) from None

    return step


def _checked(value: Any, check: Callable[[str], str]) -> Any:
    """The tool gets the path that was judged, wherever it would have looked for a relative one."""
    if isinstance(value, str):
        return check(value)
    if isinstance(value, PurePath):
        return type(value)(check(str(value)))
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(_checked(item, check) for item in value)
    if not hasattr(value, "unicode_host"):  # pydantic's URL types
        raise Unsafe("unsafe_path", "Expected text, or a list of texts")
    check(str(value))
    return value


class _Folders:
    """The `directories` of a policy, for one kind of access."""

    def __init__(self, policy: SecurityPolicy, access: str, roots: list[str] | None) -> None:
        self._access = access
        self._base = roots[0] if roots else os.path.realpath(os.curdir)
        self._entries: list[tuple[str, str, frozenset[str]]] = []
        for directory in policy.directories or ():
            # Links are followed only up to the first id: a caller may be able to make one there.
            fixed, own = re.split(r"(?<![^/\\])(?=[^/\\]*\{)|\Z", directory.path, maxsplit=1)
            fixed = os.path.expanduser(fixed)
            # Many clients start a server in `/`, and `.` must not then mean everything.
            if os.path.isabs(fixed) or self._base != os.path.dirname(self._base):
                holders = policy.holders(directory.access.get(access, ())) or frozenset()
                self._entries.append((os.path.join(self._base, fixed), own, holders))

    def __call__(self, context: AirlockContext, text: str) -> str:
        folders: dict[str, bool] = {}
        for folder, is_open in self._folders(context):
            folders[folder] = is_open or folders.get(folder, False)
        # One message for all, so that a refusal says nothing of what is there.
        closed = Unsafe("unsafe_path", f"The caller may not {self._access} there. Use another path")
        try:
            entry, target = resolve_path(text, self._base)
        except Unsafe as unsafe:
            raise unsafe if str(unsafe).startswith("Expected") else closed from None
        if not all(self._is_open(path, folders) for path in {entry, target}):
            raise closed
        return check_path(entry, folders)

    def _is_open(self, path: str, folders: dict[str, bool]) -> bool:
        deciding = max(
            (folder for folder in folders if is_inside(path, folder)), key=len, default=""
        )
        if not folders.get(deciding):
            return False
        path = _folded(path)
        for shut in (_folded(folder) for folder, is_open in folders.items() if not is_open):
            if len(shut) > len(_folded(deciding)) and is_inside(path, shut):
                return False
            # To move or delete a folder is to write to all that is in it.
            if self._access == "write" and is_inside(shut, path):
                return False
        return True

    def _folders(self, context: AirlockContext) -> Iterator[tuple[str, bool]]:
        """Each folder, and whether it is open. One whose id the caller lacks is not theirs."""
        ids, found = vars(context) | {"agent_id": context.principal_agent}, []
        for fixed, own, holders in self._entries:
            if all(_is_name(ids[name]) for name in re.findall(r"\{(\w+)\}", own)):
                folder, by_id = os.path.realpath(fixed), []
                for part in PurePath(own).parts:
                    folder = os.path.join(folder, part.format_map(ids))
                    if "{" in part:
                        by_id.append(_folded(folder))
                found.append((folder, by_id, holders))
        # A user called "shared" does not own the folder that the policy calls that.
        named = {_folded(folder) for folder, by_id, _ in found if _folded(folder) not in by_id}
        for folder, by_id, holders in found:
            holds = EVERYONE in holders or not holders.isdisjoint(context.roles)
            yield folder, holds and named.isdisjoint(by_id)


def _folded(path: str) -> str:
    """A disk may ignore letter case and how accents are composed: what is closed is so in all."""
    return unicodedata.normalize("NFD", path).casefold()


def _is_name(text: str | None) -> bool:
    """Whether an id names exactly one entry of a folder."""
    return bool(text and text.strip(". ") and not re.search(r"[/\\\x00]|^[A-Za-z]:", text))


def _check_url(
    hosts: tuple[str, ...] | None, config: AirlockConfig, context: AirlockContext, text: str
) -> str:
    http = False
    if hosts is not None:
        # Before the name is resolved: a look-up alone can carry data out.
        host, _ = url_host(text, http=True)
        matching = [each for each in hosts if _covers(each.removeprefix("http://"), host)]
        if not matching:
            listed = ", ".join(hosts[:20]) or "none"
            raise Unsafe("unsafe_url", f"The host is not among those that are allowed: {listed}")
        http = any(each.startswith("http://") for each in matching)
    check_url(text, config.resolver, http)
    return text


def _covers(pattern: str, host: str) -> bool:
    return host.endswith(pattern[1:]) if pattern.startswith("*") else host == pattern
