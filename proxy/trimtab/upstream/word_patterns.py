"""How each family of models splits text into words before BPE, by its name in `tokenizer.ggml.pre`.

llama.cpp applies some as several splits in a row. Each is written here as the one pattern that tiktoken needs.
"""

from trimtab.conversation.tokens import O200K_PATTERN

_CONTRACTION = "'s|'t|'re|'ve|'m|'ll|'d"
_SIGNS = r"\p{P}$+<=>^~|"

_GPT2 = rf"{_CONTRACTION}| ?\p{{L}}+| ?\p{{N}}+| ?[^\s\p{{L}}\p{{N}}]+|\s+(?!\S)|\s+"
_SINGLE_DIGITS = rf"{_CONTRACTION}| ?\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+|\s+(?![^\s\p{{N}}])|\s+"
_DEFAULT = (
    rf"[{_SIGNS}]+| ?\p{{L}}+| ?[^\s\p{{L}}\p{{N}}{_SIGNS}]+"
    rf"|[0-9]{{3}}|(?:(?![0-9]{{3}})\p{{N}})+|\s+(?![^\s{_SIGNS}])|\s+"
)


def _llama3(digits: int, letters: str = r"\p{L}") -> str:
    return (
        rf"(?i:{_CONTRACTION})|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|\p{{N}}{{1,{digits}}}"
        rf"| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


# These take a word whole if the vocabulary has it, whatever the merges say, and open a prompt with a start token.
WHOLE_WORDS = frozenset(["llama-bpe", "llama3", "llama-v3", "falcon3"])
FALLBACK_PATTERN = _llama3(digits=1)
PATTERNS = {
    "default": _DEFAULT,
    "qwen35": _llama3(digits=1, letters=r"\p{L}\p{M}"),
    **dict.fromkeys(["gpt-2", "phi-2", "olmo", "mpt"], _GPT2),
    **dict.fromkeys(["smollm", "starcoder", "refact", "command-r"], _SINGLE_DIGITS),
    **dict.fromkeys([*WHOLE_WORDS, "dbrx", "smaug-bpe", "glm4"], _llama3(digits=3)),
    **dict.fromkeys(["qwen2", "deepseek-r1-qwen"], _llama3(digits=1)),
    **dict.fromkeys(["gpt-4o", "llama4"], O200K_PATTERN),
}
