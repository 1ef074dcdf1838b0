from textwrap import dedent

import pytest

from airlock import load_policy


@pytest.fixture
def load(tmp_path):
    """Writes a policy file, and loads it."""

    def load(text, name="policy.yaml"):
        (tmp_path / name).write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return load_policy(tmp_path / name)

    return load
