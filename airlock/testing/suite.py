"""A file of policy tests: finding, loading and running it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

from airlock.core.context import ANONYMOUS, AirlockContext
from airlock.core.errors import AirlockError, SetupError
from airlock.core.plain import plain, to_json, visible
from airlock.core.spelling import did_you_mean, slip_for
from airlock.policy.document import MOST_BYTES, Mistakes, Table, line_of, mistake_at, read_document
from airlock.policy.files import find_policy, load_policy
from airlock.policy.forms import Reading, by_name, entry
from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Globs, Match, Source, is_glob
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
            raise Mistakes([mistake_at(table, ["policy"], str(error))]) from None
        try:
            tools = StandIns.load(form.tools, folder)
            at = START if form.at is None else form.at
            self.tester = PolicyTester(policy, tools, at=at, dns=form.dns, coverage=coverage)
        except SetupError as error:
            raise Mistakes([mistake_at(table, ["tools"], str(error))]) from None
        self._callers = {
            name: AirlockContext(**plain(dict(caller))) for name, caller in form.callers.items()
        }
        self.cases = [
            Case(
                each.name or f"test {number}",
                each.source.line,
                each.steps or [each],
                each.caller,
                each.at,
            )
            for number, each in enumerate(form.tests, 1)
        ]
        if form.matrix:
            self.cases += _cells(form.matrix, list(form.callers), table)
        if not self.cases:
            raise Mistakes([mistake_at(table, [], "The file has no tests.")])
        self._doubts = {name: _misspelt(each.roles, policy) for name, each in form.callers.items()}
        globs = [rule.tools for rule in policy.rules if isinstance(rule.tools, Globs)]
        named = [name for each in globs for name in each.patterns if not is_glob(name)]
        self._tools = dict.fromkeys([*named, *(tools.tools or ())])

    def run(self) -> list[Result]:
        return [self.run_case(case) for case in self.cases]

    def run_case(self, case: Case) -> Result:
        self.tester.reset(case.at)
        notes: list[str] = []
        for number, step in enumerate(case.steps, 1):
            name = step.caller or case.caller
            notes += self._doubts[name] if name else []
            for time in range(1, step.times + 1):
                try:
                    failure = _judge(step, outcome := self._take(step, name), notes)
                    if outcome and step.expect == "deny" and not (step.rule or step.code):
                        notes += map(visible, self._accidents(step.call, outcome))
                except AirlockError as error:
                    failure = visible(str(error))
                if failure:
                    failure = f"{_heading(case, number, time)}\n{failure}"
                    return Result(self.file, step.source.line, case.name, failure, notes)
        return Result(self.file, case.line, case.name, None, list(dict.fromkeys(notes)))

    def _accidents(self, tool: str | None, outcome: Outcome) -> Iterator[str]:
        """Slips in a test that would meet a bare `deny`, whatever the policy says."""
        for finding in outcome.findings:
            decider = "default" if finding.rule.effect == "allow" else finding.rule.id
            if finding.match is Match.FAILED and outcome.rule == decider:
                yield f"{tool} was refused by a condition that failed: {finding}"
        unknown = tool and tool not in self._tools and not outcome.findings
        if unknown and (meant := slip_for(str(tool), self._tools)):
            yield f"No rule is about {tool!r}. Did you mean {meant!r}?"

    def _take(self, step: StepForm, name: str | None) -> Outcome | None:
        tester, caller = self.tester, self._callers[name] if name else ANONYMOUS
        if step.call:
            args, returns = plain(step.args), plain(step.returns)
            return tester.call(
                step.call, args, caller, returns=returns, raises=step.raises, running=step.running
            )
        if decider := step.approve or step.reject:
            return tester.approve(self._callers.get(decider), approved=bool(step.approve))
        if step.user:
            tester.user(step.user, caller)
        elif step.finish:
            tester.finish()
        elif step.wait:
            tester.wait(step.wait)
        return None


def _read(file: str) -> tuple[Table, SuiteForm]:
    reading = Reading()
    if (table := read_document(file, reading.mistakes)) is not None:
        calls = by_name(entry(entry(table, "matrix"), "calls"))
        for kind, names in (("caller", entry(table, "callers")), ("call", calls)):
            reading.declared[kind] = names if isinstance(names, dict) else ()
        if (form := SuiteForm.of_table(table, reading)) and not reading.mistakes:
            return table, form
    raise Mistakes(reading.mistakes)


def _cells(matrix: MatrixForm, callers: list[str], table: Table) -> Iterator[Case]:
    if not callers:
        raise Mistakes([mistake_at(table, ["matrix"], "A matrix needs callers.")])
    for caller, (name, args) in product(callers, matrix.calls.items()):
        listed = [e for e in ("allow", "ask") if name in getattr(matrix, e).get(caller, ())]
        path = ["matrix", listed[0], caller] if listed else ["matrix", "calls", name]
        if len(listed) > 1:
            raise Mistakes([mistake_at(table, path, f"{name} is under both allow and ask.")])
        source, expect = (
            Source(table.source.file, line_of(table, path)),
            listed[0] if listed else "deny",
        )
        step = StepForm.model_construct(call=name, args=args, expect=expect, source=source)
        yield Case(f"matrix: {caller} calls {name}", source.line, [step], caller)


def _misspelt(roles: Iterable[str], policy: SecurityPolicy) -> list[str]:
    """A caller whose role is misspelt is denied everything, and so passes each `deny`."""
    known = dict(policy.roles)
    advice = {role: did_you_mean(role, known) for role in roles if role not in known}
    return [f"The policy has no role {role!r}.{more}" for role, more in advice.items() if more]


def _heading(case: Case, number: int, time: int) -> str:
    step = case.steps[number - 1]
    parts = [f"step {number}"] if len(case.steps) > 1 else []
    if step.times > 1:
        parts.append(f"time {time} of {step.times}")
    if step.call:
        call, caller = f"{step.call} {to_json(step.args or {})[:500]}", step.caller or case.caller
        parts.append(f"{call} as {caller}" if caller else call)
    return visible(", ".join(parts))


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
            return f"expected: {visible(repr(text))} to be masked\ngot:      {visible(shown[:500])}"
    return None
