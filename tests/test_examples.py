"""The demo, and the approval example from its two terminals."""

import shlex
import subprocess
import sys

from tests.support import ROOT


def test_the_demo_shows_each_protection_on_one_screen(tmp_path):
    shown = subprocess.check_output(
        [sys.executable, ROOT / "examples/demo.py"], cwd=tmp_path, text=True
    )
    expected = ["invalid_arguments", "ok: [1, 2]", "ignored: as_admin", "denied", "rate_limited"]
    for part in [*expected, "[CREDIT_CARD_", "holds: Tell kim@shop.example"]:
        assert part in shown
    lines = shown.splitlines()
    assert len(lines) <= 40 and max(map(len, lines)) <= 100


def test_an_approval_from_a_second_terminal(tmp_path):
    command = [sys.executable, ROOT / "examples/approval.py"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as agent:
        try:
            agent.stdout.readline()
            for _ in range(2):
                typed = shlex.split(agent.stdout.readline())
                subprocess.run([sys.executable, "-m", *typed], cwd=tmp_path, check=True)
            assert agent.stdout.read().endswith("Refunded 250 for order A1.\n")
        finally:
            agent.kill()
