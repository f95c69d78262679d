"""What an upstream with a prefix cache reads afresh, and what it finds cached."""

from collections import deque
from collections.abc import Sequence
from itertools import compress, count
from operator import is_not

from trimtab.conversation.model import Message, Prompt, Role, Tool
from trimtab.conversation.tokens import count_tokens

CACHED_PROMPTS = 3

Block = Tool | Message


class PrefixCache:
    """Holds the last few prompts of one model, across runs too."""

    def __init__(self) -> None:
        self._recent: deque[Sequence[Block]] = deque(maxlen=CACHED_PROMPTS)

    def read(self, blocks: Sequence[Block]) -> int:
        """How many of this prompt's tokens were cached. It is cached from here on."""
        lengths = [_shared_length(blocks, earlier) for earlier in self._recent]
        whole = max(lengths, default=0)
        nearest = [earlier for earlier, length in zip(self._recent, lengths, strict=True) if length == whole]
        partial = (_shared_start(blocks[whole], old[whole]) for old in nearest if whole < min(len(blocks), len(old)))
        cached = sum(block.tokens for block in blocks[:whole]) + max(partial, default=0)
        self._recent.append(blocks)
        return cached


def blocks_of(prompt: Prompt) -> list[Block]:
    """In the order of most chat templates: tools first."""
    return [*(offer.tool for offer in prompt.offers), *(entry.message for entry in prompt.entries)]


def truncated(blocks: Sequence[Block], window: int) -> list[Block]:
    """What Ollama reads of a prompt over its window: the oldest messages go, but for the system's and the last."""
    kept, excess = [], sum(block.tokens for block in blocks) - window
    for block in blocks[:-1]:
        if excess > 0 and isinstance(block, Message) and block.role is not Role.SYSTEM:
            excess -= block.tokens
        else:
            kept.append(block)
    return [*kept, blocks[-1]]


def extends(blocks: Sequence[Block], earlier: Sequence[Block]) -> bool:
    return _shared_length(blocks, earlier) == len(earlier)


def _shared_length(blocks: Sequence[Block], earlier: Sequence[Block]) -> int:
    # Nearly all are the same objects, which are passed over at the speed of C.
    unlike = compress(count(), map(is_not, blocks, earlier))
    return next((at for at in unlike if not _is_same(blocks[at], earlier[at])), min(len(blocks), len(earlier)))


def _is_same(new: Block, old: Block) -> bool:
    if isinstance(new, Message) and isinstance(old, Message):
        return new.digest == old.digest
    return new == old


def _shared_start(new: Block, old: Block) -> int:
    if isinstance(new, Message) and isinstance(old, Message) and new.role is old.role:
        differences = (at for at, (left, right) in enumerate(zip(new.text, old.text, strict=False)) if left != right)
        return count_tokens(new.text[: next(differences, len(old.text))])
    return 0
