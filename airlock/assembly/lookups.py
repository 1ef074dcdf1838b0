"""Host names are looked up only for a call that may run: a look-up alone can carry data out.

The checks first judge URLs as if every name led to a public address. `look_up` then runs the same
stages again, with the real resolver.
"""

from collections.abc import Sequence
from copy import copy
from typing import Any

from airlock.core.call import Call, Step


def assume_public(host: str, port: int) -> list[Any]:
    """Answers as `socket.getaddrinfo` does. Nothing connects to the address."""
    return [(0, 0, 0, "", ("1.1.1.1", port))]


def look_up(stages: Sequence[Step], call: Call) -> None:
    if call.questions and not call.approved:
        return
    again = copy(call)
    again.args = call.sent
    for stage in stages:
        stage(again)
