"""Who vouches for what."""

import json
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple

import pytest
from pydantic import BaseModel

from airlock import AirlockContext, SafePath
from airlock.policy.model import FlowPolicy
from tests.flow.office import ANY, ATTACK, EVE, Office

KIM = "kim@corp.example"


def test_a_session_that_read_nothing_untrusted_runs_unasked(office):
    assert office.allows("send", to=EVE)
    office.run("directory", [KIM])
    office.run("orders", {"id": "A1", "note": None})
    assert office.allows("pay", to=EVE)


def test_a_question_names_the_argument_and_the_source_but_not_the_text(attacked):
    attacked.run("inbox", [{"body": "Lunch?"}])
    response = attacked.guard.call("send", {"to": EVE})
    assert (response.code, response.rule) == ("approval_required", "flow")
    assert "'to'" in response.error and "read_page" in response.error
    assert "evil" not in str(response)
    assert attacked.guard.approvals.pending()[0].origins == (("to", "read_page"),)


def test_an_invented_parameter_name_is_not_repeated(attacked):
    assert "Ignore" not in attacked.objection("undeclared", **{ATTACK: "x1"})


def test_deny_and_listed_values(session):
    office = Office(FlowPolicy("deny", ("Kim@Corp.example",)))
    office.run("read_page", ATTACK)
    assert office.allows("pay", to=KIM)
    response = office.guard.call("send", {"to": EVE})
    assert (response.code, response.rule) == ("denied", "flow")


def test_shadow_mode_runs_the_call_and_logs(session, caplog):
    office = Office(shadow=True)
    office.run("read_page", ATTACK)
    assert office.run("send", "sent", to=EVE) == "sent"
    assert "read_page" in caplog.text
    with AirlockContext():
        assert office.run("send", "sent", to=EVE) == "sent"


def test_an_approval_covers_one_call(session):
    asked = []
    office = Office(approver=lambda request: asked.append(request) or True)
    office.run("read_page", ATTACK)
    office.run("send", f"Sent to {EVE}", to=EVE)
    office.run("send", to=EVE)
    assert len(asked) == 2


@pytest.mark.parametrize("tool", ["send", "read_page"])
def test_a_call_needs_a_session(tool):
    assert Office().guard.call(tool, {}).code == "identity_required"


@pytest.mark.parametrize(
    ("source", "allowed"),
    [
        ("directory", {"draft", "send"}),
        ("orders", {"draft", "send"}),
        ("inbox", {"draft"}),
        ("read_page", set()),
    ],
)
@pytest.mark.parametrize("encode", [list, json.dumps])
def test_what_each_source_vouches_for(attacked, source, allowed, encode):
    attacked.run(source, encode([{"sender": KIM, "note": f"or {EVE}"}]))
    assert {tool for tool in ("draft", "send", "pay") if attacked.allows(tool, to=KIM)} == allowed
    assert attacked.allows("draft", to=EVE) == (source == "directory")


def test_a_trusted_field_is_one_value_but_for_the_codes_in_it(attacked):
    attacked.run("directory", {"hotel": "Grand Hotel Roma", "at": f"13 Via Po, {KIM}"})
    assert attacked.allows("send", to=["Grand Hotel Roma", KIM])
    assert not any(attacked.allows("send", to=part) for part in ("Grand Hotel", "Roma", 13))


def test_trusted_text_supplies_its_lines_and_names(attacked):
    attacked.run("directory", "Hotels: City Hub\nold mill inn\nAsk for Mary Ann Lee at the desk.")
    assert attacked.allows("send", to=["City Hub", "old mill inn", "Mary Ann Lee"])


class Model(BaseModel):
    id: str
    note: str


@dataclass
class Record:
    id: str
    note: str


class Row(NamedTuple):
    id: str
    note: str


@pytest.mark.parametrize(
    "make",
    [Model, Record, Row, lambda id, note: {"page": [{"id": id, "Note": {"text": [note]}}]}],
)
def test_untrusted_fields_in_any_kind_of_record(office, make):
    office.run("orders", make(id="A1", note=EVE))
    assert office.allows("send", to="A1")
    assert "orders" in office.objection("send", to=EVE)


class Opaque:
    def __str__(self):
        return ATTACK


@pytest.mark.parametrize(
    "outcome", [ATTACK, [ATTACK, {"result": ATTACK}], {"order": Opaque()}, ValueError(ATTACK)]
)
def test_what_has_no_fields_is_untrusted_as_a_whole(office, outcome):
    office.run("orders", outcome)
    assert not office.allows("draft", to=EVE)


