import json
import os
import subprocess
import sys

import pytest

from tests.mcp.driver import PATH, SERVERS, real

# Not required by a revision, but they judge what the proxy itself does.
ALSO = (
    "http-header-validation",
    "http-custom-header-server-validation",
    "server-session-lifecycle",
)


@pytest.fixture(scope="module")
def chain(start_once):
    """HTTP to HTTP to stdio, so that both sides of both transports are judged."""
    inner = start_once("--listen", "0", server=[sys.executable, "-S", SERVERS / "conformant.py"])
    return start_once("--listen", "0", "--url", inner.url, server=None)


@pytest.mark.parametrize(("revision", "scenarios"), [("2025-11-25", 30), ("2026-07-28", 37)])
def test_passes_every_required_scenario(chain, revision, scenarios, tmp_path):
    options = ["--url", chain.url, "--requirements", revision, "-o", tmp_path]
    run = subprocess.run(
        [real("conformance"), "server", *options],
        env=os.environ | {"PATH": PATH},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:]
    results = list(tmp_path.glob("*/checks.json"))
    assert len(results) >= scenarios
    watched = [file for file in results if any(n in file.parent.name for n in (*ALSO, "stateless"))]
    checks = [check for file in watched for check in json.loads(file.read_text())]
    assert checks
    assert [check for check in checks if check["status"] in ("FAILURE", "WARNING")] == []
