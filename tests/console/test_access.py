"""Who gets in, what they see, and what they may decide."""

import signal
import sys
import time

import httpx
import jwt
import pytest
from click.testing import CliRunner

from airlock import AirlockContext
from airlock.audit import tail, verify
from airlock.cli import main
from airlock.mcp.tokens import Tokens
from tests.console.shop import MANAGER, decide, eventually, started, words, write_tokens

SECRET = "a secret that signs the tests' own tokens"


@pytest.fixture
def team(tmp_path, visit):
    people = {
        "boss": "roles: manager, workspace: acme",
        "clerk": "workspace: acme",
        "peer": "workspace: acme",
        "rival": "roles: manager, workspace: other",
        "loner": "roles: manager",
        "bot": "agent: bot, workspace: acme",
    }
    return visit(Tokens(write_tokens(tmp_path / "tokens.yaml", **people)))


def sign_in(client, token):
    return client.post("/sign-in", data={"token": token})


def test_nothing_shows_without_the_link(shop, visit):
    id, client = shop.ask(), visit(MANAGER)
    client.cookies.clear()
    for path in ("/", "/waiting", "/activity", "/sign-in?token=wrong", "/sign-in?token=é"):
        response = client.get(path)
        assert response.status_code == 401 and "Open the link" in response.text
    assert client.post("/decide", data={"id": id, "verdict": "approve"}).status_code == 401
    assert shop.status(id) == "pending"


def test_the_link_leaves_the_address_bar_and_signing_out_ends_the_session(serve):
    link = serve(MANAGER)
    with httpx.Client(trust_env=False, follow_redirects=True) as client:
        page = client.get(link)
        cookie = page.history[0].headers["set-cookie"]
        assert not page.url.query and "HttpOnly" in cookie and link[-20:] not in cookie
        csrf = page.text.partition('name="csrf" value="')[2][:64]
        client.post(f"{page.url}sign-out", data={"csrf": csrf})
        assert client.get(page.url, headers={"cookie": cookie.split(";")[0]}).status_code == 401


@pytest.mark.parametrize(
    ("change", "status"),
    [
        ({"csrf": ""}, 403),
        ({"csrf": "é" * 64}, 403),
        ({"headers": {"origin": "https://elsewhere.example"}}, 403),
        ({"headers": {"origin": "http://127.0.0.1:1"}}, 403),
        ({"headers": {"origin": "null"}}, 403),
        ({"headers": {"host": "elsewhere.example"}}, 403),
        ({"verdict": "maybe"}, 400),
        ({"reason": "x" * 100_000}, 413),
    ],
)
def test_a_bad_form_decides_nothing(shop, visit, change, status):
    id = shop.ask()
    assert decide(visit(MANAGER), id, **change).status_code == status
    assert shop.status(id) == "pending"


def test_pages_cannot_be_framed_cached_or_read_under_a_foreign_name(visit):
    client = visit(MANAGER)
    headers = client.get("/").headers
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert headers["cache-control"] == "no-store"
    assert client.get("/", headers={"host": "elsewhere.example"}).status_code == 403


def test_a_decision_is_made_once_and_joins_the_trail(shop, visit):
    id, client = shop.ask(), visit(MANAGER)
    assert "Nothing is waiting" in decide(client, id, "reject", reason=" Too much ").text
    assert "Their reason: Too much" in shop.call("refund", amount=250).fix_hints
    again = decide(client, id)
    assert again.status_code == 409 and "rejected already" in again.text
    (record,) = tail(shop.trail, 9, lambda record: record["event"] == "approval_rejected")
    assert (record["user"], record["approval"]) == ("boss", id) and verify(shop.trail).ok


