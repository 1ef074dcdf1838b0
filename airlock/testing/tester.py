"""A policy under test. Calls go through the real pipeline, up to the point of running a tool."""

from __future__ import annotations

import json
import logging
import os
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from airlock.approvals.records import ApprovalError
from airlock.assembly.route import Route
from airlock.coding.state import state_folder
from airlock.coding.tools import IN_PROJECT, AgentTools
from airlock.core.call import Call
from airlock.core.config import AirlockConfig
from airlock.core.context import AirlockContext, get_current_context
from airlock.core.errors import SetupError, ToolError
from airlock.core.quantities import to_seconds
from airlock.doors.raw import unknown_tool
from airlock.guard import Airlock, Arguments
from airlock.pipeline import Pipeline
from airlock.policy.files import load_policy
from airlock.policy.model import SecurityPolicy
from airlock.policy.rules import Clock, Globs, Match, Rule
from airlock.stores.memory import MemoryStore
from airlock.testing.coverage import Coverage
from airlock.testing.outcome import Finding, Outcome
from airlock.testing.stand_ins import StandIns

Moment = datetime | str | float
START = "2027-01-04T10:00:00Z"  # a Monday
_PUBLIC_ADDRESS = "93.184.216.34"  # only ever judged: nothing connects to it


def to_time(what: str, value: object) -> float:
    """Seconds since the epoch. A time with no zone is local, as hours with none are."""
    try:
        if isinstance(value, str):
            value = datetime.fromisoformat(value.strip().upper())
        if isinstance(value, datetime):
            return value.timestamp()
        if isinstance(value, int | float) and not isinstance(value, bool):
            return datetime.fromtimestamp(value).timestamp()
    except (ValueError, OverflowError, OSError):
        pass
    raise SetupError(f"{what} must be a time such as {START}, not {value!r}.")


class PolicyTester:
    """Shadow mode is tested as if enforced. Every host name is public unless `dns` says not."""

    def __init__(
        self,
        policy: SecurityPolicy | str | os.PathLike[str],
        tools: Airlock | StandIns | str | os.PathLike[str] | None = None,
        *,
        at: Moment = START,
        dns: Mapping[str, str] | None = None,
        coverage: Coverage | None = None,
    ) -> None:
        self.policy = policy if isinstance(policy, SecurityPolicy) else load_policy(policy)
        self.coverage = coverage or Coverage()
        self._stand_ins = tools if isinstance(tools, StandIns) else StandIns.load(tools)
        self._agent = AgentTools(os.curdir, [*self.policy.sources, state_folder()])
        self._dns = {host.lower(): address for host, address in (dns or {}).items()}
        self._start = self.now = to_time("at", at)
        self._store = _Erasable()
        self._witness = _Witness(self.policy)
        # Its empty id sorts first, so it sees each call exactly as the rules are about to.
        watching = Rule("", "deny", Globs(("*",)), when=self._witness)
        config = self._stand_ins.settings.get("config", AirlockConfig())
        settings: dict[str, Any] = {
            **self._stand_ins.settings,
            "config": replace(config, resolver=self._resolve, audit_arguments=False),
            "policy": self.policy.changed(shadow=False, rules=(watching, *self.policy.rules)),
        }
        self._guard = Airlock(**settings, store=self._store, clock=lambda: self.now)
        self._routes: dict[str, Route] = {}
        self.reset()

    def reset(self, at: Moment | None = None) -> None:
        """Start again, with empty state and a new session."""
        self._store.erase()
        self.now = self._start if at is None else to_time("at", at)
        self.session_id = f"test-{os.urandom(6).hex()}"
        self._running: list[tuple[Pipeline, Call]] = []
        self._request: str | None = None

    def wait(self, duration: str | float | timedelta) -> None:
        self.now += to_seconds("wait", duration)

    def user(self, text: str, caller: AirlockContext | None = None) -> None:
        """The user says this, as `guard.trust` records it."""
        with self._in_session(caller):
            self._guard.trust(text)

    def call(
        self,
        name: str,
        args: Arguments = None,
        caller: AirlockContext | None = None,
        *,
        returns: Any = None,
        raises: str | None = None,
        running: bool = False,
    ) -> Outcome:
        """The stand-in `returns` or `raises` this. If `running`, it does so only at `finish`."""
        self._witness.findings = ()
        with _unlogged():
            pipeline, call = self._begin(name, args, caller)
            if pipeline.admit(call):
                if not call.replayed:
                    call.ran, call.result = True, returns
                    call.error = None if raises is None else ToolError(raises)
                if running:
                    self._running.append((pipeline, call))
                else:
                    pipeline.settle(call)
        outcome = _outcome(call, self._witness.findings)
        if outcome.effect == "ask" and call.refusal:
            self._request = call.refusal.approval_id
        self.coverage.record(self.policy, outcome)
        return outcome

    def saw(self, name: str, result: Any, caller: AirlockContext | None = None) -> None:
        """The session has read this result, whether or not the policy would allow the call."""
        pipeline, call = self._begin(name, {}, caller)
        call.ran, call.result = True, result
        pipeline.settle(call)

    def finish(self) -> None:
        """End the calls that were left running."""
        with _unlogged():
            while self._running:
                pipeline, call = self._running.pop(0)
                pipeline.settle(call)

    def approve(self, by: AirlockContext | None = None, *, approved: bool = True) -> Outcome:
        """Decide the last call that asked, by default as someone who may. `deny`: `by` may not."""
        desk = self._guard.approvals
        if (request := desk.get(self._request) if self._request else None) is None:
            raise ApprovalError("No call is waiting for approval.")
        if by is None:
            roles = [roles[0] for roles in request.approvers]
            user = f"not {request.caller.user_id}" if roles else request.caller.user_id
            by = AirlockContext(user_id=user, workspace_id=request.caller.workspace_id, roles=roles)
        try:
            decided = (desk.approve if approved else desk.reject)(request.id, by)
        except ApprovalError as error:
            return Outcome("deny", None, None, str(error))
        return Outcome("allow", None, None, f"The request is {decided.status}.")

    def route(self, name: str) -> Route:
        """Raises `SetupError` if the policy's facts do not fit the tool."""
        if name not in self._routes:
            if tool := (self._agent if self._is_agents(name) else self._stand_ins).get(name):
                self._routes[name] = self._guard.route(tool)
            else:
                known = list(self._stand_ins.tools or ())
                self._routes[name] = unknown_tool(self._guard.services, name, known)
        return self._routes[name]

    def _begin(
        self, name: str, args: Arguments, caller: AirlockContext | None
    ) -> tuple[Pipeline, Call]:
        route, caller = self.route(name), self._in_session(caller)
        if self._is_agents(name):
            caller = replace(caller, metadata={"project": self._agent.folder, **caller.metadata})
            with suppress(ValueError, RecursionError):  # the pipeline says what is wrong
                sent = json.loads(args) if isinstance(args, str | bytes) else args or {}
                if isinstance(sent, Mapping):
                    args = self._agent.as_sent(name, dict(sent))
        call = Call(route.tool, caller, args)
        return route.select(call), call

    def _is_agents(self, name: str) -> bool:
        """A coding agent's tool is judged as the hook would judge it in the working directory."""
        return self._stand_ins.tools is None and name in IN_PROJECT

    def _in_session(self, caller: AirlockContext | None) -> AirlockContext:
        caller = caller or get_current_context()
        return caller if caller.session_id else replace(caller, session_id=self.session_id)

    def _resolve(self, host: str, port: int) -> list[Any]:
        address = self._dns.get(host, _PUBLIC_ADDRESS)
        return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (address, port))]


