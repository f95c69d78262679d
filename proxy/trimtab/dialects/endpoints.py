"""Every endpoint that trimtab reads. The first whose pattern matches a path serves it."""

import re
from dataclasses import replace
from functools import partial

from trimtab.dialects import messages, ollama, openai, responses
from trimtab.dialects.base import Transport
from trimtab.dialects.endpoint import Counting, Endpoint
from trimtab.dialects.errors import anthropic_error, ollama_error, openai_error
from trimtab.dialects.framing import Framer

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

ENDPOINTS = (OPENAI, OLLAMA, RESPONSES, MESSAGES, GENERATE)
# For a request that comes with no path: the first whose format recognises it. OpenAI's recognises any.
BY_LOOK = (GENERATE, MESSAGES, RESPONSES, OLLAMA, OPENAI)
