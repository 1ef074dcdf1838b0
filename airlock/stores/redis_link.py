"""Runs the store's script on a Redis server: once for each request, and never too late."""

from __future__ import annotations

import hashlib
import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from airlock.core.errors import SetupError, missing_extra

try:
    import redis
except ImportError as error:
    raise missing_extra("redis", "The Redis store") from error

FAULTS = (redis.RedisError, OSError)
_SCRIPT = Path(__file__).with_name("redis.lua").read_bytes()
_SCRIPT_ID = hashlib.sha1(_SCRIPT, usedforsecurity=False).hexdigest().encode()
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_ATTEMPTS = 4  # a closed connection, a forgotten script and a changed clock take one each


class _Lane:
    """A connection. It has one request under way at most, so one key can hold its last reply."""

    def __init__(self, connection: Any, prefix: bytes) -> None:
        self.connection = connection
        self.key = prefix + b"reply:" + os.urandom(12).hex().encode()
        self.serial = 0

    def ask(self, *words: bytes) -> Any:
        """Send one command. If it fails, redis-py closes the socket and opens another next time."""
        parts = [b"$%d\r\n%b\r\n" % (len(word), word) for word in words]
        self.connection.send_packed_command([b"*%d\r\n%b" % (len(words), b"".join(parts))])
        return self.connection.read_response()


class Link:
    def __init__(self, url: str, prefix: bytes, mark: str, timeout: float) -> None:
        self._prefix = prefix
        self._mark = mark
        self._timeout = timeout
        self._idle: list[_Lane] = []
        self._offset = 0.0  # the server's time, less `time.monotonic()`; if anything, too little
        try:
            options = redis.connection.parse_url(url)  # type: ignore[no-untyped-call]
            if not url.startswith("unix:") and not re.fullmatch(r"/?\d*", urlsplit(url).path):
                raise ValueError
            self._connection_class = options.pop("connection_class", redis.Connection)
            self._options = options | {
                "socket_timeout": timeout,
                "socket_connect_timeout": timeout,
                "decode_responses": False,
                "protocol": 2,
            }
            self._new_lane()
        except (ValueError, TypeError, redis.RedisError):
            # The cause is dropped, as it may quote a piece of the password.
            raise SetupError(
                "The Redis URL is not valid. Write redis://user:password@host:6379/0, with any "
                "/, ?, # or @ in the password percent-encoded, and only options of redis-py."
            ) from None
        host = f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self.address: str = options.get("path", host)

    def forget_connections(self) -> None:
        self._idle = []

    def flaw(self) -> str | None:
        """What is wrong with the server's set-up, as far as it will tell."""
        try:
            info = self.command(b"INFO")
        except redis.AuthenticationError:
            return "refused the user name or password."
        except redis.ResponseError as error:
            return "has no such database." if "DB index" in str(error) else None
        if re.search(rb"^cluster_enabled:1", info, re.M):
            return "is a cluster, which cannot take several limits at once. Use a single primary."
        if re.search(rb"^maxmemory:[1-9]", info, re.M) and b"policy:noeviction" not in info:
            return "evicts keys, which would refill limits. Set maxmemory-policy to noeviction."
        return None

    def command(self, *words: bytes) -> Any:
        """For a command that changes nothing."""
        with self._lane() as lane:
            try:
                return lane.ask(*words)
            except redis.ConnectionError:  # it may have been closed while idle
                return lane.ask(*words)

    def run(
        self,
        operation: str,
        now: float | None,
        keys: Sequence[bytes] = (),
        values: Sequence[bytes] = (),
        settings: object = None,
    ) -> tuple[bytes, list[Any]]:
        """The script's status and results."""
        # A little early, so that a reply that is on its way is still waited for.
        patience = time.monotonic() + 0.9 * self._timeout
        with self._lane() as lane:
            lane.serial += 1
            all_keys = (b"%d" % (len(keys) + 2), self._prefix + b"mark", lane.key, *keys)
            script = (b"EVALSHA", _SCRIPT_ID)
            for attempts_left in reversed(range(_ATTEMPTS)):
                deadline = operation == "reserve" and patience + self._offset
                when = False if now is None else now
                head = _to_json([operation, self._mark, lane.serial, when, deadline, settings])
                try:
                    status, server_time, results = lane.ask(
                        *script, *all_keys, head.encode(), *values
                    )
                except redis.exceptions.NoScriptError:
                    script = (b"EVAL", _SCRIPT)
                except (redis.ConnectionError, redis.ReadOnlyError):
                    # Closed while idle, or no longer the primary: a new connection may do.
                    lane.connection.disconnect()
                    if not attempts_left or time.monotonic() > patience:
                        raise
                else:
                    self._offset = float(server_time) - time.monotonic()
                    if status != b"late":
                        return status, results
            raise redis.TimeoutError("it answered too late")

    @contextmanager
    def _lane(self) -> Iterator[_Lane]:
        idle = self._idle
        try:
            lane = idle.pop()
        except IndexError:
            lane = self._new_lane()
        try:
            yield lane
        except BaseException:
            lane.connection.disconnect()  # its reply may still come
            raise
        finally:
            idle.append(lane)

    def _new_lane(self) -> _Lane:
        return _Lane(self._connection_class(**self._options), self._prefix)
