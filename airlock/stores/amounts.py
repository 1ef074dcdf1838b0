"""Amounts as whole numbers of a tiny unit, which any store can add exactly."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

PLACES = 30
_LARGEST = Decimal(10**29)
_WIDE = Context(prec=2 * PLACES + 1)
_UNIT = Decimal(f"1e-{PLACES}")


def amount_units(amount: Decimal) -> int:
    """Rounded up. One too large to hold is still more than any limit."""
    return _units(max(min(amount, 2 * _LARGEST), -2 * _LARGEST), ROUND_CEILING)


def limit_units(limit: Decimal) -> int:
    return _units(min(limit, _LARGEST), ROUND_FLOOR)


def from_units(units: int) -> Decimal:
    whole, fraction = divmod(units, 10**PLACES)
    return Decimal(f"{whole}.{fraction:0{PLACES}}".rstrip("0"))


def _units(value: Decimal, rounding: str) -> int:
    return int(value.quantize(_UNIT, rounding, _WIDE).scaleb(PLACES, _WIDE))
