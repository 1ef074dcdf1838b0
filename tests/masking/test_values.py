import collections
import copy
import dataclasses
import enum
import io
import json
import sqlite3
import traceback
import types
from pathlib import PurePosixPath

import numpy
import pydantic
import pytest

from airlock import Airlock, AirlockConfig, ToolError, mask, register_secret
from airlock.masking import detector, literals
from tests.masking.samples import CARD, made, shape

ADA = "ada@example.com"
Pair = collections.namedtuple("Pair", "name contact")


class Model(pydantic.BaseModel, frozen=True, extra="allow"):
    contact: str


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    contact: object


class Plain:
    def __init__(self, contact):
        self._contact = contact

    def __repr__(self):
        return f"Plain({self._contact})"


class Unprintable(Plain):
    def __repr__(self):
        raise RuntimeError(ADA)


class Opaque:
    def __str__(self):
        return f"for {ADA}"


def returned(value, **settings):
    return Airlock(AirlockConfig(**settings))(lambda: value)()


@pytest.mark.parametrize(
    "value",
    [
        ADA.encode(),
        b"\xff\xfe " + ADA.encode() + b"\x80",
        bytearray(ADA.encode()),
        f"\ud800 {ADA}",
        [{"a": (1, ADA)}],
        {ADA: 1},
        {(1, ADA): 1},
        {ADA},
        frozenset({ADA}),
        collections.deque([ADA], maxlen=3),
        collections.OrderedDict(a=ADA),
        collections.defaultdict(list, a=[ADA]),
        collections.Counter([ADA]),
        collections.UserList([ADA]),
        collections.UserDict(a=ADA),
        types.MappingProxyType({"a": ADA}),
        types.SimpleNamespace(a=ADA),
        Pair("Ada", ADA),
        Model(contact=ADA),
        Model(contact="", other=ADA),
        Record(Model(contact=ADA)),
        Plain(ADA),
        ValueError(ADA),
        numpy.array(["x"] * 600 + [ADA] + ["x"] * 600)[595:605],
    ],
    ids=lambda value: type(value).__name__,
)
def test_keeps_the_type_and_leaves_the_original(value):
    before = repr(value)
    masked = returned(value)
    assert type(masked) is type(value)
    assert "[EMAIL_" in repr(masked) and ADA not in repr(masked)
    assert repr(value) == before


def test_a_data_frame_with_repeated_names():
    pandas = pytest.importorskip("pandas")
    frame = pandas.DataFrame([[ADA, 1, 4155550134], ["x", 2, 0]], [7, 7], ["a", "a", "phone"])
    masked = returned(frame)
    assert shape(str(masked.to_numpy().tolist())) == "[['<EMAIL>', 1, '<PHONE>'], ['x', 2, 0]]"
    assert (list(masked.index), list(masked.columns)) == ([7, 7], ["a", "a", "phone"])
    assert shape(returned(frame.iloc[:, 0]).iloc[0]) == "<EMAIL>"


def test_database_rows():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    query = "SELECT 1 AS id, ? AS contact, 'x y' AS password"
    for rows in (database.execute(query, [ADA]).fetchall(), database.execute(query, [ADA])):
        (row,) = returned(rows)
        assert type(row) is sqlite3.Row
        assert shape(str(dict(row))) == "{'id': 1, 'contact': '<EMAIL>', 'password': '<SECRET>'}"


@pytest.mark.parametrize(
    "value", [Opaque(), PurePosixPath("/mail", ADA), enum.Enum("Who", {"A": ADA}).A]
)
def test_other_objects_are_judged_by_their_text(value):
    assert ADA not in f"{returned(value)} {returned(value)!r}"
    assert "[EMAIL_" in str(returned(value))


def test_an_object_that_cannot_be_printed():
    assert shape(returned(Unprintable(ADA))._contact) == "<EMAIL>"


