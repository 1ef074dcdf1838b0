"""Which of a call's values say who or what is acted on."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from airlock.core.call import Call
from airlock.core.capability import Capability
from airlock.core.plain import plain
from airlock.core.tool import Tool
from airlock.flow.results import opened, text_of

_URL_PARAMETER = re.compile(r"(?:^|_)ur[il]s?$|[a-z]U(?:r[il]|R[IL])s?$")
_NETWORK = Capability.NETWORK_HTTP | Capability.NETWORK_SOCKET


class Targets:
    """What one tool's facts and schema say about its parameters."""

    def __init__(self, tool: Tool) -> None:
        self._tool, facts = tool, tool.facts
        self.reads = facts.effect == "read"
        self.for_user = frozenset(facts.user_targets or ())
        self._all = not self.reads and facts.targets is None and facts.user_targets is None
        paths = [name for name, access in facts.paths.items() if access == "write"]
        self._declared = self.for_user.union(facts.targets or (), facts.urls or (), paths)
        self._goes_online = bool(facts.capabilities & _NETWORK)
        self._guess_urls = self.reads and facts.targets is None

    def __contains__(self, parameter: str) -> bool:
        if self._all or parameter in self._declared:
            return True
        return self._guess_urls and bool(_URL_PARAMETER.search(parameter))

    def concern(self, call: Call) -> bool:
        """Whether the call has an effect or a target."""
        return not self.reads or self._goes_online or any(name in self for name in call.args)

    def is_optional(self, parameter: str) -> bool:
        required = self._tool.input_schema.get("required", ())
        return parameter in self._properties and parameter not in required

    def values(self, call: Call) -> dict[str, list[str]]:
        """The texts that the agent chose, by parameter. A default or a switch is not one."""
        chosen = {}
        for name, value in call.args.items():
            if isinstance(value, bool) and name in self._declared:
                texts = [str(value)]
            else:
                texts = list(dict.fromkeys(self._texts(value)))
            if texts and not self._is_default(name, value):
                chosen[name] = texts
        return chosen

    def _is_default(self, name: str, value: object) -> bool:
        declared = self._properties.get(name)
        default = declared.get("default") if isinstance(declared, Mapping) else None
        return default is not None and default == plain(value)

    def _texts(self, value: object) -> Iterator[str]:
        if value is None or isinstance(value, bool):
            return
        inside = None if isinstance(value, str) else opened(value)
        if inside is None:
            if (text := text_of(value)).strip():
                yield text
        elif isinstance(inside, list):
            for item in inside:
                yield from self._texts(item)
        else:
            for key, item in inside.items():
                if isinstance(value, Mapping) and key not in self._field_names:
                    yield from self._texts(key)
                yield from self._texts(item)

    @cached_property
    def _properties(self) -> Mapping[str, Any]:
        properties: Mapping[str, Any] = self._tool.input_schema.get("properties", {})
        return properties

    @cached_property
    def _field_names(self) -> frozenset[str]:
        return frozenset(_declared_names(self._tool.input_schema))


def _declared_names(schema: object) -> Iterator[str]:
    if isinstance(schema, Mapping):
        if isinstance(properties := schema.get("properties"), Mapping):
            yield from properties
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from _declared_names(part)
