"""Where an HTTP service listens, and the `Host` and `Origin` headers that it accepts there."""

from __future__ import annotations

import socket
from collections.abc import Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

from airlock.core.errors import SetupError


class Site:
    """`listen` is `PORT` or `HOST:PORT`. `names` are further host names, as behind a gateway."""

    def __init__(self, listen: str, authenticated: bool, names: Iterable[str] = ()) -> None:
        host, port = _split(listen if ":" in listen else f":{listen}")
        if port is None:
            raise SetupError(f"--listen takes PORT or HOST:PORT, not {listen!r}.")
        self.host, self.port = host or "127.0.0.1", port
        self._local = _is_loopback(self.host)
        if not (self._local or authenticated):
            raise SetupError(
                f"{self.host} can be reached from other machines, so callers must be "
                "authenticated: give --tokens, or listen on 127.0.0.1."
            )
        self._names = {_split(name.rpartition("://")[2])[0] for name in names} - {""}
        self._own_names = {self.host} | (set() if self._local else {socket.gethostname().lower()})

    def bind(self) -> socket.socket:
        """Port 0 becomes a free one."""
        family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
        listener = socket.create_server((self.host, self.port), family=family, backlog=2048)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        self.port = listener.getsockname()[1]
        return listener

    @property
    def url(self) -> str:
        return f"http://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def objection(self, host: str | None, origin: str | None) -> str | None:
        """Why a request with these headers is refused, if so.

        A web page can reach us under a name of its owner's that resolves to our address, which
        `Host` shows, or under our own, which `Origin` shows.
        """
        name, port = _split(host or "")
        known = name in self._names or name in self._own_names or _is_loopback(name)
        if not (known or (not self._local and _address(name))):
            return "This Host is not allowed. If it is ours, add it with --allow-host."
        if origin is None:
            return None
        scheme, _, authority = origin.partition("://")
        page, page_port = _split(authority)
        same = page_port == port and (page == name or (_is_loopback(page) and _is_loopback(name)))
        allowed = scheme in ("http", "https") and (same or page in self._names)
        return None if allowed else "This Origin is not allowed."


def _split(authority: str) -> tuple[str, int | None]:
    """An empty host where it is malformed."""
    try:
        parts = urlsplit(f"//{authority}")
        if parts.netloc == authority and "@" not in authority:
            return parts.hostname or "", parts.port
    except ValueError:
        pass
    return "", None


def _address(name: str) -> bool:
    try:
        return bool(ip_address(name))
    except ValueError:
        return False


def _is_loopback(name: str) -> bool:
    return name == "localhost" or (_address(name) and ip_address(name).is_loopback)
