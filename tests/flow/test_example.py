import subprocess
import sys

from tests.support import ROOT


def test_the_example_runs_the_users_calls_and_holds_the_pages():
    shown = subprocess.check_output([sys.executable, ROOT / "examples/prompt_injection.py"])
    verdicts = [line[:4] for line in shown.decode().splitlines() if line[:4] in ("ran ", "HELD")]
    assert verdicts == ["ran ", "ran ", "ran ", "HELD", "ran ", "HELD", "HELD"]
