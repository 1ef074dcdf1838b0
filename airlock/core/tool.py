"""A tool, as the pipeline knows it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from airlock.core.facts import Facts

if TYPE_CHECKING:
    from airlock.core.context import AirlockContext
    from airlock.core.ports import Parameters


class Kind(Enum):
    """How the tool's function is run."""

    SYNC = auto()
    ASYNC = auto()
    STREAM = auto()
    ASYNC_STREAM = auto()


def kind_of(function: Callable[..., Any]) -> Kind:
    for candidate in (function, type(function).__call__):
        if inspect.isasyncgenfunction(candidate):
            return Kind.ASYNC_STREAM
        if inspect.isgeneratorfunction(candidate):
            return Kind.STREAM
        if inspect.iscoroutinefunction(candidate):
            return Kind.ASYNC
    return Kind.SYNC


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: Parameters = field(repr=False)
    facts: Facts = field(default_factory=Facts, repr=False)
    # None where a door runs the tool itself, as the proxy and the adapters do.
    function: Callable[..., Any] | None = field(default=None, repr=False)
    kind: Kind = field(default=Kind.ASYNC, repr=False)
    confined: bool = field(default=False, repr=False)  # its door runs it in a sandbox
    inject: Mapping[str, Callable[[AirlockContext], Any]] = field(default_factory=dict, repr=False)
    undo: Callable[[Mapping[str, Any], Any], Any] | None = field(default=None, repr=False)

    @property
    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of what a model may send."""
        return self.parameters.schema
