import asyncio
import os
import subprocess
import sys

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.histories import user
from tests.support.proxy import FakeUpstream
from trimtab.telemetry.tracing import Tracing, exporter_names

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:9"}


def values(attributes):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in attributes}


async def test_a_prompt_is_a_span_under_its_caller_with_usage_and_no_text(start, monkeypatch):
    exported = []

    async def collect(request):
        exported.append(await request.read())
        return web.Response()

    async def refuse(request):
        return web.json_response({"error": "Whitfield is not allowed"}, status=429)

    collector = await start.enter_async_context(FakeUpstream().running())
    collector.routes["/v1/traces"] = collect
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("OTEL_SERVICE_NAME", "edge")
    proxy, asking = await start(), [user("Draft a letter to Whitfield.")]
    proxy.upstream.script.extend([{"text": "Dear Whitfield", "usage": (120, 7)}, refuse])
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "Authorization": "Bearer hunter2"}
    reply = await proxy.chat(asking, "messages", headers=headers, stream=True)
    assert proxy.upstream.last.headers["traceparent"] == headers["traceparent"]
    await proxy.chat(asking, headers={"traceparent": "damaged"})
    await proxy.chat(asking, headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})  # not sampled
    await proxy.idle()
    await asyncio.to_thread(proxy.app.runtime.tracing.close)

    batches = [batch for body in exported for batch in ExportTraceServiceRequest.FromString(body).resource_spans]
    served, refused = [span for batch in batches for span in batch.scope_spans[0].spans]
    assert values(batches[0].resource.attributes)["service.name"] == "edge"
    assert (served.name, served.trace_id.hex(), served.parent_span_id.hex()) == ("chat m", TRACE, PARENT)
    assert served.start_time_unix_nano < served.end_time_unix_nano <= refused.end_time_unix_nano
    wanted = {
        "gen_ai.provider.name": "anthropic",
        "gen_ai.usage.input_tokens": 120,
        "gen_ai.usage.output_tokens": 7,
        "trimtab.id": reply.headers["x-trimtab-request-id"],
        "trimtab.tokens_sent": int(reply.headers["x-trimtab-tokens-sent"]),
    }
    assert wanted.items() <= values(served.attributes).items() and not served.status.code
    assert (refused.parent_span_id, refused.status.code, values(refused.attributes)["error.type"]) == (b"", 2, "429")
    assert not any(secret in body for body in exported for secret in (b"Whitfield", b"hunter2"))


@pytest.mark.parametrize(
    ("environment", "names"),
    [
        ({"OTEL_SERVICE_NAME": "x", "OTEL_EXPORTER_OTLP_METRICS_ENDPOINT": "http://h"}, []),
        (ENDPOINT, ["otlp_proto_http"]),
        (
            {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://h", "OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"},
            ["otlp_proto_grpc"],
        ),
        ({"OTEL_TRACES_EXPORTER": "console, otlp"}, ["console", "otlp_proto_http"]),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, []),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, []),
    ],
)
def test_the_standard_variables_choose_the_exporters(environment, names):
    assert exporter_names(environment) == names


@pytest.mark.parametrize(
    ("variable", "cause"),
    [("OTEL_TRACES_EXPORTER", "no such"), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"), ("", "[otel]")],
)
def test_a_set_up_that_cannot_work_warns_with_its_cause(monkeypatch, variable, cause):
    warnings = []
    monkeypatch.setattr(
        "trimtab.telemetry.tracing.logger.warning", lambda text, *values: warnings.append(text % values)
    )
    monkeypatch.setenv(*next(iter(ENDPOINT.items())))
    if variable:
        monkeypatch.setenv(variable, "pigeon")
    else:
        monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    assert Tracing.from_environment() is None and cause in warnings[0]


def test_without_the_variables_nothing_is_imported(tmp_path):
    code = f"""
import sys, trimtab
with trimtab.proxy("http://127.0.0.1:9", store="sqlite:///{tmp_path}/store.db"):
    print([name for name in sys.modules if name.startswith("opentelemetry")])"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL_")}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=environment) == "[]\n"
