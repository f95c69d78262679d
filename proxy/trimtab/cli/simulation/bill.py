"""What an upstream with a prefix cache reads afresh, and what it finds cached."""

from collections import deque
from collections.abc import Sequence

from trimtab.conversation.model import Message, Prompt, Tool
from trimtab.conversation.tokens import count_tokens

CACHED_PROMPTS = 3

Block = Tool | Message


class PrefixCache:
    """Holds the last few prompts of one model, across runs too."""

    def __init__(self) -> None:
        self._recent: deque[Sequence[Block]] = deque(maxlen=CACHED_PROMPTS)

    def read(self, blocks: Sequence[Block]) -> int:
        """How many of this prompt's tokens were cached. It is cached from here on."""
        cached = max((_shared_tokens(blocks, earlier) for earlier in self._recent), default=0)
        self._recent.append(blocks)
        return cached


def blocks_of(prompt: Prompt) -> list[Block]:
    """In the order of most chat templates: tools first."""
    return [*(offer.tool for offer in prompt.offers), *(entry.message for entry in prompt.entries)]


def extends(blocks: Sequence[Block], earlier: Sequence[Block]) -> bool:
    return len(blocks) >= len(earlier) and all(map(_is_same, blocks, earlier))


def _shared_tokens(blocks: Sequence[Block], earlier: Sequence[Block]) -> int:
    shared = 0
    for new, old in zip(blocks, earlier, strict=False):
        if not _is_same(new, old):
            return shared + _shared_start(new, old)
        shared += new.tokens
    return shared


def _is_same(new: Block, old: Block) -> bool:
    if isinstance(new, Message) and isinstance(old, Message):
        return new.digest == old.digest
    return new is old or new == old


def _shared_start(new: Block, old: Block) -> int:
    if isinstance(new, Message) and isinstance(old, Message) and new.role is old.role:
        differences = (at for at, (left, right) in enumerate(zip(new.text, old.text, strict=False)) if left != right)
        return count_tokens(new.text[: next(differences, len(old.text))])
    return 0
