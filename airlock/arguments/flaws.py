"""What is wrong with a value, in the same terms whichever library found it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

Path = tuple[Any, ...]

# The names are pydantic's. Those of wrong types end in `_type`.
UNKNOWN = "extra_forbidden"
MISSING = "missing"
NO_CHOICE = "literal_error"
NOT_FINITE = "finite_number"
_MISMATCHES = {NO_CHOICE, "enum", "is_instance_of", "none_required", "sequence_str"}


class Flaw(NamedTuple):
    path: Path
    type: str
    message: str

    @property
    def is_mismatch(self) -> bool:
        """Whether the value is of the wrong type, or none of the choices."""
        return self.type.endswith("_type") or self.type in _MISMATCHES


# Gives the arguments as the tool would receive them, which count only if there are no flaws.
Judge = Callable[[dict[str, Any]], tuple[dict[str, Any], list[Flaw]]]


def unknown(*path: Any) -> Flaw:
    return Flaw(path, UNKNOWN, "Unknown parameter")


def missing(*path: Any) -> Flaw:
    return Flaw(path, MISSING, "Field required")


def likeliest(path: Path, branches: Iterable[list[Flaw]]) -> list[Flaw]:
    """Of the ways in which a value fails each branch of a union, the one that was meant."""

    def distance(flaws: list[Flaw]) -> tuple[int, ...]:
        members = [flaw.type for flaw in flaws if len(flaw.path) == len(path) + 1]
        return (
            any(len(flaw.path) == len(path) and flaw.is_mismatch for flaw in flaws),
            members.count(NO_CHOICE),  # most likely a tag
            members.count(UNKNOWN) + members.count(MISSING),
            len(flaws),
        )

    return min(branches, key=distance)
