import json
import signal
import subprocess
import sys
import time

import pytest

from tests.mcp.driver import (
    MINIMAL,
    PATIENCE,
    PREFIX,
    PROXY,
    SCRIPTED,
    envelope,
    eventually,
    hello,
    is_running,
    refusal,
    rpc,
    said,
)

NO_DROP = "default: allow\nrules: [{id: no-drop, deny: drop}]"
DROP = {"name": "drop", "arguments": {"table": "users"}}


@pytest.fixture(scope="module")
def proxy(start_once):
    settings = {"BANNER": "1", "GIVEN": "by the config", "AIRLOCK_KEY": "k" * 40}
    return start_once(policy=NO_DROP, **settings).greet("2025-03-26", roots={})


def dropped(proxy):
    proxy.request("ping")
    return [call for call in proxy.received() if "drop" in json.dumps(call)]


def test_lists_only_what_may_be_used_and_can_be_checked(proxy):
    assert "echo" in proxy.tools()
    assert not {"drop", "broken"} & set(proxy.tools())
    assert proxy.log.count("tool_withheld' tool='broken'") == 1
    assert refusal(proxy.call("broken"))["code"] == "denied"


def test_refusals_are_results_that_the_model_reads(proxy):
    assert refusal(proxy.call("echo", n="5"))["suggested_args"] == {"n": 5}
    assert refusal(proxy.call("drop", table="users"))["rule"] == "no-drop"
    assert refusal(proxy.call("pay", amount=float("nan")))["code"] == "invalid_arguments"


def test_an_unknown_tool_is_a_protocol_error_that_names_no_hidden_tool(proxy):
    error = proxy.call("ecko")["error"]
    assert error["code"] == -32602
    assert "Did you mean 'echo'?" in error["message"]
    assert "drop" not in json.dumps(error)


def test_invented_arguments_are_stripped_and_the_model_is_told(proxy):
    echoed, note = proxy.call("echo", text="a", toolCallId="7")["result"]["content"]
    assert json.loads(echoed["text"]) == {"text": "a"}
    assert "toolCallId" in note["text"]


def test_a_batch_is_judged_call_by_call(proxy):
    allowed = rpc("tools/call", 2, name="echo", arguments={"n": 1})
    proxy.write([rpc("tools/call", 1, **DROP), allowed, rpc("notifications/x"), 7])
    responses = {response["id"]: response for response in proxy.read()}
    assert refusal(responses[1])["code"] == "denied"
    assert said(responses[2]) == '{"n": 1}'
    assert responses[None]["error"]["code"] == -32600
    assert not dropped(proxy)


@pytest.mark.parametrize(
    "members",
    [
        '"method": "tools/call", "params": {"name": "echo", "name": "drop"}',
        '"method": "tools/call", "params": {"name": "drop", "name": "echo"}',
        '"method": "ping", "method": "tools/call", "params": {"name": "drop"}',
        '"method": "tools/call", "params": {"name": "echo", "Name": "drop"}',
        '"method": "ping", "Method": "tools/call", "params": {"name": "drop"}',
        '"method": "tools/call", "params": {"name": "echo"}, "paramſ": {"name": "drop"}',
        '"method": "Tools/Call ", "params": {"name": "drop"}',
        '"method": "tools/call", "params": {"name": ["drop"]}',
        '"method": "tools/call", "params": ["drop"]',
    ],
)
def test_a_message_that_can_be_read_in_two_ways_smuggles_nothing(proxy, members):
    proxy.write(f'{{"jsonrpc": "2.0", "id": "x", {members}}}'.encode())
    proxy.response("x")
    assert not dropped(proxy)
    assert not proxy.received("Tools/Call ")


def test_a_call_without_an_id_goes_nowhere(proxy):
    proxy.write(rpc("tools/call", **DROP))
    assert not dropped(proxy)


@pytest.mark.parametrize(
    ("line", "code", "id"),
    [
        (b"hello", -32700, None),
        (b'{"jsonrpc": "2.0", "id": 9, "method": "\xff"}', -32700, 9),
        (b"[" * 100_000, -32700, None),
        (b"[]", -32600, None),
        (b'{"id": 4, "method": "ping"}', -32600, 4),
        (b'{"jsonrpc": "2.0", "id": null, "method": "ping"}', -32600, None),
        (b'{"jsonrpc": "2.0", "id": [1], "result": {}}', -32600, None),
    ],
    ids=range(7),
)
def test_a_malformed_message_gets_an_error_and_the_proxy_goes_on(proxy, line, code, id):
    proxy.write(line)
    response = proxy.read()
    assert (response["error"]["code"], response["id"]) == (code, id)
    assert proxy.request("ping")["result"] == {}