@pytest.mark.parametrize(
    "value", ["fine", {"a": [1, {"b": None}]}, Model(contact="x"), Plain(1), object(), int(CARD)]
)
def test_a_clean_result_is_returned_as_it_is(value):
    assert returned(value) is value


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ({"password": "correct horse"}, {"password": "<SECRET>"}),
        (
            {"dbPassword": 123456, "has_password": "yes"},
            {"dbPassword": "<SECRET>", "has_password": "yes"},
        ),
        ({"X-Api-Key": ["abc"]}, {"X-Api-Key": ["<SECRET>"]}),
        ({"token": "f00dfeed42"}, {"token": "<SECRET>"}),
        ({"key": made(32), "Key": "a/b.png"}, {"key": "<SECRET>", "Key": "a/b.png"}),
        ({"SecretString": "x", "SecretId": "db"}, {"SecretString": "<SECRET>", "SecretId": "db"}),
        ({"Authorization": "Bearer abcd1234"}, {"Authorization": "Bearer <SECRET>"}),
        ({"name": "DB_PASSWORD", "value": "x"}, {"name": "DB_PASSWORD", "value": "<SECRET>"}),
        ([("password", "x")], [["password", "<SECRET>"]]),
        (
            {"card_number": int(CARD), "n": int(CARD)},
            {"card_number": "<CREDIT_CARD>", "n": int(CARD)},
        ),
        (
            {"card": {"number": int(CARD), "cvc": 123, "exp": 2030}},
            {"card": {"number": "<CREDIT_CARD>", "cvc": "<SECRET>", "exp": 2030}},
        ),
        (
            {"phone": {"home": "5550134"}, "ssn": 36221478},
            {"phone": {"home": "<PHONE>"}, "ssn": "<US_SSN>"},
        ),
        ([["id", "password"], [1, "x"]], [["id", "password"], [1, "<SECRET>"]]),
        (
            {"rows": [(536221478, 536221478)], "columns": ["id", "ssn"]},
            {"rows": [[536221478, "<US_SSN>"]], "columns": ["id", "ssn"]},
        ),
        ({"order_id": CARD, "nextPageToken": "f00dfeed42", "password": None}, None),
        ({"password": {"type": "string"}, "secret": True, "api_key": ""}, None),
    ],
)
def test_keys_say_what_a_value_is(value, expected):
    assert json.loads(shape(json.dumps(returned(value)))) == (expected or value)


def test_cycles():
    clean = {"a": []}
    clean["a"] += [clean, clean]
    assert returned(clean) is clean
    looped = {"self": None, "plain": Plain(None), "to": ADA}
    looped["self"] = looped["plain"]._contact = looped
    masked = returned(looped)
    assert masked["self"] is masked and masked["plain"]._contact is masked
    assert shape(masked["to"]) == "<EMAIL>" and looped["to"] == ADA


def test_nodes_that_all_refer_to_each_other():
    nodes = [[ADA] for _ in range(40)]
    for node in nodes:
        node += nodes
    assert {shape(node[0]) for node in returned(nodes)} == {"<EMAIL>"}


@pytest.mark.parametrize("value", ["x" * 101, "é" * 60, b"x" * 101, ["x" * 60] * 2, [1] * 200])
@pytest.mark.parametrize("masking", [True, False])
def test_a_result_past_the_limit_is_withheld(value, masking):
    refusal = returned(value, max_output_bytes=100, sanitize_output=masking)
    assert refusal.code == "too_large" and "has run" in refusal.error


def test_deep_nesting_is_withheld():
    value = [ADA]
    for _ in range(5000):
        value = [value]
    assert returned(value).code == "too_large"


def test_cutting_comes_after_masking():
    assert (
        returned(f"To {ADA} and more", max_output_chars=10) == "To … [truncated to 10 characters]"
    )
    assert returned("short", max_output_chars=5) == "short"
    rows = returned([{"n": n} for n in range(1000)], max_output_chars=50)
    assert rows[0] == {"n": 0} and len(rows) < 20 and "truncated" in str(rows[-1])
    assert "truncated" in returned(Record("x" * 99), max_output_chars=50).contact


def test_the_result_is_withheld_if_masking_fails(monkeypatch):
    def fail(self, reading):
        raise RuntimeError("broken")

    tool = Airlock()(lambda: f"To {ADA}")
    monkeypatch.setattr(type(detector(frozenset(), (), (), None)), "find", fail)
    refusal = tool()
    assert refusal.code == "internal_error" and ADA not in str(refusal)


def test_registered_and_injected_values(request):
    request.addfinalizer(literals.registered.clear)
    register_secret('open "sesame"')
    assert shape(mask(json.dumps(['say open "sesame"']))) == '["say <SECRET>"]'

    @Airlock().tool(inject={"key": lambda context: "ada"})
    def echo(key: str):
        return {"said": f"{key} of canada"}

    assert shape(echo()["said"]) == "<SECRET> of canada"


def raised(error, **settings):
    @Airlock(AirlockConfig(**settings))
    def fail():
        raise error

    with pytest.raises(Exception) as caught:
        fail()
    return caught.value


