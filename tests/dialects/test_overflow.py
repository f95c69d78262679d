import json

import pytest

from tests.support.wire import PATHS
from trimtab.dialects.base import ProxyError
from trimtab.dialects.overflow import Overflow, read_overflow
from trimtab.dialects.registry import DIALECTS, error_dialect

LLAMA = {"error": {"code": 400, "type": "exceed_context_size_error", "n_prompt_tokens": 1210, "n_ctx": 1024}}
MAXIMUM = "This model's maximum context length is 4096 tokens."


def saying(message):
    return {"error": {"message": message}}


@pytest.mark.parametrize(
    ("body", "window", "prompt"),
    [
        ({"error": "the input length exceeds the context length"}, None, None),
        ({"error": "the prompt is longer than the context length currently available"}, None, None),
        ({"error": "input length (900 tokens) exceeds the model's maximum context length (512 tokens)"}, 512, 900),
        (LLAMA, 1024, 1210),
        ({"error": json.dumps(LLAMA)}, 1024, 1210),
        (saying("request (1210 tokens) exceeds the available context size (1024 tokens), try more"), 1024, 1210),
        (saying(f"{MAXIMUM} However, your prompt contains at least 4097 input tokens"), 4096, None),
        (saying(f"{MAXIMUM} However, your request has 5000 input tokens."), 4096, 5000),
        ({"message": f"{MAXIMUM} However, you requested 6000 tokens (5000 in the messages, 1000 in"}, 4096, 5000),
        (saying(f"{MAXIMUM} However, your messages resulted in 5000 tokens."), 4096, 5000),
        (saying("Input tokens exceed the configured limit of 272000 tokens."), 272000, None),
        ({"error": {"code": "context_length_exceeded", "message": "Too much."}}, None, None),
        (saying("prompt is too long: 210000 tokens > 200000 maximum"), 200000, 210000),
        (saying("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000"), 200000, 190000),
    ],
)
def test_each_servers_overflow_is_read(body, window, prompt):
    assert read_overflow(400, json.dumps(body).encode()) == Overflow(window, prompt)


@pytest.mark.parametrize(
    ("status", "body"),
    [(400, b'{"error":"no tools"}'), (400, b"\xff"), (400, b'{"error":[1]}'), (429, MAXIMUM.encode()), (200, b"{}")],
)
def test_other_errors_are_not_overflows(status, body):
    assert read_overflow(status, body) is None


@pytest.mark.parametrize("name", PATHS)
def test_our_refusal_keeps_the_wording_that_clients_look_for(name):
    message = f"context_length_exceeded: {MAXIMUM}"
    body = DIALECTS[PATHS[name]].error_body(ProxyError(400, "context_length_exceeded", message))
    error = json.loads(body)["error"]
    assert (error if isinstance(error, str) else error["message"]).startswith(message)
    assert (b"prompt is too long" in body) == (name == "messages")
    assert read_overflow(400, body) == Overflow(4096, None)


def test_a_window_too_small_does_not_start_an_anthropic_clients_compaction():
    assert b"too long" not in DIALECTS["/v1/messages"].error_body(ProxyError(400, "window_too_small", "No room."))


@pytest.mark.parametrize(
    ("path", "name"),
    [("/api/tags", "ollama"), ("/v1/models", "openai"), ("/v1/messages/count_tokens", "messages"), ("/", "openai")],
)
def test_any_path_has_an_error_shape(path, name):
    assert error_dialect(path).name == name
