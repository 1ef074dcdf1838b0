"""Ready-made policies."""

from dataclasses import dataclass

from airlock.core.capability import Capability
from airlock.core.tool import Tool
from airlock.policy.capabilities import CapabilityPolicy
from airlock.policy.model import SecurityPolicy, only_during
from airlock.policy.rules import Rule


@dataclass(frozen=True)
class _Reads:
    """Selects the tools that read, or those that do not. A name counts only with no effect."""

    wanted: bool

    def __call__(self, tool: Tool) -> bool:
        if tool.facts.effect:
            return (tool.facts.effect == "read") is self.wanted
        return tool.name.startswith(("read_", "get_", "list_", "search_")) is self.wanted


PERMISSIVE_POLICY = SecurityPolicy(name="permissive")
STRICT_POLICY = SecurityPolicy(rate_limits={"*": "100/hour"}, require_agent_id=True, name="strict")
READ_ONLY_POLICY = SecurityPolicy.compiled(
    name="read-only", rules=(Rule("read-only", "allow", _Reads(True)),)
)
BUSINESS_HOURS_POLICY = SecurityPolicy.compiled(
    name="business-hours",
    default="allow",
    rules=(only_during("business-hours", _Reads(False), "Mon-Fri 09:00-17:00"),),
)

_READS = Capability.FILESYSTEM_READ | Capability.DATABASE_READ

PERMISSIVE_CAPABILITY_POLICY = CapabilityPolicy()
READ_ONLY_CAPABILITY_POLICY = CapabilityPolicy(granted=_READS)
STRICT_CAPABILITY_POLICY = CapabilityPolicy(granted=_READS | Capability.NETWORK_HTTP)
NO_NETWORK_CAPABILITY_POLICY = CapabilityPolicy(
    denied=Capability.NETWORK_HTTP | Capability.NETWORK_SOCKET
)
