"""Where counters, placeholders, approvals and flow state are kept."""

from airlock.core.errors import SetupError
from airlock.core.ports import Store
from airlock.stores.memory import MemoryStore


def open_store(store: str | Store) -> Store:
    """The store that a URL names."""
    if isinstance(store, Store):
        return store
    if store == "memory://":
        return MemoryStore()
    raise SetupError('store must be "memory://" or a store object.')
