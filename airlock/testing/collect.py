"""Policy tests as pytest items."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from airlock.core.errors import AirlockError
from airlock.core.plain import visible
from airlock.testing.suite import Case, Suite, is_policy_test


def collector(path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    named = parent.session.isinitpath(path)
    return PolicyFile.from_parent(parent, path=path) if named or is_policy_test(path) else None


class PolicyFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            suite = Suite(self.path)
        except AirlockError as error:
            raise self.CollectError(str(error)) from None
        for case in suite.cases:
            yield PolicyItem.from_parent(self, name=visible(case.name), suite=suite, case=case)


class PolicyItem(pytest.Item):
    def __init__(self, *, suite: Suite, case: Case, **node: Any) -> None:
        super().__init__(**node)
        self._suite = suite
        self._case = case

    def runtest(self) -> None:
        result = self._suite.run_case(self._case)
        for note in result.notes:
            self.warn(pytest.PytestWarning(note))
        if result.failure:
            pytest.fail(f"{result.file}:{result.line}: {result.failure}", pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self._case.line - 1, self.name
