"""What masking finds and what it wrongly finds, beside Presidio and agent-airlock."""

import json
import random
import sys
import uuid

from benchmarks import masking
from benchmarks.harness import DATA, Row, agent_airlock, run_side, show

KINDS = ["EMAIL", "PHONE", "CREDIT_CARD", "IBAN", "US_SSN", "IP_ADDRESS"]


def dense_ids(size):
    """Ids, timestamps and hashes, with no word to tell them from personal data."""
    draw = random.Random(2)
    makers = [
        lambda: draw.randrange(10 ** draw.randint(6, 19)),
        lambda: draw.randrange(1_600_000_000, 1_900_000_000) * draw.choice([1, 1000, 10**6]),
        lambda: (
            f"2027-{draw.randint(1, 12):02}-{draw.randint(1, 28):02} {draw.randrange(24):02}:30"
        ),
        lambda: uuid.UUID(int=draw.getrandbits(128)),
        lambda: f"{draw.getrandbits(160):040x}",
        lambda: f"ORD-{draw.randint(2000, 2030)}-{draw.randrange(10**6):06}",
        lambda: draw.uniform(-180, 180),
    ]
    return " ".join(str(draw.choice(makers)()) for _ in range(size // 10))[:size]


def labelled(in_json):
    for line in (DATA / "pii" / "labelled.jsonl").read_text(encoding="utf-8").splitlines():
        text, spans = json.loads(line).values()
        if in_json:
            spans = [[len(json.dumps(text[:i])) - 1 for i in s[:2]] + s[2:] for s in spans]
        yield json.dumps(text) if in_json else text, spans


def score(find, examples):
    """Recall counts a span whose letters and digits are all covered; precision, any overlap."""
    found, right = [], []
    for text, spans in examples:
        findings = find(text)
        covered = {i for start, end in findings for i in range(start, end)}
        for start, end, kind in spans:
            if kind in KINDS:
                found.append(all(i in covered for i in range(start, end) if text[i].isalnum()))
        for start, end in findings:
            kinds = {kind for first, last, kind in spans if first < end and start < last}
            if kinds & set(KINDS) or "OTHER" not in kinds:
                right.append(bool(kinds & set(KINDS)))
    return 100 * sum(found) / len(found), 100 * sum(right) / len(right)


def figures(find, size):
    """`size` characters of each clean text are read."""
    result = {}
    clean = {"source code": masking.source_code(size), "dense ids": dense_ids(size)}
    if (DATA / "pii").exists():
        for in_json, where in ((False, "text"), (True, "JSON strings")):
            recall, precision = score(find, labelled(in_json))
            result |= {f"Recall in {where}, %": recall, f"Precision in {where}, %": precision}
        clean["a shop's orders"] = (DATA / "pii" / "clean-tool-result.json").read_text()[:size]
    for name, text in clean.items():
        pieces = (text[start : start + 10_000] for start in range(0, len(text), 10_000))
        count = sum(len(find(piece)) for piece in pieces)
        result[f"Findings per MB of {name}"] = count * masking.MB / len(text)
    return result


def peer_figures():
    from agent_airlock.sanitizer import detect_sensitive_data

    return figures(lambda t: [(d["start"], d["end"]) for d in detect_sensitive_data(t)], 200_000)


def rows():
    from airlock import scan

    analyze, kinds = masking.presidio(), [*masking.PRESIDIO_KINDS, "IP_ADDRESS"]
    peers = {
        "Presidio": figures(lambda t: [(f.start, f.end) for f in analyze(t, kinds)], 50_000),
        "agent-airlock": run_side(agent_airlock(), "masking_accuracy", "peer"),
    }
    ours = figures(lambda t: [f[:2] for f in scan(t, [*KINDS, "SECRET"])], masking.MB)
    for case, figure in ours.items():
        for peer, theirs in peers.items():
            yield Row(case, figure, "", peer, theirs[case])


if __name__ == "__main__":
    print(json.dumps(peer_figures())) if sys.argv[1:] == ["peer"] else show(rows())
