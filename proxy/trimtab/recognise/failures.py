"""Knows how programs report a failure, for results whose protocol has no field that says so.

These words only add to what structure finds: a flag, an exit status, a result's opening and its odd lines.
"""

import re
from collections.abc import Iterable

EDGE_CHARS = 400

_OPENS_AS_FAILURE = re.compile(
    r"""\W{0,8}(?:\w{1,20}[ _]){0,2}(?:error|exception|failed|failure|fatal)\s?(?:[:!>\]]|$)
    | \W{0,8}(?:an\ error\ occurred|failed\ to|unable\ to|could\ not|cannot)\b
    | \W{0,8}error\ (?:while|when|in|\w{1,20}ing)\ [^\n:]{1,80}:
    | (?:http\S{0,5}\ )[45]\d\d\b | [45]\d\d\ (?:bad|unauthorized|forbidden|not\ found|too\ many|internal|service)
    | (?:ошибка|错误)\s?[:：]""",
    re.IGNORECASE | re.VERBOSE,
)
_FAILING_LINE = re.compile(
    r"""\n(?:Traceback\ \(most\ recent | [\w.]{0,80}(?:Error|Exception):\  | FAILED\b | (?:fatal|panic|error):\ )
    | :\ (?:command\ not\ found|No\ such\ file\ or\ directory|Permission\ denied|Connection\ refused)\r?$""",
    re.MULTILINE | re.VERBOSE,
)
_FAILED_TESTS = re.compile(r"\b[1-9]\d{0,5} (?:tests? )?failed(?:[,;.]| in \d|$)", re.MULTILINE)
_EXIT_CODE = re.compile(r"\b(?:exit|return)(?:ed with)?[ _]?(?:code|status)[\"'>:= ]{1,4}(-?\d{1,3})\b", re.IGNORECASE)
_FAILING_FIELD = re.compile(
    r"""["'](?:errors?["']:\s{0,20}(?:["'][^"']|\{\s{0,20}["']|\[\s{0,20}["'{]|true)
    | is_?error["']:\s?true | (?:success|ok)["']:\s?false | status["']:\s?["']error)""",
    re.IGNORECASE | re.VERBOSE,
)

_ERROR_WORDS = ("error", "exception", "fail", "fatal", "denied", "not found", "no such", "ошибк", "错误", "失败")
# How programs report an error, as against a name or a sentence that mentions one.
_REPORTED_ERROR = re.compile(
    r"(?:^|[:\]] |^E +)(?:[Ee]rror|[Ff]atal|panic)(?:\[\w{1,12}\])?: |^(?:E +)?[\w.]{1,80}(?:Error|Exception): "
    r"|\b(?:ERROR|FATAL|FAILED)[ :\]]|ERR! |Segmentation fault|\*\*\* .{0,80}Error \d"
)
_REPORT_SIGNS = ("rror", "Exception", "atal", "panic", "ERR", "FATAL", "FAILED", "Segmentation")


def looks_failed(output: str) -> bool:
    return bool(failure_in(output))


def failure_in(output: str) -> str:
    """The words in which a result reports that its call failed. Only its ends are read: the middle is content."""
    head, tail = output[:EDGE_CHARS].strip(), output[-EDGE_CHARS:].rstrip()
    if code := _exit_code_in(head) or _exit_code_in(tail):
        return code[0] if int(code[1]) else ""
    if head.startswith("{"):
        # Past the first list, an "error" field describes a record and not the call.
        first_list = head.find("[")
        found = _FAILING_FIELD.search(head if first_list < 0 else head[: first_list + 22])
    else:
        found = _OPENS_AS_FAILURE.match(head) or _failing_line(tail) or _failing_line(head)
    return found[0].strip() if found else ""


def lines_reporting_errors(lines: list[str]) -> list[int]:
    return [index for index in _holding(_REPORT_SIGNS, "\n".join(lines)) if _REPORTED_ERROR.search(lines[index])]


def lines_mentioning_errors(lines: list[str]) -> list[int]:
    return _holding(_ERROR_WORDS, "\n".join(lines).lower())


def _exit_code_in(text: str) -> re.Match[str] | None:
    folded = text.casefold()  # a plain search for the words is many times faster than the pattern
    return _EXIT_CODE.search(text) if "code" in folded or "status" in folded else None


def _failing_line(text: str) -> re.Match[str] | None:
    return _FAILING_LINE.search("\n" + text) or (_FAILED_TESTS.search(text) if "failed" in text else None)


def _holding(words: Iterable[str], text: str) -> list[int]:
    """The lines with one of these words. Plain search is many times faster than a pattern with as many branches."""
    found = set()
    for word in words:
        index = start = 0
        while (at := text.find(word, start)) >= 0:
            index += text.count("\n", start, at)
            found.add(index)
            start = at + len(word)
    return sorted(found)
