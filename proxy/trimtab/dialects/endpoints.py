"""Every endpoint that trimtab reads. The first whose pattern matches a path serves it."""

import re
from dataclasses import replace
from functools import partial

from trimtab.dialects import gemini, messages, ollama, openai, responses
from trimtab.dialects.base import Transport
from trimtab.dialects.endpoint import Counting, Endpoint
from trimtab.dialects.errors import anthropic_error, google_error, ollama_error, openai_error
from trimtab.dialects.framing import Framer, GoogleFramer

# Any base URL. Below /v1/ lie other routes, such as a thread's messages, and base URLs that were joined wrongly.
_BASE = r"(?:(?!/v1/).)*"
_AZURE_OR_BASE = rf"(?:{_BASE}/openai/deployments/(?P<model>[^/]+)|{_BASE}(?:/v1)?)"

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

ENDPOINTS = (OPENAI, OLLAMA, RESPONSES, MESSAGES, GENERATE, GEMINI, GEMINI_LOGIN)
# For a request that comes with no path: the first whose format recognises it. OpenAI's recognises any.
BY_LOOK = (GEMINI, GENERATE, MESSAGES, RESPONSES, OLLAMA, OPENAI)
