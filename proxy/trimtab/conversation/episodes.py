"""A run of tool calls, compressed: by tool, how often it ran, how often it failed, and a few snippets."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

MAX_TOOLS = 64
MAX_RENDERED_TOOLS = 16
MAX_RENDERED_SNIPPETS = 8
NAME_CHARS = 64
INPUT_CHARS = 60
OUTPUT_CHARS = 90
OTHER_TOOLS = "(other tools)"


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
