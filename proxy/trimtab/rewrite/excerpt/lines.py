"""A text as the lines that an excerpt chooses from, and what each of them shows."""

import re
from collections.abc import Iterable, Iterator, Sequence

LINE_CHARS = 300
MAX_LINES = 4000
NAME_CHARS = 4
REPORTED_ERRORS = 4

_TERM = re.compile(r"\w++(?:[./-]\w++)*+")
_WORD = re.compile(r"\w{3,}+")
_LINE_NUMBER = re.compile(r" {0,8}+L?\d{1,7}+(?:[\t→]| ?[|│]|[:-](?!\d))")
_ERROR_WORDS = ("error", "exception", "fail", "fatal", "denied", "not found", "no such", "ошибк", "错误", "失败")
# How programs report an error, as against a name or a sentence that mentions one.
_REPORTED_ERROR = re.compile(
    r"(?:^|[:\]] |^E +)(?:[Ee]rror|[Ff]atal|panic)(?:\[\w{1,12}\])?: |^(?:E +)?[\w.]{1,80}(?:Error|Exception): "
    r"|\b(?:ERROR|FATAL|FAILED)[ :\]]|ERR! |Segmentation fault|\*\*\* .{0,80}Error \d"
)
_REPORT_SIGNS = ("rror", "Exception", "atal", "panic", "ERR", "FATAL", "FAILED", "Segmentation")
_BEFORE_TOTAL = "total|count|rows|found|matches|results|records|sum|exit code|всего|итого|总计|共"
_AFTER_TOTAL = "rows|records|results|matches|items|files|entries|tests|passed|failed|errors|total|строк"
_TOTAL = re.compile(rf"(?:{_BEFORE_TOTAL})\W{{0,4}}\d|\d (?:\w{{1,20}}+ )?(?:{_AFTER_TOTAL})")
_TOTAL_WORDS = frozenset(f"{_BEFORE_TOTAL}|{_AFTER_TOTAL}".split("|"))


def lines_of(text: str) -> list[str]:
    """Without the blank ones. A very long line comes in pieces, and a very long text loses its middle."""
    lines = [line for line in text.replace("\r\n", "\n").split("\n") if line.strip()]
    if max(map(len, lines), default=0) > LINE_CHARS:
        lines = [piece for line in lines for piece in _pieces(line)]
    return lines if len(lines) <= MAX_LINES else lines[: MAX_LINES // 2] + lines[-MAX_LINES // 2 :]


def without_number(line: str) -> str:
    """What a line of a numbered view says wherever it stands in its file."""
    number = _LINE_NUMBER.match(line)
    return line[number.end() :] if number else line


def terms_in(text: str) -> list[str]:
    """Words, and words joined into paths or dotted names."""
    return _TERM.findall(text)


def is_name(term: str) -> bool:
    """Whether a model could not guess it: an identifier, a path or a number, and no plain word."""
    return len(term) >= NAME_CHARS and not (term.isalpha() and (term[1:] == term[1:].lower() or term.isupper()))


def shown_by(text: str) -> set[str]:
    """The lines and terms of a text, which no excerpt need show again."""
    return {*_TERM.findall(text), *(without_number(line).strip() for line in text.split("\n"))}


def words_in(text: str) -> list[str]:
    return _WORD.findall(text)


def totals_in(lines: Sequence[str]) -> list[int]:
    lowered = list(map(str.lower, lines))
    return _first_and_last([index for index in _holding(_TOTAL_WORDS, lowered) if _TOTAL.search(lowered[index])])


def errors_in(lines: Sequence[str]) -> list[int]:
    return _first_and_last(_holding(_ERROR_WORDS, list(map(str.lower, lines))))


def reported_errors_in(lines: Sequence[str]) -> list[int]:
    """The first few that differ, and the last."""
    reports = (index for index in _holding(_REPORT_SIGNS, lines) if _REPORTED_ERROR.search(lines[index]))
    found = list({lines[index]: index for index in reports}.values())
    return found if len(found) <= REPORTED_ERRORS else [*found[: REPORTED_ERRORS - 1], found[-1]]


def _holding(words: Iterable[str], lines: Sequence[str]) -> list[int]:
    """The lines with one of these words. Plain search is many times faster than a pattern with as many branches."""
    text = "\n".join(lines)
    return sorted({index for word in words if word in text for index, line in enumerate(lines) if word in line})


def _first_and_last(found: list[int]) -> list[int]:
    """Only these two, so that a text that speaks of errors throughout does not fill its excerpt with them."""
    return found[:1] + found[-1:]


def _pieces(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > LINE_CHARS:
        window = (start + LINE_CHARS // 2, start + LINE_CHARS)
        escaped_break = line.find("\\n", start + 1, window[1])
        end = max(escaped_break, 0) or line.rfind(",", *window) + 1 or line.rfind(" ", *window) + 1 or window[1]
        yield line[start:end]
        start = end + 2 * (end == escaped_break)
    if line[start:].strip():
        yield line[start:]
