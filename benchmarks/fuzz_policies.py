"""Fuzz the loaders of policies and of their tests. Only `PolicyError` may come out, and quickly.

    pip install atheris
    python -m benchmarks.fuzz_policies -max_total_time=120

Other options go to libFuzzer. An input that fails is saved in the working directory.
"""

import re
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

# Most random changes break the YAML. These words lead to the code behind it.
WORDS = """
version name default mode include roles inherits tools rules limits id allow ask deny when
hours approvers rate budget of every per concurrent capabilities granted denied
directories path read hosts arguments unknown masking kinds patterns flow trusted paths urls
cost timeout placeholders policy at dns callers metadata tests steps as call args expect times
wait approve matrix calls
null true [] {} &a *a << 1e999 -1 '*' has(args.a) caller.roles tool.effect now matches('a') //"""


def main():
    import atheris

    with atheris.instrument_imports(include=["airlock"], enable_loader_override=False):
        import airlock.policy.conditions  # noqa: F401 - imported later, it would not be traced
        from airlock import PolicyError, load_policy
        from airlock.policy.files import shipped_policies
        from airlock.policy.lint import warnings_about
        from airlock.testing import Suite

    folder = Path(tempfile.mkdtemp(prefix="airlock-fuzz-"))
    corpus, words, file = folder / "corpus", folder / "words", folder / "input.yaml"
    corpus.mkdir()
    words.write_text("".join(f'"{word}"\n"{word}: "\n' for word in WORDS.split()))
    for policy in shipped_policies().values():
        for sample in (policy, policy.with_suffix(".test.yaml")):
            # Each top-level section is a seed: small inputs run many times faster.
            for n, section in enumerate(re.split(r"(?m)^(?=\w)", sample.read_text())):
                (corpus / f"{sample.name}.{n}").write_text(section)

    def load(data):
        if re.search(rb"(?im)^tools: *\S+:", data):  # would import whatever module it names
            return
        file.write_bytes(data)
        with suppress(PolicyError):
            warnings_about(load_policy(file))
        file.write_bytes(b"policy: read-only\n" + data)
        with suppress(PolicyError):
            Suite(file)

    options = ["-timeout=5", "-max_len=600", f"-dict={words}"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[1:], str(corpus)], load)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
