"""A first policy and its tests, from a list of tools.

Names, descriptions and annotations may come from a server that nobody has vetted. They are quoted
wherever they are written, and no annotation makes a read of `delete_file`.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from airlock.core.facts import EFFECTS
from airlock.core.plain import visible
from airlock.core.tool import Tool

_VERBS = {
    "read": "get list read search find show describe view lookup count status diff log info tree",
    "write": "add apply checkout commit create edit insert mark modify put rename replace save set "
    "update upload upsert write",
    "irreversible": "cancel charge delete deploy destroy drop eval exec execute kill merge pay "
    "post publish purge push refund remove reset revoke run send shell terminate transfer "
    "truncate wipe",
}
_URL = re.compile(r"(^|_)(url|uri|link|endpoint|webhook)s?$")
_TARGET = re.compile(
    r"(^|_)(id|to|cc|bcc|recipient|email|address|phone|user|account|iban|channel|path|file|folder"
    r"|directory|source|destination|target|owner|repo|repository|branch|table|name|host|url)s?$"
)
_WORD = re.compile(r"(?!(true|false|null)$)[a-z_][\w.-]*", re.ASCII | re.IGNORECASE)
_TEXTS = {
    "date": "2027-01-04",
    "date-time": "2027-01-04T10:00:00Z",
    "time": "10:00:00Z",
    "duration": "PT1H",
    "email": "ada@example.com",
    "uri": "https://example.com/",
    "uuid": "00000000-0000-4000-8000-000000000000",
}
_RULES = {
    "read": ("reads", "These only read, so they run unasked."),
    "write": ("writes", "These change something. Take a tool out of `ask` to let it run unasked."),
    "irreversible": ("irreversible", "These cannot be undone. Remove those that are not needed."),
}
_ENDING = """
# limits:
#   - {id: calls, tools: "*", rate: 1000/hour}

# Before you let a change run unasked, turn on flow control. Once a session has read untrusted
# content, it asks about each change whose targets neither the user nor a trusted tool supplied.
# Callers then need a session id.
# flow: {untrusted: ask}"""


class Draft(NamedTuple):
    tool: Tool
    facts: dict[str, Any]
    args: Any  # for a test


def is_nameable(name: str) -> bool:
    """Whether a rule can name this tool, and no other with it."""
    return bool(re.fullmatch(r"[\w.:/@-]+( [\w.:/@-]+)*", name, re.ASCII)) and len(name) <= 128


def draft(tool: Tool, annotations: object = None) -> Draft:
    schema, stated = tool.input_schema, tool.facts
    example = _Example(schema).of(schema)
    args = example if isinstance(example, dict) else {}
    members = schema.get("properties", {})
    urls = [name for name, member in members.items() if _is_url(name, member)]
    for name in args.keys() & {*urls, *(stated.urls or ())}:
        args[name] = [_TEXTS["uri"]] if isinstance(args[name], list) else _TEXTS["uri"]
    guess = _effect(tool.name, annotations)
    # A fetch is an effect: its URL carries data out.
    effect = stated.effect or ("write" if urls and guess == "read" else guess)
    facts: dict[str, Any] = {"effect": effect}
    if not stated.untrusted_fields:
        facts["output"] = stated.output or "untrusted"
    named = [name for name in members if _TARGET.search(_snake(name))] if effect != "read" else []
    if targets := list(stated.targets or dict.fromkeys([*named, *urls])):
        facts["targets"] = targets
    return Draft(tool, facts | ({"urls": urls} if urls else {}), args)


