"""Flow control: a check early and late in a session, and recording a result against masking it."""

import json
import random
from functools import partial
from itertools import count

from airlock import Airlock, AirlockConfig, AirlockContext, SecurityPolicy, mask
from airlock.policy.model import FlowPolicy
from benchmarks import harness

SESSIONS = map(str, count())
KINDS = {
    "untrusted": {},
    "trusted": {"output": "trusted"},
    "untrusted with names": {"name_fields": ["id", "sender"]},
    "partly trusted": {"untrusted_fields": ["body"]},
}


def make_guard(flow=True):
    policy = SecurityPolicy.compiled(flow=FlowPolicy() if flow else None, default="allow")
    return Airlock(AirlockConfig(sanitize_output=False), policy, store="memory://")


def checks():
    guard = make_guard()

    @guard.tool(effect="read")
    def read_ticket(number: int):
        return f"Ticket {number}: order A{number} from customer{number}@example.org is late."

    @guard.tool(effect="irreversible", targets=["to"], output="trusted")
    def send_mail(to: str, body: str):
        return "sent"

    def check():
        return guard.check("send_mail", {"to": "ada@example.com", "body": "The orders are late."})

    with AirlockContext(session_id="long"):
        guard.trust("Summarise the tickets and mail ada@example.com.")
        times = []
        for numbers in (range(10), range(10, 10_000)):
            for number in numbers:
                read_ticket(number)
            assert check().effect == "allow"
            times.append(harness.microseconds(check))
    yield harness.Row("Check, 10,000th call", times[1], "µs", "10th call", times[0], 1.2)


def messages(size):
    """Records of about `size` bytes. Word frequencies follow Zipf's law, as those of prose do."""
    draw = random.Random(size)
    words = ["".join(draw.choices("etaoinshrdlucmf", k=draw.randint(2, 9))) for _ in range(20_000)]
    weights = [1 / rank for rank in range(1, len(words) + 1)]
    bodies = iter(draw.choices(words, weights, k=size // 6))
    return [
        {
            "id": number,
            "sender": f"{draw.choice(words)}@example.org",
            "date": f"2027-01-{draw.randint(1, 28):02}",
            "body": " ".join(next(bodies) for _ in range(60)) + ".",
        }
        for number in range(size // 500)
    ]


def call_time(result, facts, flow=True):
    """Each call is a session's first, so that no label is there already."""
    guard = make_guard(flow)
    tool = guard.tool("read", effect="read", **facts)(lambda query: result)

    def call():
        with AirlockContext(session_id=next(SESSIONS)):
            tool("unread")

    return harness.microseconds(call, rounds=3)


def recording():
    """Masking is quickest on text with nothing to mask, which makes that the hardest comparison."""
    for size in (1000, 100_000, 1_000_000):
        records = messages(size)
        text = "\n".join(record["body"] for record in records)
        for shape, result, kinds in (("records", records, KINDS), ("text", text, list(KINDS)[:2])):
            bare = call_time(result, {}, flow=False)
            masking = harness.microseconds(partial(mask, result), rounds=3)
            for kind in kinds:
                case = f"Record {len(json.dumps(result)) / 1000:,.1f} KB of {shape}, {kind}"
                ours = call_time(result, KINDS[kind]) - bare
                yield harness.Row(case, ours, "µs", "masking", masking, 3)


def rows():
    yield from checks()
    yield from recording()


if __name__ == "__main__":
    harness.show(rows())
