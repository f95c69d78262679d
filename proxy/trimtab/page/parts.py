"""The pieces that the page's views are made of."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import htpy as h

from trimtab.page.address import Address
from trimtab.telemetry.record import iso_time


class View(NamedTuple):
    title: str  # our own words
    body: h.Node
    status: int = 200
    address: Address | None = None  # where a search led


def card(heading: h.Node, *content: h.Node, beside: h.Node = None, anchor: str | None = None) -> h.Element:
    """`beside` shares the heading's line."""
    return h.section(".card", id=anchor)[h.div(".toolbar")[h.h2[heading], beside], content]


def note(*content: h.Node) -> h.Element:
    return h.p(".note")[content]


def prose(text: str) -> h.Node:
    """A sentence that the commands print too, with what stands between backticks as code."""
    return [h.code[part] if place % 2 else part for place, part in enumerate(text.split("`"))]


def named(text: str) -> h.Element:
    """A name that a client chose. Its script's direction does not leak into the text around it."""
    return h.bdi[text] if text else h.span(".muted")["none"]


def about(*facts: h.Node) -> h.Element:
    """A line of small print under a name. Empty facts are left out, and a string is a name."""
    return h.div(".about")[[h.span[named(fact) if isinstance(fact, str) else fact] for fact in facts if fact]]


def badge(text: str, kind: str = "") -> h.Element:
    return h.span(class_=["badge", kind])[text]


def when(time: int, seconds: bool = False) -> h.Element:
    """The script puts it into the reader's time zone."""
    moment = iso_time(time)
    shown = f"{moment[: 19 if seconds else 16].replace('T', ' ')} UTC"
    return h.time(datetime=f"{moment[:23]}Z", data_seconds=seconds)[shown]


def table(label: str, columns: Sequence[str], rows: Iterable[Sequence[h.Node]]) -> h.Element:
    """A column is a heading, then any classes after a dot: `number`, or `wide` for one that a phone leaves out."""
    parts = [column.split(".") for column in columns]
    head = h.tr[[h.th(class_=kinds, scope="col")[heading] for heading, *kinds in parts]]
    cells = [h.td(class_=kinds) for _, *kinds in parts]
    body = [h.tr[[cell[content] for cell, content in zip(cells, row, strict=True)]] for row in rows]
    return h.div(".table")[h.table(aria_label=label)[h.thead[head], h.tbody[body]]]


def switch(label: str, links: Mapping[str, str], current: str) -> h.Element:
    """A row of links, by their text, of which one is chosen."""
    return h.nav(".switch", aria_label=label)[
        [h.a(href=link, aria_current=text == current and "true")[text] for text, link in links.items()]
    ]


def pager(text: str, link: str | None) -> h.Node:
    return link and h.p(".more")[h.a(href=link)[text]]
