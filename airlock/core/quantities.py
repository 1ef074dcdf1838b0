"""Amounts, counts, durations, lists of names and functions, as people write them."""

import inspect
import re
from collections.abc import Iterable
from decimal import Decimal, InvalidOperation

from airlock.core.errors import SetupError

TOO_MUCH = Decimal(10**29)  # for an amount: sums of larger ones could overflow

_DAY = 86400
_UNITS = {
    "ms": 0.001,
    **dict.fromkeys(("s", "sec", "second"), 1),
    **dict.fromkeys(("m", "min", "minute"), 60),
    **dict.fromkeys(("h", "hr", "hour"), 3600),
    **dict.fromkeys(("d", "day"), _DAY),
    **dict.fromkeys(("w", "week"), 7 * _DAY),
    "month": 30 * _DAY,
    "year": 365 * _DAY,
}


def to_amount(what: str, value: object) -> Decimal:
    """`value` as an exact amount: 0.1 is a tenth, not the nearest float."""
    try:
        amount = Decimal(str(value))
        if amount.is_finite() and 0 <= amount < TOO_MUCH:
            return amount
    except InvalidOperation:
        pass
    wanted = "a number that is not negative, with fewer than 30 digits"
    raise SetupError(f"{what} must be {wanted}, not {value!r}.")


def to_count(what: str, value: object, least: int = 0) -> int:
    if type(value) is not int or value < least:
        raise SetupError(f"{what} must be a whole number of at least {least}, not {value!r}.")
    return value


def to_seconds(what: str, value: object) -> float:
    """Seconds, from a number, a `timedelta`, or text such as `90s`, `1h30m` or `day`."""
    if total_seconds := getattr(value, "total_seconds", None):
        value = total_seconds()
    if not isinstance(value, str) or re.fullmatch(r"[\d.]+", value):
        return float(to_amount(what, value))
    parts = re.findall(r"(\d+(?:\.\d+)?)?\s*([^\d\s]+|\d+)", value.lower())
    sizes = [_UNITS.get(unit) or _UNITS.get(unit.removesuffix("s")) for _, unit in parts]
    if not parts or not all(sizes):
        raise SetupError(f"{what} must be a duration such as 30s, 5m, 2h or day, not {value!r}.")
    return sum(float(part[0] or 1) * (size or 0) for part, size in zip(parts, sizes, strict=True))


def to_names(what: str, value: object) -> tuple[str, ...]:
    """Names without repeats. One name stands for a list of one, never for its letters."""
    names = tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise SetupError(f"{what} must be a name or a list of names, not {value!r}.")
    return tuple(dict.fromkeys(names))


def check_function(what: str, value: object, *takes: str, may_be_async: bool = False) -> None:
    """Raise now if calling `value` with the arguments named in `takes` would fail later."""
    kind = "a function" if may_be_async else "a plain function, not async,"
    error = SetupError(f"{what} must be {kind} that takes ({', '.join(takes)}).")
    if not callable(value):
        raise error
    if not may_be_async and any(map(inspect.iscoroutinefunction, (value, type(value).__call__))):
        raise error
    try:
        inspect.signature(value, follow_wrapped=False).bind(*takes)
    except ValueError:
        pass  # many built-in functions have no signature
    except TypeError:
        raise error from None
