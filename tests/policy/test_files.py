import codecs
import pickle
import subprocess
import sys
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airlock import Airlock, AirlockContext, Capability, PolicyError, load_policy
from airlock.policy.document import MOST_BYTES
from airlock.policy.files import shipped_policies
from airlock.policy.model import FlowPolicy

POLICY = """\
version: 1
name: café
roles:
  viewer:
  support: {inherits: viewer}
tools:
  refund: {effect: irreversible, cost: 0.1, timeout: 30s}
rules:
  - id: refunds
    allow: refund
    roles: [viewer]
    when: >-
      args.amount > 0 &&
      args.amount < 100
limits:
  - {id: calls, rate: 2/hour, per: user}
"""


def mistakes(load, text):
    with pytest.raises(PolicyError) as caught:
        load(text)
    return [(each.line, each.message) for each in caught.value.mistakes]


def test_a_policy_compiles(load):
    policy = load(POLICY)
    assert (policy.name, policy.default, policy.shadow) == ("café", "deny", False)
    assert policy.holders(["viewer"]) == {"viewer", "support"}
    assert policy.facts_about("refund").cost == Decimal("0.1")
    assert pickle.loads(pickle.dumps(policy)) == policy
    (limit,) = policy.limits
    assert (limit.size, limit.seconds, limit.per, limit.source.line) == (2, 3600, ("user",), 16)


@pytest.mark.parametrize(
    "data",
    [
        POLICY.replace("\n", "\r\n").encode(),
        POLICY.replace("\n", "\r").encode(),
        POLICY.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + POLICY.replace("\n", "\r\n").encode("utf-16-le"),
        codecs.BOM_UTF16_BE + POLICY.encode("utf-16-be"),
        f"%YAML 1.2\n---\n\n# comment\n{POLICY}\n\n...\n".encode(),
        POLICY.rstrip().encode(),
        POLICY.replace("rules", "Rules").replace("allow", "ALLOW").replace("user", "User").encode(),
        POLICY.replace("irreversible", "Irreversible").replace("[viewer]", "viewer").encode(),
    ],
    ids=range(9),
)
def test_the_way_a_file_is_saved_changes_nothing(load, tmp_path, data):
    (tmp_path / "saved.yaml").write_bytes(data)
    saved, clean = load_policy(tmp_path / "saved.yaml"), load(POLICY)
    assert (saved, saved.version) == (clean, clean.version)


