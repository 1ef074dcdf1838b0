"""What a forked child must not share with its parent: locks, connections and threads."""

import os
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

_resets: WeakKeyDictionary[Any, Callable[[Any], None]] = WeakKeyDictionary()


def reset_after_fork(owner: Any, reset: Callable[[Any], None]) -> None:
    """Call `reset(owner)` now, and in every child for as long as `owner` lives."""
    reset(owner)
    _resets[owner] = reset


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
