"""Personal data and secrets become placeholders on their way out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from hashlib import blake2b
from typing import Any, NamedTuple

from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig
from airlock.core.context import get_current_context
from airlock.core.ports import Now, Store
from airlock.stores.memory import MemoryStore

_EMAIL = re.compile(r"[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+")
_secrets: set[str] = set()


class Finding(NamedTuple):
    start: int
    end: int
    kind: str


def scan(text: str, kinds: Iterable[str] | None = None) -> list[Finding]:
    return [Finding(*found.span(), "EMAIL") for found in _EMAIL.finditer(text)]


def register_secret(value: str) -> None:
    _secrets.add(value)


def mask(value: Any, kinds: Iterable[str] | None = None) -> Any:
    def placeholder(kind: str, text: str) -> str:
        data = repr((get_current_context().session, text)).encode()
        return f"[{kind}_{blake2b(data, key=MemoryStore().secret, digest_size=4).hexdigest()}]"

    if type(value) is dict:
        return {key: mask(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(mask, value))
    if type(value) is not str:
        return value
    for secret in _secrets:
        value = value.replace(secret, placeholder("SECRET", secret))
    return _EMAIL.sub(lambda found: placeholder("EMAIL", found[0]), value)


class _Stream:
    def feed(self, item: Any) -> list[Any]:
        return [mask(item)]

    def close(self) -> list[Any]:
        return []


class Masker:
    blocking = False

    def __init__(self, config: AirlockConfig, store: Store, now: Now) -> None:
        self._config = config

    def result(self, call: Call, value: Any) -> Any:
        return mask(value)

    def text(self, call: Call, value: Any) -> Any:
        return mask(value)

    def error(self, call: Call, exception: BaseException) -> BaseException:
        return exception

    def stream(self, call: Call) -> _Stream:
        return _Stream()

    def restorer(self, modes: Mapping[str, str]) -> Step | None:
        return None
