import base64
import json
import time
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import partial
from typing import Annotated

import jsonschema_rs
import jwt
import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field, TypeAdapter

from airlock import AirlockConfig, mask
from airlock.cli import main
from airlock.core.errors import SetupError
from airlock.mcp import jsonrpc
from airlock.mcp.contents import Contents
from airlock.mcp.discovery import list_tools
from airlock.mcp.endpoints import read_servers
from airlock.mcp.pins import Pins
from airlock.mcp.schemas import masked_schema
from airlock.mcp.site import Site
from airlock.mcp.tokens import Tokens
from tests.mcp.driver import SCRIPTED

ADDRESS = "ada@example.com"
KEYS = ["content", "text", "structuredContent", "_meta", "type", "blob", "data", "code", "uri", "x"]
values = st.recursive(
    st.sampled_from([None, True, 5, 0.5, "image", "", "\u2028\n\ud800", ADDRESS]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=20,
)


def masked(body):
    contents = Contents(body)
    contents.put_back(mask(contents.values))
    return body


@given(st.lists(values), st.integers(1, 40))
def test_lines_come_out_whole_however_they_are_cut(sent, size):
    received = []
    lines, data = jsonrpc.reader(received.append), b"".join(map(jsonrpc.encode, sent))
    for start in range(0, len(data), size):
        lines.feed(data[start : start + size])
    assert received == sent


@given(values)
def test_nothing_hides_from_masking_in_a_result_of_any_shape(value):
    sent = json.dumps({"result": value})
    shown = json.dumps(masked(json.loads(sent)))
    assert json.loads(shown.replace(mask(ADDRESS), ADDRESS)) == json.loads(sent)
    assert ADDRESS not in shown


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "latin-1"])
def test_a_text_file_sent_as_a_blob_is_masked(encoding):
    def file(text):
        return {"uri": "file:///a", "blob": base64.b64encode(text.encode(encoding)).decode()}

    def result(text):
        return {"contents": [file(text)], "structuredContent": {"files": [file(text)], "by": text}}

    assert masked(result(f"café {ADDRESS}")) == result(f"café {mask(ADDRESS)}")


def test_binary_data_handles_and_schemas_are_left_alone():
    secret = "ghp_" + "aB3dE6gH9jK2mN5pQ8sT1vW4yZ7cF0hJ3kL6"
    assert mask(secret) != secret
    body = {
        "content": [{"type": "image", "data": base64.b64encode(b"\0" + ADDRESS.encode()).decode()}],
        "nextCursor": secret,
        "requestState": secret,
        "_meta": {"progressToken": secret},
        "requestedSchema": {"properties": {"password": {"type": "string", "minLength": 1234}}},
    }
    assert masked(json.loads(json.dumps(body))) == body


@pytest.mark.parametrize(
    ("listen", "host", "origin", "allowed"),
    [
        ("8000", "127.0.0.1:8000", None, True),
        ("8000", "LOCALHOST:8000", "http://127.0.0.1:8000", True),
        ("[::1]:8000", "[::1]:8000", "http://[::1]:8000", True),
        ("8000", "mcp.example", "https://mcp.example", True),
        ("8000", None, None, False),
        ("8000", "localhost.evil.example:8000", None, False),
        ("8000", "evil.example@localhost", None, False),
        ("8000", "localhost:8000", "http://localhost:3000", False),
        ("8000", "localhost:8000", "null", False),
        ("0.0.0.0:8000", "192.0.2.1:8000", None, True),
        ("0.0.0.0:8000", "evil.example:8000", "http://evil.example:8000", False),
    ],
)
def test_host_and_origin(listen, host, origin, allowed):
    assert (Site(listen, True, ["mcp.example"]).objection(host, origin) is None) == allowed


@pytest.mark.parametrize(
    "listen", ["0.0.0.0:80", "[::]:80", "example.com:80", "x", "1:2:3", "99999"]
)
def test_no_open_port_on_another_address(listen):
    with pytest.raises(SetupError):
        Site(listen, authenticated=False)


