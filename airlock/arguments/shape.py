"""What a JSON Schema expects at one place, with its references and branches merged.

A shape explains and repairs. It may be wider than the schema, since a judge has the last word.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import chain, repeat
from typing import Any

from airlock.arguments.flaws import Path

Node = dict[str, Any]
KINDS: Mapping[type, str] = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    type(None): "null",
    list: "array",
    dict: "object",
}
_OTHERS = ("additionalProperties", "unevaluatedProperties")


class Document:
    """A whole schema. It makes each shape once, so a recursive schema has only so many."""

    def __init__(self, schema: Node) -> None:
        self._schema = schema
        self._shapes: dict[tuple[int, ...], Shape] = {}
        self.root = self.shape([schema])

    def shape(self, schemas: list[Any]) -> Shape:
        nodes = {id(node): node for node in schemas if isinstance(node, dict)}
        return self._shapes.setdefault(tuple(nodes), Shape(self, list(nodes.values())))

    def parts(self, nodes: list[Node], branches: bool = True) -> list[Node]:
        """`nodes` and all that applies to the same value: always, or also in some branch."""
        found: dict[int, Node] = {}
        pending = nodes[::-1]
        while pending:
            node = pending.pop()
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                inner = [self._target(node), *node.get("allOf", ())]
                if branches:
                    inner += [*node.get("anyOf", ()), *node.get("oneOf", ())]
                    inner += [node.get("if"), node.get("then"), node.get("else")]
                    for keyword in ("dependentSchemas", "dependencies"):
                        inner += node.get(keyword, {}).values()
                pending += inner[::-1]
        return list(found.values())

    def _target(self, node: Node) -> Any:
        from urllib.parse import unquote

        reference = node.get("$ref") or node.get("$dynamicRef")
        if not reference:
            return None
        if reference in self._named:
            return self._named[reference]
        base, _, pointer = reference.partition("#")
        target: Any = self._named.get(base)
        try:
            for step in unquote(pointer).split("/")[1:]:
                key = step.replace("~1", "/").replace("~0", "~")
                target = target[int(key) if isinstance(target, list) else key]
        except (LookupError, TypeError, ValueError):
            return None
        return target

    @cached_property
    def _named(self) -> dict[str, Any]:
        named = {}
        for node in objects_in(self._schema):
            for keyword, prefix in (("$id", ""), ("$anchor", "#"), ("$dynamicAnchor", "#")):
                if isinstance(node.get(keyword), str):
                    named[prefix + node[keyword]] = node
        return named | {"": self._schema}


def objects_in(value: object) -> Iterator[Node]:
    if isinstance(value, dict):
        yield value
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from objects_in(item)


class Shape:
    def __init__(self, document: Document, nodes: list[Node]) -> None:
        self._document = document
        self._nodes = nodes

    @cached_property
    def _parts(self) -> list[Node]:
        return self._document.parts(self._nodes)

    def _all(self, *keywords: str) -> list[Any]:
        return [part[keyword] for part in self._parts for keyword in keywords if keyword in part]

    @cached_property
    def choices(self) -> list[Any]:
        listed = [choice for choices in self._all("enum") for choice in choices]
        return list({repr(choice): choice for choice in listed + self._all("const")}.values())

    @cached_property
    def types(self) -> list[str]:
        """The JSON types that it takes, beyond its choices."""
        chosen = {KINDS.get(type(choice)) for choice in self.choices}
        named = (name for part in self._parts for name in _types(part))
        return [name for name in dict.fromkeys(named) if name not in chosen]

    @cached_property
    def format(self) -> str | None:
        return next(iter(self._all("format")), None)

    @cached_property
    def required(self) -> set[str]:
        return {name for names in self._all("required") for name in names}

    @cached_property
    def members(self) -> dict[str, Shape]:
        declared = self._all("properties")
        names = [name for group in declared + self._all("required") for name in group]
        return {name: self._document.shape([d.get(name) for d in declared]) for name in names}

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The defaults of members that no branch decides on."""
        return {
            name: inner["default"]
            for part in self._document.parts(self._nodes, branches=False)[::-1]
            for name, node in part.get("properties", {}).items()
            for inner in self._document.parts([node], branches=False)[::-1]
            if "default" in inner
        }

    @cached_property
    def is_closed(self) -> bool:
        """Whether it lists its members and says nothing of others, which are then unknown."""
        if "object" not in (self.types or ["object"]):
            return False  # an object here is wrong as a whole
        if any(others is not False for others in self._all(*_OTHERS, "patternProperties")):
            return False
        return bool(self._nodes) and all(self._lists_members(node, ()) for node in self._nodes)

    def _lists_members(self, node: Any, outer: tuple[int, ...]) -> bool:
        if id(node) in outer:
            return True
        parts = self._document.parts([node], branches=False)
        unions = [part[key] for part in parts for key in ("anyOf", "oneOf") if key in part]
        return any(
            part.get("properties")
            or any(part.get(keyword) is False for keyword in _OTHERS)
            or ("properties" in part and self is self._document.root)
            or "object" not in (_types(part) or ["object"])
            for part in parts
        ) or any(all(self._lists_members(b, (*outer, id(node))) for b in u) for u in unions)

    @cached_property
    def _other_members(self) -> Shape:
        patterned = [node for nodes in self._all("patternProperties") for node in nodes.values()]
        return self._document.shape(self._all(*_OTHERS) + patterned)

    @cached_property
    def _items(self) -> list[Shape]:
        """The shapes of a tuple's leading items, then that of all the rest."""
        tuples = [items for items in self._all("prefixItems", "items") if isinstance(items, list)]
        rest = self._all("items", "additionalItems", "unevaluatedItems")
        leading = range(max(map(len, tuples), default=0))
        nodes = [[items[i] for items in tuples if i < len(items)] for i in leading]
        return [self._document.shape(schemas) for schemas in (*nodes, rest)]

    def items(self) -> Iterator[Shape]:
        """The shapes of a list's items, without end."""
        return chain(self._items, repeat(self._items[-1]))

    def child(self, key: Any) -> Shape:
        if isinstance(key, int) and key >= 0:
            return self._items[min(key, len(self._items) - 1)]
        return self.members.get(key) or self._other_members

    def ways_into(self, value: dict[str, Any] | list[Any]) -> int:
        """At most how many times a validator that tries every branch visits a part of `value`."""
        most = 1
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict | list):
                child = self.child(key)
                branches = len(child._nodes) if self._is_union else 1
                most = max(most, branches * child.ways_into(item))
        return most

    @cached_property
    def _is_union(self) -> bool:
        return bool(self._all("anyOf", "oneOf"))

    def at(self, path: Path) -> Shape:
        shape = self
        for key in path:
            shape = shape.child(key)
        return shape


def _types(node: Node) -> list[str]:
    names = node.get("type", [])
    return [names] if isinstance(names, str) else list(names)
