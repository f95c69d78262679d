"""Finds what changes by itself in a system prompt: a clock, a date, a counter or a nonce."""

import re

_DAYS_AND_MONTHS = (
    "Mon(?:day)?|Tue(?:sday)?|Wed(?:nesday)?|Thu(?:rsday)?|Fri(?:day)?|Sat(?:urday)?|Sun(?:day)?|Jan(?:uary)?"
    "|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?"
    "|Dec(?:ember)?"
)
# A number that is part of a name, as in `invoice_8`, tells two agents apart and stays.
_MOVING = re.compile(
    rf"\b(?:\d\w*+|[0-9a-fA-F]{{4,}}+|(?=\w{{12}})[A-Za-z_]*+\d\w*+|{_DAYS_AND_MONTHS}|[AP]M|[ap]m)\b", re.ASCII
)


def without_clocks(text: str) -> str:
    """The same for two spellings of one system prompt."""
    return _MOVING.sub("", text)
