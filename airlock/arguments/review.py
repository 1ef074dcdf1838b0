"""What becomes of a flawed call: it is mended and runs, or is refused with advice.

Every repair goes into one draft, which is judged again. If all were forgivable, the draft runs.
If some were only advice, a draft that passes is the refusal's `suggested_args`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from airlock.arguments import hints, repairs
from airlock.arguments.flaws import MISSING, NOT_FINITE, UNKNOWN, Flaw, Judge, Path
from airlock.arguments.repairs import NOTHING
from airlock.arguments.shape import Shape
from airlock.core.call import Call
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.errors import Refusal

_ROUNDS = 8  # a repair can uncover further flaws, as decoding JSON text does
_MOST_PROBLEMS = 1000  # more than a suggestion has room to repair
_MOST_NAMES = 100
_SUGGESTION_BYTES = 2000
_HARMLESS_CHARACTERS = 6  # of a number or boolean that a hint repeats


class Draft:
    """Arguments under repair. What was sent is copied as far as it is changed."""

    def __init__(self, args: dict[str, Any]) -> None:
        self.args = dict(args)
        self.edits = 0
        self._copies: dict[int, Any] = {}

    def get(self, path: Path) -> Any:
        """The value at `path`; `NOTHING` if the tool's own validators have moved it."""
        value: Any = self.args
        for key in path:
            if isinstance(value, dict):
                value = value.get(key, NOTHING)
            elif isinstance(value, list | tuple) and type(key) is int and 0 <= key < len(value):
                value = value[key]
            else:
                return NOTHING
        return value

    def put(self, path: Path, value: Any) -> None:
        """Set the value at `path`, or remove it with `NOTHING`."""
        holder: Any = self.args
        for key in path[:-1]:
            inner = holder[key]
            if id(inner) not in self._copies:
                inner = holder[key] = dict(inner) if isinstance(inner, dict) else list(inner)
                self._copies[id(inner)] = inner
            holder = inner
        if value is NOTHING:
            del holder[path[-1]]
        else:
            holder[path[-1]] = value
        self.edits += 1


class Problem(NamedTuple):
    flaw: Flaw
    message: str
    advice: str = ""