class Picky(Exception):
    def __init__(self, *, user):
        super().__init__()
        self.user = user

    def __str__(self):
        return f"No user {self.user}"


def linked(name):
    error = RuntimeError("failed")
    setattr(error, name, [ADA] if name == "__notes__" else KeyError(ADA))
    return error


@pytest.mark.parametrize(
    "error",
    [
        ValueError(f"No user {ADA}", 4),
        FileNotFoundError(2, "No such file", f"/mail/{ADA}"),
        Picky(user=ADA),
        RuntimeError(ValueError(ADA)),
        json.JSONDecodeError(f"Bad {ADA}", ADA, 0),
        ExceptionGroup("many", [ValueError(1), ExceptionGroup("more", [KeyError(ADA)])]),
        *map(linked, ["__cause__", "__context__", "__notes__"]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_keeps_its_type(error):
    masked = raised(error)
    text = "".join(traceback.format_exception(masked))
    assert type(masked) is type(error)
    assert "[EMAIL_" in text and ADA not in text + repr(masked) + repr(vars(masked))
    assert ADA in "".join(traceback.format_exception(error))


@dataclasses.dataclass(frozen=True)
class Declined(Exception):
    detail: object

    def __repr__(self):
        return "Declined"

    __str__ = __repr__


@pytest.mark.parametrize(
    ("detail", "read"),
    [
        (ADA, lambda held: held),
        (Record(ADA), lambda held: held.contact),
        (Model(contact=ADA), lambda held: held.contact),
        (Unprintable([Record(ADA)]), lambda held: held._contact[0].contact),
        (Opaque(), str),
        (Record(Declined(ADA)), lambda held: held.contact.detail),
        (linked("__cause__"), lambda held: held.__cause__.args[0]),
    ],
)
@pytest.mark.parametrize("place", ["detail", "_private", "__notes__", "args"])
def test_what_an_exception_holds_is_masked(detail, read, place):
    error = Declined(None)
    object.__setattr__(error, place, (detail,))
    masked = raised(error)
    assert type(masked) is Declined
    assert shape(read(getattr(masked, place)[0])).endswith("<EMAIL>")
    assert ADA in read(getattr(error, place)[0])


def test_an_exceptions_attribute_is_masked_by_its_name():
    error = ValueError("failed")
    error.password, error.status = "letmein", 401
    assert shape(str(vars(raised(error)))) == "{'password': '<SECRET>', 'status': 401}"


@pytest.mark.parametrize("contact", [ADA, "nobody"])
def test_an_exception_that_leads_back_to_itself(contact):
    error = ValueError("failed")
    error.job = types.SimpleNamespace(error=error, contact=contact, rows=iter([]))
    masked = raised(error)
    assert masked.job.error is masked and masked.job.contact == mask(contact)
    assert (masked is error) == (contact != ADA)


@pytest.mark.parametrize("body", [ADA, "nobody"])
def test_an_http_clients_error_keeps_its_type_and_response(body):
    requests = pytest.importorskip("requests")
    response = requests.Response()
    response.status_code, response._content = 404, body.encode()
    response.connection = requests.adapters.HTTPAdapter()
    masked = raised(requests.HTTPError("404", response=response))
    assert type(masked) is requests.HTTPError
    assert (masked.response.status_code, masked.response.text) == (404, mask(body))


def test_the_input_that_a_validation_error_does_not_print():
    with pytest.raises(pydantic.ValidationError) as caught:
        pydantic.TypeAdapter(int).validate_python(f"{'x ' * 50}{ADA}{' x' * 50}")
    assert ADA not in str(caught.value)
    assert type(raised(caught.value)) is ToolError


def test_a_clean_exception_is_the_same_object():
    error = ValueError("fine")
    error.__cause__ = copy.copy(error)
    error.__cause__.__context__ = error
    assert raised(error) is error


def test_an_exception_that_cannot_be_copied():
    with pytest.raises(pydantic.ValidationError) as caught:
        pydantic.TypeAdapter(int).validate_python(ADA)
    masked = raised(caught.value)
    assert type(masked) is ToolError and "[EMAIL_" in str(masked)
    assert masked.__context__ is None


def test_a_file_in_memory_stays_one():
    picture, text = io.BytesIO(b"\x89PNG\r\n\x00"), io.StringIO(f"to {ADA}\r\n")
    assert mask(picture) is picture
    assert mask(text).read() == f"to {mask(ADA)}\r\n"
    assert mask([io.BytesIO(ADA.encode())])[0].read() == mask(ADA).encode()
    assert text.read() == f"to {ADA}\r\n"
