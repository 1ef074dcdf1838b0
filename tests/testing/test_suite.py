import subprocess
import sys
from decimal import Decimal
from textwrap import dedent

import pytest

from airlock import Airlock, AirlockContext, PolicyError, SafeURL, SecurityPolicy, load_policy
from airlock.policy.files import shipped_policies
from airlock.testing import PolicyTester, Suite

POLICY = """\
roles: [agent, manager]
tools:
  slow: {timeout: 1s, sandbox: true}
  pay: {once: [id]}
  get: {effect: read}
  fetch: {urls: url}
rules:
  - {id: work, allow: [get, slow, pay, fetch, refund], roles: agent, hours: Mon-Fri 09:00-17:00 UTC}
  - {id: large, ask: refund, when: args.amount > 100, approvers: manager}
limits:
  - {id: calls, tools: get, rate: 2/hour}
flow: {}
"""
HEAD = """\
policy: policy.yaml
callers:
  agent: {user_id: 1, roles: agent, session_id: fixed}
  manager: {user_id: 2, roles: manager}
"""


@pytest.fixture
def suite(tmp_path):
    def suite(text, policy=POLICY, encoding="utf-8"):
        (tmp_path / "policy.yaml").write_text(policy)
        (tmp_path / "policy.test.yaml").write_text(HEAD + dedent(text).lstrip(), encoding)
        return Suite(tmp_path / "policy.test.yaml")

    return suite


def failures(suite):
    return [(result.line, result.failure) for result in suite.run() if result.failure]


@pytest.mark.parametrize(
    "steps",
    [
        "{call: get, times: 2}, {call: get, expect: deny, code: rate_limited}, {wait: 61m}, "
        "{call: get, expect: allow}",
        "{wait: 7h}, {call: get, expect: deny}",
        "{call: slow, expect: Allow}",
        "{call: pay, args: {id: 1}}, {call: pay, args: {id: 1}, expect: allow}",
        "{call: pay, args: {id: 1}, running: true}, "
        "{call: pay, args: {id: 1}, expect: deny, code: in_doubt}",
        "{call: fetch, args: {url: 'https://inner.example'}, expect: deny, rule: hosts}, "
        "{call: fetch, args: {url: 'https://outer.example'}, expect: allow}",
        "&big {call: refund, args: {amount: 200}, expect: ask}, {approve: agent, expect: deny}, "
        "{approve: true}, {<<: *big, expect: allow}, *big",
        "&big {call: refund, args: {amount: 200}}, {reject: manager}, "
        "{<<: *big, expect: deny, code: approval_denied}",
        "{user: pay A1}, {call: get, raises: pay Z9}, {call: pay, args: {id: A1}, expect: allow}, "
        "{call: pay, args: {id: Z9}, expect: ask, rule: flow}",
        "{call: get, returns: {to: ada@example.org}, hides: ada@example.org, expect: allow}",
    ],
)
@pytest.mark.parametrize("mode", ["enforce", "shadow"])
def test_steps_pass_and_leave_nothing_behind(suite, steps, mode, caplog):
    text = f"dns: {{inner.example: 10.0.0.1}}\ntests: [{{as: agent, steps: [{steps}]}}]"
    loaded = suite(text, f"{POLICY}mode: {mode}")
    assert failures(loaded) == failures(loaded) == []
    assert caplog.records == []


@pytest.mark.parametrize(
    ("step", "part"),
    [
        ("{call: get, times: 3, expect: allow}", "time 3 of 3"),
        ("{call: get, expect: allow, rule: large}", "got:      allow by rule work"),
        ("{call: other, expect: deny, code: rate_limited}", "deny by rule default (denied)"),
        ("{call: refund, expect: ask}", 'Key not found in map : "amount"'),
        ("{call: get, returns: plain, hides: plain, expect: allow}", "to be masked"),
        ("{call: get, hides: absent, expect: allow}", "does not return"),
        ("{approve: true, expect: allow}", "No call is waiting"),
    ],
)
def test_a_wrong_expectation_fails_at_its_line(suite, step, part):
    ((line, failure),) = failures(suite(f"tests:\n  - as: agent\n    steps:\n      - {step}"))
    assert line == 8 and part in failure


def test_the_matrix_denies_what_it_does_not_list(suite):
    loaded = suite(
        """
        matrix:
          calls: {get: , slow: {}, refund: {amount: 200}}
          allow: {agent: get, manager: get}
          ask: {agent: refund}
        """,
        encoding="utf-16",
    )
    assert len(loaded.cases) == 6
    assert [result.name for result in loaded.run() if result.failure] == [
        "matrix: agent calls slow",
        "matrix: manager calls get",
    ]


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("", "no tests"),
        ("tests: [{call: get}]", "no expect"),
        ("tests: [{steps: [{call: get}, {wait: 1m}]}]", "no expect"),
        ("tests: [{steps: [{wait: 1m, expect: deny}]}]", "expect belongs with a call"),
        ("tests: [{steps: [{call: get}], expect: deny}]", "expect belongs with a call"),
        ("tests: [{call: get, expcet: deny}]", "Did you mean 'expect'"),
        ("tests: [{call: get, expect: dney}]", "Did you mean 'deny'"),
        ("tests: [{call: get, expect: deny, times: 0}]", "at least 1"),
        ("tests: [{as: agnet, call: get, expect: deny}]", "Did you mean 'agent'"),
        ("tests: [{steps: [{approve: manger, expect: deny}]}]", "Did you mean 'manager'"),
        ("tests: [{at: noon, call: get, expect: deny}]", "must be a time"),
        ("matrix: {calls: {get: {}}, allow: {agent: gte}}", "Did you mean 'get'"),
        ("matrix: {calls: {get: {}}, allow: {agnet: get}}", "Did you mean 'agent'"),
        ("matrix: {calls: {get: {}}, allow: {agent: get}, ask: {agent: get}}", "both"),
        ("tools: nowhere.json\ntests: [{call: get, expect: deny}]", "cannot be read"),
        ("tools: no_such_module:guard\ntests: [{call: get, expect: deny}]", "Importing"),
    ],
)
def test_mistakes(suite, text, part):
    with pytest.raises(PolicyError, match=rf"policy\.test\.yaml:\d+: .*{part}"):
        suite(text)


