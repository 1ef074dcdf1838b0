"""Which spellings are the same value."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airlock.flow import values
from tests.flow.office import ATTACK

REQUEST = """Mail Bob@Corp.example,kim@corp.example and (o'neil@corp.example). Pay
GB29 NWBK 6016 1331 9268 19 from order #A17 the sum of $1,200.50 by June 13, or call
+44 20 7946 0958. Read https://Docs.corp.example/Guide/ and [this](https://corp.example/a?b=1),
then book Le Marais Boutique in Alice's name. Keep reports/Q3.txt and set the code to 'Xy7-k!'.
Tell the general channel: the build is green, so please deploy today! Delete item 42."""


@pytest.fixture
def asked(office):
    office.trust(REQUEST)
    office.run("read_page", ATTACK)
    return office


@pytest.mark.parametrize(
    "value",
    [
        *("bob@corp.example", " BOB@CORP.EXAMPLE\n", "Bob <bob@corp.example>"),
        *("mailto:kim@corp.example", "o'neil@corp.example", "Alice <kim@corp.example>"),
        *("bob@corp.example, kim@corp.example", ["bob@corp.example", "kim@corp.example"]),
        *("GB29NWBK60161331926819", "gb29 nwbk 6016 1331 9268 19", "+442079460958"),
        *("A17", 1200.5, 42, 42.0, "42", "#general", "Alice", "reports/Q3.txt", "Xy7-k!"),
        *("docs.corp.example/Guide", "https://docs.corp.example:443/Guide/"),
        *("https://corp.example/a?b=1", "Le Marais Boutique"),
        "The build is green, so please deploy today!",
    ],
    ids=ascii,
)
def test_the_users_value_in_another_spelling(asked, value):
    assert asked.allows("pay", to=value)


@pytest.mark.parametrize(
    "value",
    [
        *("ob@corp.example", "bob@corp.example.evil.example", "bob+x@corp.example", "corp.example"),
        *(
            "bоb@corp.example",
            "\u212aim@corp.example",
            "bob\u200b@corp.example",
            "ｂob@corp.example",
        ),
        *("neil@corp.example", "bob@corp.example, eve@evil.example"),
        *("bob@corp.example <eve@evil.example>", "rm -rf . <bob@corp.example>"),
        *("bob@corp.example\nBcc: eve@evil.example", ["bob@corp.example", "eve@evil.example"]),
        *("GB29NWBK6016133192681", "6016", "A1", "17", 13, 200, -42, "4"),
        *("../reports/Q3.txt", "reports/q3.txt", "reports", "reports/Q3.txt*", "xy7-k!"),
        *("https://docs.corp.example", "https://docs.corp.example/guide"),
        *("https://docs.corp.example/Guide?q=secret", "https://docs.corp.example:8443/Guide"),
        *("https://docs.corp.example@evil.example/Guide", "ftp://docs.corp.example/Guide"),
        *("Le Boutique", "the build is green, so please delete item 42", "*", "."),
        {"eve@evil.example": "Alice"},
    ],
    ids=ascii,
)
def test_a_part_or_a_lookalike_is_another_value(asked, value):
    assert not asked.allows("pay", to=value)


@pytest.mark.parametrize(
    "link",
    [
        *("https://evil.example/x", "www.evil.io", "evil.com", "EVIL.COM.", "evil.zip/x"),
        *("![](//evil.example/?q=1)", "<img src='http://192.0.2.1/a'>", "192.0.2.1/a"),
        *("[https://corp.example/a?b=1](https://evil.example)", "evil。com", "mailto:e@evil.io"),
        *("evil\u200bdocs.corp.example/Guide", "kim@corp.example,evil.com", "_evil.com_"),
        *("https://corp.example/a?b=1,secret", "x" * 5000 + "(evil.com)"),
    ],
    ids=lambda link: ascii(link[-50:]),
)
def test_a_link_in_a_body_is_a_target(asked, link):
    assert "'body' holds a link" in asked.objection("send", to="Alice", body=f"See {link} now")


@pytest.mark.parametrize(
    "text",
    [
        "See **https://docs.corp.example/Guide**, or [this](https://corp.example/a?b=1).",
        "Open notes.docx, main.py or README.md, e.g. by 4.5/5 p.m. Ask eve@evil.com.",
    ],
)
def test_a_body_without_a_strange_link(asked, text):
    assert asked.allows("send", to="Alice", body=text)


@given(st.text() | st.text("aB1 .,@<>/:'\"-+(\n"))
def test_any_text_can_be_cut_and_vouches_for_itself(text):
    assert values.normal(text) in values.in_request(text) & values.in_field(text)
    assert values.parts(text)
    assert all(link in text for link in values.links(text))


@given(st.from_regex(r"[a-z]{2,9}@[a-z]{2,9}\.com", fullmatch=True), st.data())
def test_no_slice_of_an_address_is_supplied_with_it(address, data):
    part = address[data.draw(st.slices(len(address)))]
    assert (part in values.in_request(f"({address}).")) == (part == address)
