import json
import logging
import subprocess
import sys

from airlock import Airlock, SecurityPolicy

# A process of its own, because a provider can be set only once.
TRACED = """
import asyncio, json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from airlock import Airlock, observe

guard = Airlock()

@guard
def echo(text: str):
    with observe("inside", step=1) as span:
        span.set_attribute("more", 2)
    if text == "fail-value":
        raise ValueError(text)
    return text

@guard
@observe("decorated")
async def stream():
    yield 1

echo("before any provider")
exporter, reader, provider = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider(metric_readers=[reader]))
for text in ("good-value", 5, "fail-value"):
    guard.call("echo", {"text": text})
asyncio.run(guard.acall("stream"))
spans = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
print(json.dumps([spans, json.loads(reader.get_metrics_data().to_json())]))
"""


def run(program):
    return subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )


def test_each_call_makes_one_span_and_metrics_without_values():
    output = run(TRACED).stdout
    spans, metrics = json.loads(output)
    assert "-value" not in output
    calls = [span for span in spans if span["name"].startswith("execute_tool")]
    assert [(s["name"], s["attributes"].get("error.type")) for s in calls] == [
        ("execute_tool echo", None),
        ("execute_tool echo", "invalid_arguments"),
        ("execute_tool echo", "ValueError"),
        ("execute_tool stream", None),
    ]
    assert calls[0]["attributes"]["gen_ai.operation.name"] == "execute_tool"
    assert calls[2]["status"]["status_code"] == "ERROR"
    inner = [span for span in spans if span not in calls]
    assert inner[0]["attributes"] == {"step": 1, "more": 2}
    assert [s["parent_id"] for s in inner] == [calls[n]["context"]["span_id"] for n in (0, 2, 3)]
    duration, counter = metrics["resource_metrics"][0]["scope_metrics"][0]["metrics"]
    assert sum(point["count"] for point in duration["data"]["data_points"]) == 4
    assert sum(point["value"] for point in counter["data"]["data_points"]) == 4


def test_with_no_set_up_warnings_reach_standard_error_only():
    done = run("import airlock\n@airlock.Airlock\ndef f(x: int): ...\nf('private'); f(1, ghost=1)")
    assert done.stdout == ""
    refused, stripped = done.stderr.splitlines()
    assert "invalid_arguments" in refused and "private" not in refused
    assert "ghost" in stripped


def test_a_stripped_name_is_logged_once_masked_and_as_text(caplog):
    guard = Airlock(policy=SecurityPolicy())
    guard.tool("logged_once")(lambda: 1)
    with caplog.at_level(logging.WARNING, "airlock"):
        for _ in range(3):
            guard.call("logged_once", {"toolCallId": "value", "ada@lovelace.org\n\x1b[2J": 1})
    assert len(caplog.text.splitlines()) == 2
    assert caplog.records[0].airlock["argument"] == "toolCallId"
    assert not any(part in caplog.text for part in ("lovelace", "\x1b", "value"))
