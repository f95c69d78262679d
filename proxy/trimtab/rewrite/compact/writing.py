"""Writes a value tightly: minified, like objects as tables, and strings full of escapes as fenced blocks."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from trimtab.rewrite.compact.strings import QUOTES, decoded, is_closed, with_letters_unescaped
from trimtab.rewrite.compact.tables import as_table
from trimtab.rewrite.compact.values import Container, Value, joined

# Bounds: a fence or a mark costs a few tokens, which less text than this would not repay.
MIN_PEELED_CHARS = 60
MIN_PEELED_ESCAPES = 4
MIN_ECHO_CHARS = 120
MAX_FENCE = 8
SAME_TEXT = "[the text of the block above]"
SAME_DATA = "[the data of the block above]"

Compactor = Callable[[str], str]

_BACKTICKS = re.compile(r"`{3,}")
_UNSAFE_UNESCAPED = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff]")


@dataclass(slots=True)
class Writer:
    """For one value. It remembers its last block, since a reply often holds its payload twice: as text and as data."""

    compact_inner: Compactor
    last_block: str = ""

    def written(self, value: Value) -> str:
        if not isinstance(value, Container):
            return self._string(value) if "\\" in value else value
        above = self.last_block
        text = self._container(value)
        if text == above and len(text) >= MIN_ECHO_CHARS:
            self.last_block = above
            return SAME_DATA
        return text

    def _container(self, container: Container) -> str:
        table = as_table(container)
        # A cell is one line, so a table may be second best when its cells hold tables or long texts of their own.
        if table and "\\" not in table and "[{" not in table and ":{" not in table:
            return table
        above = self.last_block
        plain = joined(container, [self.written(item) for item in container.values])
        if table and len(table) < len(plain):
            self.last_block = above
            return table
        return plain

    def _string(self, literal: str) -> str:
        """The block stays open if the string was cut short."""
        literal = with_letters_unescaped(literal)
        if literal[0] not in QUOTES or len(literal) < MIN_PEELED_CHARS or literal.count("\\") < MIN_PEELED_ESCAPES:
            return literal
        text = decoded(literal)
        if text is None:
            return literal
        text = self.compact_inner(text)
        fence = "`" * (max(map(len, _BACKTICKS.findall(text)), default=2) + 1)
        if len(fence) > MAX_FENCE or _UNSAFE_UNESCAPED.search(text):
            return literal
        if not is_closed(literal):
            return f"{fence}\n{text}"
        if text == self.last_block and len(text) >= MIN_ECHO_CHARS:
            return SAME_TEXT
        self.last_block = text
        return f"{fence}\n{text}\n{fence}"
