"""The comparison with llama.cpp, id for id, is in tests/real."""

import pytest

from trimtab.upstream.tokenizer import Tokenizer


def build(**changes):
    fields = {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": ["<s>", "a", "b", "c", "Ġ", "ab", "bc", "abc", "ĠĠ"],
        "token_type": [3] + [1] * 8,
        "merges": ["b c", "a b", "Ġ Ġ"],
    }
    info = {f"tokenizer.ggml.{name}": value for name, value in (fields | changes).items()}
    return Tokenizer.from_gguf(info | {"general.architecture": "novel"})


def test_merges_apply_in_their_own_order_and_not_the_ids():
    assert build().encode("<s>abc ab") == [0, 1, 6, 4, 5]


def test_llama_3_takes_a_known_word_whole_and_adds_a_start_token():
    assert build(pre="llama-bpe").encode("abc") == [7]
    assert [build(pre="llama-bpe").count("abc"), build(pre="llama-bpe", add_bos_token=False).count("abc")] == [2, 1]


@pytest.mark.parametrize(("pre", "exact"), [("qwen2", True), ("new-family", False), ("default", False)])
def test_an_unknown_word_pattern_is_not_exact(pre, exact):
    assert build(pre=pre).exact == exact


@pytest.mark.parametrize("changes", [{"model": "llama"}, {"tokens": None}, {"merges": [1]}, {"token_type": [1]}])
def test_other_vocabularies_give_no_tokenizer(changes):
    assert build(**changes) is None


def test_a_megabyte_of_one_character_and_a_lone_surrogate_are_counted():
    assert build().count(" " * 2**20) == 2**19
    assert build().count("a\ud800b\x00") == 2


def test_a_longer_history_costs_only_its_new_part(monkeypatch):
    tokenizer, history, encoded = build(), "<s>" + "abc ab " * 5000, []
    before, encode = tokenizer.count(history), tokenizer.encode
    monkeypatch.setattr(tokenizer, "encode", lambda text: encoded.append(text) or encode(text))
    assert tokenizer.count(history + "<s>bc") == before + 2
    assert encoded == ["bc"]
