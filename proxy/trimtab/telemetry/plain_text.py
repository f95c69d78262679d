"""Text from a trace, made safe to show."""

import sys


def printable(text: str) -> str:
    """Control codes, direction overrides and lone surrogates become their escapes."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def excerpt(text: str, chars: int) -> str:
    line = " ".join(text[: 20 * chars].split())
    return printable(line if len(line) <= chars else line[: chars - 1] + "…")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def warn(text: str) -> None:
    print(f"trimtab: {printable(text)}", file=sys.stderr)
