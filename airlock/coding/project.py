"""A coding agent's tools in one project, as the engine sees them."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from airlock.assembly.route import Route
from airlock.coding import state
from airlock.coding.tools import AgentTools
from airlock.core.call import Call
from airlock.core.config import AirlockConfig
from airlock.core.context import AirlockContext
from airlock.core.errors import DO_NOT_RETRY, Refusal, SetupError
from airlock.core.plain import to_json
from airlock.core.ports import Store
from airlock.core.response import AirlockResponse
from airlock.guard import Airlock
from airlock.pipeline import Pipeline
from airlock.stores import open_store
from airlock.stores.sqlite import SQLiteStore

_LEASE_SECONDS = 120  # no process lives on to renew a hook's lease, so it must outlast the tool
_STORE_TIMEOUT = 10  # an agent starts many hooks at once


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
        self.policy = policy = state.load(settings.policy, folder)
        for tools, facts in policy.facts:
            if facts.timeout is not None:
                raise SetupError(
                    f"The policy gives {tools} a timeout, but a coding agent runs its tools "
                    "itself, so Airlock cannot stop one. Set the time limit in the agent."
                )
        self.own = [*policy.sources, state.state_folder()]
        self.database = state.store_file(settings.store, folder, str(policy.file))
        if self.database:
            self.own += [self.database + suffix for suffix in ("", "-wal", "-shm", ".key")]
            self.store: Store = SQLiteStore(
                self.database, timeout=_STORE_TIMEOUT, lease_seconds=_LEASE_SECONDS
            )
        else:
            self.store = open_store(str(settings.store))
        self.audit = settings.audit and os.path.join(folder, os.path.expanduser(settings.audit))
        if self.audit:
            from airlock.audit.chain import state_path

            self.own += [self.audit, state_path(self.audit)]


class Project:
    """One session of an agent. The first of `roots` is the project's folder."""

    def __init__(self, setup: Setup, agent: str, session: str, roots: Sequence[str]) -> None:
        settings = setup.settings
        self._tools = AgentTools(roots[0], setup.own)
        self.folder = self._tools.folder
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
        if name not in self._routes:
            self._routes[name] = self.guard.route(self._tools.get(name))
        route = self._routes[name]
        call = Call(route.tool, self.context, self._tools.as_sent(name, args, cwd))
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
