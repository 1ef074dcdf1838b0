"""What a tool needs from the machine."""

from collections.abc import Callable
from enum import Flag, auto
from functools import partial
from typing import Any, TypeVar

from airlock.core.quantities import to_names
from airlock.core.spelling import choose

Function = TypeVar("Function", bound=Callable[..., Any])


class Capability(Flag):
    NONE = 0
    FILESYSTEM_READ = auto()
    FILESYSTEM_WRITE = auto()
    NETWORK_HTTP = auto()
    NETWORK_SOCKET = auto()
    PROCESS_SPAWN = auto()
    DATABASE_READ = auto()
    DATABASE_WRITE = auto()


def capability_names(capabilities: Capability) -> list[str]:
    return [str(capability.name).lower() for capability in capabilities]


def to_capabilities(what: str, value: object) -> Capability:
    """Flags, from flags, names, or a list of either."""
    if isinstance(value, Capability):
        return value
    flags = Capability.NONE
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            flags |= to_capabilities(what, item)
        return flags
    for name in to_names(what, value):
        flags |= Capability[choose(what, name, capability_names(~Capability.NONE)).upper()]
    return flags


def requires(*capabilities: Capability) -> Callable[[Function], Function]:
    """Declare what a tool needs. Works above or below `@Airlock()`."""
    needed = to_capabilities("requires", capabilities)

    def declare(function: Function) -> Function:
        target: Any = getattr(function, "__func__", function)
        target.__airlock_requires__ = required_by(target) | needed
        if route := getattr(target, "__airlock__", None):
            route.require(needed)
        return function

    return declare


def required_by(function: object) -> Capability:
    """What `@requires` declared, also on the function inside a `functools.partial`."""
    own: Capability = getattr(function, "__airlock_requires__", Capability.NONE)
    return own | required_by(function.func) if isinstance(function, partial) else own
