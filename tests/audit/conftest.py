import pytest


@pytest.fixture
def trail(tmp_path, monkeypatch):
    monkeypatch.delenv("AIRLOCK_KEY", raising=False)
    return tmp_path / "audit.jsonl"
