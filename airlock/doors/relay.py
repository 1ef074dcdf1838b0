"""A call that an adapter hands to a framework, which may hand it on to a decorated function.

Under one guard and one name the adapter only reads the model's arguments, and the decorator does
the rest. Otherwise each runs its own pipeline, and the decorator's leaves out what the adapter's
has already taken or asked.
"""

from __future__ import annotations

from dataclasses import fields, replace
from typing import Any, TypeVar

from airlock.arguments.hints import unrestored
from airlock.assembly.route import Route
from airlock.core.call import Call, Refuse
from airlock.core.claims import Claim
from airlock.core.errors import Refusal, is_control_flow
from airlock.core.plain import plain
from airlock.core.ports import Store
from airlock.pipeline import Pipeline

Variant = TypeVar("Variant", bound=Pipeline)


class Relay(Call):
    route: Route
    decorator: Route | None = None  # of the function that the framework is about to call
    inner: Call | None = None  # that function's call, once it is made
    screened = False  # only the arguments have been checked

    def join(self, route: Route, call: Call) -> Route:
        """The route of a decorated call that is made while this one runs."""
        if route is not self.decorator:
            return route
        self.inner = call
        call.approver, call.restored = self.approver, self.restored
        if self.screened:
            call.stripped = self.stripped
            return route
        return _Second(route, self)


def vary(kind: type[Variant], pipeline: Pipeline, **changes: Any) -> Variant:
    return kind(**{f.name: getattr(pipeline, f.name) for f in fields(pipeline)} | changes)


class Screen(Pipeline):
    """Checks the arguments alone, and reports only a call that the decorator never sees."""

    def admit(self, call: Any) -> bool:
        call.screened = True
        try:
            for check in self.checks:
                check(call)
        except Exception:
            call.restart(call.sent)
            return super().admit(call)
        return True

    def settle(self, call: Any) -> None:
        if call.inner is None:
            super().settle(call)
            return
        call.decorator = None
        if refusal := call.inner.refusal:
            call.refusal, call.error = refusal, None
            return
        try:  # middleware or a toolset may have added to what the decorator masked
            if call.stripped:
                call.stripped = self.masker.text(call, call.stripped)
            if call.error is None:
                call.result = self.masker.text(call, call.result)
            elif not is_control_flow(call.error):
                call.error = self.masker.error(call, call.error)
        except Exception as fault:
            self._finish(call, fault)


class First(Pipeline):
    """An adapter's, in front of a decorator's. If that one stops the call, nothing is used up."""

    def settle(self, call: Any) -> None:
        inner, call.decorator = call.inner, None
        if inner and (refusal := inner.refusal):
            told = ("status", "tool_name", "code", "error", "fix_hints")
            details = {key: value for key, value in refusal.items() if key not in told}
            call.error = Refusal(refusal.code, refusal.error, *refusal.fix_hints, **details)
        if inner and call.error is not None and not inner.ran:
            call.ran = False
            self.abandon(call, call.error)
        else:
            super().settle(call)


class _Second(Route):
    def __init__(self, route: Route, first: Relay) -> None:
        self.services, self.tool = route.services, route.tool
        self._route, self._first = route, first
        self._theirs = first.route.select(first)
        self._price: object = None

    def select(self, call: Call) -> Pipeline:
        own = self._route.select(call)
        checks, takes, first = own.checks, own.takes, self._first
        if self._theirs.once and _place(self.services.store) == _place(first.route.services.store):
            # It would find the adapter's attempt in doubt.
            checks = tuple(check for check in checks if check is not own.once)
        if own.probe == self._theirs.probe:  # a breaker that both guards hold has one to give
            takes = tuple(take for take in takes if take != own.probe)
        return replace(
            own,
            checks=(self._as_sent, *checks, self._leave_out),
            takes=takes,
            after=(*own.after, self._share_outcome),
        )

    def _as_sent(self, call: Call) -> None:
        """Let this guard, too, judge the unknown arguments and placeholders that the model sent."""
        first = self._first
        if call.answers:
            return
        names = call.tool.parameters.names
        stripped = () if names is None else (name for name in first.stripped if name not in names)
        unknown = {name: first.sent[name] for name in stripped if name in first.sent}
        withheld = {
            name: unrestored(call.sent[name], first.restored)
            for name, mode in call.tool.facts.placeholders.items()
            if mode != "restore" and name in call.sent
        }
        call.sent = call.args = unknown | call.sent | withheld

    def _leave_out(self, call: Call) -> None:
        first = self._first
        if any(answer.edited for answer in call.answers):
            edited = Call(first.tool, first.context, plain(call.sent, reveal=True))
            for check in self._theirs.checks:
                check(edited)
        elif first.approved and self.services.approver in (None, first.route.services.approver):
            heard = ((), *first.approved.approvers)
            call.questions = tuple(q for q in call.questions if q.approvers not in heard)
        held = set(map(_allowance, first.claims))
        call.claims = tuple(claim for claim in call.claims if _allowance(claim) not in held)
        self._price = call.cost

    def _share_outcome(self, call: Call) -> None:
        """The adapter's guard must see the data before this one's placeholders hide it."""
        first, theirs = self._first, self._theirs
        if call.cost != self._price:
            first.cost = call.cost
        if theirs.flow:
            theirs.flow.label(first, call.error or call.result)
        if call.error is None:
            call.result = theirs.masker.text(first, call.result)


def _place(store: Store) -> object:
    """The same for two connections to one database."""
    return store.secret if store.blocking else id(store)


def _allowance(entry: tuple[Store, Claim, Refuse]) -> object:
    store, claim, _ = entry
    return _place(store), claim.key[0], getattr(claim, "limit", None)
