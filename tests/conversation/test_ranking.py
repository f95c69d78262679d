from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.ranking import Bm25, terms


@pytest.mark.parametrize(
    ("text", "same"),
    [
        ("Deploying the services", "deployed service"),
        ("listOpenIssues", "list_open_issues"),
        ("parseHTTPResponse", "parse http response"),
        ("резервными копиями", "Резервная копия"),
        ("ёлки", "елка"),
        ("cafe\u0301 ＡＰＩ", "café api"),
    ],
)
def test_spellings_of_one_phrase_give_the_same_terms(text, same):
    assert terms(text) == terms(same) != []


def test_stop_words_are_dropped():
    assert terms("What is the... и что это? 是什么") == []


def test_unspaced_scripts_give_bigrams():
    assert terms("Redis数据库的端口") == ["redi", "数据", "据库", "端口"]


def test_vowel_signs_stay_in_their_word():
    assert len(terms("किताब")) == 1


def test_a_name_with_a_hump_matches_its_flat_spelling():
    assert set(terms("github")) < set(terms("GitHub"))


@given(st.text(st.characters(codec=None)))
def test_any_text_gives_terms_that_are_not_empty(text):
    assert all(terms(text))


@pytest.mark.parametrize("unit", ["a", "A", "aB", "_", "\u0301\u0316", "\ud800", "\0"])
def test_a_megabyte_of_one_thing_gives_few_terms(unit):
    assert len(terms(unit * 1_000_000)) <= 64


def test_threads_do_not_disturb_each_other():
    def stems(thread):
        return terms(" ".join(f"w{thread}x{number}walking" for number in range(3000)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(stems, range(4))) == [[f"w{t}x{n}walk" for n in range(3000)] for t in range(4)]


def index_of(**documents):
    index = Bm25()
    for key, text in documents.items():
        index.add(key, text.split())
    return index


def test_rare_terms_and_short_documents_score_higher():
    scores = index_of(rare="x b", short="a b", long="a b c d e", none="z", empty="").scores(["a", "x"])
    assert sorted(scores, key=scores.get, reverse=True) == ["rare", "short", "long"]
    assert min(scores.values()) > 0


def test_removing_and_replacing_leave_no_trace():
    index = index_of(one="q", two="a c", three="a a d")
    index.add("one", ["a", "b"])
    index.remove("three")
    index.remove("absent")
    assert index.scores("abdq") == index_of(one="a b", two="a c").scores("abdq")
