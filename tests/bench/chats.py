"""The row on plain chats: what the model gets to read, and must read again, beside Ollama's own truncation."""

from collections import Counter, defaultdict
from functools import lru_cache
from itertools import takewhile

from tests.bench.figures import Figure
from tests.support.chats import LANGUAGES, chat
from tests.support.proxy import Proxies
from trimtab.conversation.model import MESSAGE_FRAME_TOKENS
from trimtab.conversation.tokens import count_tokens

WINDOWS = (2048, 4096, 8192)
TURNS = (60, 120, 200)
# The last two exchanges "fit" where they and the question leave a quarter of the window for the reply and the marks.
FITTING_SHARE = 0.75


async def chats(arena):
    """plain chats of 60 to 200 turns in three languages, beside Ollama's own truncation"""
    ours, direct = defaultdict(Counter), defaultdict(Counter)
    async with Proxies(arena.folder) as start:
        for row, window in enumerate(WINDOWS):
            proxy = await start(window=window)
            for column, language in enumerate(LANGUAGES):
                # A Latin square: each window and each language meets each length once.
                turns = max(arena.scaled(TURNS[(row + column) % len(TURNS)]), min(TURNS))
                talk = chat(turns, language, seed=window)
                sent = tally(talk, [(await proxy.sent(talk.at(n), "ollama")).texts for n in range(turns)], window)
                cut = tally(talk, [truncated(talk.at(n), window) for n in range(turns)], window)
                proxy.upstream.prompts.clear()
                for group in (f"{window:,}", language):
                    ours[group] += sent
                    direct[group] += cut
    return [figure for group in sorted(ours) for figure in _figures(group, ours[group], direct[group])]


def truncated(messages, window):
    """The texts that Ollama shows the model: the newest messages that fit. It keeps no room for the reply."""
    texts = [message["content"] for message in messages]
    start, size = len(texts) - 1, _size(texts[-1:])
    while start and (size := size + _size([texts[start - 1]])) <= window:
        start -= 1
    return texts[start:]


def tally(talk, prompts, window):
    """Counts over a chat's prompts, each a list of texts. The server caches the prompt before, with its reply."""
    counts, cached = Counter(), []
    for turn, texts in enumerate(prompts):
        said, prompt = [message["content"] for message in talk.at(turn)], "\n".join(texts)
        assert _size(texts) <= window, f"turn {turn} was left to the server to cut"
        same = takewhile(lambda pair: pair[0] == pair[1], zip(cached, texts, strict=False))
        counts["prefill"] += _size(texts[len(list(same)) :])
        cached = [*texts, talk.messages[2 * turn + 1]["content"]]
        if asked := talk.asked.get(turn):
            kind = "shared" if asked.in_shared_words else "paraphrased"
            counts.update({kind: 1, f"{kind} lost": asked.key not in prompt})
        if _size(said[-5:]) <= FITTING_SHARE * window:
            counts["cut"] += not all(text in prompt for text in said[-5:])
        if _size(said) > window:
            counts["answers"] += len(set(said[1::2]).intersection(texts))
        counts["rule lost"] += talk.rule in said and talk.rule not in prompt
    return counts


def _figures(name, ours, direct):
    def lost(kind, target=None):
        label = f"{name}: lost of {ours[kind]} facts, {kind} (direct {direct[f'{kind} lost']})"
        return Figure(label, "%", 100 * ours[f"{kind} lost"] / max(ours[kind], 1), target=target)

    return [
        lost("shared", 10),
        lost("paraphrased"),
        Figure(f"{name}: last two exchanges cut", "", ours["cut"], target=0),
        Figure(f"{name}: prompts without the rule (direct {direct['rule lost']})", "", ours["rule lost"], target=0),
        Figure(f"{name}: whole answers shown", "", ours["answers"], direct["answers"], "direct"),
        Figure(f"{name}: prefill, tokens", "", ours["prefill"], direct["prefill"], "direct", 0.5),
    ]


def _size(texts):
    return sum(MESSAGE_FRAME_TOKENS + _tokens(text) for text in texts)


_tokens = lru_cache(maxsize=4096)(count_tokens)
