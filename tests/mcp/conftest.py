import pytest

from tests.mcp.driver import Proxy


def _starter(tmp_path_factory):
    started = []

    def start(*options, **settings):
        started.append(Proxy(tmp_path_factory.mktemp("proxy") / "files", options, **settings))
        return started[-1]

    yield start
    for proxy in started:
        proxy.stop()


start = pytest.fixture(_starter, name="start")
start_once = pytest.fixture(_starter, name="start_once", scope="module")
