"""Names, places and Presidio's other kinds. Nothing here reaches the network."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airlock.core.errors import SetupError, missing_extra
from airlock.masking.kinds import Span
from airlock.masking.view import MASKED

_MODELS = ("en_core_web_lg", "en_core_web_md", "en_core_web_sm")  # the most accurate first
_LEAST_SCORE = 0.4
# Presidio's time grows faster than its input, so it reads a line, or a part of a long one.
_PIECE = re.compile(rf"[^\n\r{MASKED}]{{1,2000}}(?![^\s{MASKED}])|[^\n\r{MASKED}]{{1,2000}}")
_QUOTES = str.maketrans("\x01\x02", '""')
_lock = threading.Lock()  # a spaCy pipeline is not safe to share between threads


@cache
def _analyzer(model: str | None) -> Any:
    if not find_spec("presidio_analyzer"):
        raise missing_extra("presidio", "Masking names and places")
    import spacy
    from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    # Presidio would download a model that is missing.
    name = model or next(filter(spacy.util.is_package, _MODELS), _MODELS[0])
    if not (spacy.util.is_package(name) or Path(name, "config.cfg").is_file()):
        raise SetupError(f"The spaCy model {name} is missing: python -m spacy download {name}")
    engine = SpacyNlpEngine(models=[{"lang_code": "en", "model_name": name}])
    engine.nlp = {"en": spacy.load(name, exclude=["parser"])}  # type: ignore[assignment]
    return BatchAnalyzerEngine(AnalyzerEngine(nlp_engine=engine, supported_languages=["en"]))


class Entities:
    def __init__(self, kinds: frozenset[str], model: str | None) -> None:
        self._kinds = sorted(kinds)
        self._analyzer = _analyzer(model)

    def find(self, text: str) -> Iterator[Span]:
        readable = text.encode(errors="replace").decode().translate(_QUOTES)
        pieces = [piece for piece in _PIECE.finditer(readable) if any(map(str.isalnum, piece[0]))]
        with _lock:
            results = self._analyzer.analyze_iterator(
                [piece[0] for piece in pieces],
                language="en",
                batch_size=64,
                entities=self._kinds,
                score_threshold=_LEAST_SCORE,
            )
        for piece, found in zip(pieces, results, strict=True):
            for entity in found:
                name = piece[0][entity.start : entity.end].partition('"')[0].rstrip()
                if name:
                    start = piece.start() + entity.start
                    yield start, start + len(name), entity.entity_type
