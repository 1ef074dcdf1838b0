"""The pytest plugin. Every pytest run imports it, so it imports nothing until it finds a test."""

from pathlib import Path

import pytest


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if not file_path.name.lower().endswith((".test.yaml", ".test.yml")):
        return None
    from airlock.testing.collect import collector

    return collector(file_path, parent)
