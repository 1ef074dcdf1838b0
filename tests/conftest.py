import os

from hypothesis import settings

from tests.stores.fixtures import redis_server, shared_store_url, store_url  # noqa: F401

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("quick")

# These libraries would otherwise reach for the network.
os.environ.update(
    PYDANTIC_AI_NO_VERSION_CHECK="1",
    FASTMCP_CHECK_FOR_UPDATES="off",
    OPENAI_AGENTS_DISABLE_TRACING="1",
)
