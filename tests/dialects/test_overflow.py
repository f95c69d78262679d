import json

import pytest

from tests.support.wire import PATHS, reply_body, reply_events
from trimtab.dialects.base import ProxyError
from trimtab.dialects.overflow import Opening, Overflow, read_overflow
from trimtab.dialects.registry import DIALECTS, dialect_for, error_dialect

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
        ([saying("The input token count (9000) exceeds the maximum number of tokens allowed (8000).")], 8000, 9000),
        (saying("Unable to submit: the input token count is 9000 but model only supports up to 8000."), 8000, 9000),
        ({"error": "Trying to keep the first 9000 tokens. It is loaded with context length of only 8000"}, 8000, None),
        ({"error": "Cannot truncate prompt with n_keep (9000) >= n_ctx (8000)"}, 8000, None),
        ({"message": "The input (9000 tokens) is longer than the model's context length (8000 tokens)."}, 8000, 9000),
        ({"message": "Input length (9000 tokens) exceeds the maximum allowed length (8000 tokens)."}, 8000, 9000),
        (saying("Input length (9000) exceeds model's maximum context length (8000)."), 8000, 9000),
        (saying("Input length 9000 exceeds the maximum allowed input length of 8,000 tokens."), 8000, 9000),
        ({"Message": "Input is too long for requested model."}, None, None),
        (saying("Prompt contains 9000 tokens, too large for model with 8000 maximum context length"), 8000, 9000),
        ({"error": "This model's maximum prompt length is 8000 but the request contains 9000 tokens."}, 8000, 9000),
        (saying("Please reduce the length of the messages or completion."), None, None),
        (saying(f"{MAXIMUM} You requested about 6000 tokens (5000 of text input, 1000 in the output)."), 4096, 5000),
        ({"error": {"message": "Provider returned error", "metadata": {"raw": json.dumps(LLAMA)}}}, 1024, 1210),
        (saying("`inputs` tokens + `max_new_tokens` must be <= 8000. Given: 9000 `inputs` tokens"), 8000, 9000),
        (saying("prompt token count of 9000 exceeds the limit of 8000"), 8000, 9000),
        (saying("Range of input length should be [1, 8000]"), 8000, None),
        ({"detail": MAXIMUM}, 4096, None),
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


@pytest.mark.parametrize(
    ("message", "fields"),
    [
        (f"Invalid value: '{MAXIMUM}'. Use 'low'.", {"reasoning_effort": MAXIMUM}),
        (f"The model {MAXIMUM} does not exist", {"model": MAXIMUM}),
        (f"Unrecognized request argument supplied: {MAXIMUM}", {MAXIMUM: 1}),
        (f"Invalid value: '{MAXIMUM}...end'.", {"stop": [f"{MAXIMUM} and so on to the end"]}),
    ],
)
def test_words_that_are_only_quoted_back_are_no_overflow(message, fields):
    body = json.dumps(saying(message)).encode()
    assert read_overflow(400, body, b"{}") == Overflow(4096, None)
    assert read_overflow(400, body, json.dumps(fields).encode()) is None


@pytest.mark.parametrize("said", [MAXIMUM, f"Why do I get: {MAXIMUM}"])
def test_an_overflow_is_real_although_the_prompt_speaks_of_one(said):
    sent = json.dumps({"messages": [{"role": "user", "content": said}]}).encode()
    assert read_overflow(400, json.dumps(saying(f"{MAXIMUM} Shorten it.")).encode(), sent) == Overflow(4096, None)


def verdict_on(body, size):
    """The verdict, and how many bytes it took."""
    opening = Opening()
    for start in range(0, len(body), size):
        if (verdict := opening.feed(body[start : start + size])) is not None:
            return verdict, start + size
    return opening.end(), len(body)


ERROR = json.dumps(saying(MAXIMUM)).encode()
CREATED = b'event: response.created\ndata: {"type":"response.created","response":{"error":null}}\n\n'


@pytest.mark.parametrize("size", [1, 1 << 20])
@pytest.mark.parametrize(
    "body",
    [
        ERROR,
        b"\n [%b]" % json.dumps(saying(MAXIMUM), indent=2).encode(),
        ERROR + b"\n",
        b"data: %b" % ERROR,
        b': processing\r\n\r\ndata: {"choices":[{"delta":{"role":"assistant","content":""}}]}\n\ndata: %b\n\n' % ERROR,
        b'event: error\ndata: {"message":"%b"}\n\n' % MAXIMUM.encode(),
        b'error: {"message":"%b"}\n\n' % MAXIMUM.encode(),
        CREATED + b'data: {"type":"response.failed","response":%b}\n\n' % ERROR,
        CREATED + b'data: {"type":"error","message":"%b"}\n\n' % MAXIMUM.encode(),
    ],
)
def test_an_overflow_that_opens_a_200_is_found(body, size):
    assert read_overflow(200, verdict_on(body, size)[0]) == Overflow(4096, None)


@pytest.mark.parametrize("name", PATHS)
def test_a_reply_is_fine_by_its_first_content_whatever_follows(name):
    events = reply_events(name, "HiHiHiHi")
    first = next(place for place, event in enumerate(events) if b"Hi" in event)
    verdict, taken = verdict_on(b"".join(events[: first + 1]) + b"data: %b\n\n" % ERROR, 1)
    assert (verdict, taken <= len(b"".join(events[: first + 1]))) == (b"", True)
    assert Opening().feed(reply_body(name, ERROR.decode())) == b""


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *((path, name) for name, path in PATHS.items()),
        ("/chat/completions", "openai"),
        ("/openai/deployments/prod/chat/completions", "openai"),
        ("/v1beta/openai/chat/completions", "openai"),
        ("/responses", "responses"),
        ("/openai/responses", "responses"),
        ("/openai/v1/responses", "responses"),
        ("/anthropic/v1/messages", "messages"),
        ("/v1/threads/t/messages", None),
        ("/openai/threads/t/messages", None),
        ("/v1/v1/chat/completions", None),
        ("/v1/responses/compact", None),
        ("/v1/api/chat", None),
    ],
)
def test_a_prompts_path_names_its_dialect(path, name):
    assert getattr(dialect_for(path), "name", None) == name


@pytest.mark.parametrize(("body", "model"), [(b'{"messages":[]}', "prod"), (b'{"messages":[],"model":"m"}', "m")])
def test_a_deployment_names_the_model_where_the_body_does_not(body, model):
    path = "/openai/deployments/prod/chat/completions"
    assert dialect_for(path).parse(body, path).model == model


@pytest.mark.parametrize(
    ("message", "window"),
    [
        ("too many tokens: total number of tokens in the prompt cannot exceed 4081 - received 5000", 4081),
        ("Request body too large for gpt-4o model. Max size: 8000 tokens.", 8000),
        ("Prompt exceeds max length", None),
        ("Total tokens of image and text exceed max message tokens.", None),
    ],
)
def test_smaller_providers_words_are_overflows_too(message, window):
    assert read_overflow(400, json.dumps({"error": {"message": message}}).encode()) == (window, None)