def test_every_mistake_is_reported_at_once(load):
    found = mistakes(
        load,
        """
        defualt: deny
        roles:
          viewer: {inherits: [admin]}
          admin: {inherits: [viewer]}
        tools:
          refund: {efect: read, risk: hihg}
        rules:
          - id: a
            alow: x
          - id: a
            deny: x
            roles: [veiwer]
            when: caller.userid == "a"
            hours: Mon-Fri 09:00-17:00 Europe/Pariss
        limits:
          - {rate: 10/fortnight, per: [usr]}
        masking: {kinds: [emial]}
        mode: shadow
        mode: enforce
        """,
    )
    expected = [
        (1, "Did you mean 'default'?"),
        (3, "cycle: viewer -> admin -> viewer"),
        (6, "Did you mean 'effect'?"),
        (6, "Did you mean 'high'?"),
        (8, "exactly one of allow, ask or deny"),
        (9, "Did you mean 'allow'?"),
        (10, "Duplicate id 'a': it is also on line 8"),
        (12, "Did you mean 'viewer'?"),
        (13, "Did you mean 'user_id'?"),
        (14, "Did you mean 'Europe/Paris'?"),
        (16, "is not one rate"),
        (16, "Did you mean 'user'?"),
        (17, "Did you mean 'EMAIL'?"),
        (19, "Duplicate key 'mode': it is also on line 18"),
    ]
    assert len(found) == len(expected)
    for (line, message), (right_line, part) in zip(found, expected, strict=True):
        assert line == right_line and part in message


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("", "empty"),
        ("# only a comment\n---\n", "empty"),
        ("- a", "must be a mapping"),
        ("default: deny\n---\ndefault: allow", "second document"),
        ("name:\xa0a\ndefault: deny", "no-break space"),
        ("name: >-\r \r   a", "not valid YAML"),
        ("version: 2", "version 2"),
        ("rules:\n\t- deny: x", "tab"),
        ("rules:\n  - deny: *\n", "unquoted *"),
        ("rules:\n  - deny: [*]\n", "unquoted *"),
        ("rules:\n  - deny: *_file\n", "unquoted *"),
        ("rules:\n  - deny: x\n    when: !args.ok\n", "unquoted !"),
        ("rules:\n  - deny: x\n    when: ! args.ok\n", "unquoted !"),
        ("rules:\n  - deny: x\n    when: !(args.a) && args.b\n", "unquoted !"),
        ("name: !!python/object/apply:os.getcwd []", "unquoted !"),
        ("rules:\n  - deny: x\n    when: \"args.a.matches('\\d')\"\n", "single quotes"),
        ("rules:\n  - allow: x\n    roles:\n", "roles has no value"),
        ("rules:\n  - allow: x\n    when:\n", "when has no value"),
        ("rules:\n  - allow: x\n    hours:\n", "hours has no value"),
        ("rules: [{deny: x, roles: []}]", "roles is empty"),
        ("rules: [{deny: []}]", "deny is empty"),
        ("rules:\n  - deny: drop, delete\n", "Write several as a list"),
        ("rules: [{deny: \u201cdrop\u201d}]", "curly quote"),
        ("rules: [{deny: drop\u200b}]", "invisible"),
        ("rules: [{deny: [drop delete]}]", "not one tool name"),
        ("rules:\n  - deny:\n      -drop\n", "not one tool name"),
        ("rules:\n  - ask:\n      - drop\n       - delete\n", "not one tool name"),
        ("rules:\n  - deny: drop# for now\n", "not one tool name"),
        ("rules: [{deny: '.*'}]", "not one tool name"),
        ("rules: [{deny: 'drop_.*'}]", "not one tool name"),
        ("rules: [{deny: 'Bash(rm:*)'}]", "not one tool name"),
        ("rules: [{deny: '[drop'}]", "not one tool name"),
        ("limits: [{tools: a b, rate: 1/hour}]", "not one tool name"),
        ("roles: intern, guest", "Write several as a list"),
        ("roles: ['*']", "No role can be called *"),
        ("roles: [intern\u200b]", "invisible"),
        ("tools:\n  x:\n    urls: a, b", "Write several as a list"),
        ("# note\u2028default: allow", "U+2028"),
        ("# note\x85default: allow", "U+0085"),
        ("rules: [{allow: x, hours: 9:00-5:00}]", "24-hour times"),
        (f"rules: [{{allow: x, hours: Mon{' ' * 300}25:00-26:00}}]", "not a time of day"),
        ("rules:\n- allow: x\n  when: args.a > 0 // positive\n    && args.a < 9", "hides part"),
        ("rules:\n- deny: x\n  when: args.a.matches('\\bDROP\\b')", "backspace"),
        ("rules:\n- deny: x\n  when: args.a.matches('\\d')", "Put an r before"),
        ("rules: [{deny: x, when: tool.effect == 'wirte'}]", "Did you mean 'write'?"),
        ("rules: [{deny: x, when: tool.risk == 'High'}]", "lower case"),
        ("rules: [{deny: x, when: tool.risk >= 'medium'}]", "by the alphabet"),
        ("rules:\n- deny: x\n  when: tool.risk in ['low', 'hihg']", "Did you mean 'high'?"),
        ("rules:\n- deny: x\n  when: ('network' in tool.capabilities)", "'network_http'?"),
        ("rules: [{deny: x, when: caller.roles == 'intern'}]", "'intern' in caller.roles"),
        ("limits: [{budget: '1e999999999'}]", "digits"),
        ("directories: [{path: \u201c/srv/private\u201d}]", "curly quote"),
        ("directories: [{path: $HOME/private}]", "not expanded"),
        ("rules: [{deny: x, allow: y}]", "exactly one"),
        ("rules: [{deny: x, Deny: y}]", "Duplicate key"),
        ("roles: [a]\nrules: [{allow: x, approvers: a}]", "only with ask"),
        ("rules: [{deny: x, roles: a}]", "Unknown role 'a'"),
        ("rules: [deny]", "must be a mapping"),
        ("rules: [{deny: x, when: args.a = 1}]", "= is written =="),
        ("rules: [{deny: x, when: args.a and args.b}]", "and is written &&"),
        ("rules: [{deny: x, when: args.a * 0.5 > 1 && arg.b}]", "'args'"),
        ("rules: [{deny: x, when: amount > 1}]", "'args.amount'"),
        ("rules: [{deny: x, when: args.a.startswith('b')}]", "'startsWith'"),
        ("rules: [{deny: x, when: size(args.a)}]", "must yield true or false"),
        ("rules: [{deny: x, when: args.a.matches('(')}]", "regular expression"),
        ("rules: [{deny: x, when: now.getHours('Mars/Base') > 1}]", "can never work"),
        ("rules: [{deny: x, when: now > timestamp('2027')}]", "can never work"),
        ("limits: [{budget: -1}]", "not negative"),
        ("limits: [{budget: 1, every: 0}]", "longer than"),
        ("limits: [{budget: 1, of: args.a > 1}]", "must yield a number"),
        ("limits: [{rate: 1/hour, every: day}]", "only with budget"),
        ("limits: [{concurrent: 1, per: [global, user]}]", "global cannot"),
        ("tools: {x: {private: yes}}", "true or false"),
        ("tools: {x: {paths: {a: wirte}}}", "'write'"),
        ("hosts:\n", "hosts has no value"),
        ("hosts: [example.com/path]", "not a host"),
        ("hosts: ['*example.com']", "not a host"),
        ("directories: [{path: '/srv/{usr_id}'}]", "'user_id'"),
        ("directories: [{path: '/srv/{user_id}-{agent_id}'}]", "at most one id"),
        ("directories: [{path: /srv/*}]", "is a pattern"),
        ("masking: {patterns: {ticket: '(?=a)'}}", "RE2"),
        ("include: nowhere.yaml", "no policy file"),
        ("include: 2027", "no policy file"),
        ("include: policy.yaml", "cycle"),
        ("a: " + "[" * 5000, "levels deep"),
        ("#" * (MOST_BYTES + 1), "too large"),
    ],
    ids=lambda text: text[:40],
)
def test_a_mistake_is_named(load, text, part):
    assert any(part in message for _, message in mistakes(load, text))


