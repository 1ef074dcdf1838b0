import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from hashlib import sha256
from http.server import HTTPServer, SimpleHTTPRequestHandler

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client

from airlock import Airlock, AirlockContext
from airlock.mcp.clients import Clients
from airlock.mcp.discovery import list_tools
from airlock.mcp.endpoints import Program
from airlock.mcp.headers import mirrors
from airlock.mcp.pins import Pins
from airlock.mcp.proxy import Proxy
from tests.mcp.driver import SERVERS, envelope, eventually, hello, is_running, refusal, rpc, said

ADA, BOB = "ada-token-0123456789", "bob-token-0123456789"
TOKENS = f"""
version: 1
tokens:
  - {{env: ADA_TOKEN, user: ada, roles: admin}}
  - {{sha256: {sha256(BOB.encode()).hexdigest()}, user: bob}}
"""
POLICY = """
roles: {admin: {}}
flow: {untrusted: deny}
tools: {"*": {effect: read}, pay: {effect: irreversible}}
rules:
  - {id: all, allow: [echo, slow, getenv, family, regional, pay]}
  - {id: admins, allow: drop, roles: [admin]}
"""
http = httpx.Client(trust_env=False, timeout=40)


class Caller:
    def __init__(self, proxy, token=None):
        self.url = proxy.url
        self.headers = {"authorization": f"Bearer {token}"} if token else {}

    def post(self, message, **headers):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return http.post(self.url, json=message, headers=self.headers | named)

    def greet(self, revision="2025-11-25"):
        opened = self.post(rpc("initialize", 1, **hello(revision)))
        self.headers["mcp-session-id"] = opened.headers["mcp-session-id"]
        assert self.post(rpc("notifications/initialized")).status_code == 202
        return self

    def call(self, tool, /, **arguments):
        message = rpc("tools/call", 1, name=tool, arguments=arguments)
        if "mcp-session-id" in self.headers:
            return self.post(message).json()
        message["params"]["_meta"] = envelope()
        return self.post(message, **mirrors(message)).json()


@pytest.fixture(scope="module")
def proxy(start_once, tmp_path_factory):
    (tokens := tmp_path_factory.mktemp("http") / "tokens.yaml").write_text(TOKENS)
    return start_once("--listen", "127.0.0.1:0", "--tokens", tokens, policy=POLICY, ADA_TOKEN=ADA)


@pytest.mark.parametrize("token", [None, "wrong-token-0123456789"])
def test_no_valid_token_no_entry(proxy, token):
    response = Caller(proxy, token).post(rpc("initialize", 1, **hello()))
    assert response.status_code == 401
    assert response.headers["www-authenticate"].startswith("Bearer")


def test_roles_come_from_the_token_which_the_server_never_sees(proxy):
    ada, bob = Caller(proxy, ADA), Caller(proxy, BOB)
    assert said(ada.call("drop")) == "{}"
    assert refusal(bob.call("drop"))["code"] == "denied"
    claim = rpc("tools/list", 1, _meta=envelope() | {"roles": ["admin"]})
    assert "drop" not in bob.post(claim, **mirrors(claim), x_roles="admin").text
    assert said(ada.call("getenv", name="ADA_TOKEN")) == "unset"


def test_a_session_is_its_owners_alone_and_ends_with_its_server(proxy):
    ada, bob = Caller(proxy, ADA).greet(), Caller(proxy, BOB)
    family = json.loads(said(ada.call("family")))
    bob.headers["mcp-session-id"] = ada.headers["mcp-session-id"]
    assert bob.post(rpc("ping", 1)).status_code == 404
    assert http.get(bob.url, headers=bob.headers).status_code == 404
    assert http.delete(bob.url, headers=bob.headers).status_code == 404
    assert all(map(is_running, family))
    assert http.delete(ada.url, headers=ada.headers).status_code == 200
    assert ada.post(rpc("ping", 1)).status_code == 404
    eventually(lambda: not any(map(is_running, family)))


def test_concurrent_requests_with_one_id_get_their_own_replies(proxy):
    callers = [Caller(proxy, ADA), Caller(proxy, BOB), Caller(proxy, BOB).greet()]
    with ThreadPoolExecutor(50) as pool:
        replies = pool.map(lambda n: callers[n % 3].call("echo", n=n), range(200))
        assert [json.loads(said(reply))["n"] for reply in replies] == list(range(200))


def test_what_a_stateless_caller_has_read_follows_it_and_no_other(proxy):
    Caller(proxy, BOB).call("echo", text="x")
    assert refusal(Caller(proxy, BOB).call("pay", to="mallory"))["rule"] == "flow"
    assert "mallory" in said(Caller(proxy, ADA).greet().call("pay", to="mallory"))


def test_one_stateless_callers_placeholder_is_nothing_to_another(proxy):
    shown = json.loads(said(Caller(proxy, BOB).call("echo", text="carol@example.com")))["text"]
    assert shown.startswith("[EMAIL_")
    before = len(proxy.received())
    Caller(proxy, ADA).call("echo", text=shown)
    assert "carol" not in json.dumps(proxy.received()[before:])


def test_other_ways_in_are_closed(proxy):
    bob = Caller(proxy, BOB).greet("2025-03-26")
    denied = rpc("tools/call", 1, name="drop", arguments={"table": "smuggled"})
    responses = {each["id"]: each for each in bob.post([denied, rpc("ping", 2)]).json()}
    assert refusal(responses[1])["code"] == "denied"
    assert bob.post(denied, content_type="text/plain").status_code == 415
    assert bob.post(rpc("ping", 1), origin="https://evil.example").status_code == 403
    assert bob.post(rpc("ping", 1), host="evil.example").status_code == 403
    broken = http.post(
        bob.url, content=b"{", headers=bob.headers | {"content-type": "application/json"}
    )
    assert (broken.status_code, broken.json()["error"]["code"]) == (400, -32700)
    assert "smuggled" not in json.dumps(proxy.received())


