"""The tools, prompts and resources that the conformance suite asks of a server."""

import base64
import json
import time

import wire
from wire import PREFIX, Error, handlers, says, text, tool

BYTES = base64.b64encode(bytes(range(64))).decode()
IMAGE = {"type": "image", "data": BYTES, "mimeType": "image/png"}
TEXT = {"type": "string"}
subscriptions = {}


def embedded(uri):
    return {"type": "resource", "resource": {"uri": uri, "mimeType": "text/plain", "text": "Hi"}}


def form(**properties):
    return {"message": "Fill in", "requestedSchema": {"type": "object", "properties": properties}}


def choices(*values):
    return [{"const": value, "title": value.title()} for value in values]


def capabilities(params):
    return params["_meta"][PREFIX + "clientCapabilities"]


ELICIT = {"method": "elicitation/create", "params": form(name=TEXT)}
SAMPLING = {"messages": [{"role": "user", "content": text("Hello")}], "maxTokens": 9}
SAMPLE = {"method": "sampling/createMessage", "params": SAMPLING}
ROOTS = {"method": "roots/list", "params": {}}

for name, content in {
    "simple_text": [text("Hi")],
    "image_content": [IMAGE],
    "audio_content": [{"type": "audio", "data": BYTES, "mimeType": "audio/wav"}],
    "embedded_resource": [embedded("test://embedded")],
    "multiple_content_types": [text("Hi"), IMAGE, embedded("test://mixed")],
    "streaming_elicitation": [text("Hi")],
    "logging_tool": [text("Hi")],
}.items():
    tool(lambda params, content=content: {"content": content}, f"test_{name}")
tool(lambda params: says("It failed.") | {"isError": True}, "test_error_handling")


@tool
def test_tool_with_logging(params):
    for step in ("started", "working", "completed"):
        wire.notify("message", level="info", data=step)
    return says("Logged")


@tool
def test_tool_with_progress(params):
    for step in (0, 50, 100):
        token = params["_meta"]["progressToken"]
        wire.notify("progress", progressToken=token, progress=step, total=100)
    time.sleep(0.1)  # clients drop progress that comes together with the result
    return says("Done")


@tool
def test_missing_capability(params):
    if "sampling" not in capabilities(params):
        raise Error(-32021, "Needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return says("Fine")


def asking(method, asked):
    return lambda params: says(json.dumps(wire.ask(method, **asked)))


DEFAULTS = form(
    name=TEXT | {"default": "John Doe"},
    age={"type": "integer", "default": 30},
    score={"type": "number", "default": 95.5},
    status=TEXT | {"enum": ["active", "inactive", "pending"], "default": "active"},
    verified={"type": "boolean", "default": True},
)
ENUMS = form(
    untitledSingle=TEXT | {"enum": ["option1", "option2"]},
    titledSingle=TEXT | {"oneOf": choices("value1", "value2")},
    legacyEnum=TEXT | {"enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
    untitledMulti={"type": "array", "items": TEXT | {"enum": ["option1", "option2"]}},
    titledMulti={"type": "array", "items": {"anyOf": choices("value1", "value2")}},
)
ELICITATION = "elicitation/create"
tool(asking("sampling/createMessage", SAMPLING), "test_sampling", prompt=TEXT)
tool(asking(ELICITATION, form(username=TEXT, email=TEXT)), "test_elicitation", message=TEXT)
tool(asking(ELICITATION, DEFAULTS), "test_elicitation_sep1034_defaults")
tool(asking(ELICITATION, ENUMS), "test_elicitation_sep1330_enums")


def in_rounds(*rounds, final=None, stateful=True):
    """Asks for each round's inputs in turn. The state is the number of the round."""

    def handle(params):
        state, answers = params.get("requestState", "0"), params.get("inputResponses")
        if not state.isdigit():
            raise Error(-32602, "The state has been tampered with")
        step = int(state)
        if isinstance(answers, dict) and all(
            isinstance(answers.get(k), dict) for k in rounds[step]
        ):
            step += 1
        if step == len(rounds):
            return final or says("state-ok")
        interim = {"resultType": "input_required", "inputRequests": rounds[step]}
        return interim | ({"requestState": str(step)} if stateful else {})

    return handle


for name, handle in {
    "elicitation": in_rounds({"user_name": ELICIT}, stateful=False),
    "sampling": in_rounds({"capital_question": SAMPLE}, stateful=False),
    "list_roots": in_rounds({"client_roots": ROOTS}, stateful=False),
    "request_state": in_rounds({"confirm": ELICIT}),
    "tampered_state": in_rounds({"confirm": ELICIT}),
    "multiple_inputs": in_rounds({"user_name": ELICIT, "greeting": SAMPLE, "client_roots": ROOTS}),
    "multi_round": in_rounds({"step1": ELICIT}, {"step2": ELICIT}),
    "capabilities": in_rounds({"sample": SAMPLE}),
}.items():
    tool(handle, f"test_input_required_result_{name}")


def trigger(kind):
    def handle(params):
        for id, wanted in subscriptions.items():
            if wanted.get(f"{kind}ListChanged"):
                wire.notify(f"{kind}/list_changed", _meta={PREFIX + "subscriptionId": id})
        return says("Changed")

    return handle


tool(trigger("tools"), "test_trigger_tool_change")
tool(trigger("prompts"), "test_trigger_prompt_change")
tool(lambda params: says("Hi"), "test_header", region=TEXT | {"x-mcp-header": "Region"})


def listen(params):
    subscriptions[params["id"]] = wanted = params["notifications"]
    meta = {PREFIX + "subscriptionId": params["id"]}
    wire.notify("subscriptions/acknowledged", _meta=meta, notifications=wanted)


def prompt(*blocks):
    return {"messages": [{"role": "user", "content": block} for block in blocks]}


PROMPTS = {
    "test_simple_prompt": lambda params: prompt(text("Hi")),
    "test_prompt_with_arguments": lambda params: prompt(text(json.dumps(params["arguments"]))),
    "test_prompt_with_embedded_resource": lambda params: prompt(embedded("test://embedded")),
    "test_prompt_with_image": lambda params: prompt(IMAGE),
    "test_input_required_result_prompt": in_rounds(
        {"user_context": ELICIT}, final=prompt(text("Hi")), stateful=False
    ),
}
RESOURCES = {
    "test://static-text": {"mimeType": "text/plain", "text": "Hi"},
    "test://static-binary": {"mimeType": "image/png", "blob": BYTES},
    "test://template/123/data": {"mimeType": "application/json", "text": '{"id": "123"}'},
}


def read(params):
    if (uri := params["uri"]) not in RESOURCES:
        raise Error(-32602, "Resource not found", {"uri": uri})
    return {"contents": [{"uri": uri} | RESOURCES[uri]]}


def described(key, names):
    return [{"name": name, key: name, "description": "An example."} for name in names]


handlers.update(
    {
        "subscriptions/listen": listen,
        "completion/complete": lambda params: {"completion": {"values": []}},
        "prompts/list": lambda params: {"prompts": described("name", PROMPTS)},
        "prompts/get": lambda params: PROMPTS[params["name"]](params),
        "resources/list": lambda params: {"resources": described("uri", RESOURCES)},
        "resources/templates/list": lambda params: {
            "resourceTemplates": described("uriTemplate", ["test://template/{id}/data"])
        },
        "resources/read": read,
    }
)
wire.serve()
