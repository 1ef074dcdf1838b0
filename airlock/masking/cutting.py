"""Cuts a masked result down to `max_output_chars`, and says so in it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from airlock.masking.errors import Copies, Parts, causes, said
from airlock.masking.kinds import placeholder_around
from airlock.masking.walk import SCALARS, Walk, entries

_SHORT = 32  # a field no longer than this is shorter than the notice that would replace it
_MOST_FIELDS = 200  # a larger mapping is a table, and no record
_LONGEST_TUPLE = 32
_OVERDRAFT = 10_000  # characters past the limit that records' keys and short fields may take
_OWN_WORDS = 200  # that an exception's text may have besides what was cut
_FIELDS_SET = "__pydantic_fields_set__"  # names, which are no data
_TEXT = (str, bytes, bytearray)


class Cutting(Walk):
    """Keeps the first `limit` characters of text, keys and numbers, and the shape of the whole.

    Text is shortened and lists lose their last items. Records and tuples keep every field.
    """

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.limit = self.left = limit
        self.notice = f"[truncated to {limit} characters]"
        self.said = self._is_field = False
        self._errors: Copies | None = None

    def item(self, value: Any) -> Any:
        """The next item of a stream, which ends once the notice is `said`."""
        is_past = self.left <= 0 and not isinstance(value, _TEXT)
        value = self.run(value)
        if is_past and not self.said:
            self.said = True
            return self._marked(value) or self.notice
        return value

    def visit(self, value: Any, label: str | None) -> Any:
        if type(value) in SCALARS:
            self.left -= len(said(str, value))
        is_field, self._is_field = self._is_field, self._is_field or not isinstance(value, _TEXT)
        result = super().visit(value, None)
        self._is_field = is_field
        return result

    def text(self, text: str, label: str | None) -> str:
        end = max(0, self.left)
        self.left -= len(text)
        if self.left >= 0 or not text or (self._is_field and len(text) <= _SHORT):
            return text
        if placeholder := placeholder_around(text, end, end + 1):
            end = placeholder.start()
        self.said = True
        return f"{text[:end]}… {self.notice}"

    def changes(self, mapping: Mapping[Any, Any], outer: str | None) -> dict[Any, Any]:
        changes = {}
        for key, item in mapping.items():
            if key != _FIELDS_SET:
                self.left -= len(said(str, key)) + 2
                if (new := self.visit(item, None)) is not item:
                    changes[key] = new
        return changes

    def _mapping(self, value: Any, label: str | None) -> Any:
        items: dict[Any, Any] = {}
        is_record = len(value) <= _MOST_FIELDS and self.left > -_OVERDRAFT
        for key, item in entries(value).items():
            if self.left <= 0 and not is_record and (items or self.said):
                if not self.said:
                    self.said, last = True, next(reversed(items))
                    marked = self._marked(items[last])
                    items |= {last: marked} if marked else {"…": self.notice}
                break
            items[key] = self.changes({key: item}, None).get(key, item)
        return self.replaced(self.remapped(value, items)) if self.said or self.met_cycle else value

    def _collection(self, value: Any, label: str | None) -> Any:
        if hasattr(value, "_fields"):
            return super()._collection(value, None)
        items: list[Any] = []
        is_record = isinstance(value, tuple) and len(value) <= _LONGEST_TUPLE
        for item in value:
            if self.left <= 0 and not is_record and (items or self.said):
                if not self.said:
                    self.said = True
                    marked = None if isinstance(item, str) else self._marked(items[-1])
                    items[-1:] = [marked] if marked else [items[-1], self.notice]
                break
            self.left -= 1
            items.append(self.visit(item, None))
        return self.replaced(self.refilled(value, items)) if self.said or self.met_cycle else value

    def _marked(self, value: Any) -> Any:
        """`value` with the notice after its longest text or under a key of its own, or None."""
        marking = _Marking(f"… {self.notice}")
        marking.run(value)
        if marking.longest:
            marking.is_due = True
            return marking.run(value)
        return value | {"…": self.notice} if type(value) is dict else None

    def other(self, value: Any, label: str | None) -> Any:
        if not isinstance(value, BaseException) or not self._says_too_much(value):
            return value
        self._errors = self._errors or Copies(self._cut_parts, self._is_short)
        self.said = True
        return self.replaced(self._errors.of(value))

    def _says_too_much(self, error: BaseException) -> bool:
        seen = {id(error)}
        for link in (chain := [error]):
            notes = getattr(link, "__notes__", "")
            if max(len(said(str, link)), len(said(str, notes))) > self.limit:
                return True
            members = link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            chain += (other for other in (*causes(link), *members) if id(other) not in seen)
            seen.update(map(id, (*causes(link), *members)))
        return False

    def _cut_parts(self, held: Parts) -> Parts:
        """Each has the whole limit, since there is no telling which of them the text shows."""
        cut = {}
        for name, part in held.items():
            cutting = Cutting(self.limit)
            cutting._errors = self._errors
            cut[name] = cutting.run(part)
        return cut

    def _is_short(self, error: BaseException) -> bool:
        return len(said(str, error)) <= self.limit + _OWN_WORDS


class _Marking(Walk):
    """One run finds the longest text, and the next adds to it."""

    def __init__(self, addition: str) -> None:
        super().__init__()
        self._addition = addition
        self.longest = 0
        self.is_due = False

    def text(self, text: str, label: str | None) -> str:
        if self.is_due and len(text) == self.longest:
            self.is_due = False
            return text + self._addition
        self.longest = max(self.longest, len(text))
        return text

    def renames(self, keys: Any) -> dict[Any, Any]:
        return {}

    def changes(self, mapping: Mapping[Any, Any], outer: str | None) -> dict[Any, Any]:
        return super().changes({k: v for k, v in mapping.items() if k != _FIELDS_SET}, outer)
