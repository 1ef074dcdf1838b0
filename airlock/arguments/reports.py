"""pydantic's errors as flaws, with only the likeliest branch of each union."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from pydantic_core import PydanticCustomError, ValidationError

from airlock.arguments.flaws import NO_CHOICE, Flaw, Path, likeliest, missing

# In an error's location these tell a union's branch from a key of the data.
BRANCH, TAGGED = "\0branch ", "\0tagged"
_SETTLED = "settled_union"


class _Outcome:
    def __init__(self, value: object, validate: Callable[[object], Any]) -> None:
        self.value = value  # kept, so that its id stays its own
        self.flaws: list[Flaw] = []
        try:
            self.result = validate(value)
        except ValidationError as error:
            self.flaws = flaws_in(error)


_outcomes: ContextVar[dict[tuple[int, ...], _Outcome]] = ContextVar("outcomes")


def settle_once(union: object, value: object, validate: Callable[[object], Any]) -> Any:
    """Validate against a recursive union, whose branches would double the work at each level."""
    outcomes = _outcomes.get(None)
    if outcomes is None:
        token = _outcomes.set({})
        try:
            return settle_once(union, value, validate)
        finally:
            _outcomes.reset(token)
    key = id(union), id(value)
    if key not in outcomes:
        outcomes[key] = _Outcome(value, validate)
    if outcomes[key].flaws:
        raise PydanticCustomError(_SETTLED, "Fits no branch", {"settled": outcomes[key]})
    return outcomes[key].result


def flaws_in(error: ValidationError) -> list[Flaw]:
    errors = error.errors(include_url=False, include_input=False)
    return _flaws(errors, (), 0)


def _flaws(errors: list[Any], base: Path, start: int) -> list[Flaw]:
    """The flaws that `errors` tell of, where `loc[:start]` has been found to mean `base`."""
    flaws: list[Flaw] = []
    unions: dict[Path, dict[tuple[str, int], list[Any]]] = {}
    for error in errors:
        location = error["loc"]
        for at in range(start, len(location)):
            key = location[at]
            if type(key) is str and (key == TAGGED or key.startswith(BRANCH)):
                branch = (key, at + 1 + (key == TAGGED))  # the tag itself follows
                unions.setdefault(location[start:at], {}).setdefault(branch, []).append(error)
                break
        else:
            path = base + location[start:]
            if error["type"] == _SETTLED:
                flaws += [f._replace(path=path + f.path) for f in error["ctx"]["settled"].flaws]
            else:
                flaws.append(_flaw(path, error))
    for steps, branches in unions.items():
        path = base + steps
        flaws += likeliest(path, [_flaws(e, path, after) for (_, after), e in branches.items()])
    return flaws


def _flaw(path: Path, error: Any) -> Flaw:
    kind = error["type"]
    if kind.startswith("union_tag_"):  # pydantic's message would quote the value
        message = f"Expected one of the tags {error['ctx'].get('expected_tags', '')}".strip()
        if names := re.findall(r"'(.*?)'", error["ctx"]["discriminator"]):
            tag = (*path, names[-1])
            return Flaw(tag, NO_CHOICE, message) if kind.endswith("invalid") else missing(*tag)
        return Flaw(path, kind, message)
    if kind in ("unexpected_keyword_argument", "missing_argument"):  # dataclasses, named tuples
        kind = "missing" if kind.startswith("missing") else "extra_forbidden"
    return Flaw(path, kind, error["msg"].removeprefix("Value error, "))
