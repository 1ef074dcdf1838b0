"""Packing a call for a sandbox: what the function needs, and nothing else.

Installed code goes by name. The application's own code, which is not there inside, goes by value.
Its modules and a method's `self` go hollow, followed by the attributes that packed code reads.
"""

from __future__ import annotations

import dis
import io
import os
import random
import sys
from abc import ABC, ABCMeta
from collections.abc import Callable, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, cached_property, lru_cache, partial
from importlib.util import resolve_name
from operator import getitem
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Generic, NamedTuple, NewType, TypeVar

from cloudpickle import cloudpickle

from airlock.sandbox.inside import stand_ins
from airlock.sandbox.view import is_installed

_CACHED_FUNCTION = type(cache(len))
_READS_ANY_NAME = frozenset({"__dict__", "dir", "getattr", "vars", "asdict", "copy", "deepcopy"})
_MAKES_ANOTHER = ("__class__", "type", "replace")
_CUSTOM_STATE = (
    "__slots__",
    "__reduce__",
    "__reduce_ex__",
    "__getstate__",
    "__setstate__",
    "__getattr__",
)
# Copies of these would carry the host's environment in, or repeat its random numbers.
_THEIR_OWN_INSIDE = {
    id(getattr(module, name)): (getattr, (module, name))
    for module, name in ((os, "environ"), (os, "environb"), (random, "_inst"))
    if hasattr(module, name)
}


class Packed(NamedTuple):
    payload: bytes  # what a worker loads
    modules: frozenset[str]  # what it will import to do so
    reports_cost: bool  # whether the code in it names `report_cost`


class _Withheld:
    """Stands inside for a guard, a store or any other working part of Airlock."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"Airlock's own objects stay outside the sandbox, so no {name!r}.")


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_airlock(module: object) -> bool:
    return _package(module) == "airlock"


def _is_own(name: str) -> bool:
    """Whether a module is the application's own Python code."""
    return _is_own_module(name, sys.modules.get(name))


@lru_cache(maxsize=4096)
def _is_own_module(name: str, module: ModuleType | None) -> bool:
    if _is_airlock(name) or _package(name) in sys.stdlib_module_names:
        return False
    if name == "__main__" or module is None:
        return True
    file = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), None)
    if file is None:  # made at run time, by the application or by an installed package
        return name == _package(name) or _is_own(_package(name))
    return not (is_installed(file) or file.endswith((".so", ".pyd")))


def is_guarded(obj: Any) -> bool:
    """Whether it is a guard's wrapper, and not one around that which has copied its attributes."""
    kind = type(obj)
    maker = obj.__globals__.get("__name__") if kind is FunctionType else kind.__module__
    return _is_airlock(maker) and hasattr(obj, "__airlock__")


def _is_observed(function: FunctionType) -> bool:
    maker = function.__globals__.get("__name__")
    return maker == "airlock.telemetry.spans" and hasattr(function, "__wrapped__")


def _is_machinery(kind: type) -> bool:
    ours = (base.__module__ for base in kind.__mro__ if _is_airlock(base.__module__))
    return any(not module.startswith("airlock.core.") for module in ours)


