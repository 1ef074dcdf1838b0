import json

import pytest
from click.testing import CliRunner

from airlock import Airlock, AirlockContext
from airlock.cli import main
from tests.support import Clock


@pytest.fixture
def run(trail):
    clock = Clock(1_000_000_000)  # 2001-09-09T01:46:40Z
    guard = Airlock(audit=trail, clock=clock)

    @guard.tool(effect="read")
    def get_order(id: int): ...

    for user, id in (("ada", 1), ("bob", "x"), ("eve\x1b[2J\u202e", 3)):
        with AirlockContext(user_id=user):
            get_order(id)
        clock.advance(3600)
    return lambda name, *words: CliRunner().invoke(main, ["audit", name, str(trail), *words])


def test_verify(run, trail):
    head = json.loads(run("verify", "--json").stdout)["head"]
    intact = run("verify", "--head", head.upper())
    assert (intact.exit_code, intact.stderr) == (0, "")
    assert "3 records" in intact.stdout and head in intact.stdout
    assert run("verify", "--head", "0f" * 32).exit_code == 1
    assert run("verify", "--head", "0f").exit_code == 2
    trail.write_text(trail.read_text().replace("bob", "rob"))
    broken = run("verify")
    assert broken.exit_code == 1 and "line 2: changed" in broken.stdout
    assert json.loads(run("verify", "--json").stdout)["faults"][0]["line"] == 2
    trail.unlink()
    assert run("verify").exit_code == 2


@pytest.mark.parametrize(
    ("words", "numbers"),
    [
        ("--tool get_*", [1, 2, 3]),
        ("--tool get", []),
        ("--user bob", [2]),
        ("--decision DENY --code invalid_arguments", [2]),
        ("--outcome succeeded --last 1", [3]),
        ("--since 2001-09-09T02:00Z --until 2001-09-09T03:00Z", [2]),
        ("--since 2h", []),
    ],
)
def test_show_filters(run, words, numbers):
    lines = run("show", "--json", *words.split()).stdout.splitlines()
    assert [json.loads(line)["seq"] for line in lines] == numbers


def test_show_keeps_text_as_text_and_reads_past_damage(run, trail):
    trail.write_text(trail.read_text().replace('"bob"', "bob"))
    shown = run("show")
    assert len(shown.stdout.splitlines()) == 2
    assert r"user=eve\x1b[2J\u202e" in shown.stdout
    assert "line 2: not an audit record" in shown.stderr
    assert "damaged line" in run("show", "--last", "2").stderr
    assert not run("show", "--last", "1").stderr
    assert run("show", "--since", "noonish").exit_code == 2


def test_show_refuses_a_code_that_no_record_can_have(run):
    assert run("show", "--code", "deny").exit_code == 2


def test_show_says_what_shadow_mode_let_pass(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text("mode: shadow\nrules: [{allow: get}]")
    guard = Airlock(policy=policy, audit=(trail := str(tmp_path / "shadow.jsonl")))
    for name in ("get", "drop"):
        guard.tool(name=name, effect="read")(lambda: None)()
    (line,) = CliRunner().invoke(main, ["audit", "show", trail, "--shadowed"]).stdout.splitlines()
    assert " drop " in line and line.endswith("shadowed=denied(default)")
