import pytest

from airlock import load_policy
from airlock.policy.files import shipped_policies
from airlock.policy.lint import warnings_about
from airlock.testing.stand_ins import StandIns

ROLES = "roles: {low: {}, high: {inherits: low}}\n"
TRIFECTA = """rules: [{allow: [crm, web, mail]}]
tools:
  crm: {effect: read, output: trusted, private: true}
  web: {effect: read}
"""


@pytest.mark.parametrize(
    ("text", "part"),
    [
        ("rules: [{id: a, allow: del_x}, {id: d, deny: 'del_*'}]", "rule d always denies"),
        ("rules: [{allow: 'del_x*'}, {deny: 'del_*'}]", "always denies"),
        ("rules: [{allow: x, roles: high}, {deny: x, roles: low}]", "always denies"),
        ("rules: [{allow: refund}, {ask: refnud}]", "ask grants nothing. Did you mean 'refund'?"),
        ("rules: [{allow: 'get_*'}, {ask: 'put_*'}]", "ask grants nothing"),
        ("rules: [{allow: send_email}, {deny: send_emial}]", "Did you mean 'send_email'?"),
        ("rules: [{allow: drop_table}, {deny: 'Drop_*'}]", "Did you mean 'drop_table'?"),
        ("rules: [{allow: x, when: false}]", "always false"),
        ("default: allow\nrules: [{allow: x, roles: high}]", "keeps nobody out"),
        ("rules: [{allow: x}]\nlimits: [{tools: y, rate: 1/hour}]", "no rule allows it"),
        ("default: allow\nlimits: [{rate: 5/day}, {tools: x, rate: 9/hour}]", "never be reached"),
        ("rules:\n- deny: x\n  when: ('hihg' in caller.roles)", "Did you mean 'high'?"),
        ("default: allow\nhosts: example.com", "governs nothing"),
        (TRIFECTA, "private data (crm), read untrusted content (web) and send data out (mail)"),
    ],
)
def test_warns(load, text, part):
    (warning,) = warnings_about(load(ROLES + text))
    assert part in warning.message and warning.line > 1


@pytest.mark.parametrize(
    "text",
    [
        "rules: [{allow: 'del_*'}, {deny: del_x}]",
        "rules: [{allow: x}, {deny: x, when: args.a}, {deny: x, hours: Sun}]",
        "rules: [{allow: x, roles: low}, {deny: x, roles: high}]",
        "rules: [{allow: 'get_*'}, {ask: '*_secret'}, {deny: drop_table}]",
        "rules: [{allow: get_user}, {deny: set_user}]",
        "default: allow\nlimits: [{rate: 5/minute}, {rate: 100/hour}]",
        "default: allow\nlimits: [{rate: 5/hour, per: user}, {rate: 100/hour}]",
        TRIFECTA + "flow: {}",
        TRIFECTA + "  mail: {effect: read}",
    ],
)
def test_is_quiet(load, text):
    assert warnings_about(load(ROLES + text)) == []


@pytest.mark.parametrize("name", shipped_policies())
def test_shipped_policies_are_clean(name):
    assert warnings_about(load_policy(name)) == []


def test_real_tools_show_misspelt_names(load):
    schema = {"type": "object", "properties": {"amount": {}}}
    tools = StandIns.of_listing([{"name": "refund", "inputSchema": schema}]).tools
    policy = load("""
        tools: {refnd: {effect: read}}
        rules:
          - {allow: "*", when: "!has(args.amuont)"}
          - {deny: refunds}
        """)
    assert [(each.line, each.message.split()[-1]) for each in warnings_about(policy, tools)] == [
        (1, "'refund'?"),
        (3, "'amount'?"),
        (4, "'refund'?"),
    ]
