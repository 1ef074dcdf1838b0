"""Which capabilities tools may have."""

from dataclasses import dataclass

from airlock.core.capability import Capability, capability_names, to_capabilities
from airlock.core.errors import DO_NOT_RETRY, Refusal
from airlock.core.tool import Tool

_ALL = ~Capability.NONE


@dataclass(frozen=True)
class CapabilityPolicy:
    granted: Capability = _ALL
    denied: Capability = Capability.NONE
    require_sandbox_for: Capability = Capability.NONE

    def __post_init__(self) -> None:
        vars(self).update({name: to_capabilities(name, v) for name, v in vars(self).items()})

    def refusal(self, tool: Tool) -> Refusal | None:
        """Why the tool may never run, if so."""
        missing = tool.facts.capabilities & (~self.granted | self.denied)
        if not missing:
            return None
        error = f"{tool.name} needs {', '.join(capability_names(missing))}, which is not granted."
        return Refusal("capability_denied", error, DO_NOT_RETRY, rule="capabilities")