@pytest.mark.parametrize(
    ("header", "value"), [("mcp-name", "echo"), ("mcp-method", "ping"), ("mcp-param-region", "us")]
)
def test_headers_must_agree_with_the_body(proxy, header, value):
    message = rpc("tools/call", 1, name="regional", arguments={"region": "é"}, _meta=envelope())
    headers = mirrors(message) | {"mcp-param-region": "=?base64?w6k=?="}
    assert "result" in Caller(proxy, BOB).post(message, **headers).json()
    response = Caller(proxy, BOB).post(message, **headers | {header: value})
    assert (response.status_code, response.json()["error"]["code"]) == (400, -32020)


def test_a_stateless_client_cancels_by_hanging_up(proxy):
    meta = envelope() | {"progressToken": "p"}
    message = rpc("tools/call", 1, name="slow", arguments={"steps": 1, "seconds": 60}, _meta=meta)
    headers = Caller(proxy, BOB).headers | mirrors(message)
    with http.stream("POST", proxy.url, json=message, headers=headers) as response:
        assert any("notifications/progress" in line for line in response.iter_lines())
    eventually(lambda: proxy.received("notifications/cancelled"))


def test_sighup_reaches_the_listening_stream_and_sigterm_ends_all(start):
    proxy = start("--listen", "0", STUBBORN="1")
    caller = Caller(proxy).greet()
    family = json.loads(said(caller.call("family")))
    with http.stream("GET", caller.url, headers=caller.headers) as response:
        proxy.process.send_signal(signal.SIGHUP)
        lines = response.iter_lines()
        assert any("tools/list_changed" in line for line in lines)
        proxy.stop()
        assert not any(lines)
    eventually(lambda: not any(map(is_running, family)))
    assert "Traceback" not in proxy.log


def test_jwts_whose_keys_are_published(start, tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    public = jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "1"}
    (tmp_path / "keys").write_text(json.dumps({"keys": [public]}))
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as issuer:
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{issuer.server_port}"
        settings = {"issuer": url, "audience": "mcp", "jwks_url": f"{url}/keys"}
        (file := tmp_path / "tokens.yaml").write_text(json.dumps({"version": 1, "jwt": settings}))
        proxy = start("--listen", "0", "--tokens", file, policy=POLICY)

        def holder(**claims):
            claims |= {"iss": url, "aud": "mcp", "exp": time.time() + 60, "sub": "ada"}
            return Caller(
                proxy, jwt.encode(claims, jwt.Key.load(key, "ES256"), "ES256", {"kid": "1"})
            )

        admin, demoted = holder(roles=["admin"]).greet(), holder()
        assert said(admin.call("drop")) == "{}"
        demoted.headers["mcp-session-id"] = admin.headers["mcp-session-id"]
        assert refusal(demoted.call("drop"))["code"] == "denied"
        challenge = Caller(proxy, "a.b.c").post(rpc("ping", 1)).headers["www-authenticate"]
        metadata = http.get(challenge.split('resource_metadata="')[1].rstrip('"')).json()
        assert metadata == {"resource": proxy.url, "authorization_servers": [url]}
        issuer.shutdown()


async def test_a_caller_with_too_many_sessions_loses_only_its_own_oldest():
    clients = Clients(Proxy(Airlock(), Program(["true"]), Pins(), 1))
    ada, bob = AirlockContext(user_id="ada"), AirlockContext(user_id="bob")
    first = clients.open(bob, stateless=False)
    opened = [clients.open(ada, stateless=False) for _ in range(101)]
    assert [clients.find(ada, each.id) for each in opened] == [None, *opened[1:]]
    assert clients.find(bob, first.id) is first
    await clients.close()


@pytest.fixture(scope="module")
def remote():
    with subprocess.Popen([sys.executable, SERVERS / "sdk.py"], stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
async def test_the_sdk_on_both_sides(start, remote, mode):
    options = ("--url", f"{remote}/moved", "--header", "X-Team=TEAM", "--header", "X-Key=KEY")
    proxy = start("--listen", "0", *options, server=None, TEAM="blue", KEY="very-private-words")
    progress = []

    async def note(*update):
        progress.append(update[0])

    async with Client(proxy.url, mode=mode) as client:
        counted = await client.call_tool("count", progress_callback=note)
        headers = json.loads((await client.call_tool("headers")).content[0].text)
    assert (counted.structured_content, progress) == ({"result": 2}, [1])
    assert headers["x-team"] == "blue"
    assert headers["x-key"].startswith("[SECRET_")
    assert "authorization" not in Caller(proxy, BOB).call("headers")["result"]["content"][0]["text"]


@pytest.mark.parametrize(("path", "why"), [("none", "404"), ("elsewhere", "could not be reached")])
def test_a_remote_server_that_is_not_there_gives_an_error(start, remote, path, why):
    proxy = start("--url", f"{remote}/{path}", server=None)
    assert why in proxy.request("initialize", **hello())["error"]["message"]


def test_a_remote_session_that_has_ended_is_opened_again(start):
    inner = start("--listen", "0")
    proxy = start("--url", inner.url, server=None).greet()
    assert said(proxy.call("echo")) == "{}"
    inner.stop()
    assert refusal(proxy.call("echo"))["code"] == "tool_failed"
    assert start("--listen", inner.url.split("/")[2]).url == inner.url
    assert "ended the session" in refusal(proxy.call("echo"))["error"]
    assert said(proxy.call("echo")) == "{}"


def test_discovery_at_a_url(remote):
    assert [tool["name"] for tool in list_tools(None, f"{remote}/mcp")] == ["headers", "count"]
