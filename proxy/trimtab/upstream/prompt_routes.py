"""The routes that carry a prompt which no dialect reads, each under a label of ours."""

import re
from typing import NamedTuple


class PromptRoute(NamedTuple):
    label: str  # for a metric, so never the client's own path
    cause: str  # why it goes unguarded


_ROUTES = [
    (re.compile(rf"(?:{ending})/?\Z"), PromptRoute(label, cause))
    for ending, label, cause in [
        ("/responses/compact", "/responses/compact", "compaction"),
        ("/messages/count_tokens|/responses/input_tokens|:countTokens|/count-tokens", "/count_tokens", "count"),
        ("/batches|:batchGenerateContent", "/batches", "batch"),
        (":generateContent|:streamGenerateContent|/cachedContents|/interactions", "/generateContent", "native"),
        (":rawPredict|:streamRawPredict", "/rawPredict", "native"),
        ("/invoke|/invoke-with-response-stream|/invocations", "/invoke", "native"),
        ("/api/v1/chat|/v[12]/chat", "/chat", "native"),
        ("/threads/runs|/threads/[^/]+/runs", "/threads", "threads"),
        ("/chat/completions", "/chat/completions", "misplaced"),
        ("/completions", "/completions", "completions"),
        ("/completion|/complete|/infill|/generate_stream", "/completion", "completions"),
        *((path, path, "misplaced") for path in ("/responses", "/messages", "/chat", "/generate")),
    ]
]


def prompt_route(path: str) -> PromptRoute | None:
    ending = path[-100:]
    return next((route for pattern, route in _ROUTES if pattern.search(ending)), None)
