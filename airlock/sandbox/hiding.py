"""Which files stay closed when a capability opens the folders around them."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from functools import lru_cache

from airlock.arguments.safe import is_credential
from airlock.sandbox.port import not_started

_MOST_FOLDERS = 50_000
# They hold other people's files, such as the public certificates that HTTPS needs.
_NOT_SEARCHED = ("/site-packages", "/dist-packages", "/node_modules", "/.git/objects")
_SETTLED_NS = 2 * 10**9  # the coarsest time stamps: a newer folder can change and keep its own
_PAGE = 1024  # a SQLite file is a whole number of pages, each of which is a multiple of this
_HEAD = re.compile(r"\.(.+)\.head")


def search(roots: Iterable[str]) -> tuple[list[str], list[str]]:
    """The credentials and audit trails that are there now, and the files that may be stores."""
    found: tuple[list[str], list[str]] = [], []
    folders = [os.path.realpath(root) for root in roots]
    for folder in folders:  # it grows
        if len(folders) > _MOST_FOLDERS:
            raise not_started(
                f"Its roots hold over {_MOST_FOLDERS:,} folders. Narrow config.roots."
            )
        try:
            changed = os.stat(folder).st_ctime_ns
            is_settled = time.time_ns() - changed > _SETTLED_NS
            look = _search if is_settled else _search.__wrapped__
            private, databases, inner = look(folder, changed)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except PermissionError:  # what cannot be listed may still be opened by name
            private, databases, inner = [folder], [], []
        found[0].extend(private)
        found[1].extend(databases)
        folders += inner
    return found


@lru_cache(maxsize=_MOST_FOLDERS)
def _search(folder: str, changed: int) -> tuple[list[str], list[str], list[str]]:
    """The same for one folder, and the folders in it that are still to be searched."""
    entries = list(os.scandir(folder))
    # A trail is known by its head, whichever process keeps it, and a rotated one by its name.
    names = [found[1] for entry in entries if (found := _HEAD.fullmatch(entry.name))]
    trails = names and re.compile(rf"\.?({'|'.join(map(re.escape, names))})(\.head|[._-]\d.*)?")
    private, databases, inner = [], [], []
    for entry in entries:
        is_trail = trails and trails.fullmatch(entry.name)
        # With its slash, a virtual environment called `.env` is no credential.
        if is_credential(entry.path + "/" * entry.is_dir()) or is_trail:
            private.append(entry.path)
        elif entry.is_dir(follow_symlinks=False):
            inner += [] if entry.path.endswith(_NOT_SEARCHED) else [entry.path]
        elif _has_whole_pages(entry):
            databases.append(entry.path)
    return private, databases, inner


def _has_whole_pages(entry: os.DirEntry[str]) -> bool:
    try:
        size = entry.stat(follow_symlinks=False).st_size
    except FileNotFoundError:
        return False
    return size > 0 and size % _PAGE == 0