@lru_cache(maxsize=4096)
def _mentions(code: CodeType) -> tuple[frozenset[str], tuple[str, ...]]:
    """The names that code reads, and the modules that it imports (with their leading dots)."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    names = {s.argval for s in steps if s.opcode in dis.hasname and s.opname != "STORE_ATTR"}
    imports = [
        "." * steps[index - 2].argval + step.argval
        for index, step in enumerate(steps)
        if step.opname == "IMPORT_NAME"
    ]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            more_names, more_imports = _mentions(inner)
            names |= more_names
            imports += more_imports
    return frozenset(names), tuple(imports)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, function: object, receiver: object) -> None:
        super().__init__(file)
        self.modules: set[str] = set()
        self._names: set[str] = set()
        self._imports: dict[str, ModuleType] = {}
        self._left_out: list[tuple[object, dict[str, Any]]] = []
        self._tool = getattr(function, "__func__", function)
        self._home = _home(self._tool)
        self._hollow = self._hollow_parts(receiver)

    def _by_value(self, module: str) -> bool:
        return _is_own(module) or _package(module) == self._home

    def _hollow_parts(self, receiver: object) -> set[int]:
        """A method's `self` and its classes, if only code that is packed can look into them."""
        own = receiver if isinstance(receiver, type) else type(receiver)
        classes = [kind for kind in own.__mro__ if kind not in (object, ABC, Generic)]
        ordinary = type(own) in (type, ABCMeta) and all(
            self._by_value(kind.__module__) and vars(kind).keys().isdisjoint(_CUSTOM_STATE)
            for kind in classes
        )
        return set(map(id, (receiver, *classes))) if classes and ordinary else set()

    def pack(self, value: object) -> bool:
        self.dump(value)
        while attributes := self._wanted():
            self.dump(attributes)
        self.dump(None)
        return "report_cost" in self._names

    def _wanted(self) -> list[tuple[object, str, Any]]:
        wanted: list[tuple[object, str, Any]] = [(None, *item) for item in self._imports.items()]
        self._imports.clear()
        reads_any = not self._names.isdisjoint(_READS_ANY_NAME)
        for owner, rest in self._left_out:
            whole = reads_any and not isinstance(owner, ModuleType)
            if isinstance(owner, type) and self._names & {owner.__name__, *_MAKES_ANOTHER}:
                self._names.add("__init__")
            wanted += [(owner, n, rest.pop(n)) for n in list(rest) if whole or n in self._names]
        return wanted

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if issubclass(kind, type):
            return self._class(obj)
        if issubclass(kind, ModuleType):
            return self._module(obj)
        if kind is FunctionType and _is_observed(obj):
            return getitem, ((obj.__wrapped__,), 0)  # no span would reach the host
        if is_guarded(obj):
            if obj.__wrapped__ is self._tool:  # recursion is part of the one call
                return getitem, ((self._tool,), 0)
            return stand_ins.guarded, (obj.__name__,)
        if (
            kind is FunctionType
            and obj.__name__ in stand_ins.PUBLIC
            and _is_airlock(obj.__module__)
        ):
            self._names.add(obj.__name__)  # it may have been imported under another
            if obj is not (stand_in := stand_ins.PUBLIC[obj.__name__]):
                return getitem, ((stand_in,), 0)
        if kind is FunctionType:
            return self._function(obj)
        if id(obj) in self._hollow:
            self._left_out.append((obj, dict(vars(obj))))
            return object.__new__, (kind,)
        if _is_machinery(kind):
            return _Withheld, ()
        if kind is io.TextIOWrapper and obj not in (sys.stdout, sys.stderr):
            raise TypeError("cannot pickle an open file")  # cloudpickle would copy its contents
        if kind is cached_property:  # before Python 3.12 it holds a lock
            return cached_property, (obj.func,), {"attrname": obj.attrname}
        if kind in (_CACHED_FUNCTION, NewType, TypeVar) and self._by_value(obj.__module__):
            return _by_definition(obj)
        return _THEIR_OWN_INSIDE.get(id(obj), NotImplemented)

    def _goes_by_name(self, obj: Any) -> bool:
        if self._by_value(obj.__module__) or not cloudpickle._should_pickle_by_reference(obj):
            return False
        self.modules.add(obj.__module__)
        return True

    def _module(self, module: ModuleType) -> Any:
        if module.__name__ in sys.modules and not self._by_value(module.__name__):
            self.modules.add(module.__name__)
            return cloudpickle.subimport, (module.__name__,)
        self._left_out.append((module, {n: v for n, v in vars(module).items() if n[:2] != "__"}))
        return ModuleType, (module.__name__,)

    def _function(self, function: FunctionType) -> Any:
        if self._goes_by_name(function):
            return NotImplemented
        names, imports = _mentions(function.__code__)
        self._names |= names
        for written in imports:
            with suppress(ImportError):
                self._import(resolve_name(written, function.__globals__.get("__package__")))
        make, arguments, (attributes, slots), *rest = self._dynamic_function_reduce(function)
        attributes = {n: v for n, v in attributes.items() if not n.startswith("__airlock")}
        if not names.isdisjoint(("eval", "exec")):
            slots["__globals__"] |= _standard_names(function.__globals__)
        slots["__annotations__"] = {}  # they would drag in types that the code never uses
        return make, arguments, (attributes, slots), *rest

    def _import(self, name: str) -> None:
        """Have a module ready for an import statement inside a function."""
        while name in sys.modules:
            if self._by_value(name):
                self._imports[name] = sys.modules[name]
            else:
                self.modules.add(name)
            name = name.rpartition(".")[0]

    def _class(self, kind: type) -> Any:
        if kind is not _Withheld and (kind.__module__ == "builtins" or self._goes_by_name(kind)):
            return super().reducer_override(kind)
        make, arguments, (members, slots), *rest = cloudpickle._dynamic_class_reduce(kind)
        if hasattr(kind, "__pydantic_parent_namespace__"):
            members["__pydantic_parent_namespace__"] = None  # the locals of whoever made it
            # Its metaclass would build an empty model first, only for `members` to replace it all.
            arguments = partial(ABCMeta.__new__, type(kind)), *arguments[1:]
        if issubclass(kind, Enum):  # cloudpickle keeps only their names and values
            for member in kind:
                own = {name: value for name, value in vars(member).items() if name[-1] != "_"}
                self._left_out.append((member, own))
        if id(kind) in self._hollow:
            later = [n for n in members if n == "__init__" or not n.startswith(("__", "_abc_"))]
            self._left_out.append((kind, {name: members.pop(name) for name in later}))
        return make, arguments, (members, slots), *rest