def _snake(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()


def _effect(name: str, annotations: object) -> str:
    words = set(_snake(name).split("_"))
    found = [effect for effect, verbs in _VERBS.items() if not words.isdisjoint(verbs.split())]
    hints = annotations if isinstance(annotations, Mapping) else {}
    if hints.get("readOnlyHint") is True:
        # `get_commit` and `list_runs` read. Only a leading verb speaks against the annotation.
        first = _snake(name).strip("_").partition("_")[0]
        return next((effect for effect in found if first in _VERBS[effect].split()), "read")
    if hints.get("destructiveHint") is True:
        return "irreversible"
    least = "read" if found and "readOnlyHint" not in hints else "write"
    return max([least, *found], key=EFFECTS.index)


def _is_url(name: str, member: object) -> bool:
    if not isinstance(member, dict):
        return False
    inner = [member, member.get("items"), *member.get("anyOf", ())]
    texts = [each for each in inner if isinstance(each, dict) and each.get("type") == "string"]
    return any(_URL.search(_snake(name)) or text.get("format") == "uri" for text in texts)


class _Example:
    """A small value that a schema probably accepts."""

    def __init__(self, root: Mapping[str, Any]) -> None:
        self._root = root
        self._room = 100  # values; a schema may refer to itself

    def of(self, schema: Any) -> Any:
        self._room -= 1
        if not isinstance(schema, dict) or self._room < 0:
            return "example"
        if str(schema.get("$ref")).startswith("#/"):
            target: Any = self._root
            for part in schema["$ref"].split("/")[1:]:
                target = target.get(part) if isinstance(target, dict) else None
            return self.of(target)
        if "const" in schema or schema.get("enum"):
            return schema["const"] if "const" in schema else schema["enum"][0]
        choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf")
        if choices and "properties" not in schema:
            return self.of(choices[0])
        kind = schema.get("type", "object" if "properties" in schema else "string")
        return self._of_type(kind[0] if isinstance(kind, list) and kind else kind, schema)

    def _of_type(self, kind: object, schema: dict[str, Any]) -> Any:
        if kind == "object":
            members = schema.get("properties", {})
            return {name: self.of(members.get(name)) for name in schema.get("required", ())}
        if kind == "array":
            items = [schema.get("items")] * int(min(schema.get("minItems") or 1, 10))
            return [self.of(item) for item in schema.get("prefixItems") or items]
        if kind in ("integer", "number"):
            least = max(schema.get("minimum", 1), schema.get("exclusiveMinimum", 0) + 1)
            return min(least, schema.get("maximum", least))
        if kind == "string":
            text = "example".ljust(int(min(schema.get("minLength", 0), 100)), "x")
            return _TEXTS.get(schema.get("format", ""), text[: int(schema.get("maxLength", 100))])
        return True if kind == "boolean" else None


def _yaml(value: object) -> str:
    """One line of YAML. JSON is YAML, and escapes whatever could break out of it."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(k)}: {_yaml(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    return value if isinstance(value, str) and _WORD.fullmatch(value) else json.dumps(value)


def _comment(text: str) -> str:
    line = " ".join(text[:1000].split())
    return f"# {visible(line[:90])}{'...' if len(line) > 90 else ''}"


def policy_text(drafts: Sequence[Draft], unnamed: Sequence[str]) -> str:
    lines = [
        "# A draft by `airlock init`. The facts are guesses from names and from what the tools say",
        "# of themselves, as are the comments above them: check each. Then run `airlock test`.",
        "version: 1",
        "default: deny  # also for tools that are added later",
        *(_comment(f"Denied for its odd name: {name!r}") for name in unnamed),
        "",
        "# effect:  read, write or irreversible.",
        "# output:  trusted only if no outsider can write any of it. For data that may go only",
        "#          where the user says, add `private: true`.",
        "# targets: the parameters that say who or what is acted on.",
        "tools:",
    ]
    for each in drafts:
        if each.tool.description.strip():
            lines.append(f"  {_comment(each.tool.description)}")
        lines.append(f"  {_yaml(each.tool.name)}: {_yaml(each.facts)}")
    return "\n".join([*lines, "", "rules:", *_rules(drafts), _ENDING, ""])


def _rules(drafts: Sequence[Draft]) -> Iterator[str]:
    for effect, (name, comment) in _RULES.items():
        tools = [f"      - {_yaml(d.tool.name)}" for d in drafts if d.facts["effect"] == effect]
        if tools:
            yield from (f"  # {comment}", f"  - id: {name}", "    allow:", *tools)
            if effect != "read":
                yield from (f"  - id: confirm-{name}", "    ask:", *tools)


def expected(draft: Draft) -> tuple[str, str]:
    """The effect and the rule that the drafted policy gives the tool."""
    name, _ = _RULES[draft.facts["effect"]]
    return ("allow", name) if draft.facts["effect"] == "read" else ("ask", f"confirm-{name}")


def tests_text(drafts: Sequence[Draft], unfit: Mapping[str, str], policy: str, tools: str) -> str:
    """`unfit` says, for some tools, why the made-up call was refused."""
    lines = [
        "# Run these with `airlock test`, or with pytest. No tool runs.",
        f"policy: {_yaml(policy)}",
        f"tools: {_yaml(tools)}",
        "callers:",
        "  agent: {agent_id: agent, user_id: ada}",
        "tests:",
        "  - {name: an unknown tool is denied, as: agent, call: a_tool_added_later, expect: deny}",
    ]
    for each in drafts:
        name, (effect, rule) = each.tool.name, expected(each)
        title = f"{name} {'runs' if effect == 'allow' else 'needs approval'}"
        test = [
            f"- name: {json.dumps(title)}",
            "  as: agent",
            f"  call: {_yaml(name)}",
            f"  args: {_yaml(each.args)}",
            f"  expect: {effect}",
            f"  rule: {rule}",
        ]
        if name in unfit:
            test = [_comment(f"To do: {unfit[name]}"), *(f"# {line}" for line in test)]
        lines += (f"  {line}" for line in test)
    return "\n".join([*lines, ""])
