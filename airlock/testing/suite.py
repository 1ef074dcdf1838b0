"""A file of policy tests: finding, loading and running it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import AirlockError, PolicyError, SetupError
from airlock.core.plain import plain, to_json, visible
from airlock.core.spelling import did_you_mean
from airlock.policy.document import MOST_BYTES, Mistake, Mistakes, Table, line_of, read_document
from airlock.policy.files import find_policy, load_policy
from airlock.policy.forms import Reading, entry
from airlock.testing.coverage import Coverage
from airlock.testing.format import MatrixForm, StepForm, SuiteForm
from airlock.testing.outcome import Outcome
from airlock.testing.stand_ins import StandIns
from airlock.testing.tester import START, PolicyTester

_NOT_THE_POLICY = ("invalid_arguments", "identity_required")
_SIGNS = rb"(?m)^[^\w\s#]{0,5}(policy|callers)\W?:|expect\W?: *\W?(allow|ask|deny)\b"


class Case(NamedTuple):
    name: str
    line: int
    steps: Sequence[StepForm]
    caller: str | None = None
    at: float | None = None


class Result(NamedTuple):
    file: str
    line: int
    name: str
    failure: str | None
    notes: list[str]  # reasons to doubt a pass


def find_tests(path: Path) -> Iterator[Path]:
    """A test file, a policy's tests, or those under a folder, less hidden ones and environments."""
    if not path.is_dir():
        beside = path.with_suffix(f".test{path.suffix}")
        yield beside if beside.exists() else path
    for folder, folders, files in os.walk(path):
        folders[:] = sorted(
            name
            for name in folders
            if not re.match(r"\.|node_modules$|site-packages$", name)
            and not Path(folder, name, "pyvenv.cfg").exists()
        )
        named = (Path(folder, n) for n in sorted(files) if re.search(r"(?i)\.test\.ya?ml$", n))
        yield from filter(is_policy_test, named)


def is_policy_test(path: Path) -> bool:
    """Other programs' files end in .test.yaml too. An empty one counts as ours, and is an error."""
    with path.open("rb") as stream:
        head = stream.read(MOST_BYTES).replace(b"\0", b"").lower()
    return not head.strip() or bool(re.search(_SIGNS, head))


class Suite:
    """Raises `PolicyError`, with every mistake, if the file or its policy has any."""

    def __init__(self, path: str | os.PathLike[str], coverage: Coverage | None = None) -> None:
        self.file = os.fspath(path)
        table, form = _read(self.file)
        folder = os.path.dirname(self.file)
        try:
            policy = load_policy(find_policy(form.policy, folder))
        except Mistakes:
            raise
        except SetupError as error:
            raise Mistakes([Mistake(self.file, line_of(table, ["policy"]), str(error))]) from None
        try:
            tools = StandIns.load(form.tools, folder)
            at = START if form.at is None else form.at
            self.tester = PolicyTester(policy, tools, at=at, dns=form.dns, coverage=coverage)
        except SetupError as error:
            raise Mistakes([Mistake(self.file, line_of(table, ["tools"]), str(error))]) from None
        self._callers = {
            name: AirlockContext(**plain(dict(caller))) for name, caller in form.callers.items()
        }
        self.cases = [
            Case(
                test.name or f"test {n}",
                test.source.line,
                test.steps or [test],
                test.caller,
                test.at,
            )
            for n, test in enumerate(form.tests, 1)
        ]
        if form.matrix:
            self.cases += _cells(form.matrix, list(form.callers), table)
        if not self.cases:
            raise Mistakes([Mistake(self.file, 1, "The file has no tests.")])

    def run(self) -> list[Result]:
        return [self.run_case(case) for case in self.cases]

    def run_case(self, case: Case) -> Result:
        self.tester.reset(case.at)
        notes: list[str] = []
        for number, step in enumerate(case.steps, 1):
            name = step.caller or case.caller
            for time in range(1, step.times + 1):
                try:
                    failure = _judge(step, self._take(step, name), notes)
                except AirlockError as error:
                    failure = visible(str(error))
                if failure:
                    where = [f"step {number}"] * (len(case.steps) > 1)
                    where += [f"time {time} of {step.times}"] * (step.times > 1)
                    what = f"{step.call} {to_json(step.args or {})[:500]}" * bool(step.call)
                    where += [what + f" as {name}" * bool(name)] * bool(what)
                    failure = f"{visible(', '.join(where))}\n{failure}"
                    return Result(self.file, step.source.line, case.name, failure, notes)
        return Result(self.file, case.line, case.name, None, list(dict.fromkeys(notes)))

    def _take(self, step: StepForm, name: str | None) -> Outcome | None:
        tester, caller = self.tester, self._caller(name)
        if step.call:
            args, returns = plain(step.args), plain(step.returns)
            return tester.call(
                step.call, args, caller, returns=returns, raises=step.raises, running=step.running
            )
        if decider := step.approve or step.reject:
            by = None if decider is True else self._caller(str(decider))
            return tester.approve(by, approved=bool(step.approve))
        if step.user:
            tester.user(step.user, caller)
        elif step.finish:
            tester.finish()
        elif step.wait:
            tester.wait(step.wait)
        return None

    def _caller(self, name: str | None) -> AirlockContext:
        if name is not None and name not in self._callers:
            raise SetupError(f"Unknown caller {name!r}.{did_you_mean(name, self._callers)}")
        return ANONYMOUS if name is None else self._callers[name]


