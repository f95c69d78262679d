"""Each prompt as an OpenTelemetry span, made from its closed record, which holds no prompt text.

The SDK is imported only when the standard variables ask for traces.
"""

import os
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from trimtab import __version__
from trimtab.telemetry.logs import MAX_CLIENT_CHARS, logger
from trimtab.telemetry.record import RequestRecord

if TYPE_CHECKING:
    from opentelemetry.sdk.trace.export import SpanExporter

_PROTOCOLS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
# The conventions name a provider by the API that was spoken. The first word found in the dialect's name counts.
_PROVIDERS = {
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "gemini": "gcp.gemini",
    "openai": "openai",
    "responses": "openai",
    "messages": "anthropic",
    "ollama": "ollama",
    "generate": "ollama",
}
_USAGE = {
    "prompt": "gen_ai.usage.input_tokens",
    "completion": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_write": "gen_ai.usage.cache_creation.input_tokens",
}
# The fields of a record that go out under `trimtab.`. The others may name a person, a project or a tool.
_FIGURES = (
    "id", "team", "dialect", "mode", "outcome", "window", "tokens_received", "tokens_sent", "tokens_extra",
    "direct_usd", "sent_usd", "direct_cost", "sent_cost", "overflow", "breaks", "retries", "own_calls",
    "failed_stages", "overhead_seconds", "first_byte_seconds",
)  # fmt: skip


class Tracing:
    """Has a provider of its own, so a program that embeds trimtab keeps its global one."""

    def __init__(self, exporter_names: list[str]) -> None:
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor

        exporters = [_exporter(name) for name in exporter_names]
        ours = Resource.create({"service.name": "trimtab", "service.version": __version__})
        self._provider = TracerProvider(resource=ours.merge(OTELResourceDetector().detect()), shutdown_on_exit=False)
        for exporter in exporters:
            self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("trimtab", __version__)

    @classmethod
    def from_environment(cls) -> "Tracing | None":
        """The variables may be meant for the agent, so a set-up that cannot work only warns."""
        try:
            return cls(names) if (names := exporter_names(os.environ)) else None
        except ImportError:
            logger.warning("OTEL_* variables ask for traces, and none are sent: pip install 'trimtab[otel]'")
        except ValueError as error:
            logger.warning("no traces are sent: %s", error)
        return None

    def add(self, record: RequestRecord) -> None:
        """Never waits: a thread of the SDK exports in batches."""
        from opentelemetry.context import Context
        from opentelemetry.trace import SpanKind, StatusCode
        from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

        parent = TraceContextTextMapPropagator().extract({"traceparent": record.traceparent}, Context())
        attributes = attributes_of(record)
        name = f"chat {attributes.get('gen_ai.request.model', '')}".strip()
        span = self._tracer.start_span(name, parent, SpanKind.SERVER, attributes, start_time=record.time * 1000)
        if record.failed:
            span.set_status(StatusCode.ERROR)
        span.end(time.time_ns())

    def close(self) -> None:
        """Sends what waits. It blocks, so call it in a thread."""
        self._provider.shutdown()


def exporter_names(environment: Mapping[str, str]) -> list[str]:
    """By their entry points. Unlike the SDK's default, nothing is sent unless an endpoint or an exporter is named."""

    def otlp(setting: str) -> str:
        values = (environment.get(f"OTEL_EXPORTER_OTLP_{signal}{setting}", "").strip() for signal in ("TRACES_", ""))
        return next(filter(None, values), "")

    if environment.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return []
    listed = environment.get("OTEL_TRACES_EXPORTER", "").lower().replace(",", " ").split()
    names = [name for name in listed or ["otlp"] * bool(otlp("ENDPOINT")) if name != "none"]
    protocol = otlp("PROTOCOL").lower() or "http/protobuf"
    if "otlp" in names and protocol not in _PROTOCOLS:
        raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}, and must be {' or '.join(_PROTOCOLS)}")
    return [_PROTOCOLS[protocol] if name == "otlp" else name for name in names]


def attributes_of(record: RequestRecord) -> dict[str, Any]:
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": next((name for word, name in _PROVIDERS.items() if word in record.dialect), None),
        "gen_ai.request.model": record.model[:MAX_CLIENT_CHARS],
        "gen_ai.conversation.id": record.conversation,
        **{name: record.usage.get(kind) for kind, name in _USAGE.items()},
        "http.response.status_code": record.status or None,
        "error.type": (str(record.status) if record.status >= 400 else record.outcome) if record.failed else None,
        **{f"trimtab.{name}": getattr(record, name) for name in _FIGURES},
        **{f"trimtab.removed.{stage}": tokens for stage, tokens in record.removed.items() if tokens},
    }
    return {name: value for name, value in attributes.items() if value or value == 0}


def _exporter(name: str) -> "SpanExporter":
    from importlib.metadata import entry_points

    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: SpanExporter = entry.load()()
        return exporter
    if name in _PROTOCOLS.values():
        raise ImportError(name)
    raise ValueError(f"OTEL_TRACES_EXPORTER names {name!r}, and no such exporter is installed")