def _standard_names(scope: dict[str, Any]) -> dict[str, Any]:
    """What evaluated text can use of its module: that which came from the standard library."""
    return {
        name: value
        for name, value in list(scope.items())
        if name.isidentifier()
        and isinstance(value, ModuleType | BuiltinFunctionType | FunctionType | type)
        and isinstance(getattr(value, "__self__", sys), ModuleType)
        and _package(getattr(value, "__module__", value.__name__)) in sys.stdlib_module_names
        and not hasattr(value, "__airlock__")
        and not name.startswith("_")
    }


def _by_definition(obj: Any) -> Any:
    """For what pickle would otherwise look up by name in a module that is not there."""
    if isinstance(obj, TypeVar):
        return TypeVar, (obj.__name__,)
    if isinstance(obj, NewType):
        return NewType, (obj.__name__, obj.__supertype__)
    return cache, (obj.__wrapped__,)


def _receiver(function: Callable[..., Any], args: tuple[Any, ...]) -> object:
    if isinstance(function, MethodType):
        return function.__self__
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    first = args[0] if args else None
    classes = (first if isinstance(first, type) else type(first)).__mro__
    return first if any(kind.__qualname__ == owner for kind in classes) else None


def _home(function: object) -> str | None:
    """The package that guards a function in place. Importing it inside would set up its guards."""
    if not isinstance(function, FunctionType) or cloudpickle._should_pickle_by_reference(function):
        return None
    package = _package(function.__module__)
    return None if package in sys.stdlib_module_names else package


def pack(value: object, function: object = None, receiver: object = None) -> Packed:
    file = io.BytesIO()
    packer = _Packer(file, function, receiver)
    reports_cost = packer.pack(value)
    return Packed(file.getvalue(), frozenset(packer.modules), reports_cost)


def pack_call(
    kind: str, function: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> Packed:
    return pack((kind, function, args, kwargs), function, _receiver(function, args))
