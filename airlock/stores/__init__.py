"""Where counters, placeholders, approvals and flow state are kept."""

import os

from airlock.core.errors import SetupError
from airlock.core.ports import Store
from airlock.core.spelling import did_you_mean
from airlock.stores.memory import MemoryStore

_SCHEMES = ("memory", "sqlite", "redis", "rediss")


def _split(url: object) -> tuple[str, str]:
    scheme, separator, rest = str(url).strip().partition("://")
    return scheme.lower() if separator else "", rest


def sqlite_path(url: str) -> str | None:
    """The file that a store's URL names. None for another kind of store."""
    scheme, rest = _split(url)
    if scheme != "sqlite":
        return None
    if not rest.startswith("/") or rest in ("/", "/:memory:"):
        raise SetupError(
            "Write sqlite:///relative/path.db or sqlite:////absolute/path.db. "
            'In memory, use "memory://".'
        )
    return os.path.expanduser(rest[1:])


def open_store(store: str | Store) -> Store:
    """The store that a URL names. No message repeats the URL, which may hold a password."""
    if not isinstance(store, str) and isinstance(store, Store):
        return store
    scheme, rest = _split(store)
    if scheme == "memory" and not rest:
        return MemoryStore()
    if path := sqlite_path(str(store)):
        from airlock.stores.sqlite import SQLiteStore

        return SQLiteStore(path)
    if scheme in ("redis", "rediss", "unix"):
        from airlock.stores.redis import RedisStore

        return RedisStore(f"{scheme}://{rest}")
    raise SetupError(
        'store must be "memory://", "sqlite:///path", "redis://host:port/db" or a store object.'
        + did_you_mean(scheme, [name for name in _SCHEMES if name != scheme])
    )
