import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.cache import ENTRY_BYTES, BoundedCache
from trimtab.conversation.tokens import count_tokens, head_within, tail_within


@pytest.mark.parametrize(("text", "tokens"), [("", 0), ("hello world", 2), ("<|endoftext|>", 7), ("\ud800", 1)])
def test_known_counts(text, tokens):
    assert count_tokens(text) == tokens


@pytest.mark.parametrize("character", [" ", "a"], ids=["space", "letter"])
def test_a_megabyte_of_one_character_is_counted(character):
    assert 0 < count_tokens(character * 2**20) <= 2**20


@given(st.text(max_size=400), st.integers(0, 60))
def test_a_head_and_a_tail_stay_within_their_tokens(text, tokens):
    head, tail = head_within(text, tokens), tail_within(text, tokens)
    assert text.startswith(head) and text.endswith(tail)
    assert count_tokens(head) <= tokens and count_tokens(tail) <= tokens


def test_a_cache_drops_the_least_recently_used_and_takes_nothing_larger_than_itself():
    cache = BoundedCache(2 * (ENTRY_BYTES + 100))
    cache.put("old", 1, 100)
    cache.put("unused", 2, 100)
    cache.get("old")
    cache.put("new", 3, 100)
    cache.put("huge", 4, 10**6)
    assert [cache.get(key) for key in ("old", "unused", "new", "huge")] == [1, None, 3, None]