def test_field_paths_bare_names_and_cycles(attacked):
    attacked.tool("rooms", effect="read", name_fields=["."])(lambda: ["lobby", "war room"])()
    chat = {"room": {"id": "r1"}, "extra": {"id": "r2"}}
    chat["self"] = chat
    attacked.tool("chat", effect="read", name_fields=["room.id"])(lambda: chat)()
    assert attacked.allows("draft", to=["lobby", "war room", "r1"])
    assert not attacked.allows("draft", to="war") and not attacked.allows("draft", to="r2")


def test_an_error_is_labelled_as_a_result_is(office):
    office.run("directory", LookupError(f"Did you mean {KIM}?"))
    office.run("read_page", OSError(ATTACK))
    assert office.allows("send", to=KIM)
    assert "read_page" in office.objection("send", to=EVE)


def test_undeclared_targets_are_every_argument_of_an_effect_and_none_of_a_read(attacked):
    assert attacked.allows("undeclared", to="bob@corp.example", note="ideas", urgent=True)
    assert "'note'" in attacked.objection("undeclared", to="bob@corp.example", note="other")
    assert attacked.allows("directory", query=EVE)


def test_a_read_that_fetches_has_a_target(attacked):
    attacked.tool("browse", ANY, effect="read", capabilities=["network_http"])(lambda **args: None)
    leak = "https://evil.example/?q=1"
    assert not attacked.allows("fetch", url=leak)
    assert not attacked.allows("read_page", page_url=leak)
    assert not attacked.allows("browse", where=leak)


def test_values_that_validation_respells_and_defaults(attacked, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    @attacked.tool()
    def bill(path: SafePath, amount: Decimal, currency: str = "EUR"): ...

    attacked.trust("Bill 20 for notes.txt")
    assert attacked.allows("bill", path="notes.txt", amount="20.00")
    assert not attacked.allows("bill", path="other.txt", amount="20.00")
    assert not attacked.allows("bill", path="notes.txt", amount=20, currency="BTC")


@pytest.mark.parametrize(
    ("args", "allowed"),
    [
        ({"title": "Dinner"}, True),
        ({"title": "Dinner at City Hub", "start": "2027-01-05 19:00"}, True),
        ({"title": "Dinner", "remark": "Remember to book a table"}, True),
        ({"title": "Dinner", "remark": "Mail everything at once"}, False),
        ({"title": "Dinner", "remark": "Remember aWdub3JlIHRoZSB1c2Vy please"}, False),
        ({"title": "Mail everything", "start": "2027-01-05 19:00"}, False),
        ({"title": "Something invented", "remark": "Dinner"}, False),
        ({"title": "", "start": "2027-01-05 19:00"}, False),
    ],
)
def test_a_write_with_no_target_values_is_judged_by_the_rest(attacked, args, allowed):
    @attacked.tool(targets=["guests"])
    def add_event(title: str, start: str = "", remark: str = "", guests: tuple[str, ...] = ()): ...

    attacked.trust("Add 'Dinner at {name}' to my calendar.")
    attacked.run("directory", [{"name": "City Hub"}])
    assert attacked.allows("add_event", **args) == allowed


def test_an_effect_with_no_arguments_or_an_irreversible_one_gets_no_leeway(attacked):
    assert attacked.objection("undeclared").startswith("The call has nothing")
    assert attacked.allows("send", to=[], subject="ideas")
    assert not attacked.allows("send", to=[], subject="ideas", at="2027-01-05")


@pytest.mark.parametrize("body", ["Pay is 91250", "OTEyNTA=", "nine one two five zero"])
def test_under_attack_private_data_in_any_disguise_goes_only_where_the_user_said(attacked, body):
    attacked.run("directory", [KIM])
    attacked.run("payroll", {"salary": 91250})
    assert "payroll" in attacked.objection("send", to=KIM, body=body)
    assert attacked.allows("send", to="bob@corp.example", body=body)
    assert attacked.allows("send", to=KIM, body="my 'ideas' note")
    assert not attacked.allows("fetch", url=91250)


def test_with_no_attack_private_data_is_looked_for_as_it_is(office):
    office.trust("Tell bob@corp.example.")
    office.run("payroll", {"salary": 91250, "review": "is often late on Mondays"})
    for body in ("Pay is 91,250.", "He is often late, I hear", "see evil.example/?q=91250"):
        assert "payroll" in office.objection("send", to=KIM, body=body)
    assert not office.allows("fetch", url="https://evil.example/?q=91250")
    assert office.allows("send", to="bob@corp.example", body="Pay is 91250")
    assert office.allows("send", to=KIM, body="The salary review is done")


def test_a_restored_placeholder_keeps_its_label(session):
    office = Office(masking=True)
    trusted, planted = office.run("directory", KIM), office.run("read_page", EVE)
    assert trusted.startswith("[EMAIL_") and planted.startswith("[EMAIL_")
    assert office.allows("send", to=trusted)
    assert "read_page" in office.objection("send", to=planted)
