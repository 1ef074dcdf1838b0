"""The format of a file of policy tests."""

from typing import Annotated, Any, ClassVar, get_args

from pydantic import BeforeValidator, Field, WithJsonSchema

from airlock.core.errors import Code, SetupError
from airlock.policy.document import Table
from airlock.policy.forms import (
    ABSENT,
    VERSION,
    Flag,
    Form,
    Located,
    Many,
    Name,
    Positive,
    Reading,
    Seconds,
    Text,
    Version,
    about,
    by_name,
    declared,
    entry,
    listed,
    one_of,
    read_by,
)
from airlock.testing.tester import START, to_time

MOST_TIMES = 1_000_000
_ANYONE = "*"  # who may decide


def _to_arguments(key: str, value: object) -> object:
    if not isinstance(value, dict | str):
        raise SetupError(f"{key} must be a mapping of parameters to values, or JSON text.")
    return value


Caller = Annotated[str, declared("caller")]
Moment = Annotated[float, read_by(to_time, type="string")]
Arguments = Annotated[Any, read_by(_to_arguments, type=["object", "string"])]
Decider = Annotated[
    str,
    declared("caller", _ANYONE),
    BeforeValidator(lambda value: _ANYONE if value is True else value),
    WithJsonSchema({"type": ["boolean", "string"]}),
]
Cells = dict[Caller, Many[Annotated[str, declared("call")]]]
_ACTIONS = ("call", "user", "wait", "approve", "reject", "finish")


class CallerForm(Form):
    blank_is_empty = True

    agent_id: Text = ABSENT
    user_id: Text = ABSENT
    workspace_id: Text = ABSENT
    session_id: Text = about("Left out: each test has a session of its own.")
    roles: Many[Name] = Field([])
    metadata: dict[str, Any] = Field({})


class StepForm(Located):
    exactly_one: ClassVar[tuple[str, ...]] = _ACTIONS
    may_be_blank = ("args", "returns")
    only_with: ClassVar = {
        **dict.fromkeys(("args", "returns", "raises", "times", "running", "hides"), "call"),
        **dict.fromkeys(("rule", "code"), "expect"),
    }

    caller: Caller = Field(ABSENT, alias="as", description="Left out: an anonymous caller.")
    call: Text = about("The tool to call.")
    args: Arguments = ABSENT
    returns: Any = about("What the stand-in returns.")
    raises: Text = about("The text of an error that the stand-in raises.")
    times: Positive = about("How often to make the call. Each is held to expect.", 1)
    running: Flag = about("Leave the call in flight, until finish.", False)
    user: Text = about("What the user says.")
    wait: Seconds = about("Moves the clock on.")
    approve: Decider = about("Approves the last call that asked: a caller, or true.")
    reject: Decider = about("Rejects it.")
    finish: Flag = about("Ends the calls that are in flight.")
    expect: Annotated[str, one_of("allow", "ask", "deny")] = ABSENT
    rule: Text = about("The rule or limit that must decide.")
    code: Annotated[str, one_of(*get_args(Code))] = ABSENT
    hides: Many[Text] = about("Texts that masking must take out of the result.", [])

    @classmethod
    def review(cls, data: dict[str, Any], table: Table, reading: Reading) -> None:
        super().review(data, table, reading)
        if "expect" in data and (other := data.keys() & {"user", "wait", "finish", "steps"}):
            reading.note(table, "expect", f"expect belongs with a call, not with {other.pop()}.")
        if type(data.get("times")) is int and data["times"] > MOST_TIMES:
            reading.note(table, "times", f"times must be at most {MOST_TIMES:,}.")


class CaseForm(StepForm):
    """One call, or steps."""

    exactly_one = ("call", "steps")

    name: Text = ABSENT
    description: Text = ABSENT
    at: Moment = ABSENT
    steps: Many[StepForm] = ABSENT

    @classmethod
    def review(cls, data: dict[str, Any], table: Table, reading: Reading) -> None:
        super().review(data, table, reading)
        if not any(entry(step, "expect") for step in listed(data.get("steps") or data)):
            reading.note(table, None, "This test has no expect, so it could never fail.")
        for key in data.keys() & _ACTIONS[1:]:
            reading.note(table, key, f"{key} is a step of its own: put it under steps.")


class MatrixForm(Form):
    """Every caller makes every call. What is not listed must be denied."""

    may_be_blank = ("allow", "ask")

    calls: Annotated[dict[str, Arguments | None], BeforeValidator(by_name), Field(min_length=1)]
    allow: Cells = Field({})
    ask: Cells = Field({})


class SuiteForm(Form):
    """Tests of an Airlock policy."""

    may_be_blank = ("callers", "tests")

    version: Version = VERSION
    policy: Text = Field(description="A path from this file's folder, or a shipped policy.")
    tools: Text = about("module:guard, or a schema file: gives stand-ins their real signatures.")
    at: Moment = about(f"When each test starts. Left out: {START}.")
    dns: dict[str, Text] = about("What host names resolve to. Others are public.", {})
    callers: dict[str, CallerForm] = Field({})
    tests: Many[CaseForm] = Field([])
    matrix: MatrixForm = ABSENT
