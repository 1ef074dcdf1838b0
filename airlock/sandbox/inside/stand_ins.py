"""What stands in for the parts of Airlock that need the host.

A copy of one would seem to work, and count, check or mask nothing there.
"""

from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any, NoReturn

tell_host: Any = None  # the worker sets this function of an event and its value


def _refuse(name: str, advice: str) -> NoReturn:
    raise RuntimeError(f"{name} cannot be called inside a sandbox. {advice}")


def guarded(name: str) -> Callable[..., NoReturn]:
    advice = "Its guard is on the host. Call it there, or share a plain function between the tools."
    return lambda *args, **kwargs: _refuse(f"The guarded function {name}", advice)


def report_cost(amount: object) -> None:
    tell_host("cost", str(amount))


def get_current_context() -> NoReturn:
    _refuse("get_current_context()", "Pass what the tool needs with guard.tool(inject=...).")


def register_secret(value: str) -> NoReturn:
    _refuse("register_secret()", "Register the value on the host, or pass it with inject.")


PUBLIC = {each.__name__: each for each in (report_cost, get_current_context, register_secret)}


class Finder:
    """For code that imports Airlock in here, as an installed package with guards of its own may."""

    @staticmethod
    def find_spec(name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name not in ("airlock", "airlock.pipeline"):
            return None
        if spec := PathFinder.find_spec(name, path):
            loader: Any = spec.loader
            loader.exec_module = partial(_load, loader.exec_module)
        return spec


def _load(execute: Callable[[ModuleType], None], module: ModuleType) -> None:
    execute(module)
    if module.__name__ == "airlock":
        vars(module).update(PUBLIC)
    else:
        module.Pipeline.admit = lambda self, call: guarded(call.tool.name)()