class Review:
    def __init__(
        self, call: Call, shape: Shape, mode: UnknownArgsMode, config: AirlockConfig
    ) -> None:
        self._call = call
        self._shape = shape
        self._mode = mode
        self._config = config
        self._draft = Draft(call.args)
        self._advised: list[Problem] = []  # repaired in the draft, but for the caller to confirm
        self._blocked: list[Path] = []
        self._stripped: list[Path] = []

    def conclude(self, judge: Judge, flaws: list[Flaw], lasting: list[Flaw]) -> None:
        """Set `call.args` and `call.stripped`, or refuse. No judge sees the `lasting` flaws."""
        for _ in range(_ROUNDS):
            edits, unrepaired = self._draft.edits, self._repair(lasting + flaws)
            if edits == self._draft.edits or len(self._advised) > _MOST_PROBLEMS:
                raise self._refusal(unrepaired, passes=False)
            args, flaws = judge(self._draft.args)
            if not (flaws or lasting):
                break
        else:
            raise self._refusal([Problem(flaw, flaw.message) for flaw in flaws], passes=False)
        if self._advised or self._blocked:
            raise self._refusal([], passes=True)
        self._call.args = args
        self._call.stripped = tuple(self._names(self._stripped))

    def _repair(self, flaws: list[Flaw]) -> list[Problem]:
        """Repair what can be, and return the rest."""
        unrepaired: list[Problem] = []
        done: set[Path] = set()  # a value can break several rules
        for flaw in flaws:
            if flaw.path in done:
                continue
            edits = self._draft.edits
            problem = self._unknown(flaw) if flaw.type == UNKNOWN else self._wrong(flaw)
            is_repaired = edits != self._draft.edits
            if is_repaired or flaw.is_mismatch:
                done.add(flaw.path)
            if problem:
                (self._advised if is_repaired else unrepaired).append(problem)
                if len(self._advised) + len(unrepaired) > _MOST_PROBLEMS:
                    break
        return unrepaired

    def _unknown(self, flaw: Flaw) -> Problem | None:
        path, outer = flaw.path, flaw.path[:-1]
        value = self._draft.get(path)
        if value is NOTHING:
            return Problem(flaw, "Unknown parameter", "Remove it.")
        given = self._draft.get(outer)
        members = self._shape.at(outer).members
        left_out = [name for name in members if name not in given and name != path[-1]]
        if meant := left_out and repairs.respelled(path[-1], left_out):
            if meant.is_evident:
                self._draft.put(path, NOTHING)
                self._draft.put((*outer, meant.word), value)
            return Problem(flaw, "Unknown parameter", f"Did you mean {meant.word!r}?")
        self._draft.put(path, NOTHING)
        if self._mode is UnknownArgsMode.BLOCK:
            self._blocked.append(path)
        elif self._mode is UnknownArgsMode.STRIP_AND_LOG:
            self._stripped.append(path)
        return None

    def _wrong(self, flaw: Flaw) -> Problem | None:
        path = flaw.path
        shape, value = self._shape.at(path), self._draft.get(path)
        if flaw.type == MISSING:
            wanted = hints.expected(shape)
            return Problem(flaw, "Missing required parameter", wanted and f"Send {wanted}.")
        if flaw.type == NOT_FINITE:
            return Problem(flaw, "Expected a finite number, not NaN or infinity")
        if not (flaw.is_mismatch and path and value is not NOTHING and hints.expected(shape)):
            form = flaw.type.endswith("parsing") and hints.format_example(shape)
            return Problem(flaw, flaw.message, f"Try: {hints.dotted(path)}={form}" if form else "")
        better = repairs.equivalent(value, shape, self._config.max_argument_depth)
        if better is NOTHING and self._config.coerce:
            better = repairs.converted(value, shape)
        if better is not NOTHING:
            self._draft.put(path, better)
            return None
        if repairs.takes(shape, value):  # the schema does not tell the whole story
            return Problem(flaw, flaw.message)
        message = f"Expected {hints.expected(shape)}"
        if not any(type(choice) is type(value) for choice in shape.choices):
            message += f", got {hints.type_name(value)}"
        return Problem(flaw, message, self._advise(path, value, shape))

    def _advise(self, path: Path, value: Any, shape: Shape) -> str:
        """Put the evident repair of a mismatch, if it has one, in the draft. Say what to do."""
        put, where = self._draft.put, hints.dotted(path)
        if (better := repairs.converted(value, shape)) is not NOTHING:
            put(path, better)
            shown = hints.as_json(better)
            if len(shown) <= _HARMLESS_CHARACTERS and not self._call.restored:
                return f"Try: {where}={shown}"
            return f"Send it {'in' if isinstance(better, str) else 'without'} quotes."
        if value is None:
            outer = self._shape.at(path[:-1])
            if path[-1] in outer.members and path[-1] not in outer.required:
                put(path, NOTHING)
                return "Leave it out to use its default."
        if meant := shape.choices and repairs.respelled(value, shape.choices):
            if meant.is_evident:
                put(path, meant.word)
            return f"Did you mean {hints.as_json(meant.word)}?"
        if (items := repairs.as_list(value, shape, self._config.max_argument_depth)) is not NOTHING:
            put(path, items)
            return f"Send a list, even of one item: {where}=[...]"
        form = hints.example(shape)
        return f"Try: {where}={form}" if form else ""

    def _refusal(self, unrepaired: list[Problem], passes: bool) -> Refusal:
        still_wrong = {problem.flaw.path for problem in unrepaired}
        problems = [
            problem._replace(advice="") if problem.flaw.path in still_wrong else problem
            for problem in self._advised
        ] + unrepaired
        lines, errors = [], []
        for flaw, message, advice in problems[: hints.MOST_LISTED]:
            path, message = self._as_sent(flaw.path), hints.bounded(self._as_sent(message))
            lines.append(f"{hints.dotted(path)}: {message.rstrip('.')}. {self._as_sent(advice)}")
            errors.append(_error(path, flaw.type, message))
        if (rest := len(problems) - hints.MOST_LISTED) > 0:
            least = "At least " if len(problems) > _MOST_PROBLEMS else ""
            lines.append(f"{least}{rest:,} more errors are not listed.")
        details: dict[str, Any] = {"validation_errors": errors}
        if self._blocked:
            lines.append(f"Remove unknown parameters: {hints.listed(self._blocked, self._name)}")
            for path in self._blocked[: hints.MOST_LISTED]:
                errors.append(_error(self._as_sent(path), UNKNOWN, "Unknown parameter"))
        near_misses = [flaw.path for flaw, _, _ in problems if flaw.type == UNKNOWN]
        if near_misses or self._blocked:
            details["blocked_args"] = self._names(near_misses + self._blocked)
        if self._stripped:
            details["stripped_args"] = self._names(self._stripped)
        if passes and (suggestion := self._suggestion()) is not None:
            details["suggested_args"] = suggestion
        return Refusal("invalid_arguments", "Validation failed", *map(str.strip, lines), **details)

    def _suggestion(self) -> dict[str, Any] | None:
        args: dict[str, Any] = self._as_sent(self._draft.args)
        try:
            text = hints.as_json(args)
        except (TypeError, ValueError, RecursionError):  # Python objects that JSON cannot carry
            return None
        if len(text.encode(errors="surrogatepass")) >= _SUGGESTION_BYTES:
            return None
        # A repair may have turned a restored value into a number.
        return None if any(real in text for real in self._call.restored) else args

    def _names(self, paths: list[Path]) -> list[str]:
        return [self._name(path) for path in paths[:_MOST_NAMES]]

    def _name(self, path: Path) -> str:
        return hints.dotted(self._as_sent(path))

    def _as_sent(self, value: Any) -> Any:
        restored = self._call.restored
        return hints.unrestored(value, restored) if restored else value


def _error(path: Path, kind: str, message: str) -> dict[str, Any]:
    return {"loc": [hints.name(key) for key in path], "type": kind, "msg": message}
