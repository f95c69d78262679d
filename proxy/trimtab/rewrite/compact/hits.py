"""Lists a search's hits under their file, as ripgrep does on a terminal. Each keeps its number and its bytes."""

import re

_HIT = re.compile(r"([^\s:]{0,300}[./][^\s:]{1,100})(?!(?<=\d):\d\d:\d\d):\d{1,7}:")
_NUMBERED = re.compile(r"^\d{1,7}[:-]", re.MULTILINE)


def with_hits_grouped(text: str) -> str:
    """A file with one hit keeps it on one line."""
    lines = text.split("\n")
    paths = [found[1] if (found := _HIT.match(line)) else "" for line in lines]
    # A numbered line of another search would read as a hit in the file above it.
    if not any(paths) or _NUMBERED.search(text):
        return text
    # The lines around a hit have dashes for colons, and so are known only by the path of a hit beside them.
    for order in (range(1, len(lines)), range(len(lines) - 2, -1, -1)):
        for index in order:
            beside = paths[index - order.step]
            if beside and not paths[index] and _is_context(lines[index], beside):
                paths[index] = beside
    written, heading = [], ""
    for line, path, following in zip(lines, paths, [*paths[1:], ""], strict=True):
        if path != heading and line != "--":
            heading = path if path == following else ""
            written += [f"{heading}:"] if heading else []
        written.append(line[len(path) + 1 :] if path and heading else line)
    return "\n".join(written)


def _is_context(line: str, path: str) -> bool:
    return line.startswith(f"{path}-") and _NUMBERED.match(line[len(path) + 1 :]) is not None
