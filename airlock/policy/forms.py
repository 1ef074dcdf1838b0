"""What the models of policy files and of test files share: reading them, and their messages."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cache, partial
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    GetPydanticSchema,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.json_schema import GenerateJsonSchema, SkipJsonSchema
from pydantic_core import ErrorDetails, core_schema

from airlock.core.errors import SetupError
from airlock.core.plain import visible
from airlock.core.quantities import to_amount, to_count, to_seconds
from airlock.core.spelling import choose, did_you_mean
from airlock.policy.document import Mistake, Table, mistake_at
from airlock.policy.rules import Source

VERSION = 1
Item = TypeVar("Item")


@dataclass
class Reading:
    """What is known, and what has been found wrong, while some files are read."""

    mistakes: list[Mistake] = field(default_factory=list)
    declared: dict[str, Collection[str]] = field(default_factory=dict)  # "role" -> the roles
    allowed: set[str] = field(default_factory=set)  # the patterns in `allow` rules
    ids: dict[tuple[type, str], Source] = field(default_factory=dict)

    def note(self, table: Table, key: str | None, message: str) -> None:
        self.mistakes.append(mistake_at(table, [key] if key else [], message))


def read_by(read: Callable[[str, Any], Any], **schema: Any) -> GetPydanticSchema:
    """Marks a value that `read(key, value)` checks and converts. `schema` is for editors."""

    def validate(value: Any, info: ValidationInfo) -> Any:
        if value is None:
            raise SetupError  # `_message` words it
        return read(str(info.field_name), value)

    return GetPydanticSchema(
        lambda *_: core_schema.with_info_plain_validator_function(validate), lambda *_: dict(schema)
    )


def one_of(*choices: str) -> GetPydanticSchema:
    return read_by(partial(choose, choices=choices), enum=list(choices))


def declared(kind: str, *others: str) -> BeforeValidator:
    """Marks a name that must be among those that the files declare."""

    def check(value: Any, info: ValidationInfo) -> str:
        name, known = to_name(kind, value), (info.context or Reading()).declared.get(kind)
        if known is not None and name not in known and name not in others:
            advice = did_you_mean(name, known) or f" Declare it under {kind}s."
            raise SetupError(f"Unknown {kind} {name!r}.{advice}")
        return name

    return BeforeValidator(check)


def to_text(what: str, value: object) -> str:
    if type(value) not in (str, int) or not str(value).strip():
        raise SetupError(f"{what} must be text, not {_shown(value)}.")
    return str(value).strip()


def to_name(what: str, value: object) -> str:
    """A name that nothing bears would quietly turn off whatever it stands in."""
    text = to_text(what, value)
    if re.match(r"[^=]*,", text):  # a directory service's `cn=a,ou=b` is one name
        raise SetupError(f"{text!r} is not one name. Write several as a list: [a, b].")
    return text


def legible(text: str) -> str:
    if visible(text) != text or re.search("^[\u2018\u201c]|[\u2019\u201d]$", text):
        raise SetupError(f"{text!r} has a curly quote or an invisible character in it.")
    return text


def _to_flag(what: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise SetupError(f"{what} must be true or false, not {_shown(value)}.")
    return value


def by_name(value: Any) -> Any:
    """`[a, b]` stands for `{a: {}, b: {}}`."""
    if isinstance(value, dict) or not all(
        type(name) in (str, int) for name in listed(value) or [None]
    ):
        return value
    return dict.fromkeys(map(str, listed(value)))


def _to_version(what: str, value: object) -> int:
    if str(value) not in (f"{VERSION}", f"{VERSION}.0"):
        raise SetupError(
            f"This Airlock reads version {VERSION} of the format, not version {value!r}. "
            "Correct the number, or upgrade Airlock."
        )
    return VERSION


def listed(value: Any) -> Any:
    """One value stands for a list of one."""
    return value if value is None or isinstance(value, list) else [value]


def _one_or_many(schema: Any, handler: Any) -> Any:
    many = handler(schema)
    return {"anyOf": [many["items"], many]}


Many = Annotated[
    list[Item], BeforeValidator(listed), GetPydanticSchema(get_pydantic_json_schema=_one_or_many)
]
Text = Annotated[str, read_by(to_text, type="string")]
Name = Annotated[str, read_by(to_name, type="string")]
Flag = Annotated[bool, read_by(_to_flag, type="boolean")]
Count = Annotated[int, read_by(to_count, type="integer", minimum=0)]
Positive = Annotated[int, read_by(partial(to_count, least=1), type="integer", minimum=1)]
Amount = Annotated[Decimal, read_by(to_amount, type=["number", "string"], minimum=0)]
Seconds = Annotated[float, read_by(to_seconds, type=["number", "string"])]
Version = Annotated[int, read_by(_to_version, const=VERSION)]

# The default of a key that may be left out. Written with no value it is a mistake, since a rule
# whose `roles:` had lost its list would otherwise apply to everyone.
ABSENT: Any = None


def about(text: str, default: Any = ABSENT) -> Any:
    return Field(default, description=text)


class _EditorSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> Any:
        absent = schema.get("default") is ABSENT
        return self.generate_inner(schema["schema"]) if absent else super().default_schema(schema)

    def model_schema(self, schema: Any) -> Any:
        form, described = schema["cls"], super().model_schema(schema)
        described.pop("title", None)
        if form.exactly_one:
            described["oneOf"] = [{"required": [key]} for key in form.exactly_one]
        if form.only_with:
            described["dependentRequired"] = {key: [other] for key, other in form.only_with.items()}
        if form.blank_is_empty:
            described["type"] = ["object", "null"]
        return described


class Form(BaseModel):
    """A mapping with fixed keys, which may be written in any letter case."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
    exactly_one: ClassVar[tuple[str, ...]] = ()
    only_with: ClassVar[dict[str, str]] = {}  # a key -> the key that it needs
    may_be_blank: ClassVar[tuple[str, ...]] = ()
    blank_is_empty: ClassVar[bool] = False

    @classmethod
    def of_table(cls, table: Table, reading: Reading) -> Self | None:
        """None if it has mistakes that leave it incomplete. `reading` gets them all."""
        try:
            return cls.model_validate(table, context=reading)
        except ValidationError as error:
            for each in error.errors(include_url=False):
                reading.mistakes.append(mistake_at(table, each["loc"], _message(each)))
            return None

    @classmethod
    def for_editors(cls) -> dict[str, Any]:
        schema = cls.model_json_schema(schema_generator=_EditorSchema)
        return {"$schema": _EditorSchema.schema_dialect, **schema}

    @model_validator(mode="before")
    @classmethod
    def _keys(cls, table: Any, info: ValidationInfo) -> Any:
        """Notes mistakes and goes on, so that those in the values are found as well."""
        if not isinstance(table, Table):
            return {} if table is None and cls.blank_is_empty else table
        reading, keys, data = info.context or Reading(), _keys_of(cls), {}
        for written, value in table.items():
            if (key := written.lower()) not in keys:
                advice = did_you_mean(key, keys) or f" The keys here are {', '.join(keys)}."
                reading.note(table, written, f"Unknown key {written!r}.{advice}")
            elif key in data:
                reading.note(table, written, f"Duplicate key {written!r}.")
            elif value is not None or key not in cls.may_be_blank:
                data[key] = value
        if cls.exactly_one and len(data.keys() & cls.exactly_one) != 1:
            *others, last = cls.exactly_one
            reading.note(table, None, f"This needs exactly one of {', '.join(others)} or {last}.")
        for key, needed in cls.only_with.items():
            if key in data and needed not in data:
                reading.note(table, key, f"{key} can be used only with {needed}.")
        cls.review(data, table, reading)
        return data

    @classmethod
    def review(cls, data: dict[str, Any], table: Table, reading: Reading) -> None:
        """Note the mistakes that concern several keys. The values are not yet checked."""


