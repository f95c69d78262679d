"""An inspection on the terminal: the layers as bars, the decisions, and the refusal."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from trimtab.conversation.layers import LAYERS
from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import parts_of, step_ends
from trimtab.rewrite.write.marks import ref_of
from trimtab.telemetry.plain_text import excerpt, printable

LONGEST_BAR = 50
BESIDE_THE_BAR = 38
SUBJECT_CHARS = 60


def show(console: Console, titles: Sequence[str], inspection: Mapping[str, Any], conversation: Conversation) -> None:
    received, sent, window = inspection["tokens_received"], inspection["tokens_sent"], inspection["window"]
    room = f"window {window:,}" if window else "no window known: add --window N or --upstream URL"
    console.print("\n".join(map(printable, titles)), style="bold")
    console.print(f"{received:,} tokens before, {sent:,} after ({sent / received - 1:+.1%}); {room}")
    console.print(_layers(console, inspection["layers_received"], inspection["layers"]))
    decisions = inspection["decisions"]
    console.print(_decisions(decisions, _subjects_in(conversation)) if decisions else "No policy changes anything.")
    if inspection["refusal"]:
        console.print(Text.assemble(("Refused: ", "bold red"), printable(inspection["refusal"])))


def _layers(console: Console, before: Mapping[str, int], after: Mapping[str, int]) -> Table:
    table = Table("layer", "", box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("tokens", justify="right")
    table.add_column(no_wrap=True)
    cells = max(min(LONGEST_BAR, console.width - BESIDE_THE_BAR), 5)
    largest = max(1, *before.values(), *after.values())
    light, solid = "-#" if console.options.ascii_only else "░█"
    for layer in LAYERS:
        if before.get(layer) or after.get(layer):
            for label, side, size, block in (
                (layer, "before", before.get(layer, 0), light),
                ("", "after", after.get(layer, 0), solid),
            ):
                bar = block * max(round(cells * size / largest), bool(size))
                table.add_row(label, side, f"{size:,}", Text(bar, style="cyan"))
    return table


def _subjects_in(conversation: Conversation) -> dict[str, str]:
    """Each message's reference, with the tool that produced it or the part that it plays."""
    ends = step_ends(conversation.messages)
    parts = [part for start, end in zip([0, *ends], ends, strict=False) for part in parts_of(conversation, start, end)]
    refs = ((ref_of(conversation.messages, part.index), part) for part in parts)
    return {ref: f"{ref} {(part.call and part.call.name) or part.kind}" for ref, part in refs}


def _decisions(decisions: Sequence[Mapping[str, Any]], subjects: Mapping[str, str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for heading in ("step", "stage", "subject", "change", "reason"):
        table.add_column(heading, justify="right" if heading in ("step", "change") else "left", overflow="fold")
    for decision in decisions:
        subject = excerpt(subjects.get(decision["subject"], decision["subject"]), SUBJECT_CHARS)
        reason = printable(decision["reason"])
        table.add_row(str(decision["step"]), decision["stage"], subject, f"{-decision['tokens']:+,}", reason)
    return table
