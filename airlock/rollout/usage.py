"""What callers did, gathered in memory that does not grow with the number of calls."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from zlib import crc32

from airlock.audit import Record, time_of
from airlock.core.errors import AirlockError
from airlock.rollout.bounds import Values

_MOST_USES = 20_000
_MOST_PARAMETERS = 100
_SLOTS = 1 << 14


class Peak:
    """At least the most calls that one caller made in any hour.

    Any hour lies within two clock hours. Callers may share a slot, which can only raise the count.
    """

    def __init__(self) -> None:
        self.most = 0
        self._hour = 0
        self._this: dict[int, int] = {}
        self._last: dict[int, int] = {}

    def add(self, hour: int, caller: str) -> None:
        if not self._hour - 1 <= hour <= self._hour:
            self._last = self._this if hour == self._hour + 1 else {}
            self._hour, self._this = hour, {}
        slot = crc32(caller.encode()) % _SLOTS
        count = self._this[slot] = self._this.get(slot, 0) + 1
        self.most = max(self.most, count + self._last.get(slot, 0))


@dataclass
class ToolUse:
    facts: dict[str, str] = field(default_factory=dict)
    by_workspace: Peak = field(default_factory=Peak)
    by_user: Peak | None = field(default_factory=Peak)  # None once a caller had no user id


@dataclass
class Use:
    """The calls to one tool by the callers who hold one set of roles."""

    calls: int = 0
    approved: int = 0
    shadowed: int = 0  # by a rule or limit of the policy that was in force, not by its default
    parameters: dict[str, Values] | None = field(default_factory=dict)  # None: not all recorded


class Usage:
    def __init__(self) -> None:
        self.tools: defaultdict[str, ToolUse] = defaultdict(ToolUse)
        self.uses: defaultdict[tuple[tuple[str, ...], str], Use] = defaultdict(Use)
        self.counts = Counter({"learned": 0, "refused": 0, "flagged": 0})

    def add(self, record: Record) -> None:
        if record.get("flagged"):
            self.counts["flagged"] += 1
        elif record["decision"] != "allow":
            self.counts["refused"] += 1
        else:
            self.counts["learned"] += 1
            self._add_to_tool(self.tools[record["tool"]], record)
            roles = tuple(sorted(record.get("roles", ())))
            self._add_to_use(self.uses[roles, record["tool"]], record)
            if len(self.uses) > _MOST_USES:
                raise AirlockError(f"The trail has over {_MOST_USES:,} pairs of roles and tool.")

    def _add_to_tool(self, tool: ToolUse, record: Record) -> None:
        tool.facts.update({name: record[name] for name in ("effect", "risk") if name in record})
        hour, workspace = int(time_of(record) // 3600), record.get("workspace", "")
        tool.by_workspace.add(hour, workspace)
        if "user" not in record:
            tool.by_user = None
        elif tool.by_user:
            tool.by_user.add(hour, f"{workspace}/{record['user']}")

    def _add_to_use(self, use: Use, record: Record) -> None:
        use.calls += 1
        use.approved += "asked" in record
        if shadowed := record.get("shadowed"):
            use.shadowed += shadowed != [{"code": "denied", "rule": "default"}]
        if type(record.get("args")) is not dict:
            use.parameters = None
        if use.parameters is None:
            return
        masked = record.get("masked_args", ())
        for name, value in record["args"].items():
            if name not in use.parameters and len(use.parameters) < _MOST_PARAMETERS:
                use.parameters[name] = Values()
            if values := use.parameters.get(name):
                values.add(value, name in masked)
