"""The calls of one Agent Client Protocol session, from their admission to their end."""

from __future__ import annotations

import os
from typing import Any

from airlock.coding.project import Project, admit, explain, needs_person, question
from airlock.coding.toolcalls import Wanted, of_request
from airlock.core.call import Call
from airlock.core.errors import DO_NOT_RETRY, Pause, Refusal, ToolError
from airlock.core.plain import visible
from airlock.core.response import AirlockResponse
from airlock.mcp.jsonrpc import Message, member
from airlock.pipeline import Pipeline
from airlock.policy.shell import commands

_READERS = ("Read", "Grep")


class Refused(Exception):
    def __init__(self, response: AirlockResponse) -> None:
        super().__init__(explain(response))
        self.response = response


class Admitted:
    """The calls behind one request. They run all together or not at all."""

    def __init__(self, project: Project, wanted: list[Wanted]) -> None:
        self._project = project
        self.calls: list[tuple[Pipeline, Call]] = []
        for name, args in wanted:
            pipeline, call = project.begin(name, args)
            if not admit(pipeline, call):
                self.abandon(Pause())
                raise Refused(call.refusal or AirlockResponse())
            self.calls.append((pipeline, call))
        self.pipeline, self.call = self.calls[0]
        self.title = visible(f"{self.call.tool.name} {_subject(self.call)[1]}")
        asked = (question(call, p.masker.text) for p, call in self.calls if needs_person(call))
        self.question = " ".join(dict.fromkeys(asked))
        # Shadow mode refuses nothing, but must not say yes in the person's place.
        self.allowed = not (self.question or any(call.shadowed for _, call in self.calls))

    def hear(self, yes: bool) -> bool:
        """Act on the person's answer."""
        for _, call in self.calls:
            if needs_person(call):
                event = "approval_approved" if yes else "approval_rejected"
                self._project.guard.approvals.audit(event, call.approved, call.context)
        if not yes:
            self.abandon(Refusal("approval_denied", "This call was not approved.", DO_NOT_RETRY))
        return yes

    def abandon(self, cause: BaseException) -> None:
        for pipeline, call in self.calls:
            pipeline.abandon(call, cause)

    def refuse(self, refusal: Refusal) -> Refused:
        self.abandon(refusal)
        return self.refused()

    def refused(self) -> Refused:
        return Refused(self.calls[0][1].refusal or AirlockResponse())

    def settle(self, result: Any = None, failed: bool = False) -> None:
        for pipeline, call in self.calls:
            if not call.ran:
                call.ran, call.result = True, result
                call.error = ToolError(str(result)) if failed else None
                pipeline.settle(call)

    def restored(self, method: str, params: Message, folder: str) -> Message:
        """`params` as they were judged: with an absolute path, and placeholders restored."""
        args = self.call.args
        if method != "terminal/create":
            # An editor knows a file by the path that it opened, even if that passes a link.
            path = params["path"]
            if self.call.restored or path != os.path.abspath(path):
                path = args["file_path"]
            return params | {"path": path} | {k: args[k] for k in args.keys() & {"content"}}
        params = dict(_restore(params, self.call))
        line = of_request(method, params, folder)[1]["command"]
        if line != args["command"] and commands(line) != commands(args["command"]):
            raise self.refuse(_cannot_restore())
        return params


class Session:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.granted: dict[str, Admitted] = {}  # by tool call, until the agent reports its end
        self.terminals: dict[str, Admitted] = {}
        self._tool_calls: dict[str, Message] = {}

    def note(self, update: Message) -> Message:
        """All that the agent has said of a tool call: a request may carry no more than its id."""
        if not isinstance(id := update.get("toolCallId"), str):
            return {}
        said = {key: value for key, value in update.items() if value is not None}
        known = self._tool_calls[id] = self._tool_calls.get(id, {}) | said
        if (status := said.get("status")) in ("completed", "failed"):
            del self._tool_calls[id]
            output = known.get("rawOutput", known.get("content"))
            if admitted := self.granted.pop(id, None):
                admitted.settle(output, status == "failed")
            elif known.get("kind") == "fetch":  # made without asking, and no more trusted for that
                pipeline, call = self.project.begin("WebFetch", {})
                if pipeline.flow:
                    pipeline.flow.label(call, output)
        return known

    def permit(self, wanted: list[Wanted]) -> Admitted:
        """For what the agent may go on to do itself, out of our sight and with its own values."""
        admitted = Admitted(self.project, wanted)
        if any(call.restored for _, call in admitted.calls):
            raise admitted.refuse(_cannot_restore())
        return admitted

    def admit(self, wanted: Wanted) -> Admitted:
        """For the editor to do. What was granted a moment ago is not charged or asked again."""
        subject, approved = _subject(self.project.begin(*wanted)[1]), set[str]()
        for earlier in self.granted.values():
            for pipeline, call in [each for each in earlier.calls if _subject(each[1]) == subject]:
                approved |= {each.rule for each in call.questions}
                earlier.calls.remove((pipeline, call))
                pipeline.abandon(call, Pause())
        admitted = Admitted(self.project, [wanted])
        if approved.issuperset(each.rule for each in admitted.call.questions):
            admitted.question = ""
        return admitted

    def done(self, admitted: Admitted, response: Message) -> Message:
        """The editor's response to a request, fit for the agent."""
        if terminal := member(response, "result").get("terminalId"):
            self.terminals[str(terminal)] = admitted
            return response
        failed = "error" in response
        admitted.settle(response["error" if failed else "result"], failed)
        if admitted.call.refusal:
            raise admitted.refused()
        return _shown(admitted, response) if failed else response | {"result": admitted.call.result}

    def terminal_says(self, method: str, id: str, admitted: Admitted, response: Message) -> Message:
        result = member(response, "result")
        if "output" in result and (flow := admitted.pipeline.flow):
            flow.label(admitted.call, result["output"])
        response = _shown(admitted, response)
        if method != "terminal/output" or result.get("exitStatus"):
            admitted.settle()
        if method == "terminal/release":
            self.terminals.pop(id, None)
        return response

    def end_turn(self) -> None:
        self._tool_calls.clear()
        while self.granted:
            self.granted.popitem()[1].settle("Its end was not reported.", failed=True)

    def close(self) -> None:
        self.end_turn()
        while self.terminals:
            self.terminals.popitem()[1].settle("Its end was not reported.", failed=True)


def _shown(admitted: Admitted, response: Message) -> Message:
    key = "error" if "error" in response else "result"
    return response | {key: admitted.pipeline.masker.result(admitted.call, response[key])}


def _subject(call: Call) -> tuple[bool, Any]:
    """The same for a tool call and for the request by which the agent carries it out."""
    return call.tool.name in _READERS, call.sent.get("command", call.sent.get("file_path"))


def _restore(value: Any, call: Call) -> Any:
    if isinstance(value, str):
        for real, placeholder in call.restored.items():
            value = value.replace(placeholder, real)
        return value
    if isinstance(value, list):
        return [_restore(item, call) for item in value]
    return {k: _restore(v, call) for k, v in value.items()} if isinstance(value, dict) else value


def _cannot_restore() -> Refusal:
    error = "The call holds a placeholder that would stand in for the real value."
    return Refusal("masked_value", error, "Leave out the placeholder, or tell the user.")
