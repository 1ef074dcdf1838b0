"""What waits for one person, and whether they may decide it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from airlock.approvals.desk import Approvals
from airlock.approvals.request import ApprovalRequest, Attempt
from airlock.console.sign_in import Viewer
from airlock.core.plain import to_json

PAGE = 50
_PREVIEW = 2_000  # characters of arguments that a card in the list has room for
_ONE_LINE = 60
_USUAL_RUN = 3.0  # seconds


@dataclass
class Card:
    matter: ApprovalRequest | Attempt
    viewer: Viewer

    @property
    def in_doubt(self) -> bool:
        return isinstance(self.matter, Attempt)

    @property
    def since(self) -> float:
        return self.matter.started if isinstance(self.matter, Attempt) else self.matter.created

    def just_started(self, now: float) -> bool:
        """Every attempt is unfinished while it runs. Most end at once, and need nobody."""
        return self.in_doubt and 0 <= now - self.since < _USUAL_RUN

    @cached_property
    def arguments(self) -> dict[str, str]:
        """As JSON, in which `"5"` differs from `5`, and a typed `\\n` from a line break."""
        return {name: _as_json(value) for name, value in self.matter.args.items()}

    @cached_property
    def preview(self) -> dict[str, str]:
        """The start of the arguments. Where it is not all of them, the card has no buttons."""
        shown, room = {}, _PREVIEW
        for name, value in self.arguments.items():
            if room <= 0:
                break
            shown[name[:_PREVIEW]] = value if len(value) <= room else value[:room] + "…"
            room -= len(name) + len(value)
        return shown

    @cached_property
    def objection(self) -> str | None:
        person = self.viewer.person
        if isinstance(self.matter, ApprovalRequest):
            return self.matter.objection_to(person, self.viewer.operator)
        if person.workspace_id != self.matter.caller.workspace_id:
            return "The effect can be resolved only from its own workspace."
        return None


def cards(desk: Approvals, viewer: Viewer) -> list[Card]:
    """Those that the viewer may decide come first, and then the oldest."""
    matters: list[ApprovalRequest | Attempt] = [*desk.pending(), *desk.in_doubt()]
    found = [Card(each, viewer) for each in matters if viewer.sees(each.caller.workspace_id)]
    return sorted(found, key=lambda card: (card.objection is not None, card.since))


def _as_json(value: object) -> str:
    text = to_json(value)
    return to_json(value, 2) if len(text) > _ONE_LINE and isinstance(value, list | dict) else text
