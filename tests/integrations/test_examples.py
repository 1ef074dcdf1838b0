import re
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT

FRAMEWORKS = "langchain_agent openai_agents_runner pydantic_ai_agent mcp_sdk_server fastmcp_server"


@pytest.mark.parametrize("name", [*FRAMEWORKS.split(), "openai_loop", "anthropic_loop"])
def test_the_example_refuses_asks_and_masks(name, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "examples")
    monkeypatch.setattr("logging.basicConfig", lambda **settings: None)  # as MCPServer calls it
    with ThreadPoolExecutor() as own_event_loop:
        own_event_loop.submit(runpy.run_path, str(ROOT / "examples" / f"{name}.py")).result()
    printed = capsys.readouterr().out
    refused, refunded = re.findall("The model read: (.*)", printed)
    assert "Did you mean 'dry_run'?" in refused and printed.count("Approving:") == 1
    assert re.fullmatch(r"Refunded 200 to \[EMAIL_\w+\] for A1", refunded)
