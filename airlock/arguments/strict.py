"""Airlock's rules, written into a pydantic-core schema so that a good call costs one validation.

Neither of pydantic's modes will do: the lax one takes `"5"` and `True` for an int, and the strict
one refuses JSON's forms of dates, enums and tuples.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Any, NoReturn

from pydantic_core import PydanticCustomError, PydanticKnownError, SchemaValidator, ValidationError

from airlock.arguments.declaration import INNER, arguments_of, map_nodes, nodes_in
from airlock.arguments.flaws import NO_CHOICE
from airlock.arguments.reading import SEQUENCES, fields_of
from airlock.arguments.reports import BRANCH, TAGGED, settle_once
from airlock.arguments.safe import CHECK, Check, Unsafe
from airlock.arguments.shape import Node
from airlock.core.config import AirlockConfig
from airlock.core.plain import plain

_EXACT = {"int", "float", "str", "bool"}
_TEMPORAL = {
    "date": "date_type",
    "datetime": "datetime_type",
    "time": "time_type",
    "timedelta": "time_delta_type",
}
_COLLECTIONS = {"list", "tuple", "set", "frozenset", "deque"}
_RECORDS = {"model-fields", "dataclass-args", "typed-dict"}
_TIMESTAMP = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)")


def validator(core: Node, reserved: Collection[str], config: AirlockConfig) -> SchemaValidator:
    """`reserved` names are unknown even to a function that takes `**kwargs`."""
    schema = _Rewriter(core, config).rewrite(core)
    arguments = arguments_of(schema)
    if arguments["extra_behavior"] == "allow":
        never = {"type": "typed-dict-field", "required": False, "schema": _function(_forbid)}
        arguments["fields"] |= dict.fromkeys(reserved, never)
    # Left to itself, pydantic-core would use each model's own validator in place of ours.
    return SchemaValidator(schema, _use_prebuilt=False)


def checks_in(schema: Node, definitions: dict[str, Node] | None = None) -> Iterator[Check]:
    """The `Safe...` types inside `schema`."""
    for node in nodes_in(schema, definitions):
        yield from node.get("metadata", {}).get(CHECK, ())


class _Rewriter:
    def __init__(self, core: Node, config: AirlockConfig) -> None:
        self._config = config
        self._definitions = {node["ref"]: node for node in core.get("definitions", ())}

    def rewrite(self, original: Node, extra: str | None = None) -> Node:
        """`extra` is what the enclosing class says of unknown fields."""
        node, kind = dict(original), original["type"]
        if "config" in node:
            node["config"] = {**node["config"], "strict": False, "loc_by_alias": True}
            extra = node["config"].get("extra_fields_behavior")
        if kind in _RECORDS:
            is_open = node.get("extra_behavior", extra) == "allow"
            node["extra_behavior"], extra = "allow" if is_open else "forbid", None
            if is_open and kind != "dataclass-args":
                node.setdefault("extras_schema", {"type": "any"})
        for key in INNER:
            if key in node:
                node[key] = map_nodes(node[key], partial(self.rewrite, extra=extra))
        if kind in _EXACT:
            node.setdefault("strict", True)
        elif "strict" in node:
            node["strict"] = False
        reference = node.pop("ref", None)
        node = self._guarded(node, original)
        for check in original.get("metadata", {}).get(CHECK, ()):
            node = _around("after", partial(_run_check, check.bind(self._config)), node)
        return node | {"ref": reference} if reference else node

    def _guarded(self, node: Node, original: Node) -> Node:
        kind = node["type"]
        if kind in ("float", "decimal"):
            node.setdefault("allow_inf_nan", False)
        elif kind == "default" and node.get("default") and any(checks_in(original)):
            node["validate_default"] = True  # so that `"."` means the root, as it does when sent
        elif kind in ("function-before", "function-plain"):
            own = node["function"]
            node["function"] = own | {"function": partial(_on_raw_data, own["function"])}
        elif kind == "any":
            return _function(_finite)
        elif kind == "dict" and "keys_schema" in node:
            node["keys_schema"] = self._key(node["keys_schema"], original["keys_schema"])
        elif kind == "lax-or-strict" and _is_address(node):
            return _around("before", partial(_no_number, "string_type"), node)
        elif kind in _TEMPORAL:
            return _around("before", partial(_no_number, _TEMPORAL[kind]), node)
        elif kind in _COLLECTIONS:
            return _around("before", _no_iterator, node)
        elif kind == "generator":  # pydantic would validate its items while the tool runs
            return _around("wrap", _eagerly, node | {"type": "list"})
        elif kind in ("literal", "enum"):
            return _choice(node)
        elif kind == "union":
            choices = [c[0] if isinstance(c, tuple) else c for c in node["choices"]]
            node["choices"] = [(choice, f"{BRANCH}{i}") for i, choice in enumerate(choices)]
            if sum(self._leads_to(original, choice) for choice in original["choices"]) > 1:
                return _around("wrap", partial(settle_once, original), node)
        elif kind == "tagged-union":
            return {"type": "union", "choices": [(node, TAGGED)], "auto_collapse": False}
        elif kind in ("model", "dataclass"):
            return self._instance(node, original)
        return node

    def _key(self, node: Node, original: Node) -> Node:
        """JSON's keys are always text, also where they stand for numbers."""
        original = self._definitions.get(original.get("schema_ref", ""), original)
        if original["type"] in _EXACT - {"str"}:
            return node | {"strict": False}
        options = original.get("expected") or original.get("members", ())
        if by_text := {str(plain(o)): o for o in options if not isinstance(plain(o), str)}:
            return _around("before", lambda key: by_text.get(key, key), node)
        return node

    def _leads_to(self, union: Node, choice: Any) -> bool:
        start = choice[0] if isinstance(choice, tuple) else choice
        return any(node is union for node in nodes_in(start, self._definitions))

    def _instance(self, node: Node, original: Node) -> Node:
        """A framework makes instances from a model's arguments, by rules looser than ours."""
        cls = node["cls"]
        has_checks = any(checks_in(original, self._definitions))
        if has_checks:
            node["revalidate_instances"] = "always"
            node["config"] = {**node.get("config", {}), "validate_by_name": True}
        if node.get("custom_init"):  # which validates by the class's own rules
            checked = node | {"custom_init": False}
            node = _around("wrap", partial(_initialise, cls, has_checks), checked)
        return _around("before", lambda v: v if type(v) is dict else _finite(v), node)