def _read(file: str) -> tuple[Table, SuiteForm]:
    reading = Reading()
    try:
        table = read_document(file, reading.mistakes)
    except OSError as error:
        raise PolicyError(f"{file} cannot be read: {error.strerror}.") from None
    if table is not None:
        names = {"caller": entry(table, "callers"), "call": entry(entry(table, "matrix"), "calls")}
        reading.declared = {
            k: found if isinstance(found, dict) else () for k, found in names.items()
        }
        if (form := SuiteForm.of_table(table, reading)) and not reading.mistakes:
            return table, form
    raise Mistakes(reading.mistakes)


def _cells(matrix: MatrixForm, callers: list[str], table: Table) -> Iterator[Case]:
    file = table.source.file
    if not callers:
        raise Mistakes([Mistake(file, matrix.source.line, "A matrix needs callers.")])
    for caller in callers:
        for name, args in matrix.calls.items():
            listed = [e for e in ("allow", "ask") if name in getattr(matrix, e).get(caller, ())]
            line = line_of(table, ["matrix", *([listed[0], caller] if listed else ["calls", name])])
            source = matrix.source._replace(line=line)
            if len(listed) > 1:
                raise Mistakes([Mistake(file, line, f"{name} is under both allow and ask.")])
            expect = listed[0] if listed else "deny"
            step = StepForm.model_construct(call=name, args=args, expect=expect, source=source)
            yield Case(f"matrix: {caller} calls {name}", line, [step], caller)


def _judge(step: StepForm, outcome: Outcome | None, notes: list[str]) -> str | None:
    """What is wrong with a step's outcome, if anything."""
    if outcome is None:
        return None
    expect = step.expect or (None if step.call else "allow")
    if expect and (mismatch := outcome.mismatch(expect, step.rule, step.code)):
        return mismatch
    unmeant = expect is None or (outcome.code in _NOT_THE_POLICY and not (step.code or step.rule))
    if outcome.effect == "deny" and unmeant:
        notes.append(visible(f"{step.call} was refused with {outcome.code}: {outcome.reason}"))
    shown = to_json(outcome.result) if step.hides else ""
    for text in step.hides:
        if (written := to_json(text)[1:-1]) not in to_json([step.returns, step.raises]):
            return visible(f"hides names {text!r}, which the stand-in does not return.")
        if written in shown:
            return (
                visible(f"expected: {text!r} to be masked") + f"\ngot:      {visible(shown[:500])}"
            )
    return None
