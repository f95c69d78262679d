"""String literals, as JSON, Python's repr and YAML's double quotes write them."""

import re

# The closing quote is optional: results are often cut short, and a match that cannot fail keeps scans linear.
LITERAL = r"""(?:"(?:[^"\\\n]++|\\[\s\S])*+(?:"|\\?)|'(?:[^'\\\n]++|\\.)*+(?:'|\\?))"""
QUOTES = "\"'"

_ESCAPE = re.compile(
    r"\\(u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    r"|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|\n[ \t]*+|.|\Z)"
)
_SIMPLE = {"n": "\n", "t": "\t", "r": "\r", "b": "\b", "f": "\f", "e": "\x1b"} | {same: same for same in "\\\"'/ "}
_CUT_ESCAPE = re.compile(r"[uUx][0-9a-fA-F]{0,7}|")


def is_closed(literal: str) -> bool:
    inside = literal[1:-1]
    return len(literal) > 1 and literal[-1] == literal[0] and (len(inside) - len(inside.rstrip("\\"))) % 2 == 0


def decoded(literal: str) -> str | None:
    """What the literal stands for; None if it holds an escape that we do not know."""
    closed = is_closed(literal)
    inside = literal[1:-1] if closed else literal[1:]
    if "\\" not in inside:
        return inside
    parts = _ESCAPE.split(inside)
    for index in range(1, len(parts), 2):
        meaning = _SIMPLE.get(parts[index]) or _meaning(parts[index])
        if meaning is None:
            if closed or index != len(parts) - 2 or not _CUT_ESCAPE.fullmatch(parts[index] + parts[-1]):
                return None
            meaning = "\\" + parts[index]
        parts[index] = meaning
    return "".join(parts)


def with_letters_unescaped(literal: str) -> str:
    """The same literal with its printable non-ASCII characters written as themselves."""
    return _ESCAPE.sub(_letter, literal) if "\\u" in literal else literal


def _letter(escape: re.Match[str]) -> str:
    meaning = _meaning(escape[1])
    return meaning if meaning and not meaning.isascii() and meaning.isprintable() else escape[0]


def _meaning(escape: str) -> str | None:
    if escape.startswith("\n"):  # YAML folds a long string this way
        return ""
    if len(escape) <= 1:
        return None
    if "\\" in escape:
        return bytes.fromhex(escape[1:5] + escape[7:]).decode("utf-16-be")
    return chr(int(escape[1:], 16))
