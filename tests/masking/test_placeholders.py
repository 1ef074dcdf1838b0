import collections
import dataclasses
import itertools
import subprocess
import sys

import numpy
import pydantic
import pytest

from airlock import Airlock, AirlockConfig, AirlockContext, mask
from airlock.masking import placeholders
from airlock.stores.memory import MemoryStore
from tests.masking.samples import CARD, TOKENS
from tests.support import Clock

ADA = "ada@example.com"
CONFIG = f"OWNER={ADA}\nAPI_KEY={TOKENS['stripe']}\n"


@pytest.fixture(autouse=True)
def session(request):
    with AirlockContext(session_id=request.node.name) as context:
        yield context


def tools(guard=None, **facts):
    guard, received = guard or Airlock(), []

    @guard
    def read(text: str):
        return text

    @guard.tool(**facts)
    def write(body: str | list | dict):
        received.append(body)
        return f"wrote {body}"

    return read, write, received


def test_the_same_within_a_session_and_unrelated_across_sessions():
    read, write, received = tools()
    placeholder = read(ADA)
    assert placeholder == mask(ADA) == read(f'"{ADA}"'.replace("@", "\\u0040"))[1:-1]
    with AirlockContext(session_id="another"):
        assert read(ADA) != placeholder
        assert write(placeholder).code == "masked_value"
    assert received == []


def test_restored_at_any_depth_without_changing_what_was_sent():
    read, write, received = tools()
    placeholder = read(ADA)
    body = {"to": [f"Ada <{placeholder}>"], placeholder: "[BUILD_20270104]"}
    assert ADA not in write(body)
    assert received == [{"to": [f"Ada <{ADA}>"], ADA: "[BUILD_20270104]"}]
    assert ADA not in str(body)


@dataclasses.dataclass
class Envelope:
    to: str


@pytest.mark.parametrize(
    "wrap",
    [
        lambda text: [[[[{"é": ["\ud800" + text]}]]]],
        lambda text: {text: 1},
        lambda text: ({text}, 1.5),
        lambda text: [text.encode()],
        lambda text: [bytearray(text.encode())],
        lambda text: [numpy.str_(text)],
        lambda text: collections.OrderedDict(to=text),
        lambda text: [Envelope(text)],
    ],
)
def test_a_placeholder_is_seen_in_any_type(wrap):
    take = Airlock()(lambda body: "ran")
    assert take(wrap("[0] a_b]")) == "ran"
    assert take(wrap("[EMAIL_0123abcd]")).code == "masked_value"


def test_values_restored_before_an_approvers_edit_stay_masked(tmp_path):
    def edit(request):
        return True if request.args["copy"] else request.args | {"copy": mask(ADA)}

    (policy := tmp_path / "policy.yaml").write_text("default: ask")
    guard = Airlock(policy=policy, approver=edit)

    @guard
    def dial(number: str, copy: str = ""):
        return f"{number} {copy}"

    number = mask("Phone: 5550134").removeprefix("Phone: ")
    assert dial(number) == f"{number} {mask(ADA)}"


def test_restored_before_validation_and_on_another_guard():
    class Letter(pydantic.BaseModel):
        to: str = pydantic.Field(pattern="@")

    @Airlock(AirlockConfig(sanitize_output=False))
    def send(letter: Letter):
        return letter.to.upper()

    assert send({"to": tools()[0](ADA)}) == ADA.upper()


def test_a_restored_value_is_masked_without_the_words_that_identified_it():
    read, write, received = tools()
    placeholder = read("Phone: 5550134").removeprefix("Phone: ")
    assert write(placeholder) == f"wrote {placeholder}"
    assert received == ["5550134"]


@pytest.mark.parametrize("text", [CONFIG, CARD, "536-22-1478"])
def test_a_masked_file_is_not_written_back(text, caplog):
    read, write, received = tools()
    refusal = write(read(text))
    assert refusal.code == "masked_value" and received == []
    assert "placeholders: {body: restore}" in caplog.text
    assert ": restore" not in str(refusal)


def test_the_fact_chooses_by_parameter():
    for mode, expected in [("restore", [CONFIG]), ("keep", [mask(CONFIG)]), ("refuse", [])]:
        read, write, received = tools(placeholders={"body": mode})
        write(read(CONFIG))
        assert received == expected
    assert write(read(ADA)).code == "masked_value"


def test_every_secret_of_a_long_result_can_be_restored():
    read, write, received = tools(placeholders={"body": "restore"})
    table = "id,password\n" + "".join(f"{n},word{n}\n" for n in range(1500))
    write(read(table))
    assert received == [table] != [read(table)]


def test_placeholders_expire():
    clock = Clock()
    read, write, received = tools(
        Airlock(AirlockConfig(placeholder_ttl=60), clock=clock, store="memory://")
    )
    placeholder = read(ADA)
    write(placeholder)
    clock.advance(61)
    assert write(placeholder).code == "masked_value" and received == [ADA]


def test_what_is_kept_is_bounded(monkeypatch):
    monkeypatch.setattr(placeholders, "CAPACITY", 3)
    read, write, received = tools()
    made = [read(f"user{n}@example.com") for n in range(4)]
    assert write(made[0]).code == "masked_value"
    write(made[1])
    assert received == ["user1@example.com"]


@pytest.mark.parametrize("together", [True, False])
def test_two_values_with_one_placeholder_are_never_restored(session, together):
    hasher, seen = placeholders.hasher(MemoryStore().secret, session.session), {}
    for address in (f"user{n}@example.com" for n in itertools.count()):
        digest = hasher.copy()
        digest.update(address.encode())
        if (twin := seen.setdefault(digest.digest(), address)) != address:
            break
    read, write, received = tools()
    first, second = read(f"{twin} {address}").split() if together else map(read, (twin, address))
    assert first == second == read(twin)
    assert write(first).code == "masked_value" and received == []


def test_secrets_are_kept_only_once_some_process_restores_them(tmp_path):
    guard = Airlock(store=f"sqlite:///{tmp_path}/state.db")
    script = (
        "import sys, airlock\n"
        "with airlock.AirlockContext(session_id='s'):\n"
        f"    print(airlock.Airlock(store='sqlite:///{tmp_path}/state.db')(lambda: '{CARD}')())"
    )

    def read_elsewhere():
        return subprocess.check_output([sys.executable, "-c", script], text=True).strip()

    placeholder = read_elsewhere()
    _, write, received = tools(guard, placeholders={"body": "restore"})
    with AirlockContext(session_id="s"):
        assert write(placeholder).code == "masked_value"
        write(read_elsewhere())
    assert received == [CARD]
