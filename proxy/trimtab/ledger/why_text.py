"""An explained bill as lines for a terminal."""

from textwrap import wrap

from trimtab.ledger.totals import amount, plural
from trimtab.ledger.why import LEAST_SHARE, Why
from trimtab.telemetry.plain_text import excerpt

UNCUT_SHOWN = 20
NAME_CHARS = 60


def lines_of(why: Why, width: int) -> list[str]:
    amounts = [amount(cause.amount, why.unit) for cause in why.causes]
    size = max(map(len, amounts), default=0)
    indent, lines = " " * (size + 10), []
    for cause, figure in zip(why.causes, amounts, strict=True):
        lines.append(f"  {figure:>{size}} {why.share_of(cause):>5}  {cause.name}: {cause.title}")
        if cause.amount >= LEAST_SHARE * why.spent:
            lines += wrap(cause.advice, width, initial_indent=indent, subsequent_indent=indent, break_long_words=False)
    if why.uncut:
        lines += ["", "Not cut:"]
    for one in why.uncut[:UNCUT_SHOWN]:
        about = (
            f"{excerpt(one.conversation, NAME_CHARS)} ({plural(one.requests, 'request')}, {amount(one.paid, why.unit)})"
        )
        lines += wrap(f"{about}: {one.sentence}.", width, initial_indent="  ", subsequent_indent="    ")
    if len(why.uncut) > UNCUT_SHOWN:
        lines.append(f"  and {len(why.uncut) - UNCUT_SHOWN:,} more, which --json lists")
    return [*lines, "", *remarks] if (remarks := why.remarks()) else lines


def dearest_line(why: Why) -> str | None:
    """The dearest cause that the user can change."""
    cause = why.dearest_to_change
    return cause and f"{why.share_of(cause)} of the bill is `{cause.name}`. {cause.advice}"