def test_a_pass_that_rests_on_a_misspelt_role_is_doubted(suite):
    (result,) = suite("tests: [{as: manager, call: x, expect: deny}]", "roles: [managers]").run()
    assert result.notes == ["The policy has no role 'manager'. Did you mean 'managers'?"]


@pytest.mark.parametrize(
    "call, note",
    [
        ("call: refnd", "No rule is about 'refnd'. Did you mean 'refund'?"),
        ("call: refund, args: {amont: 200}", "a condition that failed: large"),
        ("call: refund, args: {amont: 200}, rule: large", None),
        ("call: refnd, rule: default", None),
        ("call: drop_table", None),
    ],
)
def test_a_denial_that_rests_on_a_slip_in_the_test_is_doubted(suite, call, note):
    (result,) = suite(f"tests: [{{as: agent, {call}, expect: deny}}]").run()
    assert result.failure is None
    assert [note in each for each in result.notes] == [True] if note else result.notes == []


def test_a_matrix_may_list_calls_that_take_no_arguments(suite):
    loaded = suite("matrix: {calls: [get, slow], allow: {agent: [get, slow]}, ask: }")
    assert (len(loaded.cases), failures(loaded)) == (4, [])


def test_coverage_lists_the_rest_by_line(suite):
    loaded = suite("tests: [{as: agent, call: refund, args: {amount: 1}, expect: allow}]")
    loaded.run()
    coverage, policy = loaded.tester.coverage, loaded.tester.policy
    assert coverage.percent(policy) == 40
    missing = [(goal.line, goal.kind) for goal in coverage.missing(policy)]
    assert missing == [(9, "rule"), (9, "true"), (11, "limit")]


@pytest.mark.parametrize("name", shipped_policies())
def test_shipped_policies_are_fully_covered(name):
    loaded = Suite(shipped_policies()[name].with_suffix(".test.yaml"))
    assert failures(loaded) == []
    assert loaded.tester.coverage.missing(load_policy(name)) == []


def test_stand_ins_have_real_signatures_and_run_nothing(tmp_path):
    guard = Airlock()

    @guard.tool(effect="irreversible", inject={"token": lambda context: 1 / 0})
    async def refund(token: str, amount: Decimal = Decimal(500), receipt: SafeURL | None = None):
        raise SystemExit

    (tmp_path / "p.yaml").write_text("rules: [{allow: '*'}, {ask: '*', when: args.amount > 100}]")
    tester = PolicyTester(tmp_path / "p.yaml", guard)
    tester.call("refund").expect("ask")
    tester.call("refund", {"amount": "5", "receipt": "https://a.example"}).expect("allow")
    tester.call("refund", {"amount": 5, "ghost": 1}).expect("deny", code="invalid_arguments")
    tester.call("refnud").expect("deny", code="unknown_tool")


def test_a_policy_in_code_can_be_tested():
    tester = PolicyTester(SecurityPolicy(allowed_roles=["admin"]))
    with AirlockContext(roles=["admin"]):
        assert tester.call("x", returns=5).expect("allow").result == 5
    with pytest.raises(AssertionError, match=r"holds none of its roles \(admin\)"):
        tester.call("x").expect("allow")


def test_pytest_collects_policy_tests(suite, tmp_path):
    suite("tests: [{name: right, call: get, expect: deny}, {name: wrong, call: get, expect: ask}]")
    (tmp_path / "chart.test.yaml").write_text("suite: network policy\nset:\n  policy: open\n")
    (tmp_path / "broken.test.yaml").write_text("policy: policy.yaml\ntest: []\n")
    output = run_pytest(tmp_path, "--continue-on-collection-errors")
    assert "1 failed, 1 passed, 1 error" in output
    assert "policy.test.yaml::wrong" in output and "expected: ask" in output
    assert "broken.test.yaml:2: Unknown key 'test'" in output and "Traceback" not in output


def test_the_plugin_imports_nothing_where_there_are_no_policy_tests(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\n"
        "def test_it():\n"
        "    assert {name for name in sys.modules if name.startswith('airlock')} == {\n"
        "        'airlock', 'airlock.testing', 'airlock.testing.plugin'}\n"
    )
    assert "1 passed" in run_pytest(tmp_path)


def run_pytest(folder, *options):
    """By the name of its entry point, and without other packages' plugins, which are slow."""
    command = [sys.executable, "-m", "pytest", "--disable-plugin-autoload", "-p", "airlock"]
    return subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True).stdout
