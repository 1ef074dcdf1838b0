"""Masking's speed through a guarded tool, beside agent-airlock and Presidio."""

import json
import logging
import os
import random
import sys
import sysconfig
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from benchmarks.harness import ROOT, Row, agent_airlock, in_turns, microseconds, show, side

MB = 1_000_000
PRESIDIO_KINDS = ["EMAIL_ADDRESS", "PHONE_NUMBER", "CREDIT_CARD", "IBAN_CODE", "US_SSN"]


def source_code(size=MB):
    """The start of the standard library."""
    text = ""
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        if len(text) < size:
            text += path.read_text(encoding="utf-8", errors="replace")
    return text[:size]


def prose(size=MB):
    """Python's language reference, as `help()` shows it."""
    from pydoc_data.topics import topics

    text = "\n".join(topics.values())
    return (text * (size // len(text) + 1))[:size]


def log(size=MB):
    """A server's log, with an address in one line of twenty."""
    draw, lines = random.Random(1), []
    while len(lines) * 100 < size:
        who = f"user{draw.randrange(500)}" + ("@example.com" if draw.random() < 0.05 else "")
        lines.append(
            f"2027-01-04T10:{draw.randrange(60):02}:{draw.randrange(60):02}.{draw.randrange(999):03}Z"
            f" INFO GET /orders/{draw.randrange(10**9)} 200 {draw.randrange(900)}ms by {who}"
            f" trace={draw.getrandbits(128):032x}"
        )
    return "\n".join(lines)[:size]


def contact(n):
    return {
        "email": f"u{n}.x@example.com",
        "phone": f"+1 415 555 {1000 + n}",
        "ssn": f"536-22-{1000 + n}",
    }


def results():
    rows = [
        {"id": n, "name": f"Widget {n}", "price": n * 1.5, "note": "In stock at the warehouse"}
        for n in range(100)
    ]
    return {
        "100 rows, clean": rows,
        "100 rows, an address in each": [r | {"email": f"u{r['id']}.x@example.com"} for r in rows],
        "100 rows, three findings in each": [r | contact(r["id"]) for r in rows],
        "100 rows, a phone number in a sentence of each": [
            r | {"note": f"Please call 415-555-{2000 + r['id']} about the delay"} for r in rows
        ],
        "1 MB of prose": prose(),
        "1 MB of source code": source_code(),
        "1 MB of log": log(),
    }


def guarded_times(decorator):
    def returning(value):
        def tool():
            return value

        return decorator(tool)

    return {case: microseconds(returning(value), rounds=3) for case, value in results().items()}


def peer_times():
    from agent_airlock import Airlock, AirlockConfig

    logging.disable()
    with tempfile.TemporaryDirectory() as folder, open(os.devnull, "w") as null:
        os.chdir(folder)  # it writes an audit file where it runs
        with redirect_stdout(null):
            return guarded_times(Airlock(config=AirlockConfig(max_output_chars=0)))


def presidio():
    """Presidio's analyzer for the same kinds, with spaCy's small model and no downloads."""
    import spacy
    import tldextract
    from presidio_analyzer import AnalyzerEngine
    from presidio_analyzer.nlp_engine import SpacyNlpEngine

    tldextract.extract = tldextract.TLDExtract(suffix_list_urls=(), cache_dir=None)
    found = (path.parent for path in ROOT.glob(".programs/spacy-model/**/config.cfg"))
    engine = SpacyNlpEngine(models=[{"lang_code": "en", "model_name": "en_core_web_sm"}])
    engine.nlp = {"en": spacy.load(next(found, "en_core_web_sm"), exclude=["parser"])}
    analyzer = AnalyzerEngine(nlp_engine=engine)
    return lambda text, kinds=PRESIDIO_KINDS: analyzer.analyze(text, "en", kinds)


def rows():
    from airlock import Airlock

    peer = side(agent_airlock(), "masking", "peer")
    ours, theirs = in_turns(lambda: guarded_times(Airlock()), peer)
    for case, time in ours.items():
        target = 1 / 8 if "MB" in case else 1 / 5
        yield Row(f"Masking {case}", time, "µs", "agent-airlock", theirs[case], target)
    # Presidio slows down on long text, so it gets short pieces, and a twentieth of the whole.
    analyze, text = presidio(), prose()
    pieces = [text[start : start + 5000] for start in range(0, MB, 100_000)]
    time = microseconds(lambda: [analyze(piece) for piece in pieces], rounds=2) * 20
    yield Row("Masking 1 MB of prose", ours["1 MB of prose"], "µs", "Presidio", time, 1 / 50)


if __name__ == "__main__":
    print(json.dumps(peer_times())) if sys.argv[1:] == ["peer"] else show(rows())
