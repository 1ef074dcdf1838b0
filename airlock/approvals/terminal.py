"""An approver that asks at the terminal."""

from __future__ import annotations

import json
import select
import sys
import threading
import time
from typing import Any, TextIO

from airlock.approvals.request import ApprovalRequest
from airlock.core.context import AirlockContext

_one_question_at_a_time = threading.Lock()


class TerminalApprover:
    """Asks on standard error and reads standard input.

    `by` is the person at the terminal; without it they are taken to be the calling user, who may
    not decide where a rule names approvers.
    """

    def __init__(self, by: AirlockContext | None = None) -> None:
        self._by = by

    def __call__(self, request: ApprovalRequest) -> bool | dict[str, Any]:
        deadline = time.monotonic() + request.expires - request.created
        with _one_question_at_a_time:
            if time.monotonic() >= deadline:
                return False
            print(f"\n{request.describe()}", file=sys.stderr)
            if objection := request.objection_to(self._by or request.caller.lineage[-1], True):
                print(f"Denied. {objection}", file=sys.stderr)
                return False
            answer = _prompt("Allow? [y]es, [n]o, or [e]dit the arguments: ", deadline).lower()
            if answer in ("e", "edit"):
                changes = json.loads(_prompt("Arguments to change, as JSON: ", deadline))
                return {**request.args, **changes}
            return answer in ("y", "yes")


def _prompt(question: str, deadline: float) -> str:
    source: TextIO = sys.stdin
    at_terminal = sys.platform != "win32" and source.isatty()
    if at_terminal:
        import termios

        termios.tcflush(source, termios.TCIFLUSH)  # what was typed earlier answers nothing
    print(question, end="", file=sys.stderr, flush=True)
    # A reader that outlived its question would take the answer to the next one.
    if at_terminal and not select.select([source], [], [], max(deadline - time.monotonic(), 0))[0]:
        raise TimeoutError
    return source.readline().strip()
