"""What keeps a shared store's contents from anyone who lacks its key."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from functools import cached_property
from hashlib import blake2b
from typing import TYPE_CHECKING

from airlock.core.claims import Key
from airlock.core.errors import SetupError, StoreError

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

SHORTEST_KEY = 16
HOW_TO_MAKE_ONE = "Make one with: openssl rand -hex 32"
_SEALED = b"\x01"  # the format of a sealed value, which is thus never empty
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Keys:
    """The keys that follow from one secret, each for a single purpose."""

    def __init__(self, secret: bytes) -> None:
        self._root = blake2b(secret, person=b"airlock-store").digest()
        self.shared = self._derive(b"shared", 32)
        self.fingerprint = self._derive(b"fingerprint", 16).hex()
        self._hasher = blake2b(key=self._derive(b"ids", 32), digest_size=16)

    def id(self, key: Key) -> bytes:
        hasher = self._hasher.copy()
        hasher.update(_to_json(key).encode())
        return hasher.digest()

    def seal(self, value: bytes, *place: bytes) -> bytes:
        """Encrypt a value so that it opens only in its place.

        AES-SIV needs no nonce, so no volume of writes wears the key out. It gives the same bytes
        for the same value and place, which lets a store compare records that it cannot read.
        """
        return self._cipher.encrypt(_SEALED + value, list(place))

    def open(self, sealed: bytes, *place: bytes) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            opened = self._cipher.decrypt(sealed, list(place))
        except InvalidTag:
            raise StoreError("A stored value was damaged or changed outside Airlock.") from None
        if not opened.startswith(_SEALED):
            raise StoreError("A stored value is of a newer format. Upgrade Airlock.")
        return opened.removeprefix(_SEALED)

    def label(self, key: Key, id: bytes) -> bytes:
        """A key in a form from which `unlabel` gets it back."""
        return self.seal(_to_json(key).encode(), id, b"label")

    def unlabel(self, label: bytes, id: bytes) -> Key:
        return tuple(json.loads(self.open(label, id, b"label")))

    @cached_property
    def _cipher(self) -> AESSIV:
        """On first need: a store that only counts rates never imports the library."""
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        return AESSIV(self._derive(b"values", 64))

    def _derive(self, purpose: bytes, size: int) -> bytes:
        return blake2b(purpose, key=self._root, digest_size=size).digest()


def key_from_environment() -> bytes:
    """Empty if there is none. A short one could be guessed from what it was used to hash."""
    key = os.fsencode(os.environ.get("AIRLOCK_KEY", "").strip())
    if 0 < len(key) < SHORTEST_KEY:
        raise SetupError(
            f"AIRLOCK_KEY must have at least {SHORTEST_KEY} characters. {HOW_TO_MAKE_ONE}"
        )
    return key


def key_from_file(path: str, create: bool) -> bytes:
    """Of several processes that make the file at once, all get the first one's key."""
    if create and not os.path.exists(path):
        from tempfile import NamedTemporaryFile

        with NamedTemporaryFile("w", dir=os.path.dirname(path)) as draft, suppress(FileExistsError):
            print(os.urandom(32).hex(), file=draft, flush=True)
            os.fsync(draft)
            os.link(draft.name, path)
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        key = os.fsencode(file.read().strip())
    if len(key) < SHORTEST_KEY:
        raise SetupError(f"The key file {path} is damaged. Restore it from a backup.")
    return key
