"""`Airlock`: the decorator, and the firewall that holds the tools it has decorated."""

from __future__ import annotations

import inspect
import os
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast, overload
from weakref import WeakSet

from airlock.approvals.transaction import Transaction
from airlock.arguments import from_schema, from_signature
from airlock.assembly.route import DeadEnd, Route
from airlock.assembly.services import Resolver, Services, to_policy
from airlock.core.call import Call
from airlock.core.capability import required_by
from airlock.core.config import AirlockConfig, UnknownArgsMode
from airlock.core.context import AirlockContext, get_current_context
from airlock.core.errors import SetupError
from airlock.core.facts import Facts
from airlock.core.quantities import check_function
from airlock.core.response import AirlockResponse, Decision
from airlock.core.spelling import choose
from airlock.core.tool import Tool, kind_of
from airlock.doors import raw
from airlock.doors.decorator import Delivery, wrap
from airlock.policy.model import SecurityPolicy

if TYPE_CHECKING:
    from airlock.approvals.desk import Approvals
    from airlock.approvals.request import ApprovalRequest
    from airlock.core.ports import AuditSink, Store
    from airlock.limits.breaker import BreakerSettings, CircuitBreaker
    from airlock.limits.cost import CostTracker
    from airlock.limits.retry import RetryPolicy
    from airlock.policy.capabilities import CapabilityPolicy
    from airlock.sandbox import Sandbox

Function = TypeVar("Function", bound=Callable[..., Any])
Arguments = Mapping[str, Any] | str | bytes | None


class _Configured:
    """Apart from `Airlock`, as mypy heeds `__new__` only where it is nearer than `__init__`."""

    def __init__(
        self,
        config: AirlockConfig | None = None,
        policy: SecurityPolicy | str | os.PathLike[str] | Resolver | None = None,
        sandbox: bool | Literal["local", "e2b"] | Sandbox = False,
        sandbox_required: bool = False,
        agent_id: str | None = None,
        unknown_args_mode: UnknownArgsMode | None = None,
        capability_policy: CapabilityPolicy | None = None,
        circuit_breaker: CircuitBreaker | BreakerSettings | None = None,
        cost_tracker: CostTracker | None = None,
        retry_policy: RetryPolicy | None = None,
        return_dict: bool = False,
        *,
        store: str | Store | None = None,
        audit: str | os.PathLike[str] | AuditSink | None = None,
        approver: Callable[[ApprovalRequest], Any] | None = None,
        clock: Callable[[], float] | None = None,
        on_refusal: Literal["return", "raise"] = "return",
    ) -> None:
        raises = choose("on_refusal", on_refusal, ("return", "raise")) == "raise"
        self._delivery = Delivery(return_dict, raises)
        self.services = Services(
            config=AirlockConfig() if config is None else config,
            policy=to_policy(policy),
            sandbox_choice=sandbox,
            sandbox_required=sandbox_required,
            agent_id=agent_id,
            unknown_args_mode=unknown_args_mode,
            capability_policy=capability_policy,
            circuit_breaker=circuit_breaker,
            cost_tracker=cost_tracker,
            retry_policy=retry_policy,
            given_store=store,
            audit=audit,
            approver=approver,
            clock=clock,
        )
        self._by_name: dict[str, Route] = {}
        self._routes: WeakSet[Route] = WeakSet()
        self._changing = threading.RLock()


