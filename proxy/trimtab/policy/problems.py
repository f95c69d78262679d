"""What is wrong with a policy file, and where."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from unicodedata import normalize

LONGEST_QUOTE = 32


@dataclass(frozen=True, order=True)
class Problem:
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        text = f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"
        return text if text.isprintable() else repr(text)[1:-1]


class PolicyError(Exception):
    """One or more problems, a line each."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(set(problems)))
        super().__init__(self.problems)

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Mistake(Exception):
    """Raised by readers that know the line but not the file."""

    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line
        self.message = message


def quote(text: str) -> str:
    """Somebody's text, fit for a message. Long text is left out, since it may be a key in the wrong place."""
    return repr(text) if len(text) <= LONGEST_QUOTE else f"(text of {len(text):,} characters)"


def nearest(word: str, choices: Iterable[str]) -> str | None:
    close = get_close_matches(normalize("NFKC", word[:100]).lower(), list(choices), n=1)
    return close[0] if close else None
