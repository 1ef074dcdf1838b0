"""Where counters, placeholders, approvals and flow state are kept."""

from airlock.core.errors import SetupError
from airlock.core.ports import Store
from airlock.core.spelling import did_you_mean
from airlock.stores.memory import MemoryStore

_SCHEMES = ("memory", "sqlite", "redis", "rediss")


def open_store(store: str | Store) -> Store:
    """The store that a URL names. No message repeats the URL, which may hold a password."""
    if not isinstance(store, str) and isinstance(store, Store):
        return store
    scheme, separator, rest = str(store).strip().partition("://")
    scheme = scheme.lower() if separator else ""
    if scheme == "memory" and not rest:
        return MemoryStore()
    if scheme == "sqlite":
        if not rest.startswith("/"):
            raise SetupError("Write sqlite:///relative/path.db or sqlite:////absolute/path.db.")
        from airlock.stores.sqlite import SQLiteStore

        return SQLiteStore(rest[1:])
    if scheme in ("redis", "rediss", "unix"):
        from airlock.stores.redis import RedisStore

        return RedisStore(f"{scheme}://{rest}")
    raise SetupError(
        'store must be "memory://", "sqlite:///path", "redis://host:port/db" or a store object.'
        + did_you_mean(scheme, [name for name in _SCHEMES if name != scheme])
    )
