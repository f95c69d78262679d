"""The console that reports are printed on."""

import io
import sys

from rich.console import Console

PIPED_COLUMNS = 120


def report_console() -> Console:
    """It reads no markup and no emoji codes, so text from a trace stays text."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    width = None if sys.stdout.isatty() else PIPED_COLUMNS
    return Console(markup=False, emoji=False, highlight=False, width=width)