def test_jwts(tmp_path):
    key, other = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem = serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    (tmp_path / "key.pem").write_bytes(key.public_key().public_bytes(*pem))
    (file := tmp_path / "tokens.yaml").write_text(
        "version: 1\njwt: {issuer: idp, audience: mcp, key_file: key.pem,"
        " claims: {roles: realm.roles, workspace: org}}"
    )
    tokens = Tokens(str(file))
    good = {"iss": "idp", "aud": "mcp", "exp": time.time() + 60, "sub": "ada", "org": 7}

    def caller(signer=key, algorithm="ES256", **changes):
        claims = {name: value for name, value in (good | changes).items() if value is not None}
        return tokens.caller(
            jwt.encode(claims, signer and jwt.Key.load(signer, algorithm), algorithm)
        )

    ada = caller(realm={"roles": ["admin"]})
    assert (ada.user_id, ada.workspace_id, ada.roles) == ("ada", "7", ("admin",))
    for wrong in (
        {"iss": "x"},
        {"aud": "x"},
        {"exp": 1},
        {"exp": None},
        {"sub": None},
        {"org": None},
    ):
        assert caller(**wrong) is None
    assert caller(other) is caller(None, "none") is caller("s" * 40, "HS256") is None
    assert tokens.caller("") is tokens.caller("é.é.é") is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("version: 2", "Upgrade"),
        ("version: 1", "nobody could call"),
        ("version: 1\ntokens:\n  - {user: a, env: NOT_SET_ANYWHERE}", "NOT_SET_ANYWHERE must hold"),
        ("version: 1\ntokens:\n  - {user: a, role: x}", ":3: role"),
        ("version: 1\njwt: {issuer: a, audience: b}", "one of jwks_url"),
    ],
)
def test_mistakes_in_a_tokens_file(tmp_path, text, message):
    (file := tmp_path / "tokens.yaml").write_text(text)
    with pytest.raises(SetupError, match=message):
        Tokens(str(file))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_servers_file_as_clients_write_it(tmp_path, monkeypatch, encoding):
    monkeypatch.setenv("PLACE", "here")
    servers = {
        "local": {"command": "sh", "args": ["${env:PLACE}", "${NOT_SET:-x}", 5], "env": {"N": 1}},
        "itself": {"command": "sh", "args": ["proxy", "--servers", str(tmp_path / "mcp.json")]},
        "off": {"command": "sh", "disabled": True},
        "asks": {"command": "sh", "args": ["${input:key}"]},
        "remote": {"type": "http", "url": "https://example.com/mcp", "headers": {"A": "${PLACE}"}},
    }
    (file := tmp_path / "mcp.json").write_text(json.dumps({"servers": servers}), encoding)
    local, remote = read_servers(str(file)).values()
    assert (local.command, local.env) == (["sh", "here", "x", "5"], {"N": "1"})
    assert remote.headers == {"A": "here"}


def test_a_servers_file_with_the_comments_that_vs_code_allows(tmp_path):
    (file := tmp_path / "mcp.json").write_text(
        '// "Mine"\n{"servers": { /* one,\n */ "a": {"command": "sh",\n'
        r' "args": ["http://x/*", "*/,]", "\"//",], // last' + "\n},}}"
    )
    assert read_servers(str(file))["a"].command == ["sh", "http://x/*", "*/,]", '"//']


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize(
    "text",
    [
        *("123456789012345678901234567890", "1e+23", "0.1", "0.30000000000000004", "-0.0"),
        *("0.10000000000000001", "9007199254740993.0", "1e400", "-1E-400", "4.9e-324"),
        '{"\\u00e9\\"": [true, null, 3.141592653589793238462643383279, {}]}',
        '"\\u2028\\ud83d"',
        "[" * 300 + "]" * 300,
        "[" * 300 + "1.00000000000000000001" + "]" * 300,
    ],
    ids=lambda text: text[:30],
)
def test_values_cross_unchanged_and_as_ascii(text, padding):
    sent = f'{{"result": {text}, "padding": "{"x" * padding}"}}'
    line = jsonrpc.encode(jsonrpc.decode(sent.encode())).decode("ascii")
    assert json.loads(line, parse_float=Decimal) == json.loads(sent, parse_float=Decimal)


