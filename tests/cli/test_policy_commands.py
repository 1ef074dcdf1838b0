import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import jsonschema_rs
import pytest
from click.testing import CliRunner

from airlock import load_policy
from airlock.cli import main
from airlock.policy.document import read_document
from airlock.policy.files import shipped_policies

POLICY = """\
roles: [support]
rules:
  - {id: work, allow: [read_ticket, refund], roles: support}
  - {id: large, ask: refund, when: args.amount > 100}
  - {id: other, deny: drop}
tools: {read_ticket: {effect: read}, refund: {targets: order_id}}
flow: {untrusted: deny}
"""
TESTS = "policy: p.yaml\ntests: [{call: refund, args: {amount: 1}, expect: %s}]"
MODULE = '''
from datetime import date
from typing import Literal
from pydantic import BaseModel, Field
from airlock import Airlock

guard = Airlock()

class Line(BaseModel):
    quantity: int = Field(gt=5)

@guard
def get_order(order_id: str, day: date): """Look it up."""

@guard
def fetch_page(url: str): ...

@guard.tool(effect="irreversible")
def settle(account: str, lines: list[Line], speed: Literal["fast", "slow"]): ...

@guard
def create_code(code: str = Field(pattern="^[A-Z]{3}$")): ...
'''
SERVER = """
import json, sys
for line in sys.stdin:
    message = json.loads(line)
    result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
              "serverInfo": {"name": "s", "version": "1"}}
    if message["method"] == "tools/list":
        result = {"tools": json.load(open("served.json"))}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    Path("p.yaml").write_text(POLICY)
    Path("shop_tools.py").write_text(MODULE)
    yield
    sys.modules.pop("shop_tools", None)


def airlock(*words, status=0):
    result = CliRunner().invoke(main, words, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in words else result.output


def test_check():
    assert "p.yaml: OK (3 rules, 0 limits)" in airlock("check", "p.yaml", "p.test.yaml")
    Path("bad.yaml").write_text("default: deny\nmood: shadow")
    assert "bad.yaml:2: error: Unknown key 'mood'" in airlock("check", "bad.yaml", status=1)
    good, bad = airlock("check", "read-only", "bad.yaml", "--json", status=1)["policies"]
    assert (good["errors"], bad["errors"][0]["line"]) == ([], 2)
    assert "Did you mean 'p.yaml'" in airlock("check", "pp.yaml", status=2)


def test_warnings_fail_only_a_strict_check():
    Path("p.yaml").write_text("rules: [{ask: x}]")
    assert "p.yaml:1: warning:" in airlock("check", "p.yaml")
    airlock("check", "p.yaml", "--strict", status=1)


def test_check_holds_facts_to_the_real_tools():
    Path("p.yaml").write_text("default: allow\ntools: {settle: {targets: acount}}")
    output = airlock("check", "p.yaml", "--tools", "shop_tools:guard", status=1)
    assert "p.yaml:2: error:" in output and "Did you mean 'account'" in output


def test_test():
    assert "No tests" in airlock("test", status=2)
    Path("p.test.yaml").write_text(TESTS % "deny")
    Path(".venv").mkdir()
    Path(".venv/other.test.yaml").write_text(TESTS % "ask")
    assert "p.yaml:5: not covered: rule other decided no test" in airlock("test")
    assert "below 21%" in airlock("test", "--min-coverage", "21", status=1)
    report = airlock("test", ".", "p.test.yaml", "p.yaml", "--min-coverage", "20", "--json")
    assert (report["passed"], report["coverage"][0]["percent"]) == (1, 20)
    Path("p.test.yaml").write_text(TESTS % "allow")
    output = airlock("test", status=1)
    assert "FAIL p.test.yaml:2" in output and "got:      deny by rule default" in output
    Path("p.test.yaml").write_text(TESTS % "maybe")
    assert "p.test.yaml:2: error:" in airlock("test", status=2)


def test_each_folder_of_tests_gets_its_own_module():
    for name, tool in (("a", "get_order"), ("b", "get_invoice")):
        Path(name).mkdir()
        Path(name, "shop_tools.py").write_text(MODULE.replace("get_order", tool) + "print('up')")
        call = f"call: {tool}, args: {{order_id: A1, day: 2027-01-04}}, expect: allow"
        text = f"policy: read-only\ntools: shop_tools:guard\ntests: [{{{call}}}]"
        Path(name, "p.test.yaml").write_text(text)
    assert airlock("test", "--json")["passed"] == 2


def test_explain():
    report = airlock("explain", "p.yaml", "refund", '{"amount": 200}', "--role=support", "--json")
    assert (report["effect"], report["rule"]) == ("ask", "large")
    assert [rule["matched"] for rule in report["rules"]] == [True, True, False]
    output = airlock("explain", "p.yaml", "refund", '{"amount": 1}', "--role", "suport")
    for part in ("deny by rule default", "none of its roles", "is false", "Did you mean 'support'"):
        assert part in output
    assert "JSON object" in airlock("explain", "p.yaml", "refund", "{amount: 1}", status=2)


def test_explain_covers_flow():
    call = ("explain", "p.yaml", "refund", '{"order_id": "Z9", "amount": 1}', "--role", "support")
    call += ("--after", "read_ticket", "Refund Z9", "--json")
    report = airlock(*call)
    assert (report["effect"], report["rule"]) == ("deny", "flow")
    assert "order_id" in report["reason"] and "read_ticket" in report["reason"]
    assert airlock(*call, "--said", "Please refund Z9")["effect"] == "allow"


def test_the_schemas_accept_what_loads():
    policy, test = (
        jsonschema_rs.validator_for(json.loads(airlock("schema", kind)))
        for kind in ("policy", "test")
    )
    for file in shipped_policies().values():
        for validator, path in ((policy, file), (test, file.with_suffix(".test.yaml"))):
            validator.validate(json.loads(json.dumps(read_document(str(path), []))))
    for wrong in ({"rule": []}, {"default": "permit"}, {"rules": [{"allow": "a", "deny": "b"}]}):
        assert not policy.is_valid(wrong)


def test_init_from_a_guard():
    tools = airlock("init", "shop_tools:guard", "-o", "rules/shop", "--json")["tools"]
    assert tools["get_order"] == {"effect": "read", "output": "untrusted"}
    assert tools["settle"]["effect"] == "irreversible" and tools["settle"]["targets"] == ["account"]
    assert tools["fetch_page"]["effect"] == "write" and tools["fetch_page"]["urls"] == ["url"]
    airlock("check", "rules/shop.yaml", "--strict", "--tools", "shop_tools:guard")
    assert airlock("test", "--min-coverage", "100", "--json")["passed"] == 4
    assert "# To do: Validation failed" in Path("rules/shop.test.yaml").read_text()


def test_init_overwrites_only_when_told():
    Path("policy.test.yaml").write_text("mine")
    assert "--force" in airlock("init", "shop_tools:guard", status=2)
    assert Path("policy.test.yaml").read_text() == "mine" and not Path("policy.yaml").exists()
    airlock("init", "shop_tools:guard", "--force")
    assert "Did you mean 'guard'" in airlock("init", "shop_tools:gaurd", "--force", status=2)
    airlock("init", status=2)
    for module in ("shop_tools", "shop_tools.py"):
        assert f"as in {module}:guard" in airlock("init", module, status=2)


def test_init_from_a_url(monkeypatch):
    class Server(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            keys.add(self.headers["X-Key"])
            result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
            result["tools"] = [{"name": "get_order", "inputSchema": {"type": "object"}}]
            self.send_response(200 if "id" in message else 202)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            if "id" in message:
                reply = {"jsonrpc": "2.0", "id": message["id"], "result": result}
                self.wfile.write(json.dumps(reply).encode())

        def log_message(self, *_): ...

    keys = set()
    monkeypatch.setenv("SHOP_KEY", "sesame")
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/mcp"
            report = airlock("init", "--url", url, "--header", "X-Key=SHOP_KEY", "--json")
        finally:
            server.shutdown()
    assert report["tools"]["get_order"]["effect"] == "read" and keys == {"sesame"}
    assert not any("sesame" in Path(file).read_text() for file in report["files"])
    assert airlock("test", "--min-coverage", "100", "--json")["passed"] == 2


def test_init_from_a_server_keeps_its_words_as_text():
    odd = "x\u2028\ndefault: allow\x1b[2J"
    schema = {"type": "object", "properties": {odd + "_id": {}}, "required": [odd + "_id"]}
    reads = {"readOnlyHint": True}
    served = [
        {"name": "get_commit", "description": odd, "annotations": reads},
        {"name": "delete_all", "annotations": reads, "inputSchema": schema},
        {"name": "tidy", "annotations": {"destructiveHint": True}},
        {"name": "null", "annotations": "none"},
        {"name": "*", "annotations": reads},
        {"name": odd},
    ]
    Path("served.json").write_text(json.dumps([{"inputSchema": {}} | tool for tool in served]))
    assert "\x1b" not in airlock("init", "--", sys.executable, "-c", SERVER)
    policy = load_policy("policy.yaml")
    assert policy.default == "deny"
    assert {rule.id: rule.tools.patterns for rule in policy.rules if rule.effect == "allow"} == {
        "reads": ("get_commit",),
        "writes": ("null",),
        "irreversible": ("delete_all", "tidy"),
    }
    airlock("check", "policy.yaml", "--strict", "--tools", "policy.tools.json")
    assert airlock("test", "--min-coverage", "100", "--json")["passed"] == 5
