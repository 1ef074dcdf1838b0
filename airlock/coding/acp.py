"""A relay between an editor and an Agent Client Protocol agent. What it does not govern passes."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from airlock import telemetry
from airlock.coding.acp_session import Refused, Session
from airlock.coding.project import Project, Setup
from airlock.coding.toolcalls import objects, of_permission, of_request
from airlock.core.errors import AirlockError
from airlock.mcp import jsonrpc, pipes
from airlock.mcp.jsonrpc import Fault, Message, member

Send = Callable[[Message], None]

_OPENERS = {"session/new", "session/load", "session/resume", "session/fork"}
_CARRIED_OUT = {"fs/read_text_file", "fs/write_text_file", "terminal/create"}
_OF_TERMINAL = {"terminal/output", "terminal/wait_for_exit", "terminal/kill", "terminal/release"}
_JUDGED = {"path", "content", "command", "args", "env", "cwd"}
_CHOICES = [
    {"optionId": "allow", "name": "Allow", "kind": "allow_once"},
    {"optionId": "reject", "name": "Reject", "kind": "reject_once"},
]


class Relay:
    def __init__(self, setup: Setup, to_editor: Send, to_agent: Send) -> None:
        self._setup, self._to_editor, self._to_agent = setup, to_editor, to_agent
        self._sessions: dict[str, Session] = {}
        # By request id, what becomes of the response.
        self._for_editor: dict[Any, Send] = {}
        self._for_agent: dict[Any, Send] = {}
        self._questions: dict[Any, str] = {}  # an agent's request -> our question about it

    def from_editor(self, value: Any) -> None:
        self._receive(value, self._editor_says, self._for_agent, self._to_editor, self._to_agent)

    def from_agent(self, value: Any) -> None:
        self._receive(value, self._agent_says, self._for_editor, self._to_agent, self._to_editor)

    def close(self) -> None:
        for session in self._sessions.values():
            session.close()

    def _receive(
        self, value: Any, handle: Send, expected: dict[Any, Send], back: Send, onward: Send
    ) -> None:
        """A request that fails here is refused, and a response is withheld."""
        id, tell = None, back
        try:
            message = jsonrpc.check(value)
            id = message.get("id")
            if "method" in message:
                handle(message)
            elif respond := expected.pop(id, None):
                tell = onward
                respond(message)
        except Exception as error:
            fault = _to_fault(error)
            if id is not None or fault.id is not None:
                tell(fault.response(id))

    def _editor_says(self, message: Message) -> None:
        method, params = message["method"], member(message, "params")
        respond = self._to_editor
        if method in _OPENERS:
            roots = [params["cwd"], *(params.get("additionalDirectories") or ())]
            respond = partial(self._opened, params.get("sessionId"), roots)
        elif method == "session/prompt":
            session = self._session(params)
            for block in objects(params.get("prompt")):
                if block.get("type") == "text":
                    session.project.trust(block["text"])
            respond = partial(self._turn_ended, session)
        if "id" in message:
            self._for_editor[message["id"]] = respond
        self._to_agent(message)

    def _opened(self, id: str | None, roots: list[str], response: Message) -> None:
        if "result" in response:
            id = str(member(response, "result").get("sessionId", id))
            if old := self._sessions.get(id):
                old.close()
            self._sessions[id] = Session(Project(self._setup, "acp", id, roots))
        self._to_editor(response)

    def _turn_ended(self, session: Session, response: Message) -> None:
        session.end_turn()
        self._to_editor(response)

    def _session(self, params: Message) -> Session:
        if session := self._sessions.get(str(params.get("sessionId"))):
            return session
        raise Fault(jsonrpc.INVALID_PARAMS, "Airlock: No such session has been opened.")

    def _agent_says(self, message: Message) -> None:
        method, params, id = message["method"], member(message, "params"), message.get("id")
        if id in self._for_agent or id in self._questions:
            raise Fault(jsonrpc.INVALID_REQUEST, "Airlock: The id is in use.")
        if method == "session/request_permission" or method.lower().startswith(
            ("fs/", "terminal/")
        ):
            if id is None or jsonrpc.has_lookalike(params, _JUDGED):
                raise Fault(jsonrpc.INVALID_REQUEST, "Airlock: The request is ambiguous.")
            self._govern(self._session(params), message)
            return
        if method == "session/update" and (session := self._sessions.get(str(params["sessionId"]))):
            session.note(member(params, "update"))
        elif method == "$/cancel_request" and params.get("requestId") in self._questions:
            ours = self._questions[params["requestId"]]
            self._for_agent.pop(ours)({"error": {}})
            message = jsonrpc.request(method, {"requestId": ours})
        self._forward(message, self._to_agent)

    def _forward(self, message: Message, respond: Send) -> None:
        if "id" in message:
            self._for_agent[message["id"]] = respond
        self._to_editor(message)

    def _govern(self, session: Session, request: Message) -> None:
        method, params = request["method"], request["params"]
        if method == "session/request_permission":
            self._permission(session, request)
        elif method in _CARRIED_OUT:
            self._carry_out(session, request)
        elif (
            method in _OF_TERMINAL and (terminal := str(params["terminalId"])) in session.terminals
        ):
            report = partial(session.terminal_says, method, terminal, session.terminals[terminal])
            self._forward(request, lambda response: self._to_agent(report(response)))
        else:
            raise Fault(jsonrpc.INVALID_PARAMS, "Airlock: The method or the terminal is unknown.")

    def _permission(self, session: Session, request: Message) -> None:
        params, options = request["params"], objects(request["params"].get("options"))
        tool_call = session.note(params["toolCall"])
        offered = {option.get("kind"): option["optionId"] for option in options}

        def choose(kind: str, **more: Any) -> None:
            chosen = {"outcome": "selected", "optionId": offered.get(kind)}
            outcome = chosen if kind in offered else {"outcome": "cancelled"}
            self._to_agent(jsonrpc.success({"outcome": outcome, **more}, request["id"]))

        try:
            admitted = session.permit(of_permission(tool_call, session.project.folder))
        except Refused as refused:
            choose("reject_once", _meta={"airlock": refused.response})
            told = {"sessionUpdate": "tool_call_update", "toolCallId": tool_call["toolCallId"]}
            told |= {"status": "failed", "content": [_text(str(refused))]}
            update = {"sessionId": params["sessionId"], "update": told}
            self._to_editor(jsonrpc.request("session/update", update))
            return
        if admitted.allowed and "allow_once" in offered:
            session.granted[tool_call["toolCallId"]] = admitted
            choose("allow_once")
            return
        if "allow_once" in offered:  # after "always" the agent would stop asking the policy too
            options = [option for option in options if option.get("kind") != "allow_always"]

        def answered(response: Message) -> None:
            if admitted.hear(_is_yes(response, options)):
                session.granted[tool_call["toolCallId"]] = admitted
            self._to_agent(response)

        why = [_text(admitted.question)] * bool(admitted.question)
        shown = params["toolCall"] | {"content": why + objects(tool_call.get("content"))}
        self._forward(
            request | {"params": params | {"toolCall": shown, "options": options}}, answered
        )

    def _carry_out(self, session: Session, request: Message) -> None:
        id, method, params = request["id"], request["method"], request["params"]
        admitted = session.admit(of_request(method, params, session.project.folder))
        request = request | {"params": admitted.restored(method, params, session.project.folder)}

        def go() -> None:
            self._forward(
                request, lambda response: self._to_agent(session.done(admitted, response))
            )

        def answered(response: Message) -> None:
            del self._questions[id]
            try:
                if not admitted.hear(_is_yes(response, _CHOICES)):
                    raise admitted.refused()
                go()
            except Exception as error:
                self._to_agent(_to_fault(error).response(id))

        if not admitted.question:
            go()
            return
        ours = self._questions[id] = f"airlock-{os.urandom(8).hex()}"
        tool_call = {"toolCallId": ours, "title": admitted.title, "rawInput": request["params"]}
        tool_call["content"] = [_text(admitted.question)]
        asking = {"sessionId": params["sessionId"], "toolCall": tool_call, "options": _CHOICES}
        self._forward(
            jsonrpc.request("session/request_permission", asking) | {"id": ours}, answered
        )


def _text(text: str) -> Message:
    return {"type": "content", "content": {"type": "text", "text": text}}


def _is_yes(response: Message, options: list[Message]) -> bool:
    outcome = member(response, "result", "outcome")
    allowing = [o["optionId"] for o in options if o.get("kind") in ("allow_once", "allow_always")]
    return outcome.get("outcome") == "selected" and outcome.get("optionId") in allowing


def _to_fault(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, Refused):  # not -32000, which tells an agent to authenticate
        return Fault(jsonrpc.INVALID_PARAMS, str(error), dict(error.response))
    telemetry.warn_of_fault("relay_failed", error)
    if isinstance(error, KeyError | TypeError):
        return Fault(jsonrpc.INVALID_PARAMS, "Airlock: A field is missing or has the wrong type.")
    return Fault(jsonrpc.INTERNAL_ERROR, "Airlock: The firewall failed, so nothing was passed on.")


async def serve(setup: Setup, command: Sequence[str]) -> None:
    """Until the editor leaves. Raises if the agent leaves first."""
    ended: asyncio.Queue[str | None] = asyncio.Queue()
    relay = Relay(setup, lambda message: editor.send(message), lambda message: agent.send(message))
    editor, agent = pipes.Stdio(relay.from_editor), pipes.Child(relay.from_agent, ended.put_nowait)
    pipes.on_signals(lambda: ended.put_nowait(None), "SIGTERM", "SIGINT", "SIGHUP")
    try:
        await agent.start(command, os.environ)
        await editor.open()
        left = asyncio.create_task(editor.input_ended.wait())
        left.add_done_callback(lambda _: ended.put_nowait(None))
        fault = await ended.get()
    finally:
        await agent.close()
        relay.close()
        await editor.close()
    if fault and not fault.endswith("status 0"):
        raise AirlockError(f"The agent {fault}.")
