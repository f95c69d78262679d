"""What a terminal would not have left on the screen. Removing it is lossy."""

import re

_CONTROL_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}+[ -/]{0,4}+[@-~]|\][^\x07\x1b\n]{0,2048}+(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78])"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,64}+[mK]")
_RUBBED_OUT = re.compile(r"[-\\|/ ]\x08(?: \x08)?")
_PROGRESS = re.compile(r"\d ?%|\d/\d|\d ?[kKMG]i?B|[━█⠀-⣿]|^\W*+$")
_COMPLAINT = re.compile(r"error|fail|warn|fatal", re.IGNORECASE)
_BAR = re.compile(r"[━╸╺█▉▊▋▌▍▎▏░▒▓]{4,}+ *+|(?<=[\[|])[#=]{4,}+>? *+")
_RATE_SIGNS = ("it/s", "s/it", "B/s", "b/s", " eta ", " ETA")


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def as_displayed(text: str) -> str:
    """Without control sequences, carriage returns, and the progress that they overwrote."""
    if "\x1b" in text:
        text = _CONTROL_SEQUENCE.sub("", text)
    if "\x08" in text:
        text = _RUBBED_OUT.sub("", text)
    if "\r" in text:
        text = "\n".join(map(_last_drawn, text.replace("\r\n", "\n").split("\n")))
    return text


def without_bars(text: str) -> str:
    """Of a bar that was printed line after line, the last figures stay. A bar with no rate may be a chart."""
    if not _shows_a_rate(text):
        return text
    lines: list[str] = []
    previous = None
    for line in text.split("\n"):
        bar = _BAR.search(line) if _shows_a_rate(line) and not _COMPLAINT.search(line) else None
        label = _label(line[: bar.start()]) if bar else None
        if bar and label == previous:
            lines.pop()
        lines.append(_BAR.sub("", line) if bar else line)
        previous = label
    return "\n".join(lines)


def _shows_a_rate(text: str) -> bool:
    return any(sign in text for sign in _RATE_SIGNS)


def _label(before_bar: str) -> str:
    label = before_bar.rstrip("|[ ")
    return label.rstrip("0123456789.%").rstrip() if label.endswith("%") else label


def _last_drawn(line: str) -> str:
    """Overwritten text that is not a measure of progress may be a message, so it stays."""
    if "\r" not in line:
        return line
    *overwritten, last = [part for part in line.split("\r") if part.strip()] or [""]
    return "\n".join([*(part for part in overwritten if _COMPLAINT.search(part) or not _PROGRESS.search(part)), last])
