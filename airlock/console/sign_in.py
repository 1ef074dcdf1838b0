"""Who is looking: the holder of the printed link, or of one of a team's tokens."""

from __future__ import annotations

import hmac
import secrets
import threading
import time
from dataclasses import dataclass

from airlock.core.context import AirlockContext
from airlock.mcp.tokens import Tokens

SESSION_SECONDS = 12 * 3600
_MOST_SESSIONS = 10_000


@dataclass(frozen=True)
class Viewer:
    person: AirlockContext
    operator: bool  # started the console, and so has access to the store itself
    csrf: str

    @property
    def sees_all(self) -> bool:
        return self.operator and self.person.workspace_id is None

    def sees(self, workspace: object) -> bool:
        return self.sees_all or workspace == self.person.workspace_id


class SignIn:
    """`people` is the operator, for whom there is a link, or the tokens that tell a team apart.

    A session only remembers a token, so it ends when that token expires or is withdrawn.
    """

    def __init__(self, people: AirlockContext | Tokens) -> None:
        self._people = people
        self.link_token = None if isinstance(people, Tokens) else secrets.token_urlsafe(24)
        self._csrf_key = secrets.token_bytes(32)
        self._sessions: dict[str, tuple[str, float]] = {}  # oldest first
        self._lock = threading.Lock()

    def viewer(self, token: str) -> Viewer | None:
        person = self._holder(token) if token else None
        if person is None:
            return None
        csrf = hmac.new(self._csrf_key, token.encode(errors="replace"), "sha256").hexdigest()
        return Viewer(person, self.link_token is not None, csrf)

    def open(self, token: str) -> str:
        session = secrets.token_urlsafe(32)
        with self._lock:
            if len(self._sessions) >= _MOST_SESSIONS:
                del self._sessions[next(iter(self._sessions))]
            self._sessions[session] = token, time.time() + SESSION_SECONDS
        return session

    def token_of(self, session: str) -> str:
        token, ends = self._sessions.get(session, ("", 0))
        return token if time.time() < ends else ""

    def close(self, session: str) -> None:
        with self._lock:
            self._sessions.pop(session, None)

    def _holder(self, token: str) -> AirlockContext | None:
        if not isinstance(self._people, Tokens):
            return self._people if same_secret(token, str(self.link_token)) else None
        holder = self._people.caller(token)
        # An agent must not approve its own calls with the token that it makes them with.
        return holder if holder and holder.agent_id is None else None


def same_secret(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())