CARD = 4111111111111111


class Colour(Enum):
    RED = "red"


class Count(BaseModel):
    n: int


class Setting(BaseModel):
    name: str
    value: int


class Table(BaseModel):
    columns: list[str]
    rows: list[list[int]]


class Account(BaseModel):
    card: Count
    visits: Count


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (dict[str, int], {"card_number": CARD}),
        (dict[str, list[float] | None], {"card_number": [CARD]}),
        (dict[str, Count], {"card": {"n": CARD}}),
        (dict[str, Colour], {"password": "red"}),
        (dict[str, date], {"password": "2027-01-04"}),
        (dict[Annotated[str, Field(pattern="^c")], int], {"card_number": CARD}),
        (Setting, {"name": "card_number", "value": CARD}),
        (Table, {"columns": ["n", "card_number"], "rows": [[1, CARD]]}),
        (Account, {"card": {"n": CARD}, "visits": {"n": 1}}),
        ({"unevaluatedProperties": {"type": "integer"}}, {"card_number": CARD}),
        (
            {"dependencies": {"a": {"properties": {"card": {"const": CARD}}}}},
            {"a": 1, "card": CARD},
        ),
    ],
)
def test_a_masked_result_fits_the_widened_schema(kind, value):
    schema = kind if type(kind) is dict else TypeAdapter(kind).json_schema()
    fits = partial(jsonschema_rs.is_valid, validate_formats=True)
    shown = masked_schema(schema, AirlockConfig())
    assert fits(schema, value)
    assert not fits(schema, mask(value))
    assert fits(shown, value)
    assert fits(shown, mask(value))


def test_a_schema_is_widened_only_where_masking_reaches():
    schema = TypeAdapter(list[Count]).json_schema()
    assert masked_schema(schema, AirlockConfig()) == schema
    assert masked_schema({"properties": 5}, AirlockConfig()) is None


def test_two_proxies_keep_each_others_pins(tmp_path):
    one, other = (Pins(str(tmp_path / "pins.json")) for _ in range(2))
    assert one.check([{"name": "a", "title": "A"}]) == [[]]
    assert other.check([{"name": "b"}, {"name": "a", "title": "B"}]) == [[], ["title"]]
    assert one.accept(["a"]) == ["a"]
    assert one.tools == {"a": {"title": "B"}, "b": {}}


def test_pins_that_cannot_be_saved_withhold_only_what_is_new_or_changed(tmp_path):
    pins = Pins(str(tmp_path / "pins.json"))
    pins.check([{"name": "same"}, {"name": "changed"}])
    pins.file.write_text("<<<<<<< HEAD")
    seen = [{"name": "same"}, {"name": "changed", "description": "x"}, {"name": "new"}]
    assert list(map(bool, pins.check(seen))) == [False, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "exactly one"),
        ("-- no-such-program", "not found"),
        ("--url ftp://x", "must begin"),
        ("--url https://example.com --header A=hunter2!", "NAME=VARIABLE"),
        ("--listen 0.0.0.0:0 -- sh", "must be authenticated"),
        ("--pins FILE -- sh", "not a pins file"),
        ("--servers FILE", "given twice"),
        ("--audit-arguments -- sh", "needs --audit"),
        ("--sandbox-network -- sh", "need --sandbox"),
    ],
)
def test_wrong_usage(tmp_path, arguments, message):
    (file := tmp_path / "file").write_text('{"a": 1, "a": 2}')
    result = CliRunner().invoke(main, ["proxy", *arguments.replace("FILE", str(file)).split()])
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize("era", ["handshake", "stateless"])
def test_discovery_reads_every_page_in_either_era(monkeypatch, era):
    monkeypatch.setenv("ERA", era)
    monkeypatch.setenv("PAGE", "4")
    names = [tool["name"] for tool in list_tools(SCRIPTED, None)]
    assert (names[0], names[-1]) == ("echo", "asks")


def test_discovery_of_a_program_that_is_no_server():
    with pytest.raises(SetupError, match="exited with status 1"):
        list_tools(["false"], None)
