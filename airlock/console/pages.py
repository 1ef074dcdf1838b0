"""The templates. Whatever they print is escaped, with its invisible characters made visible."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from decimal import Decimal
from unicodedata import bidirectional

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from airlock.core.plain import to_json, visible

# An escape of JSON's, or a run of words whose characters may be more than they look.
_NOTABLE = re.compile(r"\\(?:u[0-9a-f]{4}|.)|[^ -~\n]++(?: [^ -~\n]++)*+")
_EVERYDAY_ESCAPES = {"\\n": "<i>\\n</i><br>", "\\t": "<i>\\t</i>", '\\"': "\\&#34;", "\\\\": "\\\\"}


def render(template: str, **values: object) -> str:
    return _environment.get_template(f"{template}.html").render(values)


def _as_text(value: object) -> object:
    return value if isinstance(value, Markup) else visible(str(value))


def _exact(json_text: str) -> Markup:
    """JSON text, with each character that would not show itself spelt out and marked."""
    parts, end = [], 0
    for found in _NOTABLE.finditer(json_text):
        parts += [str(escape(json_text[end : found.start()])), _spelt_out(found[0])]
        end = found.end()
    return Markup("".join(parts)) + json_text[end:]


def _spelt_out(text: str) -> str:
    if text.startswith("\\"):
        return _EVERYDAY_ESCAPES.get(text) or f"<mark>{escape(visible(text))}</mark>"
    characters = set(text)  # of ASCII only the space, so none is markup
    hidden = {ord(c): f"<mark>{visible(c)}</mark>" for c in characters if visible(c) != c}
    # Left to itself, a right-to-left letter would swap the numbers that follow it.
    reorders = any(bidirectional(c) in ("R", "AL", "AN") for c in characters)
    return f"<bdi>{text.translate(hidden)}</bdi>" if reorders else text.translate(hidden)


def _moment(seconds: float, style: str = "clock") -> Markup:
    """In UTC. The page's script rewrites it for the reader's zone."""
    try:
        at = datetime.fromtimestamp(seconds, UTC)
    except (ValueError, OverflowError):  # such as the expiry of a request that has none
        return Markup("never")
    element = Markup('<time datetime="{}" data-style="{}">{} UTC</time>')
    return element.format(at.isoformat(timespec="seconds"), style, f"{at:%d %b %H:%M:%S}")


def _number(value: int | Decimal) -> str:
    return f"{Decimal(value).normalize():,f}"


_environment = Environment(
    loader=PackageLoader("airlock.console"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.filters.update(exact=_exact, moment=_moment, number=_number, json=to_json)
