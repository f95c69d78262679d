"""Every endpoint that trimtab reads. The first whose pattern matches a path serves it."""

import base64
import re
from dataclasses import replace
from functools import partial

from trimtab.dialects import codec, converse, gemini, messages, ollama, openai, responses
from trimtab.dialects.base import Transport
from trimtab.dialects.endpoint import Counting, Endpoint
from trimtab.dialects.errors import (
    anthropic_error,
    aws_error,
    aws_error_headers,
    google_error,
    ollama_error,
    openai_error,
)
from trimtab.dialects.event_stream import ChunkFramer, EventStreamFramer
from trimtab.dialects.fields import Fields
from trimtab.dialects.framing import Framer, GoogleFramer

# Any base URL. Below /v1/ lie other routes, such as a thread's messages, and base URLs that were joined wrongly.
_BASE = r"(?:(?!/v1/).)*"
_AZURE_OR_BASE = rf"(?:{_BASE}/openai/deployments/(?P<model>[^/]+)|{_BASE}(?:/v1)?)"


def _invoke_to_count(fields: Fields) -> Fields:
    """Bedrock's counting route takes the body in base64."""
    holder = fields.within("input").within("invokeModel")

    def enclose(body: bytes) -> bytes:
        return holder.enclose(codec.join_members(holder.encoded | {"body": b'"%b"' % base64.b64encode(body)}))

    return Fields(codec.members(base64.b64decode(holder.text("body"))), enclose)


OPENAI = Endpoint(
    "openai",
    openai.FORMAT,
    "/v1/chat/completions",
    re.compile(rf"{_AZURE_OR_BASE}/chat/completions"),
    Transport(error=partial(openai_error, prompt_key="messages")),
    key_headers=(b"authorization", b"api-key"),
)
RESPONSES = Endpoint(
    "responses",
    responses.FORMAT,
    "/v1/responses",
    re.compile(rf"{_AZURE_OR_BASE}/responses"),
    Transport(error=partial(openai_error, prompt_key="input")),
    key_headers=(b"authorization", b"api-key"),
    counting=Counting(re.compile(rf"{_AZURE_OR_BASE}/responses/input_tokens")),
)
MESSAGES = Endpoint(
    "messages",
    messages.FORMAT,
    "/v1/messages",
    re.compile(rf"(?:{_BASE}/v1)?/messages"),
    Transport(error=anthropic_error),
    key_headers=(b"authorization", b"x-api-key"),
    required_headers=((b"anthropic-version", b"2023-06-01"),),
    counting=Counting(re.compile(rf"(?:{_BASE}/v1)?/messages/count_tokens")),
)
OLLAMA = Endpoint("ollama", ollama.CHAT, "/api/chat", re.compile("/api/chat"), Transport(Framer, ollama_error))
GENERATE = replace(
    OLLAMA,
    name="generate",
    format=ollama.GENERATE,
    path="/api/generate",
    pattern=re.compile("/api/generate"),
    side_path=OLLAMA.path,
)

# Gemini's own API under any version, and Vertex's publishers and tuned endpoints.
_GEMINI_MODEL = r".*/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+)(?::|%3A)"
_GEMINI_VERB = "(?P<verb>generateContent|streamGenerateContent)"
GEMINI = Endpoint(
    "gemini",
    gemini.FORMAT,
    "/v1beta/models/MODEL:generateContent",
    re.compile(_GEMINI_MODEL + _GEMINI_VERB),
    Transport(GoogleFramer, google_error),
    verbs=("generateContent", "streamGenerateContent"),
    stream_query="alt=sse",
    model_key="",
    stream_key="",
    key_headers=(b"authorization", b"x-goog-api-key"),
    counting=Counting(re.compile(_GEMINI_MODEL + "countTokens"), gemini.counted_request),
)
# What Gemini CLI calls under a Google login.
GEMINI_LOGIN = replace(
    GEMINI,
    name="gemini-login",
    path="/v1internal:generateContent",
    pattern=re.compile(f".*/v1internal:{_GEMINI_VERB}"),
    transport=replace(GEMINI.transport, reply_key="response"),
    model_key="model",
    request_key="request",
    repeated_keys=("project", "user_prompt_id"),
    counting=Counting(re.compile(".*/v1internal:countTokens"), lambda fields: fields.within("request")),
)

_VERTEX_CLAUDE = r".*/publishers/anthropic/models/"
VERTEX = replace(
    MESSAGES,
    name="vertex",
    path="/v1/projects/PROJECT/locations/LOCATION/publishers/anthropic/models/MODEL:rawPredict",
    pattern=re.compile(rf"{_VERTEX_CLAUDE}(?!count-tokens:)(?P<model>[^/:]+):(?P<verb>rawPredict|streamRawPredict)"),
    verbs=("rawPredict", "streamRawPredict"),
    model_key="",
    repeated_keys=("anthropic_version",),
    serves_claude=True,
    required_headers=(),
    counting=Counting(re.compile(rf"{_VERTEX_CLAUDE}count-tokens:rawPredict")),
)
# An ARN may hold slashes. A model's id names its maker before a dot, and other makers' bodies are not Anthropic's.
_BEDROCK_MODEL = rf"{_BASE}/model/(?P<model>arn:.+|[^/]+)"
_BEDROCK_CLAUDE = rf"{_BASE}/model/(?P<model>arn:.+|(?=[^/]*claude)[^/]+|[^/.]+)"
INVOKE = Endpoint(
    "invoke",
    messages.FORMAT,
    "/model/MODEL/invoke",
    re.compile(rf"{_BEDROCK_CLAUDE}/(?P<verb>invoke|invoke-with-response-stream)"),
    Transport(ChunkFramer, aws_error),
    verbs=("invoke", "invoke-with-response-stream"),
    model_key="",
    stream_key="",
    repeated_keys=("anthropic_version",),
    required_key="anthropic_version",
    serves_claude=True,
    adds_tools=False,
    headers_for_error=aws_error_headers,
    counting=Counting(re.compile(rf"{_BEDROCK_MODEL}/count-tokens"), _invoke_to_count),
)
CONVERSE = Endpoint(
    "converse",
    converse.FORMAT,
    "/model/MODEL/converse",
    re.compile(rf"{_BEDROCK_MODEL}/(?P<verb>converse|converse-stream)"),
    Transport(EventStreamFramer, aws_error),
    verbs=("converse", "converse-stream"),
    model_key="",
    stream_key="",
    headers_for_error=aws_error_headers,
    counting=Counting(
        re.compile(rf"{_BEDROCK_MODEL}/count-tokens"), lambda fields: fields.within("input").within("converse")
    ),
)

ENDPOINTS = (OPENAI, OLLAMA, RESPONSES, MESSAGES, GENERATE, GEMINI, GEMINI_LOGIN, VERTEX, INVOKE, CONVERSE)
# For a request that comes with no path: the first whose format recognises it. OpenAI's recognises any.
BY_LOOK = (GEMINI, GENERATE, CONVERSE, MESSAGES, RESPONSES, OLLAMA, OPENAI)
