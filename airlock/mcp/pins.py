"""Pins: what each tool said of itself when it was first seen, or last accepted."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from airlock import telemetry
from airlock.core.errors import SetupError
from airlock.core.plain import to_json
from airlock.core.spelling import did_you_mean
from airlock.mcp.jsonrpc import Message

_VERSION = 1
_ALWAYS = ("description", "inputSchema")
# A server leaves these out for a client of an older revision, and a model loses nothing by that.
_OPTIONAL = ("title", "outputSchema", "annotations")


def differences(pinned: Message, seen: Message) -> list[str]:
    fields = (*_ALWAYS, *(name for name in _OPTIONAL if seen.get(name) is not None))
    return [name for name in fields if pinned.get(name) != seen.get(name)]


class Pins:
    """Without a file they last as long as the process."""

    def __init__(self, file: str | None = None) -> None:
        self.file = Path(file).resolve() if file else None
        self.tools: dict[str, Message] = {}
        self.changed: dict[str, Message] = {}  # as last seen, for a person to review

    def load(self) -> None:
        if self.file is None:
            return
        try:
            document = json.loads(self.file.read_bytes())
            version, tables = document["version"], (document["tools"], document["changed"])
            newer = version > _VERSION
            if not newer and any(type(v) is not dict for each in tables for v in each.values()):
                raise TypeError
        except ValueError as error:
            raise SetupError(f"{self.file} is not valid JSON: {error}") from None
        except (LookupError, TypeError, AttributeError):
            raise SetupError(f"{self.file} is not a pins file, or has been damaged.") from None
        if newer:
            raise SetupError(f"{self.file} has format {version}. Upgrade Airlock to use it.")
        self.tools, self.changed = tables

    def check(self, definitions: list[Message]) -> list[list[str]]:
        """The fields in which each definition differs from its pin. A new tool gets pinned."""
        seen = [
            (each["name"], {n: each[n] for n in (*_ALWAYS, *_OPTIONAL) if n in each})
            for each in definitions
        ]
        if not all(self._is_recorded(name, fields) for name, fields in seen):
            try:
                self._record(seen)
            except (OSError, SetupError) as error:
                telemetry.warn("pins_not_saved", reason=str(error))
        pinned = self.tools  # one that could not be pinned counts as changed
        return [
            differences(pinned[n], fields) if n in pinned else ["definition"] for n, fields in seen
        ]

    def accept(self, names: Collection[str] = ()) -> list[str]:
        """Pin these changed tools, or all, as they are now."""
        with self.editing():
            for name in set(names) - self.changed.keys():
                raise SetupError(f"{name!r} has not changed.{did_you_mean(name, self.changed)}")
            accepted = sorted(set(names or self.changed))
            self.tools |= {name: self.changed.pop(name) for name in accepted}
        return accepted

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Other proxies, and `airlock pins`, may be writing the same file."""
        if self.file is None:
            yield
            return
        with ExitStack() as stack:
            if sys.platform != "win32":
                import fcntl

                folder = os.open(self.file.parent, os.O_RDONLY)
                stack.callback(os.close, folder)
                fcntl.flock(folder, fcntl.LOCK_EX)
            if self.file.exists() and self.file.stat().st_size:
                self.load()
            before = dict(self.tools), dict(self.changed)
            try:
                yield
                self._save(self.file)
            except OSError:  # a pin that was not saved would be lost at the next start
                self.tools, self.changed = before
                raise

    def _record(self, seen: list[tuple[str, Message]]) -> None:
        with self.editing():
            for name, fields in seen:
                if differences(self.tools.setdefault(name, fields), fields):
                    self.changed[name] = fields
                else:
                    self.changed.pop(name, None)

    def _save(self, file: Path) -> None:
        document = {"version": _VERSION, "tools": self.tools, "changed": self.changed}
        text = (to_json(document, indent=2) + "\n").encode()
        if not (file.exists() and file.read_bytes() == text):
            draft = file.with_name(f".{file.name}.{os.getpid()}")
            with draft.open("wb") as stream:
                stream.write(text)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(file)

    def _is_recorded(self, name: str, fields: Message) -> bool:
        if name in self.changed:
            return self.changed[name] == fields
        return name in self.tools and not differences(self.tools[name], fields)
