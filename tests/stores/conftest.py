from tests.stores.fixtures import redis_server, shared_store_url, store_url  # noqa: F401
