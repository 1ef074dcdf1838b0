import collections
import itertools
import json
import subprocess
import traceback

import pydantic
import pytest

from airlock import ToolError
from tests.masking.test_streams import streamed
from tests.masking.test_values import ADA, Picky, raised, returned

NOTICE = "[truncated to 50 characters]"
LONG = "word " * 1000


def cut(value):
    return returned(value, max_output_chars=50)


class Hunk(pydantic.BaseModel, extra="forbid", strict=True):
    start: int
    title: str


class Output(pydantic.BaseModel, extra="forbid", strict=True):
    hunks: list[Hunk]
    stdout: str
    stderr: str
    names: list[str]
    file: Hunk
    interrupted: bool
    kind: str


@pytest.mark.parametrize("large", ["hunks", "stdout", "stderr", "names"])
def test_a_cut_record_still_fits_its_schema(large):
    hunk = {"start": 1, "title": "one"}
    record = {"hunks": [hunk], "stdout": "a", "stderr": "b", "names": ["c"], "file": hunk}
    record |= {"interrupted": False, "kind": "text"}
    record[large] *= 1000
    model = Output.model_validate(record)
    for result in (cut(record), cut(model).model_dump(exclude_unset=True)):
        assert Output.model_validate(result).kind == "text"
        assert NOTICE in str(result) and len(str(result)) < 400


@pytest.mark.parametrize(
    "value",
    [
        dict.fromkeys(range(5000), "a"),
        collections.OrderedDict.fromkeys(range(5000), 1),
        collections.deque(range(5000)),
        frozenset(range(5000)),
        tuple(range(5000)),
        LONG.encode(),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_large_collection_is_cut(value):
    result = cut(value)
    assert type(result) is type(value) and NOTICE in str(result) and len(str(result)) < 400


def test_a_tuple_keeps_its_length_and_a_short_field_its_text():
    assert cut((LONG, 1, "ok")) == (f"{LONG[:49]}… {NOTICE}", 1, "ok")
    record = {"a" * 45: "created", "b": None}
    assert cut(record) is record


def test_a_tree_of_records_is_bounded():
    tree = {f"a{a}": {f"b{b}": dict.fromkeys("xyz", 1) for b in range(99)} for a in range(99)}
    result = cut({"tree": tree, "ok": True})
    assert result["ok"] and len(json.dumps(result)) < 40_000 and NOTICE in str(result)


def test_a_cycle_is_cut():
    looped = {"self": None, "text": LONG}
    looped["self"] = looped
    result = cut(looped)
    assert result["self"] is result and result["text"].endswith(NOTICE)


@pytest.mark.parametrize("item", [{"state": "ok"}, {"n": 1}, 7])
def test_a_stream_of_small_items_ends(item):
    items = list(itertools.islice(streamed([item] * 500, max_output_chars=50), 500))
    assert items[0] == item and len(items) < 60 and NOTICE in str(items[-1])


def caused(error):
    outer = RuntimeError("failed")
    outer.__cause__ = error
    return outer


def noted(note):
    error = RuntimeError("failed")
    error.add_note(note)
    return error


@pytest.mark.parametrize(
    "error",
    [
        ValueError(LONG),
        ValueError(f"{ADA} {LONG}", LONG),
        OSError(5, LONG),
        Picky(user=LONG),
        subprocess.CalledProcessError(1, LONG),
        RuntimeError(KeyError(LONG)),
        ExceptionGroup("many", [ValueError(LONG)]),
        caused(ValueError(LONG)),
        noted(LONG),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_is_cut(error):
    result = raised(error, max_output_chars=50)
    text = "".join(traceback.format_exception(result.with_traceback(None)))
    assert type(result) is type(error)
    assert NOTICE in text and len(text) < 500 and ADA not in text


def test_an_exception_whose_text_comes_from_elsewhere():
    class Wordy(Exception):
        def __str__(self):
            return LONG

    result = raised(Wordy(), max_output_chars=50)
    assert type(result) is ToolError and str(result) == f"Wordy: {LONG[:49]}… {NOTICE}"
    short = ValueError("fine")
    assert raised(short, max_output_chars=50) is short
