"""The real E2B SDK, against a fake of the service."""

import asyncio
import os
import sys
import threading

import pytest

from airlock import Airlock, SetupError
from airlock.sandbox import E2BSandbox
from tests.sandbox.support import evaluator


def hosted(service, **settings):
    return E2BSandbox(**service.connection | settings)


def test_each_call_has_a_machine_whose_network_is_off_unless_declared(service, monkeypatch):
    monkeypatch.setenv("E2B_DEBUG", "true")
    service.use_python(f"{sys.executable} -S")  # a template with no packages
    sandbox = hosted(service, template="science", env={"MODE": "a"})
    assert evaluator(sandbox)("result = os.environ['MODE']") == "a"
    assert evaluator(sandbox, capabilities="network_http")("result = 2") == 2
    requests = [machine.request for machine in service.machines.values()]
    assert [request["allow_internet_access"] for request in requests] == [False, True]
    assert requests[0]["templateID"] == "science" and requests[0]["timeout"] > 30


def test_the_network_is_closed_after_packages_and_before_the_tool(service):
    assert evaluator(hosted(service, packages=["pandas>=2"]))("result = 1") == 1
    ((install, *rest),) = [machine.history for machine in service.machines.values()]
    assert install == "python3 -m pip install -- 'pandas>=2'"
    assert rest[:2] == [{"allow_internet_access": False}, "upload"]


@pytest.mark.parametrize(
    ("settings", "faults", "words", "retry"),
    [
        ({"api_key": "wrong"}, {}, "did not accept the key", False),
        ({}, {"sandboxes": 429}, "busy", True),
        ({}, {"sandboxes": 503}, "busy", True),
        ({}, {"sandboxes": 404}, "404", False),
        ({}, {"files": 500}, "could not start", True),
        ({"packages": "missing"}, {}, "No matching distribution", False),
        ({"packages": "pandas"}, {"network": 500}, "could not start", True),
        ({"request_timeout": 0.2}, {"sandboxes": threading.Event()}, "Timeout", True),
    ],
)
def test_a_service_that_fails_refuses_the_call(service, settings, faults, words, retry):
    service.faults = faults
    refusal = evaluator(hosted(service, **settings))("result = 1")
    assert refusal.code == "sandbox_unavailable" and words in refusal.error
    assert ("Try again" in refusal.fix_hints[0]) == retry
    assert not any("upload" in machine.history for machine in service.machines.values())


def test_a_lost_command_may_have_run(service):
    service.faults["Start"] = 500
    refusal = evaluator(hosted(service))("result = 1")
    assert refusal.code == "tool_failed" and "may have run" in refusal.error


def test_another_version_of_python_is_named(service, tmp_path):
    script = tmp_path / "older.py"
    script.write_text(
        "import runpy, sys\nsys.version_info = (3, 8)\n"
        "runpy.run_path(sys.argv[1], None, '__main__')"
    )
    service.use_python(f"{sys.executable} {script}")
    refusal = evaluator(hosted(service))("result = 1")
    assert refusal.code == "sandbox_unavailable" and "Python 3.8" in refusal.error


async def test_a_call_cancelled_while_its_machine_starts_never_runs(service):
    uploading = service.faults["files"] = threading.Event()

    @Airlock(sandbox=hosted(service))
    async def tool() -> None: ...

    call = asyncio.ensure_future(tool())
    while not service.machines:
        await asyncio.sleep(0.01)
    call.cancel()
    await asyncio.sleep(0.05)
    uploading.set()
    await asyncio.wait([call])
    assert [machine.history for machine in service.machines.values()] == [["upload", "kill"]]


@pytest.mark.skipif(not os.environ.get("E2B_API_KEY"), reason="needs E2B_API_KEY")
def test_the_real_service():
    @Airlock(sandbox="e2b")
    def squares(count: int):
        yield from (number * number for number in range(count))

    assert evaluator("e2b")("result = os.environ.get('E2B_SANDBOX')") == "true"
    assert list(squares(3)) == [0, 1, 4]


@pytest.mark.parametrize("keyword", ["templat", "allow_internet_access", "debug"])
def test_a_keyword_that_would_do_nothing_is_a_mistake(keyword):
    with pytest.raises(SetupError, match=f"takes no '{keyword}'"):
        E2BSandbox(**{keyword: True})
