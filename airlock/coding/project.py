"""A coding agent's tools in one project, as the engine sees them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from airlock.assembly.route import Route
from airlock.coding import state
from airlock.core.call import Call, Step
from airlock.core.config import AirlockConfig
from airlock.core.context import AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.plain import to_json
from airlock.core.ports import Store
from airlock.core.response import AirlockResponse
from airlock.core.tool import Tool
from airlock.guard import Airlock
from airlock.pipeline import Pipeline
from airlock.policy.rules import Clock, Globs, Rule
from airlock.stores import open_store
from airlock.stores.sqlite import SQLiteStore

_LEASE_SECONDS = 120  # no process lives on to renew a hook's lease, so it must outlast the tool
_STORE_TIMEOUT = 10  # an agent starts many hooks at once
_WRITERS = ("Write", "Edit", "MultiEdit", "NotebookEdit", "Delete", "Move")
_FILE = dict.fromkeys(("Read", *_WRITERS), "file_path")  # the parameter that holds a tool's path
_FILE |= {"NotebookEdit": "notebook_path", "Grep": "path", "Glob": "path"}


class Settings(NamedTuple):
    """The options that both commands take."""

    policy: str
    store: str | None = None
    audit: str | None = None
    user: str | None = None
    roles: tuple[str, ...] = ()
    workspace: str | None = None
    audit_arguments: bool = False


class Setup:
    """The policy and the state. Relative paths in `settings` start from `folder`."""

    def __init__(self, settings: Settings, folder: str) -> None:
        self.settings = settings
        policy, own = state.load(settings.policy, folder)
        self.audit = settings.audit and os.path.join(folder, os.path.expanduser(settings.audit))
        self.database = state.store_file(settings.store, folder, own[0])
        if self.database:
            own += [self.database + suffix for suffix in ("", "-wal", "-shm", ".key")]
            self.store: Store = SQLiteStore(
                self.database, timeout=_STORE_TIMEOUT, lease_seconds=_LEASE_SECONDS
            )
        else:
            self.store = open_store(str(settings.store))
        own += filter(None, (self.audit, state.state_folder()))
        touches = _Touches(tuple(os.path.realpath(path).casefold() for path in own))
        hint = f"That is Airlock's own policy or state. {DO_NOT_RETRY}"
        rule = Rule("airlock-files", "deny", Globs(_WRITERS), when=touches, hint=hint)
        self.policy = policy.changed(rules=(*policy.rules, rule))
        vars(self.policy)["version"] = policy.version  # the trail names the file's policy


@dataclass(frozen=True)
class _Touches:
    paths: tuple[str, ...]
    caller_only = False

    def __call__(self, call: Call, clock: Clock) -> bool:
        if not isinstance(path := call.args.get(_FILE[call.tool.name]), str):
            return False
        path = os.path.join(path.casefold(), "")
        return any(path.startswith(own + os.sep) or own.startswith(path) for own in self.paths)


class Project:
    """One session of an agent. The first of `roots` is the project's folder."""

    def __init__(self, setup: Setup, agent: str, session: str, roots: Sequence[str]) -> None:
        settings = setup.settings
        self.folder = os.path.realpath(roots[0])
        config = AirlockConfig(roots=roots, audit_arguments=settings.audit_arguments)
        self.guard = Airlock(config, setup.policy, store=setup.store, audit=setup.audit)
        self.context = AirlockContext(
            agent,
            settings.user or os.environ.get("USER") or os.environ.get("USERNAME") or "user",
            settings.workspace,
            session,
            settings.roles,
            {"project": self.folder},
        )
        self._routes: dict[str, Route] = {}

    def trust(self, text: str) -> None:
        with self.context:
            self.guard.trust(text)

    def begin(self, name: str, args: dict[str, Any], cwd: str = "") -> tuple[Pipeline, Call]:
        """A path inside the project is sent as the user would name it, for flow control's sake."""
        parameter = _FILE.get(name, "")
        if name not in self._routes:
            tool = Tool(name, "", _Unchecked(self.folder, parameter))  # type: ignore[arg-type]
            self._routes[name] = self.guard.route(tool)
        path = (args.get("path") or os.curdir) if parameter == "path" else args.get(parameter)
        if parameter and path and isinstance(path, str):
            # Claude Code takes `..` out before it follows links.
            path = os.path.normpath(os.path.join(self.folder, cwd, os.path.expanduser(path)))
            args = args | {parameter: path.removeprefix(self.folder + os.sep)}
        route = self._routes[name]
        call = Call(route.tool, self.context, args)
        return route.select(call), call


def admit(pipeline: Pipeline, call: Call) -> bool:
    """Whether the call may run, once the person has said yes if `needs_person(call)`.

    It takes its share of every limit now, so that questions which wait cannot add up past one.
    """
    call.approver = _later
    while not pipeline.admit(call):
        if call.request is None:
            return False
        call.answers += (_Presumed(call.request),)
        call.restart(call.sent)
    if call.replayed:  # an agent cannot be handed a result in place of its tool's
        error = "This has been done, and happens only once."
        result = f"Its result was: {to_json(pipeline.masker.result(call, call.result))[:2000]}"
        pipeline.abandon(call, Refusal("denied", error, DO_NOT_RETRY, result, rule="once"))
    return not call.replayed


def needs_person(call: Call) -> bool:
    return bool(call.answers)


def question(call: Call, mask: Callable[[Call, Any], Any]) -> str:
    parts = (part for each in call.questions for part in (each.reason, each.hint) if part)
    return f"Airlock: {mask(call, ' '.join(parts))}"


def explain(refusal: AirlockResponse) -> str:
    """For the model. The first sentence says why, and the hints what to do."""
    named = ", ".join(f"{k}: {refusal[k]}" for k in ("code", "rule", "approval_id") if k in refusal)
    return " ".join([f"Airlock: {refusal.error}", *refusal.fix_hints, f"({named})"])


def _later(request: object) -> None:
    """Stands for the agent's or the editor's own prompt, which comes after admission."""


class _Presumed(NamedTuple):
    request: Any
    edited: bool = False


@dataclass
class _Unchecked:
    """The agent has held the arguments to its tool's schema, which it does not tell us."""

    folder: str
    path_parameter: str
    schema: dict[str, Any] = field(default_factory=dict)
    names = None
    blocking = needs_instance = False

    def validator(self, *settings: object) -> Step:
        return self._resolve

    def _resolve(self, call: Call) -> None:
        """Rules see a path as it really is: absolute, with links followed."""
        path = call.args.get(self.path_parameter)
        if path and isinstance(path, str) and "\0" not in path:
            real = os.path.realpath(os.path.join(self.folder, path))
            call.args = call.args | {self.path_parameter: real}
