"""The form of a line: `{"v":1,"seq":N,<fields>,"prev":"<hash>","hash":"<hash>"}`.

`hash` covers every byte before `,"hash"`, and `prev` is the hash of the line before.
"""

import os
import re
import struct
from hashlib import blake2b
from typing import NamedTuple

from airlock.core.errors import AirlockError
from airlock.stores.keys import key_from_environment

VERSION = 1
MAX_LINE = 1 << 20
OPENING = b'{"v":'
# The writers' hidden file, as of the last write: a mark, the format, the key's id, the trail's
# inode and size, then its `Head`.
PLACE, HEAD, MARK = struct.Struct("<4sI16sQQ"), struct.Struct("<Q64s"), b"AIRL"
_ENDING = len(b',"hash":""}') + 64
_START = re.compile(rb'\{"v":1,"seq":(\d{1,18}),')
_END = re.compile(rb',"prev":"([0-9a-f]{64})","hash":"([0-9a-f]{64})"\}')
_END_LENGTH = len(b',"prev":""') + 64 + _ENDING


class TrailError(AirlockError):
    """The trail could not be read or written."""


class Head(NamedTuple):
    """The end of a chain."""

    seq: int = 0
    hash: bytes = b"0" * 64


class Link(NamedTuple):
    """What a line says of its place in the chain."""

    seq: int
    prev: bytes
    hash: bytes


class Chain:
    """Makes and checks lines, under AIRLOCK_KEY where that is set."""

    def __init__(self) -> None:
        secret = key_from_environment()
        key = blake2b(secret, digest_size=32, person=b"airlock-chain").digest() if secret else b""
        self._hasher = blake2b(key=key, digest_size=32)
        self.key_id = self._hash(b"key id")[:16].decode() if secret else None

    def line(self, seq: int, fields: bytes, prev: bytes) -> tuple[bytes, bytes]:
        """A whole line, and its hash."""
        body = b'{"v":1,"seq":%d,%b,"prev":"%b"' % (seq, fields, prev)
        digest = self._hash(body)
        return b'%b,"hash":"%b"}\n' % (body, digest), digest

    def vouches_for(self, line: bytes, link: Link) -> bool:
        return self._hash(line[:-_ENDING]) == link.hash

    def _hash(self, body: bytes) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(body)
        return hasher.hexdigest().encode()


def link_of(line: bytes) -> Link | None:
    """`line` has no line ending."""
    start, end = _START.match(line), _END.fullmatch(line[-_END_LENGTH:])
    return Link(int(start[1]), end[1], end[2]) if start and end else None


def is_unfinished(fragment: bytes) -> bool:
    """Whether the bytes after a file's last line ending are a write that was cut short."""
    return OPENING.startswith(fragment[: len(OPENING)]) and link_of(fragment) is None


def state_path(trail: str | os.PathLike[str]) -> str:
    folder, name = os.path.split(os.path.realpath(trail))
    return os.path.join(folder, f".{name}.head")


def refuse_newer(version: object, path: object) -> None:
    if isinstance(version, int) and version > VERSION:
        raise TrailError(
            f"{path} is an audit trail of format {version}, and this Airlock knows format "
            f"{VERSION}. Upgrade Airlock."
        )
