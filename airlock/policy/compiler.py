"""From the text of a CEL expression to a program, with the mistakes that CEL itself lets pass."""

from __future__ import annotations

import re
from typing import Any

from airlock.core import facts
from airlock.core.capability import Capability, capability_names
from airlock.core.errors import SetupError
from airlock.core.spelling import choose, did_you_mean
from airlock.policy.cel import VARIABLES, environment

FIELDS = {
    "caller": ("agent_id", "user_id", "workspace_id", "session_id", "roles", "metadata"),
    "tool": ("name", *facts.Facts.__dataclass_fields__),
}
_KEYWORDS = {
    "tool.effect": facts.EFFECTS,
    "tool.risk": facts.RISKS,
    "tool.output": facts.OUTPUTS,
    "tool.capabilities": capability_names(~Capability.NONE),
}

# The library shows no syntax tree, so these search the text of an expression that has compiled.
_RAW = r"""[rR](?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"]*"|'[^']*')"""
_TEXT = _RAW + "".join(rf"|{q}(?:\\.|[^\\])*?{q}" for q in ('"""', "'''", '"', "'"))
_SKIP = rf"(?s:{_TEXT})|//[^\n]*"  # so that nothing is found in a text or a comment
_USE = rf"{_SKIP}|(?<![\w\])]\.)\b(args|caller|tool|now)\b(?:\.(\w+)\b(?!\s*\())?"
_HAS = rf"{_SKIP}|\bhas\(\s*((?:args|caller|tool)(?:\.\w+)+)\s*\)"
_CONSTANT = rf"{_SKIP}|\b(matches|timestamp|duration|get[A-Z]\w+)\(\s*({_TEXT})\s*\)"
_NOT_CEL = rf"{_SKIP}|\b(and|or|not|True|False|None)\b|(?<![=!<>])(=)(?!=)"
_SIDE = r"""(?<![.\w])(?:tool|caller)\.\w+|'[\w -]*'|"[\w -]*"|(?<![\w\])])\[[\w\s,'"]*\]"""
_COMPARISON = rf"({_SIDE})\s*([=!<>]=|[<>]|in\b)\s*({_SIDE})(?!\s*[.+\w])|{_SKIP}"
_MIXED_NUMBERS = (
    r"'(_[<>=!]=?_|@in|_\?_:_)' applied to '\((\w+, )?(u?int|double), (list\()?(u?int|double)\)"
)
_IN_CEL = {"and": "&&", "or": "||", "not": "!", "=": "==", "None": "null"}
_COMMON = "contains startsWith endsWith matches size exists all lowerAscii timestamp duration"
_USE_RAW = "Put an r before a text with backslashes, as in r'\\bword\\b'."


def compiled(text: str) -> Any:
    program = _compile(text)  # first as written, so that a message quotes what the file says
    _check_comments(text)
    _check_constants(text)
    for left, sign, right in re.findall(_COMPARISON, text):
        _check_comparison(left, sign, right)
        _check_comparison(right, sign, left)
    # A parameter that is left out reads as null, which plain `has` would count as present.
    strict = re.sub(_HAS, lambda m: f"({m[0]} && {m[1]} != null)" if m[1] else m[0], text)
    return program if strict == text else _compile(strict)


def uses(text: str) -> dict[str, set[str]]:
    """The fields that are read from each variable. "" stands for all of them."""
    found: dict[str, set[str]] = {}
    for variable, name in re.findall(_USE, text):
        if name and variable in FIELDS and name not in FIELDS[variable]:
            known = FIELDS[variable]
            advice = did_you_mean(name, known) or f" It has {', '.join(known)}."
            raise SetupError(f"{variable} has no field {name!r}.{advice}")
        if variable:
            found.setdefault(variable, set()).add(name)
    return found


def roles_named(text: str) -> list[str]:
    return [
        left[1:-1] for left, _, right in re.findall(_COMPARISON, text) if right == "caller.roles"
    ]


def _compile(text: str) -> Any:
    try:
        return environment().compile(text)
    except (RuntimeError, TypeError) as error:
        causes = re.findall(r"<input>:-?\d+:-?\d+: (.*)", str(error)) or [str(error)]
    # The type checker will not compare an int with a double, though evaluation does.
    causes = [cause for cause in causes if not re.search(_MIXED_NUMBERS, cause)]
    if not causes:
        return environment().compile(text, disable_check=True)
    cause = causes[0].partition(" (in container")[0]
    advice = _advice(text[:2000], cause)
    raise SetupError(f"The expression {text[:200]!r} does not compile: {cause}.{advice}")


def _advice(text: str, cause: str) -> str:
    if "escape" in cause:
        return f" {_USE_RAW}"
    if word := next(filter(None, map("".join, re.findall(_NOT_CEL, text))), None):
        return f" In CEL, {word} is written {_IN_CEL.get(word, word.lower())}."
    if found := re.match(r"undeclared reference to '(\w+)", cause):
        return did_you_mean(found[1], [*VARIABLES, *_COMMON.split(), f"args.{found[1]}"])
    return ""


def _check_comments(text: str) -> None:
    """Where YAML joins lines, a comment takes the following ones with it."""
    for skipped in re.findall(_SKIP, text):
        if text.endswith(skipped) and re.match(r"//\s*[^\s&|].*(&&|\|\|)", skipped):
            raise SetupError(
                f"The comment {skipped[:80]!r} hides part of the expression. YAML joins the lines "
                "of a value unless it starts with |."
            )


def _check_constants(text: str) -> None:
    """CEL finds a bad regular expression, time or zone only when a call reaches it."""
    for function, constant in re.findall(_CONSTANT, text):
        if not function:
            continue
        if function == "matches" and "\b" in _compile(constant).eval().value():
            raise SetupError(f"In matches({constant}), \\b is a backspace. {_USE_RAW}")
        owner = "''." if function == "matches" else "timestamp(0)." if "get" in function else ""
        result = _compile(f"{owner}{function}({constant})").eval()
        if result.type().name() == "ERROR":
            cause = result.value().partition(": ")[2]
            raise SetupError(f"{function}({constant}) can never work: {cause}.")


def _check_comparison(field: str, sign: str, other: str) -> None:
    """One that could never hold would quietly turn a `deny` off."""
    if field in ("caller.roles", "tool.capabilities") and sign != "in" and other[0] in "'\"":
        raise SetupError(f"{field} is a list. Write {other} in {field}.")
    if field not in _KEYWORDS:
        return
    if sign[0] in "<>":
        raise SetupError(f"{sign} would order {field} by the alphabet. Write {field} in [...].")
    for word in re.findall(r"""['"]([\w -]*)['"]""", other):
        if choose(field, word, _KEYWORDS[field]) != word:
            raise SetupError(f"In a condition, write {word!r} in lower case.")
