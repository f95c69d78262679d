import json

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.upstream.model_names import model_in_target, scanner_for

TEXTS = st.sampled_from(["model", '"model":"x"', "\\", '\\"', "{[", "}],:", "é\n", ""])
VALUES = st.recursive(
    TEXTS | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=4
)
SIZES = st.sampled_from([1, 2, 7, 10_000])


def found(body, size=3, path="/v1/embeddings", content_type=b""):
    scanner = scanner_for(path, content_type)
    for start in range(0, len(body), size):
        scanner.feed(body[start : start + size])
    return scanner.model


@given(st.dictionaries(TEXTS, VALUES, max_size=4), VALUES, SIZES, st.booleans())
def test_the_scanner_agrees_with_a_parser_however_the_body_arrives(before, model, size, escaped):
    body = before | {"model": model, "last": {"model": "nested"}}
    spelled = json.dumps(body, ensure_ascii=escaped, indent=1).encode()
    assert found(spelled, size) == (model if isinstance(model, str) and model else None)


@pytest.mark.parametrize(
    ("path", "body", "model"),
    [
        ("/api/show", b'{"name": "old"}', "old"),
        ("/api/show", b'{"name": "old", "model": "new"}', "new"),
        ("/api/copy", b'{"source": "a", "destination": "b"}', "a"),
        ("/v1/assistants", b'{"name": "not a model"}', None),
        ("/api/embed", b'\xef\xbb\xbf\r\n {"model": "m"}', "m"),
        ("/api/embed", b'[{"model": "m"}]', None),
        ("/api/embed", b'{"model": "%b"}' % (b"x" * 5000), None),
        ("/api/embed", b'{"model": "\xff"}', None),
    ],
)
def test_other_keys_and_odd_bodies(path, body, model):
    assert found(body, path=path) == model


@pytest.mark.parametrize("size", [1, 50, 10_000])
def test_a_forms_model_is_found_after_its_file(size):
    decoy = b'Content-Disposition: form-data; name="model"\r\n\r\ndecoy\r\n'
    form = httpx.Request("POST", "http://h", files={"file": ("a.wav", decoy), "model": (None, "whisper-1")})
    assert found(form.read(), size, content_type=form.headers["content-type"].encode()) == "whisper-1"


@pytest.mark.parametrize(
    ("method", "target", "model"),
    [
        ("GET", "/v1/models/org%2Fname:8b", "org/name:8b"),
        ("DELETE", "/v1/models/org/name", "org/name"),
        ("POST", "/v1beta/models/gemini-3:streamGenerateContent?alt=sse", "gemini-3"),
        ("POST", "/model/us.anthropic.claude-v1%3A0/converse-stream", "us.anthropic.claude-v1:0"),
        ("POST", "/openai/deployments/small/embeddings?api-version=1", "small"),
        ("GET", "/props?model=a%20b", "a b"),
        ("POST", "/api/v1/models/load", None),
        ("GET", "/v1/models", None),
    ],
)
def test_a_model_in_the_path_or_query(method, target, model):
    assert model_in_target(method, target) == model
