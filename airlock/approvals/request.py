"""What a person is asked."""

from __future__ import annotations

import shlex
from dataclasses import dataclass, field
from typing import Any, Literal

from airlock.approvals import records
from airlock.core.context import AirlockContext
from airlock.core.plain import plain, to_json, visible

Status = Literal["pending", "approved", "rejected", "expired", "cancelled"]


@dataclass(frozen=True)
class Matter:
    """A call that needs a person's attention."""

    id: str
    tool_name: str
    args: dict[str, Any]  # the values that run: validated, restored, defaults filled in
    caller: AirlockContext

    def details(self) -> dict[str, str | None]:
        """What to show beside the arguments, by label."""
        caller = self.caller
        return {
            "Tool": self.tool_name,
            "User": caller.user_id,
            "Agent": " for ".join(filter(None, (member.agent_id for member in caller.lineage))),
            "Workspace": caller.workspace_id,
        }

    def describe(self) -> str:
        """For a terminal or a prompt. Nothing in it can hide or imitate another part."""
        lines = [f"{label}: {value}" for label, value in self.details().items() if value]
        lines += f"Arguments: {to_json(self.args, indent=2)}".split("\n")
        return "\n".join(map(visible, lines))

    def missing_options(self, person: AirlockContext) -> str:
        """What an operator would have to pass on the command line to decide this."""
        caller, words = self.caller, []
        approvers = self.approvers if isinstance(self, ApprovalRequest) else ()
        if caller.workspace_id and caller.workspace_id != person.workspace_id:
            words += ["--workspace", caller.workspace_id]
        for roles in approvers:
            if set(roles).isdisjoint(person.roles):
                words += ["--role", roles[0]]
        if approvers and person.user_id == caller.user_id:
            words += ["--user", "ANOTHER_USER"]
        return shlex.join(words)

    def as_data(self) -> dict[str, Any]:
        fields: dict[str, Any] = plain(
            vars(self) | {"caller": records.describe_caller(self.caller)}
        )
        return fields


@dataclass(frozen=True)
class Attempt(Matter):
    """An attempt at an effect that is still running, or of which nobody knows how it ended."""

    started: float


@dataclass(frozen=True)
class ApprovalRequest(Matter):
    rules: tuple[str, ...]
    reason: str
    risk: str | None
    # One list of roles for each rule that names approvers. The decider needs a role from each.
    approvers: tuple[tuple[str, ...], ...]
    origins: tuple[tuple[str, str], ...]  # (parameter, the tool that its value came from)
    created: float
    expires: float
    status: Status = "pending"
    decided_by: str | None = None
    note: str | None = field(default=None, repr=False)  # the decider's reason

    @property
    def rule(self) -> str:
        return self.rules[0]

    @property
    def binding(self) -> str:
        """Stands for the workspace, caller, tool and exact arguments."""
        return self.id[: records.FINGERPRINT_LENGTH]

    def objection_to(self, by: AirlockContext, operator: bool = False) -> str | None:
        """Why `by` may not decide this, if so. An `operator` has access to the store itself."""
        caller = self.caller
        if by.grant:
            return "A sub-agent cannot decide a request."
        if by.workspace_id != caller.workspace_id:
            return "The request can be decided only from its own workspace."
        if not self.approvers:
            if operator or caller.user_id in (None, by.user_id):
                return None
            return "The rule names no approvers, so only the calling user may decide."
        for roles in self.approvers:
            if set(roles).isdisjoint(by.roles):
                return f"Deciding this needs one of these roles: {', '.join(roles)}."
        if by.user_id is None:
            return "The approver needs a user id, to show that they are not the caller."
        return "Nobody may decide their own request." if by.user_id == caller.user_id else None

    def details(self) -> dict[str, str | None]:
        approvers = " and ".join(" or ".join(roles) for roles in self.approvers)
        return super().details() | {"Risk": self.risk, "Why": self.reason, "Approvers": approvers}

    def encode(self) -> bytes:
        return records.encode(**self.as_data())

    @classmethod
    def decode(cls, record: bytes) -> ApprovalRequest:
        fields = records.decode(record)
        fields["caller"] = records.rebuild_caller(fields["caller"])
        fields["rules"] = tuple(fields["rules"])
        for name in ("approvers", "origins"):
            fields[name] = tuple(map(tuple, fields[name]))
        return cls(**fields)
