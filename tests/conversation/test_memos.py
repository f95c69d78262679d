"""Caches under one budget: what does not fit must not evict what does."""

from unittest.mock import patch

import pytest

from tests.support.histories import run
from tests.support.splicing import parse
from trimtab.conversation import tokens
from trimtab.conversation.cache import ENTRY_BYTES, IDLE_TURNOVERS, CountTable, SessionCache
from trimtab.conversation.memos import Caches, Memo, Use

SIZE = 1000


def hits_in_a_round(cache, keys):
    hits = 0
    for key in keys:
        if cache.get(key):
            hits += 1
        else:
            cache.put(key, True, SIZE - ENTRY_BYTES)
    return hits


@pytest.mark.parametrize(("sessions", "hits"), [(100, 100), (101, 75), (200, 75), (600, 75)])
def test_sessions_that_do_not_fit_evict_only_each_other(sessions, hits):
    cache = SessionCache(100 * SIZE)
    rounds = [hits_in_a_round(cache, range(sessions)) for _ in range(10)]
    assert rounds == [0, *[hits] * 9]


def test_sessions_that_have_ended_give_way():
    cache = SessionCache(100 * SIZE)
    hits_in_a_round(cache, range(100))
    rounds = [hits_in_a_round(cache, range(100, 200)) for _ in range(IDLE_TURNOVERS + 3)]
    assert rounds[-1] == 100 and not any(map(cache.get, range(100)))


def test_a_resident_can_be_replaced_and_discarded():
    cache = SessionCache(100 * SIZE)
    hits_in_a_round(cache, range(100))
    cache.put(0, "new", 0)
    cache.discard(1)
    assert (cache.get(0), cache.get(1), cache.get(2)) == ("new", None, True)


def test_a_full_count_table_forgets_but_is_never_wrong():
    table, texts = CountTable(8 * 1000), [f"text {number}" for number in range(5000)]
    for number, text in enumerate(texts):
        table.put(text, number)
    table.put("long", 1 << 24)
    known = {number: count for number, text in enumerate(texts) if (count := table.get(text)) is not None}
    assert 900 < len(known) <= 1000 and list(known) == list(known.values()) and table.get("long") is None


def test_two_engines_share_nothing():
    memo = Memo(Use.MESSAGES)
    with Caches().current():
        memo.put("key", 1, 0)
        with Caches().current():
            assert memo.get("key") is None
        assert memo.get("key") == 1


def test_a_history_that_was_evicted_is_not_counted_again():
    request = {"messages": run(40, lines=200)}
    with Caches(1).current():
        first = parse("openai", request).conversation
        size = first.tokens
        with patch.object(tokens, "_counted", wraps=tokens._counted) as counted:
            again = parse("openai", request).conversation
            assert again.tokens == size and again.messages[-20] is not first.messages[-20]
    assert all(len(call.args[0]) < 100 for call in counted.call_args_list)


def test_a_session_that_is_larger_than_the_lru_part_stays_while_the_cache_has_room():
    cache = SessionCache(100_000)
    cache.put("large", 1, 50_000)
    cache.put("too large", 2, 200_000)
    assert (cache.get("large"), cache.get("too large")) == (1, None)
