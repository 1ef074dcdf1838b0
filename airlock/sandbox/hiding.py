"""Which files stay closed when a capability opens the folders around them."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator
from functools import lru_cache

from airlock.arguments.safe import _CREDENTIALS
from airlock.sandbox.port import not_started

_MOST_FOLDERS = 50_000
# They hold other people's files, such as the public certificates that HTTPS needs.
_NOT_SEARCHED = ("/site-packages", "/dist-packages", "/node_modules", "/.git/objects")
_SETTLED_NS = 2 * 10**9  # the coarsest time stamps: a newer folder can change and keep its own
_is_credential = re.compile(_CREDENTIALS).search


def private_paths(roots: Iterable[str]) -> Iterator[str]:
    """The credentials that `SafePath` refuses, and Airlock's stores and trails, as they are now."""
    folders = [os.path.realpath(root) for root in roots]
    for folder in folders:  # it grows
        if len(folders) > _MOST_FOLDERS:
            raise not_started(
                f"Its roots hold over {_MOST_FOLDERS:,} folders. Narrow config.roots."
            )
        try:
            changed = os.stat(folder).st_ctime_ns
            is_settled = time.time_ns() - changed > _SETTLED_NS
            private, inner = (_search if is_settled else _search.__wrapped__)(folder, changed)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:  # what cannot be listed may still be opened by name
            private, inner = [folder], []
        yield from private
        folders += inner


@lru_cache(maxsize=_MOST_FOLDERS)
def _search(folder: str, changed: int) -> tuple[list[str], list[str]]:
    """What is private in a folder, and the folders in it that are still to be searched."""
    entries = list(os.scandir(folder))
    names = {entry.name for entry in entries}
    private, inner = [], []
    for entry in entries:
        # With its slash, a virtual environment called `.env` is no credential.
        if _is_credential(entry.path + "/" * entry.is_dir()) or _is_state(entry.name, names):
            private.append(entry.path)
        elif entry.is_dir(follow_symlinks=False) and not entry.path.endswith(_NOT_SEARCHED):
            inner.append(entry.path)
    return private, inner


def _is_state(name: str, neighbours: set[str]) -> bool:
    """A store is known by its key and a trail by its head, whichever process keeps them."""
    database = name.removesuffix("-wal").removesuffix("-shm")
    is_head = name.startswith(".") and name.endswith(".head")
    return is_head or f"{database}.key" in neighbours or f".{name}.head" in neighbours
