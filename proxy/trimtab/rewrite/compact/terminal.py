"""What a terminal would not have shown, and blank space that only lines things up. All of this is lossy."""

import re

_CONTROL_SEQUENCE = re.compile(
    r"\x1b(?:\[[0-?]{0,64}+[ -/]{0,4}+[@-~]|\][^\x07\x1b\n]{0,2048}+(?:\x07|\x1b\\)|[()][0-9A-B]|[=>78])"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]{0,64}+[mK]")
_RUBBED_OUT = re.compile(r"[-\\|/ ]\x08(?: \x08)?")
_PROGRESS = re.compile(r"\d ?%|\d/\d|\d ?[kKMG]i?B|[━█⠀-⣿]|^\W*+$")
_BAR = re.compile(r"[━╸╺█▉▊▋▌▍▎▏░▒▓]{4,}+ *+|[#=]{4,}+>? *+")
_RATE = re.compile(r"(?:it|[bB])/s\b|s/it\b|\b(?:eta|ETA)\b")
_GAP = re.compile(r"[ \t]{2,}+")
_TABLE_RULE = re.compile(r"\|[ :|-]++")
_DASHES = re.compile(r"-{4,}")
WIDE_GAP = 24


def without_colours(text: str) -> str:
    return _COLOUR.sub("", text) if "\x1b" in text else text


def as_displayed(text: str) -> str:
    """Without control sequences, carriage returns, and all but the last state of each progress bar."""
    if "\x1b" in text:
        text = _CONTROL_SEQUENCE.sub("", text)
    if "\x08" in text:
        text = _RUBBED_OUT.sub("", text)
    if "\r" in text:
        text = "\n".join(map(_last_drawn, text.replace("\r\n", "\n").split("\n")))
    has_rates = any(sign in text for sign in ("/s", "s/it", "eta", "ETA")) and _RATE.search(text)
    return _without_bars(text) if has_rates else text


def without_padding(text: str) -> str:
    """Indented lines stay as they are: tracebacks quote source that way."""
    if "  " not in text and "\t " not in text:
        return text
    return "\n".join(map(_unpadded, text.split("\n")))


def _last_drawn(line: str) -> str:
    """Overwritten text that is not a measure of progress may be a message, so it stays."""
    if "\r" not in line:
        return line
    *overwritten, last = [part for part in line.split("\r") if part.strip()] or [""]
    return "\n".join([*(part for part in overwritten if not _PROGRESS.search(part)), last])


def _without_bars(text: str) -> str:
    lines: list[str] = []
    previous_label = None
    for line in text.split("\n"):
        if not (_BAR.search(line) and _RATE.search(line)):
            lines.append(line)
            previous_label = None
            continue
        bare = _BAR.sub("", line)
        label = line[: _first_bar(line)].rstrip("0123456789.%|[/ ")
        if label == previous_label:
            lines.pop()
        lines.append(bare)
        previous_label = label
    return "\n".join(lines)


def _first_bar(line: str) -> int:
    return min(bar.start() for bar in _BAR.finditer(line))


def _unpadded(line: str) -> str:
    if line.startswith("|") and line.endswith("|"):
        if _TABLE_RULE.fullmatch(line):
            return _DASHES.sub("---", line.replace(" ", ""))
        return "|".join(cell.strip(" ") for cell in line.split("|")) if "\\|" not in line else line
    if line.isspace():
        return ""
    if line.startswith((" ", "\t", ">")):
        return line
    return _GAP.sub(_narrowed, line.rstrip(" "))


def _narrowed(gap: re.Match[str]) -> str:
    """Tabs alone may be empty fields, and a few spaces may be what the agent is looking at."""
    if "\t" in gap[0]:
        return "\t" if " " in gap[0] else gap[0]
    return "  " if len(gap[0]) >= WIDE_GAP else gap[0]
