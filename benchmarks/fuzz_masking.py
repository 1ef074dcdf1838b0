"""Coverage-guided fuzzing of masking: no crash, valid JSON, and the same text however it is cut
and however often it is masked.

Needs `atheris`, and takes libFuzzer's options:

    python -m benchmarks.fuzz_masking -max_total_time=120
"""

import json
import sys

from airlock import Airlock, mask
from tests.masking.samples import HARMLESS, TEXTS, TOKENS, unmarked

# Random bytes seldom spell a finding, so each byte past ASCII stands for a whole sample.
SAMPLES = [unmarked(text) for _, text in TEXTS] + HARMLESS + list(TOKENS.values())


@Airlock()
def streamed(text: str, size: int):
    for start in range(0, len(text), size):
        yield text[start : start + size]


def check(data):
    if len(data) < 3:
        return
    size, shift, *body = data
    text = "".join(chr(b) if b < 128 else SAMPLES[(b + shift) % len(SAMPLES)] for b in body)
    document = json.dumps({"text": text})
    json.loads(mask(document))
    for form in (text, document):
        masked = mask(form)
        assert mask(masked) == masked, f"Masking twice changes {form!r}"
        assert "".join(streamed(form, size % 32 + 1)) == masked, f"Cutting changes {form!r}"


if __name__ == "__main__":
    import atheris

    atheris.instrument_all()
    atheris.Setup([sys.argv[0], "-max_len=24", *sys.argv[1:]], check)
    atheris.Fuzz()
