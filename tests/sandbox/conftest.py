import socket

import pytest

from airlock.sandbox import E2BSandbox, LocalSandbox
from tests.sandbox.fake_e2b import FakeE2B
from tests.support import unavailable


@pytest.fixture
def local():
    sandbox = LocalSandbox()
    if reason := sandbox.unavailable():
        unavailable(reason)
    return sandbox


@pytest.fixture
def service(tmp_path_factory):
    with FakeE2B(tmp_path_factory.mktemp("e2b")) as fake:
        yield fake
        fake.shutdown()
        assert all(machine.killed for machine in fake.machines.values())


@pytest.fixture(params=["local", "e2b"])
def sandbox(request):
    if request.param == "local":
        return request.getfixturevalue("local")
    return E2BSandbox(**request.getfixturevalue("service").connection)


@pytest.fixture
def port():
    """A loopback port that accepts connections."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server.getsockname()[1]