def test_sizes(proxy):
    text = "word " * 1_000_000
    assert json.loads(said(proxy.call("echo", text=text))) == {"text": text}
    assert refusal(proxy.call("echo", text=text * 2))["code"] == "too_large"
    assert "64 MiB" in proxy.call("echo", text=text * 14)["error"]["message"]


@pytest.mark.parametrize(
    ("line", "fill"),
    [
        ('{"result": {"content": "FILL"}, "jsonrpc": "2.0", "id": ID}', 65 << 20),
        ('{"jsonrpc": "2.0", "id": ID, "result": {"cut', 0),
    ],
)
def test_an_answer_that_cannot_be_read_fails_its_call(proxy, line, fill):
    assert refusal(proxy.call("raw", line=line, fill=fill))["code"] == "tool_failed"
    assert said(proxy.call("echo")) == "{}"


def test_the_server_gets_the_environment_but_not_our_key(proxy):
    assert said(proxy.call("getenv", name="GIVEN")) == "by the config"
    assert said(proxy.call("getenv", name="AIRLOCK_KEY")) == "unset"


def test_unknown_methods_and_fields_pass_both_ways(proxy):
    result = {"content": [{"type": "hologram", "x": [1]}], "_meta": {"a/b": 1}, "new": None}
    assert proxy.request("vendor/reply", result=result)["result"] == result
    extra = {"_meta": {"progressToken": "t", "a/b": 2}, "new": 3}
    response = proxy.request("tools/call", name="reply", arguments={"result": result}, **extra)
    assert response["result"] == result
    assert proxy.received()[-1]["params"].items() >= extra.items()


def test_a_request_of_the_server_reaches_the_client_and_back(proxy):
    id = proxy.start("tools/call", name="asks")
    question = proxy.read()
    assert question["method"] == "roots/list"
    proxy.write({"jsonrpc": "2.0", "id": question["id"], "result": {"roots": []}})
    assert json.loads(said(proxy.response(id)))["result"] == {"roots": []}


def test_cancelling_tells_the_server_under_its_own_id(proxy):
    id = proxy.start("tools/call", name="slow", arguments={"seconds": 0.3})
    sent = eventually(lambda: [c for c in proxy.received() if c["params"]["name"] == "slow"])[0]
    proxy.write(rpc("notifications/cancelled", requestId=id, reason="Bored"))
    told = eventually(lambda: proxy.received("notifications/cancelled"))
    assert told[0]["params"] == {"requestId": sent["id"], "reason": "Bored"}
    proxy.call("slow", seconds=0.4)
    assert id not in [message.get("id") for message in proxy.others]


def test_200_concurrent_calls_each_get_their_own_answer(proxy):
    asked = {proxy.start("tools/call", name="echo", arguments={"n": n}): n for n in range(200)}
    answers = [proxy.read() for _ in asked]
    assert {each["id"]: json.loads(said(each))["n"] for each in answers} == asked


def test_pages_pass_through_and_a_tool_on_any_can_be_called_unlisted(start):
    proxy = start(PAGE="2").greet()
    assert refusal(proxy.call("getenv", name=5))["code"] == "invalid_arguments"
    first = proxy.request("tools/list")["result"]
    second = proxy.request("tools/list", cursor=first["nextCursor"])["result"]
    assert [tool["name"] for tool in first["tools"] + second["tools"]] == ["echo", "pay", "drop"]
    proxy.write([rpc("ping", 1)])
    assert proxy.read()["error"]["code"] == -32600  # this revision has no batches