@pytest.mark.parametrize(
    "rules", ["{allow: '*'}, {ask: 'my[ ]tool'}", "{allow: my tool}, {ask: my tool}"]
)
def test_a_tool_with_an_odd_name_can_be_named(load, rules):
    guard = Airlock(policy=load(f"rules: [{rules}, {{deny: 'github.*'}}]"))
    guard.tool(name="my tool")(lambda: None)
    assert guard.check("my tool", {}).effect == "ask"


def test_text_that_looks_like_something_else_stays_text(load):
    values = ("007", "+442079460958", "no", "17:00", "2027-01-04", "42")
    assert load(f"flow: {{trusted: [{', '.join(values)}]}}").flow.trusted == values


def test_aliases_work_but_cannot_expand_without_end(load):
    policy = load("rules:\n  - &a {id: a, deny: &t [x, y]}\n  - {<<: *a, id: b}\n  - {ask: *t}")
    assert [rule.tools.patterns for rule in policy.rules] == [("x", "y")] * 3
    bomb = "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    assert "Aliases expand" in mistakes(load, bomb)[0][1]


def test_a_file_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "p.yaml").write_bytes(POLICY.encode("cp1252"))
    with pytest.raises(PolicyError, match=r"p\.yaml:2: The file is not valid UTF-8"):
        load_policy(tmp_path / "p.yaml")


def test_a_message_cannot_drive_a_terminal(load):
    with pytest.raises(PolicyError) as caught:
        load('tools: {"a": {"paths": {"\\e[2J": x}}}')
    assert "\x1b" not in str(caught.value)


KEYS = """version name default include roles inherits tools rules limits id allow deny when hours
rate budget of per directories path read hosts masking kinds patterns flow trusted arguments paths
capabilities granted source""".split()  # noqa: SIM905
SCALARS = st.sampled_from(["x", "1", "1.5", "true", "null", '"\\0"', '""', '"\\ud800"', "1e999"])
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner, max_size=2).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4).map(
            lambda pairs: "{" + ", ".join(f"{key}: {value}" for key, value in pairs.items()) + "}"
        )
    ),
)


@given(
    VALUES,
    st.sampled_from(KEYS),
    st.integers(0, len(POLICY)),
    st.text("*&!:-[{\t\n'\"%|é", max_size=2),
)
def test_any_file_loads_or_gives_a_policy_error(tmp_path_factory, value, key, cut, noise):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    for text in (f"{key}: {value}", POLICY[:cut] + noise + POLICY[cut:], POLICY[:cut]):
        path.write_text(text, encoding="utf-8")
        try:
            assert load_policy(path).default == "deny"
        except PolicyError as error:
            assert str(error).startswith(f"{path}:")


def test_includes_add_entries_but_not_default_or_mode(load, tmp_path):
    (tmp_path / "lib").mkdir()
    load(
        """
        default: allow
        mode: shadow
        roles: [viewer]
        rules: [{id: base, deny: drop}]
        hosts: a.example
        capabilities: {granted: [network_http, database_read]}
        flow: {untrusted: deny, trusted: a}
        masking: {kinds: phone}
        """,
        "lib/base.yaml",
    )
    load("include: base.yaml", "lib/again.yaml")
    policy = load(
        """
        include: [lib/base.yaml, lib/again.yaml]
        rules: [{id: own, allow: x, roles: viewer}]
        hosts: b.example
        capabilities: {granted: [network_http, process_spawn]}
        flow: {trusted: b}
        masking: {kinds: email}
        """
    )
    assert (policy.name, policy.default, policy.shadow) == ("policy", "deny", False)
    assert [rule.id for rule in policy.rules] == ["base", "own"]
    assert policy.hosts == ("a.example", "b.example")
    assert policy.capabilities.granted == Capability.NETWORK_HTTP
    assert policy.flow == FlowPolicy("deny", ("a", "b"))
    assert dict(policy.settings)["pii_kinds"] == ("PHONE", "EMAIL")


