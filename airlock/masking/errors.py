"""Changed copies of exceptions. A copy has no traceback, whose frames hold what was changed."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from airlock.core.errors import ToolError
from airlock.masking.walk import assign, attributes

Parts = dict[str, Any]


def said(show: Callable[[Any], str], value: object) -> str:
    try:
        return show(value)
    except Exception:  # then no framework can show it this way either
        return ""


def parts(error: BaseException) -> Parts:
    """What an exception holds, its notes included."""
    held = {name: item for name, item in attributes(error).items() if item is not None}
    if isinstance(error, AttributeError):  # like a frame's `self`, it leads to the whole program
        held.pop("obj", None)
    return held if isinstance(error, BaseExceptionGroup) else held | {"args": error.args}


def causes(error: BaseException) -> list[BaseException]:
    return [link for link in (error.__cause__, error.__context__) if link is not None]


class Copies:
    """`change` gives the parts that are to differ. It asks `of` for any exception among them.

    A copy whose text is not `fit`, since that comes from elsewhere, gives way to a `ToolError`.
    """

    def __init__(
        self,
        change: Callable[[Parts], Parts],
        is_fit: Callable[[BaseException], bool],
    ) -> None:
        self._change, self._is_fit = change, is_fit
        self._made: dict[int, tuple[BaseException, BaseException]] = {}

    def __contains__(self, error: BaseException) -> bool:
        return id(error) in self._made

    def of(self, error: BaseException) -> BaseException:
        """The copy of `error`, linked to copies of its chain."""
        chain = [] if error in self else [(error, self._copy(error))]
        for link, clone in chain:
            for name in ("__cause__", "__context__"):
                if (other := getattr(link, name)) is not None:
                    if other not in self:
                        chain.append((other, self._copy(other)))
                    object.__setattr__(clone, name, self._made[id(other)][1])
            object.__setattr__(clone, "__suppress_context__", link.__suppress_context__)
        return self._made[id(error)][1]

    def _copy(self, error: BaseException) -> BaseException:
        kind, substitute = type(error), ToolError()
        self._made[id(error)] = error, substitute  # for a part that leads back here
        with suppress(Exception):
            held = parts(error)
            first = {n: held.pop(n) for n in _made_with(error)}
            first |= self._change(first)
            args = first["args"] if "args" in first else tuple(first.values())
            clone = kind.__new__(kind, *args)
            if clone is not error:
                object.__setattr__(clone, "args", args)
                self._made[id(error)] = error, clone
                assign(clone, held | self._change(held))
                if self._is_fit(clone):
                    return clone
        self._made[id(error)] = error, substitute
        text = {"args": (said(str, error),)}
        substitute.args = (f"{kind.__name__}: {(text | self._change(text))['args'][0]}",)
        return substitute


def _made_with(error: BaseException) -> tuple[str, ...]:
    return ("message", "exceptions") if isinstance(error, BaseExceptionGroup) else ("args",)
