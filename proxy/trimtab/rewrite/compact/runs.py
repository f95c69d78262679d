"""A line that repeats at once is shown once, with a count."""

from itertools import groupby

MIN_SAVED_CHARS = 80  # a bound: twice the length of the mark
_MARK_START = "[the line above repeats "


def with_runs_counted(text: str) -> str:
    if _MARK_START in text:  # ours could not be told from the text's own
        return text
    given, lines = text.split("\n"), list[str]()
    if len(set(given)) == len(given):
        return text
    for line, run in groupby(given):
        more = len(list(run)) - 1
        if more >= 2 and more * (len(line) + 1) >= MIN_SAVED_CHARS:
            lines += [line, f"{_MARK_START}{more} more times]"]
        else:
            lines += [line] * (more + 1)
    return "\n".join(lines)