def test_a_mistake_in_an_included_file_names_that_file(load, tmp_path):
    (tmp_path / "base.yaml").write_text("rules:\n  - {id: a, deny: x}\nmode: shadwo\n")
    with pytest.raises(PolicyError, match=r"(?s)base\.yaml:3: .*policy\.yaml:2: Duplicate id"):
        load("include: base.yaml\nrules: [{id: a, allow: x}]")


@pytest.mark.parametrize("name", shipped_policies())
def test_a_shipped_policy_is_usable_by_name(load, name):
    assert load(f"include: {name}").rules == load_policy(name).rules != ()


def test_a_missing_file_suggests_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PolicyError, match="Did you mean 'read-only'"):
        load_policy("readonly")


@pytest.mark.parametrize(
    ("masking", "shown"),
    [
        ("{kinds: [email]}", {"phone"}),
        ("{kinds: [Secret]}", {"email", "phone"}),
        ("{kinds: [phone], secrets: false}", {"email", "password"}),
    ],
)
def test_secrets_stay_masked_unless_turned_off_by_name(load, masking, shown):
    record = {"email": "ada@example.org", "phone": "+44 20 7946 0958", "password": "hunter2hunter2"}
    result = Airlock(policy=load(f"default: allow\nmasking: {masking}"))(lambda: record)()
    assert {key for key in record if result[key] == record[key]} == shown


def test_reload_keeps_counters_and_survives_a_broken_file(load, tmp_path):
    text = "rules: [{allow: '*'}]\nlimits: [{id: calls, rate: 2/hour}]\n"
    guard = Airlock(policy=load(text))
    guard.tool(name="ping")(lambda: "pong")
    assert guard.call("ping").ok
    (tmp_path / "policy.yaml").write_text("rules: [{dney: '*'}]")
    with pytest.raises(PolicyError):
        guard.reload()
    assert guard.call("ping").ok
    load(text.replace("2/", "3/"))
    assert guard.call("ping").code == "rate_limited"
    guard.reload()
    assert [guard.call("ping").ok for _ in range(2)] == [True, False]


RULES = st.fixed_dictionaries(
    {
        "effect": st.sampled_from(["allow", "ask", "deny"]),
        "tools": st.sampled_from(["a", "b", "*"]),
    },
    optional={
        "roles": st.sampled_from(["low", "high"]),
        "when": st.sampled_from(["args.n > 1", "args.n == 0", "args.missing", "args.n"]),
    },
)


def decisions(folder, default, rules):
    lines = [f"default: {default}", "roles: {low: {}, high: {inherits: low}}", "rules:"]
    for number, rule in rules:
        rest = "".join(f", {key}: {rule[key]}" for key in ("roles", "when") if key in rule)
        lines.append(f"  - {{id: r{number}, {rule['effect']}: '{rule['tools']}'{rest}}}")
    (folder / "rules.yaml").write_text("\n".join(lines))
    guard, found = Airlock(policy=folder / "rules.yaml"), []
    for name in "ab":
        guard.tool(name, {"type": "object", "properties": {"n": {}}})(lambda **args: None)
        for roles in ([], ["low"], ["high"]):
            with AirlockContext(roles=roles):
                found += [guard.check(name, {"n": n}) for n in (0, 2)]
    return found


@given(st.sampled_from(["allow", "ask", "deny"]), st.lists(RULES, max_size=5), RULES, st.randoms())
def test_order_never_matters_and_only_allow_grants(tmp_path_factory, default, rules, more, random):
    folder, rules = tmp_path_factory.getbasetemp(), list(enumerate(rules))
    before = decisions(folder, default, rules)
    random.shuffle(rules)
    assert decisions(folder, default, rules) == before
    strictness = ["allow", "ask", "deny"].index
    added = more | {"effect": "ask" if more["effect"] == "ask" else "deny"}
    for old, new in zip(before, decisions(folder, default, [*rules, (9, added)]), strict=True):
        assert strictness(new.effect) >= strictness(old.effect)


def test_cel_is_imported_only_for_conditions(load):
    file = load("rules: [{allow: x}]").file
    code = f"import sys, airlock; airlock.load_policy({file!r}); print(*sys.modules)"
    assert "cel_expr_python" not in subprocess.check_output([sys.executable, "-c", code], text=True)
