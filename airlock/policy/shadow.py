"""Shadow mode: note what would have stopped a call, and let it go on."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec

from airlock.core.call import Call
from airlock.core.errors import Refusal

Rest = ParamSpec("Rest")
Stage = Callable[Concatenate[Call, Rest], None]


def in_shadow(stage: Stage[Rest]) -> Stage[Rest]:
    def shadowed(call: Call, /, *args: Rest.args, **kwargs: Rest.kwargs) -> None:
        enforced = call.questions
        try:
            stage(call, *args, **kwargs)
        except Refusal as refusal:
            call.shadowed += (refusal.with_traceback(None),)
        else:
            for question in call.questions[len(enforced) :]:
                call.shadowed += (
                    Refusal("approval_required", question.reason, rule=question.rule),
                )
        call.questions = enforced

    return shadowed
