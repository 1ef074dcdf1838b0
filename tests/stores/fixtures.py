"""Real stores for any test. Import the fixtures that you use, and those that they use:

from tests.stores.fixtures import redis_server, store_url  # noqa: F401
"""

import signal
import socket
import subprocess
import time

import pytest

from tests.support import program

KEY = "a long secret that is only for tests"


class RedisServer:
    """A redis-server on loopback that keeps its data in `folder` from `stop` to `start`."""

    def __init__(self, folder, *options, binary=None):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._command = [
            binary or program("redis-server", "bash .ci/programs/redis.sh"),
            *("--bind", "127.0.0.1", "--port", str(self.port), "--dir", str(folder)),
            *("--save", "", *options),
        ]

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        while not self._is_ready():
            assert self.process.poll() is None, "redis-server did not start"
            time.sleep(0.01)

    def _is_ready(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port)) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(64).startswith((b"+PONG", b"-NOAUTH"))
        except ConnectionError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def client(self):
        import redis

        return redis.Redis.from_url(self.url)


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by many tests. One that stops or freezes a server makes its own `RedisServer`."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


def empty_store_url(kind, request):
    """Sets AIRLOCK_KEY for the test, and so for the processes that it starts."""
    request.getfixturevalue("monkeypatch").setenv("AIRLOCK_KEY", KEY)
    if kind == "memory":
        return "memory://"
    if kind == "sqlite":
        return f"sqlite:///{request.getfixturevalue('tmp_path')}/airlock.db"
    server = request.getfixturevalue("redis_server")
    with server.client() as client:
        client.flushall()
    return server.url


@pytest.fixture(params=["memory", "sqlite", "redis"])
def store_url(request):
    """An empty store of each kind."""
    return empty_store_url(request.param, request)


@pytest.fixture(params=["sqlite", "redis"])
def shared_store_url(request):
    """An empty store of each kind that processes can share."""
    return empty_store_url(request.param, request)
