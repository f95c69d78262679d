"""The lines that a cleared result leaves behind: whole and verbatim, since a model cannot use a bag of words."""

import heapq
import re
from collections.abc import Iterator, Set

LINE_CHARS = 300
CHARS_PER_TOKEN = 3.4
MAX_LINES = 4000

_WORD = re.compile(r"[\w./-]{4,}")
_NAME_SIGN = re.compile(r"[\d_/]|\w\.\w|[a-z][A-Z]")
_BREAK = re.compile(r"\r?\n|\\n")
_ERROR = re.compile(r"error|exception|fail|fatal|denied|not found|no such|ошибк|错误|失败", re.IGNORECASE)
_TOTAL = re.compile(
    r"(?:total|count|rows|found|matches|results|records|sum|exit code|всего|итого|总计|共)\W{0,4}\d"
    r"|\d (?:\w{1,20} )?(?:rows|records|results|matches|items|files|entries|tests|passed|failed|errors|total|строк)",
    re.IGNORECASE,
)


def names_in(text: str) -> set[str]:
    """What a model could not guess: identifiers, paths and numbers."""
    return {word.strip("./-") for word in set(_WORD.findall(text)) if _NAME_SIGN.search(word.strip("./-"))}


def digest(text: str, tokens: int, visible: Set[str], topical: Set[str]) -> str:
    """Counts, errors, and the lines that show the most names visible nowhere else, in their own order."""
    lines = _lines(text)
    names = [names_in(line) for line in lines]
    notable = _notable(lines)
    shown: set[str] = set()

    def worth(index: int) -> float:
        fresh = sum(name not in visible and name not in shown for name in names[index])
        on_topic = len(names[index] & topical)
        return (fresh * (1 + on_topic) + 0.5 * on_topic + notable.get(index, 0)) / (len(lines[index]) + 12)

    queue = [(-worth(index), index) for index in range(len(lines))]
    heapq.heapify(queue)
    room, picked = tokens * CHARS_PER_TOKEN, []
    while queue and queue[0][0] < 0 and room > 0:
        stated, index = heapq.heappop(queue)
        if len(lines[index]) > room:
            continue
        # A line is worth less once others show its names, so it is valued again when its turn comes.
        if (now := -worth(index)) > stated:
            heapq.heappush(queue, (now, index))
            continue
        picked.append(index)
        shown |= names[index]
        room -= len(lines[index]) + 1
    return "\n".join(lines[index] for index in sorted(picked))


def key_line(text: str) -> str:
    """The one line most worth keeping: a total, or else an error."""
    lines = _lines(text)
    notable = _notable(lines)
    return lines[max(notable, key=notable.__getitem__)].strip() if notable else ""


def _notable(lines: list[str]) -> dict[int, float]:
    """The first and last totals and errors. A file that only mentions errors must not fill its digest with them."""
    bonus: dict[int, float] = {}
    for pattern, weight in ((_ERROR, 6.0), (_TOTAL, 40.0)):
        found = [index for index, line in enumerate(lines) if pattern.search(line)]
        bonus.update(dict.fromkeys(found[:1] + found[-1:], weight))
    return bonus


def _lines(text: str) -> list[str]:
    lines = list(dict.fromkeys(piece for line in _BREAK.split(text) if line.strip() for piece in _pieces(line)))
    return lines if len(lines) <= MAX_LINES else lines[: MAX_LINES // 2] + lines[-MAX_LINES // 2 :]


def _pieces(line: str) -> Iterator[str]:
    start = 0
    while len(line) - start > LINE_CHARS:
        window = (start + LINE_CHARS // 2, start + LINE_CHARS)
        end = line.rfind(",", *window) + 1 or line.rfind(" ", *window) + 1 or window[1]
        yield line[start:end]
        start = end
    yield line[start:]