class Airlock(_Configured):
    """Guards tools. Use it as a decorator, or run a model's raw calls with `call`."""

    @overload
    def __new__(cls, config: Function, /) -> Function: ...  # type: ignore[misc]
    @overload
    def __new__(
        cls,
        config: AirlockConfig | None = None,
        policy: SecurityPolicy | str | os.PathLike[str] | Resolver | None = None,
        sandbox: bool | Literal["local", "e2b"] | Sandbox = False,
        sandbox_required: bool = False,
        agent_id: str | None = None,
        unknown_args_mode: UnknownArgsMode | None = None,
        capability_policy: CapabilityPolicy | None = None,
        circuit_breaker: CircuitBreaker | BreakerSettings | None = None,
        cost_tracker: CostTracker | None = None,
        retry_policy: RetryPolicy | None = None,
        return_dict: bool = False,
        *,
        store: str | Store | None = None,
        audit: str | os.PathLike[str] | AuditSink | None = None,
        approver: Callable[[ApprovalRequest], Any] | None = None,
        clock: Callable[[], float] | None = None,
        on_refusal: Literal["return", "raise"] = "return",
    ) -> Self: ...
    def __new__(cls, config: Any = None, *args: Any, **kwargs: Any) -> Any:
        if callable(config) or isinstance(config, classmethod):  # bare `@Airlock`
            return cls(None, *args, **kwargs)(config)
        return super().__new__(cls)

    def __call__(self, function: Function) -> Function:
        return self.tool()(function)

    @overload
    def tool(self, name: Function, /) -> Function: ...
    @overload
    def tool(
        self,
        name: str | None = None,
        input_schema: Mapping[str, Any] | None = None,
        *,
        description: str | None = None,
        inject: Mapping[str, Callable[[AirlockContext], Any]] | None = None,
        undo: Callable[[Any, Any], Any] | None = None,
        **facts: Any,
    ) -> Callable[[Function], Function]: ...
    def tool(
        self,
        name: Any = None,
        input_schema: Mapping[str, Any] | None = None,
        *,
        description: str | None = None,
        inject: Mapping[str, Callable[[AirlockContext], Any]] | None = None,
        undo: Callable[[Any, Any], Any] | None = None,
        **facts: Any,
    ) -> Any:
        """A decorator that guards a function, with these facts about it."""
        declared, injected = Facts.of(**facts), dict(inject or {})
        for parameter, supply in injected.items():
            check_function(f"inject[{parameter!r}]", supply, "context")
        if undo is not None:
            check_function("undo", undo, "args", "result", may_be_async=True)
        if name == "":
            raise SetupError("A tool's name cannot be empty.")
        if declared.once == ():
            raise SetupError("once must name the parameters that identify the effect.")

        def guard(function: Any) -> Any:
            if isinstance(function, staticmethod | classmethod):
                return type(function)(guard(function.__func__))
            if not callable(function):
                raise SetupError(f"Only a function can be guarded, not {type(function).__name__}.")
            inner = function.func if isinstance(function, partial) else function
            tool = Tool(
                name if isinstance(name, str) else getattr(inner, "__name__", type(inner).__name__),
                description or inspect.getdoc(inner) or "",
                from_signature(function, injected)
                if input_schema is None
                else from_schema(input_schema, injected, function),
                declared.stricter(Facts(capabilities=required_by(function))),
                function,
                kind_of(function),
                inject=injected,
                undo=undo,
            )
            return wrap(self._register(self.route(tool)), function, self._delivery)

        return guard if name is None or isinstance(name, str) else guard(name)

    def call(self, name: str, args: Arguments = None) -> AirlockResponse:
        """Run a model's call. `args` is a mapping or JSON text."""
        return raw.run(*self._begin(name, args))

    async def acall(self, name: str, args: Arguments = None) -> AirlockResponse:
        """As `call`. A plain function runs in a thread."""
        return await raw.run_async(*self._begin(name, args))

    def check(self, name: str, args: Arguments = None) -> Decision:
        """What would happen to the call. Reserves and runs nothing."""
        route, call = self._begin(name, args, to_run=False)
        return route.select(call).check(call)

    def tools(self) -> list[Tool]:
        """The tools that the current caller could be allowed."""
        context = get_current_context()
        offers = (route.offer(context) for route in list(self._by_name.values()))
        return [tool for tool in offers if tool]

    def trust(self, text: str) -> None:
        """Record text that the user or the host wrote, for the current session."""
        context = self.services.caller(get_current_context())
        if flow := self.services.flow_for(*self.services.policies_for(context)):
            flow.trust(context, text)

    @property
    def approvals(self) -> Approvals:
        """The calls that wait for a person, and the effects that are in doubt."""
        return self.services.approvals

    def transaction(self) -> Transaction:
        """A block in which refusals raise, and whose completed calls are undone if it fails."""
        return Transaction()

    def reload(self) -> None:
        """Load the policy file again, keeping counters. If it is broken, raise and keep the old."""
        with self._changing:
            old = self.services.policy
            if not (isinstance(old, SecurityPolicy) and old.file):
                raise SetupError("Only a policy that came from a file can be reloaded.")
            policy = cast("SecurityPolicy", to_policy(old.file))
            self.services.masker_for(policy)
            prepared = [(route, route.prepare(policy)) for route in self._routes]
            self.services.policy = policy
            for route, pipeline in prepared:
                route.install(pipeline)

    def declared_tools(self) -> list[Tool]:
        """For doors: every tool that has a name here, whatever the policy says of it."""
        return [route.tool for route in self._by_name.values()]

    def route(self, tool: Tool) -> Route:
        """For doors: put a tool under this guard without listing it in `tools()`."""
        with self._changing:
            route = Route(self.services, tool)
            self._routes.add(route)
            return route

    def _register(self, route: Route) -> Route:
        """A function that is defined again, as in a notebook, replaces itself."""
        tool = route.tool
        known = self._by_name.get(tool.name, route).tool
        methods = known.parameters.needs_instance or tool.parameters.needs_instance
        if not methods and _origin(known) != _origin(tool):
            raise SetupError(
                f"This guard already has a tool named {tool.name!r}. "
                "Give one another name with @guard.tool(name=...)."
            )
        if known.parameters.needs_instance or not tool.parameters.needs_instance:
            self._by_name[tool.name] = route
        return route

    def _begin(self, name: str, args: Arguments, to_run: bool = True) -> tuple[Route, Call]:
        route = self._by_name.get(name) if isinstance(name, str) else None
        if route is None:
            route = raw.unknown_tool(self.services, name, [tool.name for tool in self.tools()])
        elif to_run and route.tool.parameters.needs_instance:
            fault = SetupError(
                f"{name} is a method. To call it by name, guard it bound: guard(x.f)."
            )
            route = DeadEnd(self.services, route.tool, fault)
        return route, Call(route.tool, get_current_context(), args)


def _origin(tool: Tool) -> tuple[object, ...]:
    function = tool.function.func if isinstance(tool.function, partial) else tool.function
    return tuple(getattr(function, name, None) for name in ("__module__", "__qualname__"))


class StreamingAirlock(Airlock):
    """`Airlock` under a name that says the tool is a generator. The two behave alike."""
