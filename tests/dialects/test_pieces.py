"""Finding known messages again must never change what a request is read as."""

import json
import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.wire import CHAT_DIALECTS, PATHS, convert
from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Prompt
from trimtab.dialects import codec, pieces
from trimtab.dialects.base import Overrides, ProxyError, Unreadable
from trimtab.dialects.openai import read_chat_message
from trimtab.dialects.registry import DIALECTS

every_chat = pytest.mark.parametrize("dialect", CHAT_DIALECTS)
SPELLINGS = ({}, {"separators": (",", ":")}, {"indent": 2})


def history(results):
    messages = [{"role": "user", "content": "Read them all."}]
    for texts in results:
        calls = [
            {"id": f"c{place}", "type": "function", "function": {"name": "read", "arguments": "{}"}}
            for place in range(len(texts))
        ]
        messages.append({"role": "assistant", "content": "Reading.", "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": f"c{place}", "content": text} for place, text in enumerate(texts)]
    return messages


def body_of(dialect, results, **spelling):
    return json.dumps(convert(dialect, {"model": "m", "messages": history(results)}), **spelling).encode()


def read(dialect, body):
    request = DIALECTS[PATHS[dialect]].parse(body)
    return request.conversation, request.render(Prompt.unchanged(request.conversation), Overrides())


def long_results(count):
    return [[f"result {number} " * 300] for number in range(count)]


_steps = st.lists(st.sampled_from(["a", "b" * 90, "b" * 89 + "c", '"}, {"role": "user'] * 2), min_size=1, max_size=3)


@every_chat
@given(
    start=st.lists(_steps, max_size=8),
    edits=st.lists(st.tuples(st.integers(0, 9), _steps, st.sampled_from(SPELLINGS)), min_size=2, max_size=5),
)
def test_a_history_reads_the_same_whatever_was_read_before(dialect, start, edits):
    results = list(start)
    with patch.object(pieces, "SPAN_BYTES", 100), patch.object(pieces, "_spans", BoundedCache(1 << 20)):
        for place, step, spelling in edits:
            results[place : place + 1] = [step]
            body = body_of(dialect, results, **spelling)
            with patch.object(pieces, "_spans", BoundedCache(0)):
                cold = read(dialect, body)
            assert read(dialect, body) == read(dialect, body) == cold


@every_chat
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_only_the_end_of_a_known_history_is_taken_apart(dialect, spelling):
    read(dialect, body_of(dialect, long_results(100), **spelling))
    body = body_of(dialect, long_results(101), **spelling)
    with patch.object(codec, "elements", wraps=codec.elements) as elements:
        conversation, _ = read(dialect, body)
    assert len(conversation.messages) == 203
    assert sum(len(call.args[0]) for call in elements.call_args_list) < 2 * pieces.SPAN_BYTES < len(body) / 8


def test_known_messages_count_towards_the_limit():
    read("openai", body_of("openai", long_results(100)))
    with patch.object(pieces, "MAX_MESSAGES", 202), pytest.raises(ProxyError, match="messages"):
        read("openai", body_of("openai", long_results(101)))


def test_a_comma_after_known_messages_is_still_malformed():
    message = json.dumps({"role": "user", "content": "word " * pieces.SPAN_BYTES}).encode()
    read("openai", b'{"messages":[%b,%b]}' % (message, message))
    with pytest.raises(ValueError, match="comma"):
        pieces.read_array(pieces.Reader(read_chat_message), b"[%b,]" % message, {})
    with pytest.raises(Unreadable):
        read("openai", b'{"messages":[%b,]}' % message)


def test_a_wide_gap_between_messages_is_neither_multiplied_nor_kept():
    message = b'{"role":"user"}'
    body = b'{"messages":[%b,%b%b]}' % (message, b" " * 200_000, b",".join([message] * 2500))
    tracemalloc.start()
    try:
        assert len(read("openai", body)[0].messages) == 2501
        assert tracemalloc.get_traced_memory()[1] < 20 * len(body)
    finally:
        tracemalloc.stop()


@every_chat
def test_an_edit_at_the_start_leaves_the_other_messages_known(dialect):
    before, _ = read(dialect, body_of(dialect, long_results(50)))
    after, _ = read(dialect, body_of(dialect, [["edited"], *long_results(50)[1:]]))
    assert [old is new for old, new in zip(before.messages, after.messages, strict=True)].count(False) == 1
