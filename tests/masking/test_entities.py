import json
from importlib.util import find_spec

import pytest

from airlock import Airlock, AirlockConfig, SetupError
from tests.masking.samples import shape
from tests.support import PROGRAMS, unavailable

TEXT = "Notes:\nMargaret Hamilton flew to Paris to write to ada@example.com."
MASKED = "Notes:\n<PERSON> flew to <LOCATION> to write to <EMAIL>."


@pytest.fixture(scope="module")
def guard():
    model = next((str(p.parent) for p in PROGRAMS.glob("spacy-model/**/config.cfg")), None)
    if not model and not find_spec("en_core_web_sm"):
        unavailable("no spaCy model: .ci/programs/spacy-model.sh")
    return Airlock(AirlockConfig(pii_kinds=["person", "location", "email"], spacy_model=model))


def test_names_and_places_in_text_json_and_streams(guard):
    @guard
    def echo(text: str):
        return {"text": text}

    @guard
    def words():
        yield from (TEXT[start : start + 9] for start in range(0, len(TEXT), 9))

    assert shape(echo(TEXT)["text"]) == MASKED
    assert shape(json.loads(echo(json.dumps([TEXT]))["text"])[0]) == MASKED
    assert shape("".join(words())) == MASKED


def test_a_long_line_is_read_to_its_end(guard):
    @guard
    def report():
        return "It rained all day. " * 400 + "\ud800 " + TEXT.replace("\n", " ")

    assert "Hamilton" not in report()


def test_a_missing_model_is_a_set_up_error():
    with pytest.raises(SetupError, match="python -m spacy download xx_missing"):
        Airlock(AirlockConfig(pii_kinds=["person"], spacy_model="xx_missing"))
