"""A run of tool calls, compressed: by tool, how often it ran, how often it failed, and a few snippets."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

MAX_TOOLS = 64
MAX_RENDERED_TOOLS = 16
MAX_RENDERED_SNIPPETS = 8
NAME_CHARS = 64
INPUT_CHARS = 60
OUTPUT_CHARS = 90
EDGE_CHARS = 400
OTHER_TOOLS = "(other tools)"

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


def looks_failed(output: str) -> bool:
    """Whether a result reports that its call failed. Only its head and tail are read: the middle is content."""
    head, tail = output[:EDGE_CHARS].strip(), output[-EDGE_CHARS:].rstrip()
    if code := _exit_code_in(head) or _exit_code_in(tail):
        return int(code[1]) != 0
    if head.startswith("{"):
        # Past the first list, an "error" field describes a record and not the call.
        first_list = head.find("[")
        return bool(_FAILING_FIELD.search(head if first_list < 0 else head[: first_list + 22]))
    return bool(_OPENS_AS_FAILURE.match(head) or _has_failing_line(head) or _has_failing_line(tail))


def _exit_code_in(text: str) -> re.Match[str] | None:
    folded = text.casefold()  # a plain search for the words is many times faster than the pattern
    return _EXIT_CODE.search(text) if "code" in folded or "status" in folded else None


def _has_failing_line(text: str) -> bool:
    return bool(_FAILING_LINE.search("\n" + text) or ("failed" in text and _FAILED_TESTS.search(text)))


@dataclass(frozen=True, slots=True)
class TraceStep:
    tool: str
    input: str
    output: str
    success: bool = True
    duration_ms: float | None = None


@dataclass(frozen=True, slots=True)
class ToolUse:
    name: str
    count: int = 0
    failures: int = 0
    timed: int = 0
    total_ms: float = 0.0
    first: str = ""
    last_failure: str = ""
    last: str = ""

    @property
    def mean_duration_ms(self) -> float | None:
        return round(self.total_ms / self.timed, 3) if self.timed else None

    @property
    def snippets(self) -> list[str]:
        return [snippet for snippet in dict.fromkeys((self.first, self.last_failure, self.last)) if snippet]

    def extended(self, step: TraceStep) -> "ToolUse":
        arrow = "->" if step.success else "-> failed:"
        snippet = f"{_clipped(step.input, INPUT_CHARS)} {arrow} {_clipped(step.output, OUTPUT_CHARS)}".strip()
        return replace(
            self,
            count=self.count + 1,
            failures=self.failures + (not step.success),
            timed=self.timed + (step.duration_ms is not None),
            total_ms=self.total_ms + (step.duration_ms or 0),
            first=self.first or snippet,
            last_failure=self.last_failure if step.success else snippet,
            last=snippet,
        )

    def heading(self) -> str:
        failed = f", {self.failures} failed" if self.failures else ""
        mean = f", mean {self.total_ms / self.timed:.0f} ms" if self.timed else ""
        return f"{self.name} x{self.count}{failed}{mean}"


@dataclass(frozen=True, slots=True)
class Episode:
    """Its size is bounded whatever the number of calls. Tools are in order of first use."""

    tools: tuple[ToolUse, ...] = ()

    @property
    def calls(self) -> int:
        return sum(tool.count for tool in self.tools)

    def extended(self, steps: Iterable[TraceStep]) -> "Episode":
        tools = {tool.name: tool for tool in self.tools}
        for step in steps:
            name = _clipped(step.tool, NAME_CHARS)
            if name not in tools and len(tools) >= MAX_TOOLS:
                name = OTHER_TOOLS
            tools[name] = (tools.get(name) or ToolUse(name)).extended(step)
        return Episode(tuple(tools.values()))

    def render(self, snippets: bool = True) -> str:
        shown, rest = self.tools[:MAX_RENDERED_TOOLS], self.tools[MAX_RENDERED_TOOLS:]
        chosen = _snippets_to_show(shown) if snippets else set()
        lines = []
        for tool in shown:
            lines.append(tool.heading())
            lines += [f" {snippet}" for snippet in tool.snippets if (tool.name, snippet) in chosen]
        if rest:
            lines.append(ToolUse(OTHER_TOOLS, sum(t.count for t in rest), sum(t.failures for t in rest)).heading())
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        return {
            "calls": self.calls,
            "tools": {
                tool.name: {
                    "count": tool.count,
                    "successes": tool.count - tool.failures,
                    "failures": tool.failures,
                    "mean_duration_ms": tool.mean_duration_ms,
                    "snippets": tool.snippets,
                }
                for tool in self.tools
            },
        }


def _snippets_to_show(tools: tuple[ToolUse, ...]) -> set[tuple[str, str]]:
    """Every tool's latest call comes before any tool's failure, and that before any first call."""
    wanted = [(tool.name, tool.last) for tool in tools]
    wanted += [(tool.name, tool.last_failure) for tool in tools if tool.last_failure]
    wanted += [(tool.name, tool.first) for tool in tools]
    return set(list(dict.fromkeys(wanted))[:MAX_RENDERED_SNIPPETS])


def _clipped(text: str, chars: int) -> str:
    """One line, cut between words where there are any: half of a number or an id would mislead."""
    line = " ".join(text[: chars * 8].split())
    if len(line) <= chars and len(text) <= chars * 8:
        return line
    boundary = max(line.rfind(mark, 0, chars + 1) for mark in " ,")
    return line[: boundary if boundary > chars // 3 else chars] + "…"
