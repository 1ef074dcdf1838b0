"""The interfaces behind which state and I/O sit."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

if TYPE_CHECKING:
    from airlock.core.call import Call, Step
    from airlock.core.claims import Claim, Key, Shortfall, Spending
    from airlock.core.config import AirlockConfig, UnknownArgsMode

# Seconds since the epoch. Where it gives None, a store goes by its own clock, so that machines
# whose clocks differ still agree.
Now = Callable[[], float | None]


@runtime_checkable
class Store(Protocol):
    """Shared state. Each operation is atomic, and raises `StoreError` if it cannot be done."""

    blocking: bool  # whether an operation may wait, and so must stay off an event loop
    secret: bytes  # 32 bytes, the same for all who share the store: keys the hashes of user data

    def reserve(
        self, claims: Sequence[Claim], now: float | None = None, dry: bool = False
    ) -> Shortfall | None:
        """Grant all the claims or none. Their keys differ. A dry run grants none."""

    def release(self, claims: Sequence[Claim], now: float | None = None) -> None:
        """Give back granted claims. A `Swap` is reversed unless the record has changed since."""

    def spending(self, space: str | None = None, now: float | None = None) -> list[Spending]:
        """The budgets in one space, or in all."""

    def get(self, key: Key, now: float | None = None) -> bytes | None:
        """The record that a `Swap` wrote."""

    def records(self, space: str, now: float | None = None) -> list[bytes]:
        """Every record in a space."""

    def remember(
        self,
        bag: Key,
        items: Mapping[str, bytes],
        ttl: float,
        capacity: int,
        now: float | None = None,
    ) -> int:
        """Put items in a bag, which lives for `ttl` after its last write.

        Item names are keyed hashes. Past `capacity` the items written longest ago are dropped;
        returns how many were.
        """

    def recall(
        self, bag: Key, names: Sequence[str], now: float | None = None
    ) -> list[bytes | None]:
        """The named items of a bag."""


@runtime_checkable
class AuditSink(Protocol):
    def write(self, record: dict[str, Any]) -> None:
        """Keep one record, or raise."""


class Parameters(Protocol):
    """What a tool takes, from its signature or from a JSON Schema."""

    @property
    def schema(self) -> dict[str, Any]:
        """The JSON Schema of what a model may send."""

    @property
    def names(self) -> Collection[str] | None:
        """The parameters that a model may send; None if any name will do."""

    @property
    def blocking(self) -> bool:
        """Whether validation may wait, as resolving a host name does."""

    @property
    def needs_instance(self) -> bool:
        """Whether the tool is an unbound method, which a model's raw call cannot run."""

    def gather(self, call: Call, positional: tuple[Any, ...]) -> None:
        """Take a Python call, whose keywords are in `call.sent`. Never raises.

        Names its positional arguments in `call.sent` and `call.args`, and moves what the model
        does not see to `call.passed`.
        """

    def validator(self, mode: UnknownArgsMode, config: AirlockConfig) -> Step:
        """The stage that replaces `call.args` by their validated form and sets `call.stripped`."""

    def invoke(self, function: Callable[..., Any], call: Call) -> Any:
        """Call `function` with `call.args`, `call.passed` and `call.injected`."""
