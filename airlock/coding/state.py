"""What is kept in the user's state folder: the store, and policies in their compiled form."""

from __future__ import annotations

import os
import pickle
import sys
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path
from typing import cast

from airlock.core.call import Call
from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Clock
from airlock.stores import sqlite_path

_PACKAGE = Path(__file__).parent.parent


def state_folder() -> str:
    base = os.environ.get("XDG_STATE_HOME", "")
    if not os.path.isabs(base):
        base = os.environ.get("LOCALAPPDATA") or os.path.expanduser("~/.local/state")
    return os.path.join(base, "airlock")


def store_file(url: str | None, folder: str, policy_file: str) -> str | None:
    """The SQLite file that `url` names, or by default the policy's own. None for another store."""
    if url is None:
        os.makedirs(state_folder(), 0o700, exist_ok=True)
        digest = blake2b(os.fsencode(os.path.realpath(policy_file)), digest_size=4).hexdigest()
        return os.path.join(state_folder(), f"{Path(policy_file).stem}-{digest}.db")
    path = sqlite_path(url)
    return path and os.path.join(folder, path)


def load(name: str, folder: str) -> SecurityPolicy:
    """The policy that `name` stands for, seen from `folder`.

    Reading YAML takes longer than all else that a hook does, so the result is cached for as long
    as each of those files has the same bytes, and Airlock's own code is the same.
    """
    key = blake2b(ascii((name, folder, sys.version, _code_stamp())).encode(), digest_size=16)
    cache = Path(state_folder(), "policies", key.hexdigest())
    with suppress(Exception), cache.open("rb") as stream:
        if _is_private(os.fstat(stream.fileno())):
            sources, policy = pickle.load(stream)
            if sources == _digests(sources):
                return cast("SecurityPolicy", policy)
    from airlock.policy.files import find_policy, load_policy, shipped_policies

    # A file in the project, which the agent may write, never stands in for a shipped policy.
    file = str(shipped_policies().get(name) or find_policy(name, folder))
    sources = _digests(load_policy(file).sources)
    policy = load_policy(file)
    if sources == _digests(policy.sources):  # nothing changed while it was read again
        with suppress(OSError, pickle.PicklingError):
            _save(cache, (sources, policy))
    return policy


def _digests(files: Iterable[str]) -> dict[str, tuple[str, bytes | None]]:
    def digest(file: str) -> bytes | None:
        return blake2b(Path(file).read_bytes()).digest() if os.path.isfile(file) else None

    return {file: (os.path.realpath(file), digest(file)) for file in files}


def _code_stamp() -> list[tuple[str, float]]:
    entries = (e for name in ("core", "policy", "coding") for e in os.scandir(_PACKAGE / name))
    return sorted((e.path, e.stat().st_mtime) for e in entries if e.name.endswith(".py"))


def _is_private(status: os.stat_result) -> bool:
    """Unpickling runs code, so only a file that nobody but this user can have written will do."""
    return os.name == "posix" and status.st_uid == os.getuid() and not status.st_mode & 0o077


def _save(cache: Path, value: object) -> None:
    import tempfile

    from airlock.policy.conditions import When

    os.makedirs(state_folder(), 0o700, exist_ok=True)
    cache.parent.mkdir(0o700, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=cache.parent, delete=False) as draft:
        pickler = pickle.Pickler(draft)
        pickler.dispatch_table = {When: lambda when: (_Deferred, (when.text, when.caller_only))}
        pickler.dump(value)
    os.replace(draft.name, cache)


class _Deferred:
    """A condition that is known to compile, and is compiled only if a call reaches it."""

    def __init__(self, text: str, caller_only: bool) -> None:
        self.text, self.caller_only = text, caller_only

    def __call__(self, call: Call, clock: Clock) -> bool | None:
        from airlock.policy.conditions import to_condition

        return to_condition(self.text)(call, clock)

    def __repr__(self) -> str:
        return repr(self.text)
