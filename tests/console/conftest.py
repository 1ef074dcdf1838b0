import threading
from contextlib import ExitStack

import httpx
import pytest
import uvicorn

from airlock.console.app import Console
from airlock.console.sign_in import SignIn
from airlock.mcp.site import Site
from tests.console.shop import Shop


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def serve(shop):
    """Start a console on loopback for a person, or a team's tokens. Returns where to sign in."""

    def start(people, store=None, trail=shop.trail):
        site, sign_in = Site("0", False), SignIn(people)
        console = Console(store or shop.guard.approvals.store, trail and str(trail), site, sign_in)
        server = uvicorn.Server(uvicorn.Config(console.app, log_level="warning", ws="none"))
        thread = threading.Thread(target=server.run, args=([site.bind()],), daemon=True)
        thread.start()
        stack.callback(setattr, server, "should_exit", True)
        return f"{site.url}/sign-in?token={sign_in.link_token}"

    with ExitStack() as stack:
        yield start


@pytest.fixture
def visit(serve):
    """A client that has followed a new console's link."""

    def start(people, **options):
        link = serve(people, **options)
        client = httpx.Client(
            base_url=link.partition("/sign-in")[0], follow_redirects=True, trust_env=False
        )
        stack.enter_context(client).get(link)
        return client

    with ExitStack() as stack:
        yield start
