"""Text that must name a harmless path or URL, and the checks behind it."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address

    from airlock.core.config import AirlockConfig

CHECK = "airlock_checks"  # the key in a core schema's metadata
_LONGEST_PATH = 4096
_LONGEST_URL = 65536
_CREDENTIALS = (
    r"(?i)/(\.(ssh|aws|azure|gnupg|kube|docker|password-store)|\.config/(gcloud|gh))(/|$)"
    r"|/(\.env(?!\.(example|sample|template|dist)$)([._-][^/]*)?|\.envrc|[^/]+\.env"
    r"|[._]netrc|\.(npmrc|pypirc|pgpass|htpasswd|git-credentials|vault-token|my\.cnf|s3cfg|boto)"
    r"|\.git/config|id_(rsa|dsa|ecdsa|ed25519)(?![^/]*\.pub$)[^/]*|credentials(\.json|\.toml)?"
    r"|[^/]*\.(pem|key|p12|pfx|ppk|jks|keystore|kdbx))$"
    r"|^/etc/(g?shadow-?|sudoers|ssh/ssh_host_[^/]*_key)$|^/proc/.*/environ$"
)


class Unsafe(ValueError):
    """Why a value is refused, in words for the model that do not repeat it."""

    def __init__(self, kind: str, reason: str) -> None:
        super().__init__(reason)
        self.kind = kind


_bad_path = partial(Unsafe, "unsafe_path")
_bad_url = partial(Unsafe, "unsafe_url")


def resolve_path(text: str, base: str | None = None) -> tuple[str, str]:
    """The directory entry that a path names, and what it leads to. They differ for a link.

    A relative path starts from `base`, or the working directory.
    """
    if not text or len(text) > _LONGEST_PATH or re.search(r"[\x00-\x1f\ud800-\udfff]", text):
        raise _bad_path("Expected a path of 1 to 4,096 characters with no control characters")
    if re.match(r"~[\w.-]*(/|$)|[A-Za-z][\w+.-]+://", text):
        raise _bad_path("Expected a plain path, not a URL or one that starts with ~")
    path = os.path.join(base or os.getcwd(), text)
    folder, name = os.path.split(path)
    if name in ("", os.curdir, os.pardir):
        entry = _real(path)
        return entry, entry
    entry = os.path.join(_real(folder), name)
    return entry, _real(entry) if os.path.islink(entry) else entry


def _real(path: str) -> str:
    try:
        return os.path.realpath(path, strict=True)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError:  # past a loop of links, `realpath` stops resolving
        raise _bad_path("The path cannot be resolved") from None
    real = os.path.realpath(path)
    if os.path.realpath(real) != real:
        raise _bad_path("The path cannot be resolved")
    return real


def is_inside(path: str, folder: str) -> bool:
    """Whether one resolved path is the other, or below it."""
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def is_credential(path: str) -> bool:
    """Whether an absolute path has the name of a well-known credential file."""
    return re.search(_CREDENTIALS, path.replace(os.sep, "/")) is not None


def check_path(text: str, roots: Iterable[str] | None = None, strict: bool = False) -> str:
    """The entry that `text` names inside the resolved `roots`; a relative one is in the first."""
    roots = _default_roots() if roots is None else list(roots)
    if not roots:
        raise _bad_path("No folder is open to this tool. Do not retry; tell the user")
    entry, target = resolve_path(text, roots[0])
    if strict:
        parts = [part for part in re.split(r"[/\\]", text) if part != os.curdir]
        if os.path.isabs(text) or any(part.startswith(".") for part in parts):
            raise _bad_path("Expected a relative path with no '..' and no hidden part")
    for path in {entry, target}:
        if not any(is_inside(path, root) for root in roots):
            raise _bad_path("The path is outside the allowed folders. Use one inside them")
        if is_credential(path):
            raise _bad_path("The path names a credential file. Do not retry it")
    if strict and target != os.path.normpath(os.path.join(roots[0], text)):
        raise _bad_path("Expected a path that passes through no link")
    return entry


def _default_roots() -> list[str]:
    here = os.path.realpath(os.curdir)
    return [] if here == os.path.dirname(here) else [here]


def check_url(text: str, resolver: Callable[..., Any] | None = None, http: bool = False) -> str:
    """The host of a public `https` (or `http`) URL: lower case, ASCII, with no final dot."""
    import ipaddress
    import socket

    host, port = url_host(text, http)
    if literal := _address(host):
        addresses = [literal]
    elif host.rpartition(".")[2] == "localhost":
        addresses = [ipaddress.ip_address("127.0.0.1")]
    else:
        try:
            found = (resolver or socket.getaddrinfo)(host, port)
            addresses = [ipaddress.ip_address(entry[4][0]) for entry in found]
        except (OSError, ValueError):
            addresses = []
    if not addresses:
        raise _bad_url("The URL's host does not resolve. Check its spelling")
    if not all(map(_is_public, addresses)):
        raise _bad_url("The URL leads to a private or local address. Use a public one")
    return host


def url_host(text: str, http: bool = False) -> tuple[str, int]:
    """The host and port of a URL that every client reads alike. Resolves nothing."""
    from urllib.parse import urlsplit

    if len(text) > _LONGEST_URL or re.search(r"[\x00-\x1f\x7f]|^\s|^[^?#]*\\", text):
        raise _bad_url("Expected a URL with no control characters or backslashes")
    try:
        parts = urlsplit(text)
        name, port = parts.hostname or "", parts.port
        host = name.encode("idna").decode().lower().removesuffix(".")
    except ValueError:
        raise _bad_url("Expected a URL with a valid host and port") from None
    if parts.scheme != "https" and not (http and parts.scheme == "http"):
        raise _bad_url(f"Expected a URL that starts with https://{' or http://' * http}")
    if "@" in parts.netloc:
        raise _bad_url("Expected a URL with no user name or password")
    # The two versions of IDNA, both in use, send some letters to different hosts.
    pattern = r"\[[0-9a-fA-F:.]+\](:\d*)?" if "[" in parts.netloc else r"[^ßẞς\u200c\u200d]+"
    if not re.fullmatch(pattern, parts.netloc) or not re.fullmatch(r"[a-z0-9_.:-]+", host):
        raise _bad_url("Expected a URL with a valid host, in its xn-- form if it is not ASCII")
    return host, port or (443 if parts.scheme == "https" else 80)


def _address(host: str) -> IPv4Address | IPv6Address | None:
    """The address that `host` spells, unless it is a name."""
    import ipaddress

    try:
        return ipaddress.ip_address(host)
    except ValueError:
        # Clients disagree on `0x7f.1`, `0177.0.0.1` and `2130706433`. No name ends in a number.
        if re.fullmatch(r"\d+|0x[0-9a-f]*", host.rpartition(".")[2]):
            raise _bad_url("Expected a public host name, or four decimal numbers") from None
        return None


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    from ipaddress import IPv4Address

    number = int(address)
    if address.version == 4:
        # Older Pythons hold most of 192.0.0.0/24 global. 168.63.129.16 is Azure's host agent.
        is_special = number >> 8 == 0xC00000 or number == 0xA83F8110
        return address.is_global and not address.is_multicast and not is_special
    if number >> 32 in (0xFFFF, 0x64FF9B << 64):  # IPv4, mapped or behind NAT64
        return _is_public(IPv4Address(number & 0xFFFFFFFF))
    return number >> 125 == 1 and address.is_global and number >> 112 != 0x2002  # not 6to4


@dataclass(frozen=True)
class Check:
    """Marks a `str`. Only Airlock acts on the mark: to a framework the type is plain text."""

    name: str

    @property
    def blocking(self) -> bool:
        return self.name.startswith("SafeURL")

    def bind(self, config: AirlockConfig) -> Callable[[str], str]:
        """The function that gives the text which the tool receives, or raises `Unsafe`."""
        if self.blocking:
            http = self.name == "SafeURLAllowHttp"
            return lambda text: check_url(text, config.resolver, http) and text
        if self.name == "SafePathInTmp":
            from tempfile import gettempdir

            return lambda text: check_path(text, [os.path.realpath(gettempdir())])
        roots = None if config.roots is None else [os.path.realpath(r) for r in config.roots]
        return partial(check_path, roots=roots, strict=self.name == "SafePathStrict")

    def __get_pydantic_core_schema__(self, source: Any, handler: Callable[[Any], Any]) -> Any:
        schema = handler(source)
        metadata = schema.get("metadata", {})
        return {**schema, "metadata": {**metadata, CHECK: (*metadata.get(CHECK, ()), self)}}


SafePath = Annotated[str, Check("SafePath")]
SafePathStrict = Annotated[str, Check("SafePathStrict")]
SafePathInTmp = Annotated[str, Check("SafePathInTmp")]
SafeURL = Annotated[str, Check("SafeURL")]
SafeURLAllowHttp = Annotated[str, Check("SafeURLAllowHttp")]