def test_stateless_requests(start):
    proxy, meta = start(NAME="a"), envelope()
    result = proxy.request("tools/call", name="echo", arguments={"n": "x"}, _meta=meta)["result"]
    assert (result["resultType"], result["isError"]) == ("complete", True)
    assert proxy.request("tools/list", _meta=meta)["result"]["cacheScope"] == "private"
    id = proxy.start("subscriptions/listen", notifications={"toolsListChanged": True}, _meta=meta)
    notices = [proxy.read(), proxy.read()]
    proxy.process.send_signal(signal.SIGHUP)
    notices.append(proxy.read())
    assert notices[2]["method"] == "notifications/tools/list_changed"
    assert {each["params"]["_meta"][PREFIX + "subscriptionId"] for each in notices} == {id}


def test_a_server_that_dies_gives_errors_and_is_started_again(start):
    proxy = start().greet()
    waiting = proxy.start("tools/call", name="slow", arguments={"seconds": 60})
    assert "exited with status 3" in refusal(proxy.call("die"))["error"]
    assert refusal(proxy.others[0])["code"] == "tool_failed"
    assert proxy.others[0]["id"] == waiting
    assert "exited" in proxy.call("echo")["error"]["message"]
    eventually(lambda: time.sleep(0.3) or "result" in proxy.call("echo"))
    assert (
        len(proxy.received("initialize")) == len(proxy.received("notifications/initialized")) == 2
    )


def test_a_silent_server_times_out_but_one_that_makes_progress_does_not(start):
    proxy = start("--timeout", "1.5s").greet()
    working = {"name": "slow", "arguments": {"steps": 22}, "_meta": {"progressToken": 1}}
    id = proxy.start("tools/call", **working)
    assert refusal(proxy.call("slow", seconds=60))["code"] == "timeout"
    assert said(proxy.response(id)) == "done"
    assert len(proxy.received("notifications/cancelled")) == 1


@pytest.mark.parametrize("end", ["input", signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_the_proxy(start, end):
    proxy = start(STUBBORN="1").greet()
    family = json.loads(said(proxy.call("family")))
    assert all(map(is_running, family))
    proxy.process.stdin.close() if end == "input" else proxy.process.send_signal(end)
    assert proxy.process.wait(30) == (-9 if end == signal.SIGKILL else 0)
    eventually(lambda: not any(map(is_running, family)))


def test_every_request_is_answered_when_the_input_ends_before_a_slow_start(start):
    proxy = start(server=["sh", "-c", 'sleep 4.5; exec "$@"', "sh", *MINIMAL])
    ids = [
        proxy.start("initialize", **hello()),
        proxy.start("tools/call", name="hello"),
        proxy.start("never/answered"),
    ]
    proxy.process.stdin.close()
    greeting, call, ignored = map(proxy.response, ids)
    assert "result" in greeting
    assert said(call) == "Hello"
    assert ignored["error"]["code"] == -32603
    assert proxy.process.wait(30) == 0


def test_calls_that_wait_for_a_silent_list_time_out_together(start):
    proxy = start("--timeout", "0.5s", server=["sh", "-c", 'cat >"$RECEIVED"'])
    proxy.write(b"\n".join(json.dumps(rpc("tools/call", n, name="a")).encode() for n in (1, 2, 3)))
    assert all("did not answer" in proxy.read()["error"]["message"] for _ in range(3))
    assert len(proxy.received("tools/list")) == 1


def test_a_script_of_requests_is_answered_without_heavy_imports(tmp_path):
    messages = [rpc("initialize", 1, **hello()), rpc("tools/call", 2, name="echo")]
    (script := tmp_path / "in").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, messages)))
    with script.open() as lines:
        command = [sys.executable, "-X", "importtime", *PROXY[1:], "--", *SCRIPTED]
        run = subprocess.run(command, stdin=lines, capture_output=True, text=True, check=True)
    assert [json.loads(line)["id"] for line in run.stdout.splitlines()] == [1, 2]
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "asyncio" in imported
    assert not imported & {"mcp", "httpx", "starlette", "uvicorn", "jwt", "pydantic"}


def test_an_option_after_a_command_with_no_dashes_is_the_proxys_own(start):
    proxy = start(sys.executable, "--policy", "missing.yaml", server=None)
    assert proxy.process.wait(PATIENCE) == 2 and "no policy file 'missing.yaml'" in proxy.log


def test_a_policy_that_went_to_the_server_is_pointed_out(start):
    proxy = start(server=[*MINIMAL, "--policy", "filesystem"])
    assert eventually(lambda: "No policy is in force" in proxy.log)
