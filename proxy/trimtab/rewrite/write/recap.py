"""The one recap that stands for all collapsed steps of a run: what it remembers, and how it reads."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.conversation.episodes import Episode
from trimtab.conversation.statements import Statement, by_worth
from trimtab.conversation.tokens import count_tokens
from trimtab.recognise.todos import open_items_in
from trimtab.rewrite.edits import Note
from trimtab.rewrite.write.marks import citing, data_tag, middle_cut

SHORTEST_QUOTE_TOKENS = 96  # a floor, not measured: two sentences on each side of a mark
FENCE_TOKENS = 20  # room for both tags at their longest


class Quote(NamedTuple):
    ref: str
    text: str
    tokens: int
    answer_tokens: int = 0  # if these are the user's words


@dataclass(frozen=True, slots=True)
class Recap:
    ref: str = ""
    span: range = range(0)  # of the client's messages
    steps: int = 0
    instructions: tuple[Quote, ...] = ()
    instructions_dropped: int = 0
    holds_request: bool = False  # some came joined onto an observation, so no message of their own shows them
    kept_results: tuple[Quote, ...] = ()
    task_state: tuple[Note, ...] = ()
    todo: Quote | None = None
    episode: Episode = field(default_factory=Episode)
    findings: tuple[Quote, ...] = ()
    remark: Quote | None = None  # the model's last words in the collapsed steps
    summary: str = ""
    summarised_until: int = 0

    def render(self, room: int | None, extractive: bool, refs: bool) -> str:
        """The recap's text, its layers in one order. If `room` is short, the user's words have it first."""
        left = Room(room)
        said = fit_quotes(self.instructions, left.tokens, refs)
        dropped = self.instructions_dropped + len(self.instructions) - len(said)
        older = f" ({dropped} more not shown)" if dropped else ""
        tag = data_tag([*(quote.text for quote in (*self.kept_results, *self.findings)), self.episode.render()])
        layers = [
            left.take(f"The user then said, in order{older}:", [f"- {quote.text}" for quote in said], always=True),
            left.take("Results still in force:", self._results(left.tokens, refs, tag)),
            left.take("Task state:", [note.text for note in self.task_state]),
            left.take("Still open on your to-do list:", (open_items_in(self.todo.text) or []) if self.todo else []),
        ]
        summary = left.take("Summary by a model:", self.summary.splitlines())
        if extractive:
            left.keep_for_extracts(self.steps)
            lines = [f"ref={quote.ref} {quote.text}" if refs else f"- {quote.text}" for quote in self.findings]
            findings = left.take("From results:", lines, tag=tag)
            snippets = left.tokens > 300
            calls = left.take("Calls:", self.episode.render(snippets).splitlines(), tag=tag if snippets else "")
            layers += [calls, findings, left.take("You last said:", [self.remark.text] if self.remark else [])]
        cited = citing(self.ref, ", ") if refs else ""
        # The recap is part of the user's message, and a tool's text must not pass for the user's.
        fence = f". Text in <{tag}> is from tools" if any(f"</{tag}>" in layer for layer in layers) else ""
        head = f"[{self.steps} steps of work since then are folded{cited}. Don't guess their details{fence}]"
        return "\n".join(filter(None, [head, *layers, summary]))

    def _results(self, room: int, refs: bool, tag: str) -> list[str]:
        quotes = fit_quotes(self.kept_results, room - FENCE_TOKENS, refs, FENCE_TOKENS)
        return [f"<{tag}>{quote.text}</{tag}>" for quote in quotes]


def fit_quotes(quotes: Sequence[Quote], room: int, refs: bool, frame: int = 2) -> list[Quote]:
    """The quotes that fit in `room`, each with `frame` tokens around it.

    Long ones lose their middles; then those go that are least like a statement.
    """
    if sum(quote.tokens + frame for quote in quotes) <= room:
        return list(quotes)
    kept = dict(enumerate(quotes))
    excess = sum(min(quote.tokens, SHORTEST_QUOTE_TOKENS) + frame for quote in quotes) - room
    for place, _ in reversed(by_worth([Statement(*quote[1:]) for quote in quotes]) if excess > 0 else []):
        if excess <= 0:
            break
        excess -= min(kept.pop(place).tokens, SHORTEST_QUOTE_TOKENS) + frame
    cap = fair_share([quote.tokens for quote in kept.values()], room - frame * len(kept))
    return [
        quote
        if quote.tokens <= cap
        else quote._replace(text=middle_cut(quote.text, cap, quote.ref if refs else "", quote.tokens), tokens=cap)
        for quote in kept.values()
    ]


def fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest cap under which the sizes add up to at most `room`."""
    for place, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - place)
        if size > share:
            return max(share, 0)
        room -= size
    return max(sizes, default=0)


class Room:
    """The tokens that are left for a recap's layers."""

    def __init__(self, tokens: int | None) -> None:
        self.tokens = 10**9 if tokens is None else tokens

    def keep_for_extracts(self, steps: int) -> None:
        """Limits the extracts to a line for each collapsed step, which leaves most of the room to new steps."""
        self.tokens = min(self.tokens // 2, 60 + 20 * steps, 1200)

    def take(self, heading: str, lines: Sequence[str], always: bool = False, tag: str = "") -> str:
        """The heading and the lines that fit, inside `tag` if there is one."""
        opening, closing = (f"{heading} <{tag}>", f"</{tag}>") if tag else (heading, "")
        taken, spent = [], count_tokens(opening + closing)
        for line in lines:
            cost = count_tokens(line) + 1
            if always or spent + cost <= self.tokens:
                taken.append(line)
                spent += cost
        if not taken:
            return ""
        self.tokens = max(self.tokens - spent, 0)
        return "\n".join([opening, *taken]) + closing
