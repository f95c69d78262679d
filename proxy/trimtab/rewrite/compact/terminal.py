"""Removes what a terminal would not have left on the screen. This is lossy, so each step needs a sure sign of one.

A carriage return, a percentage or a row of blocks alone is no such sign: data has them too.
"""

import re
from itertools import pairwise

# Codes that move the cursor to a column or a row place the text, and a hyperlink holds an address, so those stay.
_CONTROL_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}+[AJKhl]|\](?:[012]|133|633);[^\x07\x1b\n]{0,2048}+(?:\x07|\x1b\\)|[()]B|[=>])"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,64}+m")
# A word diff, or text that is struck out: the style alone tells old from new.
_MEANINGFUL_STYLE = re.compile(r"\x1b\[(?:9m|31m[^\x1b\n]{0,200}\w\x1b\[0?m\x1b\[32m\w)")
# A status light, whose colour is all that it says.
_LIGHT = re.compile(r"\x1b\[([0-9;]{1,24}+)m ?([●⬤■◼•⏺])")
_ERASING_RETURN = re.compile(r"\x1b\[2K(?:\r|\x1b\[[01]?G)|(?:\r|\x1b\[[01]?G)\x1b\[[02]?K")
_RUBBED_OUT = re.compile(r"[-\\|/ ]\x08(?: \x08)?")

_BAR = re.compile(r"[━╸╺█▉▊▋▌▍▎▏░▒▓]{4,}+ *+|(?<=[\[|])[#=]{4,}+>? *+|(?<=%\|)[ █▉▊▋▌▍▎▏#]{4,}+(?=\|)")
_PERCENT = re.compile(r"(?<![\d.])(\d{1,3}+(?:\.\d++)?) ?%")
_FRACTION = re.compile(r"(?<![\d.])(\d{1,15}+(?:\.\d++)?)/\d")
_COUNTER = re.compile(r"\d% \(\d++/\d++\)")  # as git prints
_BRACKETED_BAR = re.compile(r"\[[#=█>][#=█>░ .-]{7,200}+\]")
_TIMING_SIGNS = ("it/s", "s/it", " eta ", " ETA")
# A rate, or the time that is left. The signs alone also occur in addresses, and in tables of deliveries.
_TIMING = re.compile(r"[\d?] ?[kM]?(?:it/s|s/it)\b| eta [\d-]++:[\d-]| ETA:? ++(?:\d++m?[hms]\b|\d++:\d\d:\d\d)")
_UNIT_OR_NOT_WORD = re.compile(r"it/s|s/it|[kKMG]?i?B(?:/s)?\b|\d[hms]\b|[\W\d_]")


def without_colours(text: str) -> str:
    if "\x1b" not in text or _MEANINGFUL_STYLE.search(text) or _has_lights(text):
        return text
    return _COLOUR.sub("", text.replace("m\x1b[K", "m"))  # grep follows each colour with an erase


def as_displayed(text: str) -> str:
    """Without control sequences, and without the progress that a carriage return overwrote."""
    if "\x1b[" in text:
        text = _CONTROL_SEQUENCE.sub("", _ERASING_RETURN.sub("\r", text)).replace("\r\n", "\n")
    if "\x08" in text:
        text = _RUBBED_OUT.sub("", text)
    if "\r" in text:
        text = "\n".join(map(_last_drawn, text.split("\n")))
    return text


def without_bars(text: str) -> str:
    """Of a timed bar that was printed line after line, the last figures stay. Any other bar may be a chart."""
    if not _is_timed(text):
        return text
    lines = text.split("\n")
    bars = [_is_timed(line) and bool(_BAR.search(line)) and _progress(line) is not None for line in lines]
    return "\n".join(
        _BAR.sub("", line) if is_bar else line
        for line, following, is_bar in zip(lines, [*lines[1:], ""], bars, strict=True)
        if not (is_bar and _advances(line, following))
    )


def _has_lights(text: str) -> bool:
    """Whether one symbol comes in several colours."""
    lights = set(_LIGHT.findall(text))
    return len(lights) > len({symbol for _, symbol in lights})


def _last_drawn(line: str) -> str:
    """Drops each state of a progress meter that the next state of the same meter replaced."""
    parts = line.split("\r")
    if len(parts) == 1:
        return line
    kept = [part for part, following in pairwise(parts) if not (_is_meter(part) and _advances(part, following))]
    return "\r".join([*kept, parts[-1]])


def _is_timed(text: str) -> bool:
    return any(sign in text for sign in _TIMING_SIGNS) and _TIMING.search(text) is not None


def _is_meter(text: str) -> bool:
    return bool(_COUNTER.search(text) or _BRACKETED_BAR.search(text)) or _is_timed(text)


def _advances(state: str, following: str) -> bool:
    """Whether both have the same label and words, and the second is a later state."""
    before, after = _progress(state), _progress(following)
    if before is None or after is None or before[0] != after[0]:
        return False
    same_words = _UNIT_OR_NOT_WORD.sub("", following).startswith(_UNIT_OR_NOT_WORD.sub("", state))
    is_later = before[1] < after[1] or (before[1] == after[1] and _is_timed(state) and "100%" not in state)
    return same_words and is_later


def _progress(state: str) -> tuple[str, float] | None:
    """A meter's label, which is all before its bar and its figure, and that figure."""
    figure = _PERCENT.search(state) or _FRACTION.search(state)
    if not figure:
        return None
    bar = _BAR.search(state, 0, figure.start())
    return state[: (bar or figure).start()].rstrip("|[ "), float(figure[1])
