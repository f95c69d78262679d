"""Reads JSON and Python literals into a tree whose leaves keep their spelling.

The standard parsers respell numbers, drop duplicate keys and give up on a result that was cut short. This one stops
where the data stops, and returns what it has read.
"""

import re
from dataclasses import dataclass

from trimtab.rewrite.compact.strings import CLOSED_LITERAL, LITERAL, QUOTES, is_closed, with_letters_unescaped

MAX_DEPTH = 32  # a bound on recursion

# Besides numbers and constants: a flat tuple or a constructor, such as Decimal('1.10').
ATOM = (
    r"(?:-?\d++(?:\.\d++)?(?:[eE][+-]?\d++)?|true|false|null|True|False|None|NaN|nan|-?Infinity|-?inf"
    r"|(?:[A-Za-z_][\w.]{0,60}+)?\([^()|`\n]{0,200}+\))"
)
_SPACE = r"[ \t\r\n]*+"
_VALUE = rf"{_SPACE}([\[{{]|{LITERAL}|{ATOM}(?![\w.]))"
_MEMBER = rf"{_SPACE}({CLOSED_LITERAL}|-?\d++){_SPACE}:{_VALUE}"
_FIRST = {"[": re.compile(f"(){_VALUE}"), "{": re.compile(_MEMBER)}
_NEXT = {opener: re.compile(f"{_SPACE},{first.pattern}") for opener, first in _FIRST.items()}
_END = {"[": re.compile(rf"{_SPACE}\]"), "{": re.compile(rf"{_SPACE}\}}")}
_NUMBERS = re.compile(r"[-\d.,\s]{6,}+")
_TIGHT_COMMA, _SPACED_COMMA = re.compile(r"\d,\d"), re.compile(r",\s")


@dataclass(slots=True)
class Container:
    opener: str
    keys: list[str]  # empty strings in a list
    values: list["Value"]
    closed: bool = False

    @property
    def closer(self) -> str:
        return "" if not self.closed else "]" if self.opener == "[" else "}"


Value = str | Container  # a str is a literal, with its quotes if it has any


def read_container(text: str, start: int, depth: int = MAX_DEPTH) -> tuple[Container, int]:
    """The list or object that opens at `start`, and where reading stopped."""
    opener = text[start]
    container, at, pattern = Container(opener, [], []), start + 1, _FIRST[opener]
    if opener == "[" and _has_commas_in_numbers(text, at):
        return container, at
    while member := pattern.match(text, at):
        key, literal = member.groups()
        if "\\u" in member[0]:
            key, literal = with_letters_unescaped(key), with_letters_unescaped(literal)
        value: Value
        if literal in _FIRST:
            if not depth:
                return container, at
            value, at = read_container(text, member.end() - 1, depth - 1)
        else:
            value, at = literal, member.end()
        container.keys.append(key)
        container.values.append(value)
        if not is_whole(value):
            return container, at
        pattern = _NEXT[opener]
    if end := _END[opener].match(text, at):
        container.closed, at = True, end.end()
    return container, at


def _has_commas_in_numbers(text: str, at: int) -> bool:
    """In `[1,500, 2,750]` only the space tells a comma between numbers from one within a number."""
    run = _NUMBERS.match(text, at)
    return bool(run and _TIGHT_COMMA.search(run[0]) and _SPACED_COMMA.search(run[0]))


def is_whole(value: Value) -> bool:
    if isinstance(value, str):
        return value[0] not in QUOTES or is_closed(value)
    return value.closed


def minified(value: Value) -> str:
    return value if isinstance(value, str) else joined(value, [minified(item) for item in value.values])


def joined(container: Container, items: list[str]) -> str:
    """The container around its values, which are already written."""
    if container.opener == "{":
        items = [f"{key}:{item}" for key, item in zip(container.keys, items, strict=True)]
    return container.opener + ",".join(items) + container.closer