def test_an_operator_without_options_sees_everything_and_is_told_what_to_pass(shop, visit):
    id, note = shop.ask(), shop.call("note", workspace=None).approval_id
    shop.call("pay", workspace="two words", invoice="I-1")
    client = visit(AirlockContext(user_id="clerk"), trail=None)
    page = words(client.get("/"))
    assert "again with --workspace acme --role manager --user ANOTHER_USER" in page
    assert "again with --workspace 'two words'" in page
    assert "--audit FILE" in page and "--audit FILE" in words(client.get("/activity"))
    assert client.get("/waiting").json()["all"][0] == note
    assert decide(client, id).status_code == 409
    assert decide(client, note).status_code == 200


@pytest.mark.parametrize(
    ("name", "sees", "decides"),
    [
        ("boss", True, {"refund"}),
        ("clerk", True, {"note"}),
        ("peer", True, set()),
        ("rival", False, set()),
        ("loner", False, set()),
    ],
)
def test_a_team_is_held_to_roles_and_workspaces(shop, team, name, sees, decides):
    ids = {"refund": shop.ask(), "note": shop.call("note").approval_id}
    shop.call("refund", user="spender", amount=77)
    sign_in(team, name)
    for path in ("/", "/waiting", f"/?id={ids['refund']}", "/activity"):
        assert (ids["refund"] in team.get(path).text) == sees
    activity = words(team.get("/activity"))
    assert ("spender" in activity) == ("77 of 100,000" in activity) == sees
    assert ("everyones" in activity) == (name == "loner")
    assert team.get("/").text.count('value="approve"') == len(decides)
    assert {tool for tool, id in ids.items() if decide(team, id).status_code == 200} == decides


def test_tokens_that_do_not_sign_in(team):
    assert sign_in(team, "bot").status_code == sign_in(team, "nobody").status_code == 401
    assert team.get("/sign-in?token=boss").status_code == 401
    assert team.get("/", headers={"authorization": "Bearer boss"}).status_code == 200


def test_a_session_ends_with_its_jwt(tmp_path, visit, monkeypatch):
    monkeypatch.setenv("SIGNING", SECRET)
    file = tmp_path / "tokens.yaml"
    file.write_text("version: 1\njwt: {issuer: us, audience: console, secret_env: SIGNING}")
    client = visit(Tokens(str(file)))
    claims = {"iss": "us", "aud": "console", "sub": "boss", "exp": time.time() - 20}
    token = jwt.encode(claims, jwt.Key.load(SECRET, "HS256"), "HS256")
    assert sign_in(client, token).status_code == 200  # within the leeway
    monkeypatch.setattr("airlock.mcp.tokens._LEEWAY", 0)
    assert client.get("/").status_code == 401


def test_the_command_withdraws_a_token_on_sighup(shop, tmp_path):
    file = write_tokens(tmp_path / "tokens.yaml", boss="roles: manager")
    command = ["console", "--store", shop.store, "--tokens", file, "--listen", "0"]
    with (
        started(sys.executable, "-m", "airlock", *command) as (process, url),
        httpx.Client(base_url=url, trust_env=False, follow_redirects=True) as client,
    ):
        assert "Nothing is waiting" in sign_in(client, "boss").text
        write_tokens(tmp_path / "tokens.yaml", heir="roles: manager")
        process.send_signal(signal.SIGHUP)
        eventually(lambda: client.get("/").text, "Your access token")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--listen", "0.0.0.0:0"], "give --tokens"),
        (["--listen", "soon"], "PORT or HOST:PORT"),
        (["--tokens", "t.yaml", "--role", "manager"], "come from the tokens"),
        (["--store", "sqlite:///mistyped.db"], "no database at mistyped.db"),
    ],
)
def test_wrong_usage(shop, options, message):
    result = CliRunner().invoke(main, ["console", "--store", shop.store, *options])
    assert result.exit_code == 2 and message in result.output


def test_a_port_in_use_and_a_missing_extra_say_what_to_do(shop, visit, monkeypatch):
    command = ["console", "--store", shop.store, "--listen", str(visit(MANAGER).base_url.port)]
    assert "Choose another with --listen" in CliRunner().invoke(main, command).output
    monkeypatch.setitem(sys.modules, "python_multipart", None)
    assert "airlock-firewall[console]" in CliRunner().invoke(main, command).output
