"""A signature as a pydantic-core schema.

Importing pydantic takes four times as long as importing its core, so plain types do without it.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from inspect import Parameter
from types import NoneType, UnionType, new_class
from typing import (
    Annotated,
    Any,
    Literal,
    Protocol,
    Union,
    Unpack,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    runtime_checkable,
)

from pydantic_core import SchemaError

from airlock.arguments.annotations import Scope
from airlock.arguments.shape import Node
from airlock.core.errors import SetupError

_PLAIN = {int: "int", float: "float", str: "str", bool: "bool", NoneType: "none", Any: "any"}
_OTHERS = "**"  # the field that stands for `**kwargs` while the schema is made
# The keys under which a schema holds others.
INNER = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "lax_schema"),
    *("python_schema", "arguments_schema", "choices", "definitions", "fields", "steps"),
)
_generating = threading.RLock()


class _NotPlain(Exception):
    pass


def declare(parameters: Sequence[Parameter], scope: Scope) -> Node:
    """The schema of a dict that holds the arguments by name."""
    types: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    optional: set[str] = set()
    for parameter in parameters:
        name, default = parameter.name, parameter.default
        try:
            annotation = scope.resolve(parameter.annotation)
        except Exception as error:
            raise SetupError(f"The annotation of {name!r} cannot be resolved: {error}") from error
        if parameter.kind is Parameter.VAR_POSITIONAL:
            types[name], defaults[name] = list[annotation], ()  # type: ignore[valid-type]
        elif parameter.kind is Parameter.VAR_KEYWORD and get_origin(annotation) is Unpack:
            (keywords,) = get_args(annotation)
            types |= get_type_hints(keywords, None, scope.names(), include_extras=True)
            optional |= keywords.__optional_keys__
        elif parameter.kind is Parameter.VAR_KEYWORD:
            types[_OTHERS] = annotation
        elif any(kind.__name__ == "FieldInfo" for kind in type(default).__mro__):
            types[name] = Annotated[annotation, default]
        else:
            types[name] = annotation
            if default is not Parameter.empty:
                defaults[name] = default
    try:
        fields = {n: {"type": "typed-dict-field", "schema": _plain(t)} for n, t in types.items()}
        core = {"type": "typed-dict", "fields": fields}
    except _NotPlain:
        core = _generate(types, scope)
    _complete(arguments_of(core), defaults, optional)
    return core


def arguments_of(core: Node) -> Node:
    arguments: Node = core["schema"] if core["type"] == "definitions" else core
    return arguments


def map_nodes(value: Any, change: Callable[[Node], Any]) -> Any:
    """`value`, a schema or a collection of them, with each one changed."""
    if isinstance(value, dict):
        if isinstance(value.get("type"), str):
            return change(value)
        return {key: map_nodes(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map_nodes(item, change) for item in value)
    return value


def nodes_in(schema: Node, definitions: dict[str, Node] | None = None) -> Iterator[Node]:
    """`schema`, all inside it, and those `definitions` that they refer to."""
    pending, unseen = [schema], dict(definitions or {})
    while pending:
        node = pending.pop()
        yield node
        if node.get("schema_ref") in unseen:
            pending.append(unseen.pop(node["schema_ref"]))
        map_nodes([node[key] for key in INNER if key in node], pending.append)


def _complete(arguments: Node, defaults: dict[str, Any], optional: set[str]) -> None:
    fields = arguments["fields"]
    for key in ("cls", "ref", "metadata"):
        arguments.pop(key, None)
    arguments["config"] = {"validate_by_name": True}  # Python callers do not use aliases
    arguments["extra_behavior"] = "allow" if _OTHERS in fields else "forbid"
    if _OTHERS in fields:
        arguments["extras_schema"] = fields.pop(_OTHERS)["schema"]
    for name, field in fields.items():
        if name in defaults:
            field["schema"] = _with_default(field["schema"], defaults[name])
        field["required"] = field["schema"]["type"] != "default" and name not in optional


def _with_default(schema: Node, default: object) -> Node:
    if schema["type"] == "default":
        schema = schema["schema"]
    if default is None and schema["type"] not in ("nullable", "any", "none"):
        schema = {"type": "nullable", "schema": schema}  # frameworks pass defaults explicitly
    if type(default) in _PLAIN:
        return {"type": "default", "schema": schema, "default": default}
    # The tool gets the very object, as it does from Python, where pydantic would copy it.
    metadata = {"airlock_default": default}
    factory = {"default_factory": lambda: default, "metadata": metadata}
    return {"type": "default", "schema": schema, **factory}


def _plain(annotation: Any) -> Node:
    origin, inner = get_origin(annotation) or annotation, get_args(annotation)
    if isinstance(annotation, type) and annotation in _PLAIN:
        return {"type": _PLAIN[annotation]}
    if origin is list and len(inner) < 2:
        return {"type": "list", "items_schema": _plain(inner[0] if inner else Any)}
    if origin is dict and len(inner) in (0, 2):
        keys, values = map(_plain, inner or (Any, Any))
        return {"type": "dict", "keys_schema": keys, "values_schema": values}
    if origin is Literal:
        return {"type": "literal", "expected": list(inner)}
    if origin in (Union, UnionType):
        choices = [_plain(choice) for choice in inner if choice is not NoneType]
        schema = choices[0] if len(choices) == 1 else {"type": "union", "choices": choices}
        return {"type": "nullable", "schema": schema} if NoneType in inner else schema
    raise _NotPlain


def _generate(types: dict[str, Any], scope: Scope) -> Node:
    from pydantic import TypeAdapter
    from pydantic._internal import _generate_schema
    from typing_extensions import TypedDict

    # pydantic rejects `typing.TypedDict` on Python 3.11, only because it cannot see a config that
    # such a class inherits. Tools are written with it all the same.
    switches = vars(_generate_schema)
    with _generating:
        before, switches["_SUPPORTS_TYPEDDICT"] = switches.get("_SUPPORTS_TYPEDDICT"), True
        try:
            holder = cast("Any", TypedDict)("Arguments", types)
            holder.__pydantic_config__ = {"arbitrary_types_allowed": True, "defer_build": True}
            adapter: TypeAdapter[Any] = TypeAdapter(holder)
            try:
                adapter.rebuild(_types_namespace=scope.names())
            except SchemaError:  # the schema is made, but pydantic's own validator cannot be
                if not _make_protocols_checkable(dict(adapter.core_schema)):
                    raise
            return dict(adapter.core_schema)
        except Exception as error:
            raise SetupError(f"The parameters cannot be validated: {error}") from error
        finally:
            switches["_SUPPORTS_TYPEDDICT"] = before


def _make_protocols_checkable(core: Node) -> bool:
    """Let `isinstance` look for the members of each `Protocol`. Says whether there is one."""
    checks = [node for node in nodes_in(core) if node["type"] == "is-instance"]
    protocols = [node for node in checks if Protocol in getattr(node["cls"], "__bases__", ())]
    for node in protocols:
        node["cls"] = runtime_checkable(new_class(node["cls"].__name__, (node["cls"], Protocol)))
    return bool(protocols)


def json_schema(core: Node) -> Node:
    from pydantic.json_schema import GenerateJsonSchema, NoDefault

    class Generator(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False  # it would only repeat the name

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Node:
            return {}

        def emit_warning(self, kind: Any, detail: str) -> None:
            """A default that JSON cannot carry is simply not shown."""

        def get_default_value(self, schema: Any) -> Any:
            default = schema.get("metadata", {}).get(
                "airlock_default", schema.get("default", NoDefault)
            )
            is_infinite = isinstance(default, float) and default - default != 0
            return NoDefault if is_infinite else default

        def sort(self, value: Node, parent_key: str | None = None) -> Node:
            return value

    return Generator().generate(core)
