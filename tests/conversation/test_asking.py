import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.asking import question_in
from trimtab.conversation.retrieved import typed_in
from trimtab.conversation.spans import passage_spans


def test_a_long_message_is_searched_for_by_its_questions_alone():
    story = "I moved house. It rained. The van was late. We ate out."
    assert question_in(f"{story} Who was my plumber? I forget.") == "Who was my plumber?"
    assert question_in(f"{story} Remind me of my plumber.") == "Remind me of my plumber."
    assert question_in("My plumber called. What is her name?") == "My plumber called.\nWhat is her name?"


@pytest.mark.parametrize("text", ["<context>\nI am a nurse.\n</context>\nHelp me.", "<source>\n" * 5000 + "Why?"])
def test_short_or_unclosed_markup_is_the_users_own(text):
    assert typed_in(text) == text


@given(st.lists(st.sampled_from(["word ", ". ", "\n", "\n\n", "字" * 90, "。", "x" * 700, "😀" * 60])).map("".join))
def test_passages_cover_a_text_and_stay_small(text):
    passages = [span.of(text) for span in passage_spans(text)]
    assert "".join(passages) == text
    assert all(0 < len(passage) <= 400 for passage in passages)
