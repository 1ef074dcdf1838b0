import json
import re
import subprocess
import sys

import pytest

from airlock import Airlock, AirlockConfig, Finding, SetupError, mask, scan
from tests.masking.samples import HARMLESS, TEXTS, TOKENS, shape, unmarked


@pytest.mark.parametrize(("kind", "text"), TEXTS)
def test_finds_exactly_what_is_marked(kind, text):
    expected = re.sub("«.*?»", f"<{kind}>", text, flags=re.DOTALL)
    assert shape(mask(unmarked(text))) == expected
    assert shape(json.loads(mask(json.dumps(["x\n" + unmarked(text)])))[0]) == "x\n" + expected


@pytest.mark.parametrize("name", TOKENS)
def test_finds_a_token_by_its_format_alone(name):
    assert shape(mask(f"Use {TOKENS[name]}.")) == "Use <SECRET>."
    assert shape(mask(json.dumps(f"\n{TOKENS[name]}\n"))) == r'"\n<SECRET>\n"'


@pytest.mark.parametrize("text", HARMLESS)
def test_leaves_ordinary_text(text):
    assert scan(text) == []
    assert scan(json.dumps(text)) == []


def test_a_key_block_that_was_cut_short():
    assert shape(mask(TOKENS["rsa"][:150] + " and so on")) == "<SECRET> and so on"


def test_offsets_count_characters():
    assert scan("😀 é \ud800 ada@example.com") == [Finding(6, 21, "EMAIL")]


def test_ip_addresses_are_found_on_request():
    text = "from 203.0.113.7:80 and 2001:db8::8a2e:370:7334, version 1.2.3.4, 300.1.1.1, a[::2]"
    assert scan(text) == []
    found = [text[f.start : f.end] for f in scan(text, ["ip_address"])]
    assert found == ["203.0.113.7", "2001:db8::8a2e:370:7334"]


def through(text, **settings):
    return shape(Airlock(AirlockConfig(**settings))(lambda: text)())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, "<EMAIL> <PHONE> PASSWORD=<SECRET>"),
        ({"pii_kinds": ["Phone"]}, "ada@example.com <PHONE> PASSWORD=<SECRET>"),
        ({"pii_kinds": []}, "ada@example.com +14155552671 PASSWORD=<SECRET>"),
        ({"mask_pii": False}, "ada@example.com +14155552671 PASSWORD=<SECRET>"),
        ({"mask_secrets": False}, "<EMAIL> <PHONE> PASSWORD=hunter2"),
        ({"sanitize_output": False}, "ada@example.com +14155552671 PASSWORD=hunter2"),
        (
            {"mask_exceptions": ["*@EXAMPLE.com", "+14155552671"]},
            "ada@example.com +14155552671 PASSWORD=<SECRET>",
        ),
    ],
)
def test_settings_choose_the_kinds(settings, expected):
    assert through("ada@example.com +14155552671 PASSWORD=hunter2", **settings) == expected


def test_own_patterns():
    patterns = {"badge": r"\bEMP-\d{4}\b"}
    assert through('["a\\nEMP-1234"]', mask_patterns=patterns) == '["a\\n<BADGE>"]'


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pii_kinds": ["emial"]}, "Did you mean 'EMAIL'"),
        ({"pii_kinds": ["PHONE_NUMBER"]}, "Did you mean 'PHONE'"),
        ({"mask_patterns": {"x": "(?<=a)b"}}, "not valid RE2"),
        ({"mask_patterns": {"x": "a*"}}, "matches empty text"),
        ({"mask_patterns": {"x": r"\Aa"}}, "line by line"),
        ({"mask_patterns": {"my kind": "a"}}, "letters, digits and underscores"),
    ],
)
def test_mistakes_are_raised_at_set_up(settings, message):
    with pytest.raises(SetupError, match=message):
        Airlock(AirlockConfig(**settings))(lambda: 1)


def test_a_clean_first_call_imports_no_validator():
    script = (
        "import sys, airlock; airlock.Airlock()(lambda: {'a': 'fine'})();"
        "assert not {'phonenumbers', 'stdnum', 'presidio_analyzer'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
