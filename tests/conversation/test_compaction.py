import pytest

from tests.support.splicing import parse
from trimtab.conversation.compaction import announces_compaction

ASK = "Respond with text only.\n\nYour task is to create a detailed summary of the conversation so far."
GO, DONE = {"role": "user", "content": "go"}, {"role": "assistant", "content": "done"}


@pytest.mark.parametrize(
    ("dialect", "body", "compacting"),
    [
        ("messages", {"messages": [GO, DONE, GO | {"content": ASK}, {"role": "system", "content": ""}]}, True),
        ("messages", {"messages": [GO], "compaction": {"type": "summarize"}}, True),
        ("responses", {"input": [GO, {"type": "compaction_trigger"}]}, True),
        ("openai", {"messages": [{"role": "system", "content": "You are a context summarization agent."}, GO]}, True),
        ("openai", {"messages": [GO | {"content": ASK}, DONE, GO]}, False),
        ("openai", {"messages": [GO, DONE, {"role": "tool", "content": ASK}]}, False),
        ("responses", {"input": [GO, {"type": "compaction"}]}, False),
    ],
)
def test_a_body_shows_a_compaction_request(dialect, body, compacting):
    assert parse(dialect, body).compacting is compacting


@pytest.mark.parametrize(
    ("value", "compacting"),
    [(b'{"request_kind": "compaction"}', True), (b'{"request_kind":"turn"}', False), (b"[1]", False), (b"\xff", False)],
)
def test_a_header_shows_one(value, compacting):
    assert announces_compaction([(b"X-Codex-Turn-Metadata", value)]) is compacting