class Located(Form):
    """A mapping that remembers where it was written."""

    source: SkipJsonSchema[Any] = Field(None, exclude=True)

    @classmethod
    def review(cls, data: dict[str, Any], table: Table, reading: Reading) -> None:
        data["source"] = table.source


@cache
def _keys_of(form: type[Form]) -> dict[str, None]:
    fields = form.model_fields.items()
    return dict.fromkeys(info.alias or name for name, info in fields if not info.exclude)


def entry(table: object, key: str) -> Any:
    """The value of a keyword in a mapping that has not been checked yet."""
    found = table.items() if isinstance(table, dict) else ()
    return next((value for written, value in found if written.lower() == key), None)


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return repr(value)[:80]


def _message(error: ErrorDetails) -> str:
    key = next((part for part in reversed(error["loc"]) if isinstance(part, str)), "The file")
    if isinstance(error["loc"][-1], int):
        key = f"Each of {key}"
    if error["type"] == "missing":
        return f"The key {key} is missing."
    if error["input"] is None:
        return f"{key} has no value."
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if error["type"] == "too_short":
        return f"{key} is empty."
    if error["type"] in ("model_type", "dict_type"):
        return f"{key} must be a mapping, not {_shown(error['input'])}."
    return f"{key}: {error['msg']}."