class _Erasable(MemoryStore):
    def erase(self) -> None:
        MemoryStore.__init__(self)
        self.secret = os.urandom(32)  # or flow control would know a session again, as a lost one


class _Witness:
    """A condition that never holds, and notes how each rule stands to the call."""

    caller_only = False

    def __init__(self, policy: SecurityPolicy) -> None:
        self._policy = policy
        self._rules: dict[str, list[tuple[Rule, frozenset[str] | None]]] = {}
        self.findings: tuple[Finding, ...] = ()

    def __call__(self, call: Call, clock: Clock) -> bool:
        policy, tool = self._policy, call.tool
        if tool.name not in self._rules:
            rules = [(r, policy.holders(r.roles)) for r in policy.rules if r.tools(tool)]
            self._rules[tool.name] = rules
        self.findings = tuple(_finding(*each, call, clock) for each in self._rules[tool.name])
        return False


def _finding(rule: Rule, holders: frozenset[str] | None, call: Call, clock: Clock) -> Finding:
    match = rule.match(call, holders, clock)
    if match is Match.FAILED and (why_not := getattr(rule.when, "why_not", None)):
        return Finding(rule, match, why_not(call, clock))
    return Finding(rule, match)


def _outcome(call: Call, findings: tuple[Finding, ...]) -> Outcome:
    def matching(effect: str) -> tuple[str, ...]:
        return tuple(r.id for r, match, _ in findings if r.effect == effect and match is Match.YES)

    if (refusal := call.refusal) is None:
        rule, result = call.rule, call.result if call.error is None else str(call.error)
        reason = "The default allows it." if rule == "default" else f"Rule {rule} allows it."
        if call.replayed:
            reason = "It has happened before, so it gets the first result and does not run."
        elif call.approved:
            reason = "A person approved it."
        return Outcome(
            "allow", None, rule, reason, result, (rule or "", *matching("allow")), findings
        )
    if refusal.code == "approval_required":
        rules = tuple(question.rule for question in call.questions)
        reason = " ".join([str(refusal.error), *(each.reason for each in call.questions[1:])])
        return Outcome("ask", refusal.code, refusal.rule, reason, None, rules, findings)
    reason = " ".join([str(refusal.error).removesuffix(".") + ".", *refusal.fix_hints])
    rules = (refusal.rule or "", *matching("deny"))
    return Outcome("deny", refusal.code, refusal.rule, reason, None, rules, findings)


@contextmanager
def _unlogged() -> Iterator[None]:
    """A refusal that a test brings about is no news."""
    logger = logging.getLogger("airlock")
    before, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = before