def _function(function: Callable[..., Any]) -> Node:
    return {"type": "function-plain", "function": {"type": "no-info", "function": function}}


def _around(when: str, function: Callable[..., Any], schema: Node) -> Node:
    return _function(function) | {"type": f"function-{when}", "schema": schema}


def _on_raw_data(validator: Callable[..., Any], *given: Any) -> Any:
    """Run a validator that sees what was sent, and may trust it to be of the declared type."""
    try:
        return validator(*given)
    except (TypeError, AttributeError, LookupError, ArithmeticError) as error:
        message = f"The tool cannot read this value ({type(error).__name__}). Check its form"
        raise PydanticCustomError("wrong_type", "{reason}", {"reason": message}) from None


def _forbid(value: object) -> NoReturn:
    raise PydanticKnownError("extra_forbidden")


def _finite(root: Any) -> Any:
    if type(root) is str or type(root) is int:
        return root
    pending, seen = [root], set()
    while pending:
        value = pending.pop()
        if type(value) is str or type(value) is int:
            continue
        if isinstance(value, float | Decimal):
            if not (math.isfinite(value) if isinstance(value, float) else value.is_finite()):
                raise PydanticKnownError("finite_number")
        elif isinstance(value, dict):
            pending += value.values()
        elif isinstance(value, SEQUENCES):
            pending += value
        elif id(value) not in seen:
            seen.add(id(value))
            pending += _given_fields(value)
    return root


def _given_fields(instance: Any) -> list[Any]:
    """An instance's values, less any infinite default, which the tool's author chose."""
    kind = type(instance)
    fields = getattr(kind, "__pydantic_fields__", None) or getattr(kind, "__dataclass_fields__", {})
    defaults = [field.default for field in fields.values() if type(field.default) is float]
    return [v for v in fields_of(instance) if type(v) is not float or v not in defaults]


def _is_address(node: Node) -> bool:
    kind = node["strict_schema"].get("python_schema", {}).get("cls")
    return getattr(kind, "__module__", None) == "ipaddress"


def _no_number(error: Any, value: object) -> object:
    """pydantic would read one as a timestamp, or as the bits of an IP address."""
    is_number = isinstance(value, int | float | Decimal | bytes)
    if is_number or (isinstance(value, str) and _TIMESTAMP.fullmatch(value)):
        raise PydanticKnownError(error)
    return value


def _no_iterator(value: object) -> object:
    """A second validation, after a repair, would find it empty."""
    if type(value) is not list and hasattr(value, "__next__"):
        raise PydanticKnownError("list_type")
    return value


def _eagerly(value: object, validate: Callable[[object], Any]) -> Any:
    return value if hasattr(value, "__next__") else validate(value)


def _initialise(cls: type, has_checks: bool, value: Any, validate: Callable[[Any], Any]) -> Any:
    if type(value) is not dict:
        return validate(value)
    try:
        validate(value)
    except ValidationError as error:
        if any(found["type"] != "missing" for found in error.errors()):  # `__init__` may fill it
            raise
    return validate(cls(**value)) if has_checks else cls(**value)


def _choice(node: Node) -> Node:
    """Python holds `True`, `1` and `1.0` equal, and lax enums take `"1"`. JSON tells them apart."""
    options = node.get("expected") or node["members"]
    if all(isinstance(option, str) for option in options):
        return node
    values = [option.value if isinstance(option, Enum) else option for option in options]
    kinds = {type(value) for value in values} | ({str} if node.get("missing") else set())
    wrong = {bool, str} - kinds | ({int, float} if not kinds & {int, float} else set())

    def pick(value: Any) -> Any:
        if type(value) in wrong:
            raise PydanticCustomError(NO_CHOICE, "Input should be one of the allowed values")
        sent = tuple(value) if type(value) is list else value
        matches = (
            o for o, v in zip(options, values, strict=True) if type(v) is type(sent) and v == sent
        )
        return next(matches, value)

    return _around("before", pick, node)


def _run_check(check: Callable[[str], str], value: str) -> str:
    try:
        return check(value)
    except Unsafe as error:
        raise PydanticCustomError(error.kind, "{reason}", {"reason": str(error)}) from None
