"""Prices what a cut would have made the agent read again. A recorded reply shows what the model needed."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from trimtab.conversation.model import Message, Prompt
from trimtab.dialects import codec
from trimtab.providers.provider import Provider

# The output of a call that fetches one thing.
CALL_TOKENS = 60
# A model cannot guess a line this long, or a word with a digit, an inner capital or the joints of a name or a path.
QUOTED_LINE_CHARS = 30
_WORD = re.compile(r"\w[\w./-]{2,}\w")
_UNGUESSABLE = re.compile(r"[\d_/]|\w\.\w|[a-z][A-Z]")
# Each is one search of the history. A reply with more is writing a file, which it makes up.
MAX_QUOTES = 400


class Quote(NamedTuple):
    text: str
    source: int  # the index of the newest message that holds it


class Texts:
    """What each message says, with its calls' arguments unescaped. One run's messages recur in each of its requests."""

    def __init__(self) -> None:
        self._of_turns: dict[bytes, str] = {}

    def of(self, message: Message) -> str:
        if not message.calls:
            return message.text
        if message.digest not in self._of_turns:
            arguments = (text for call in message.calls for text in _values(_parsed(call.arguments)))
            self._of_turns[message.digest] = "\n".join([message.text, *arguments])
        return self._of_turns[message.digest]

    def quotes(self, reply: Message | None, messages: Sequence[Message]) -> list[Quote]:
        """What a reply took from these messages."""
        said = self.of(reply) if reply else ""
        words = (word for word in _WORD.findall(said) if _UNGUESSABLE.search(word))
        lines = (line for line in map(str.strip, said.splitlines()) if len(line) >= QUOTED_LINE_CHARS)
        if not (wanted := list(dict.fromkeys([*words, *lines]))[:MAX_QUOTES]):
            return []
        texts = list(map(self.of, messages))
        whole, ends = "\n".join(texts), list(accumulate(len(text) + 1 for text in texts))
        return [Quote(text, bisect_right(ends, at)) for text in wanted if (at := whole.rfind(text)) >= 0]


class _Copy(NamedTuple):
    text: str
    tokens: int
    offset: int  # how many of the prompt's tokens came before it


class Rereads:
    """Of one run under one policy. What is read again costs one more request, and stays until a break takes it out."""

    def __init__(self, texts: Texts) -> None:
        self._texts, self._size = texts, 0
        self._copies: list[_Copy] = []

    def missing(self, prompt: Prompt, messages: Sequence[Message], quotes: Sequence[Quote]) -> list[Message]:
        """The messages that the model would have to fetch for these quotes."""
        whole = {entry.source for entry in prompt.entries if not entry.edited}
        if not (doubtful := [quote for quote in quotes if quote.source not in whole]):
            return []
        shown = "\n".join(
            [
                *(offer.tool.description for offer in prompt.offers),
                *(self._texts.of(entry.message) for entry in prompt.entries),
                *(copy.text for copy in self._copies),
            ]
        )
        fetched: list[Message] = []
        for text, source in sorted(doubtful, key=lambda quote: -quote.source):
            if text not in shown and not any(text in self._texts.of(message) for message in fetched):
                fetched.append(messages[source])
        return fetched

    def sent(self, size: int, cached: int, broke: bool) -> None:
        """A break that shortens the prompt takes the copies with it, as it would the client's own results."""
        if broke and size < self._size:
            self._copies = [copy for copy in self._copies if copy.offset <= cached]
        self._size = size

    def cost(self, provider: Provider, is_cold: bool, fetched: Sequence[Message]) -> float:
        """What this step pays beyond its own prompt, in plain input tokens."""
        carried = sum(copy.tokens for copy in self._copies)
        cost = provider.rent(carried) + (provider.surcharge(carried) if is_cold else 0)
        if not fetched:
            return cost
        self._copies += [_Copy(self._texts.of(message), message.tokens, self._size) for message in fetched]
        new = sum(message.tokens for message in fetched)
        return cost + provider.rent(self._size + carried + new) + provider.surcharge(new) + provider.output(CALL_TOKENS)


def _parsed(arguments: str) -> Any:
    try:
        return codec.loads(arguments.encode())
    except (ValueError, RecursionError):
        return arguments


def _values(value: Any) -> Iterator[str]:
    stack = [value]
    while stack:
        match stack.pop():
            case dict() as members:
                stack += members.values()
            case list() as items:
                stack += items
            case other:
                yield str(other)
