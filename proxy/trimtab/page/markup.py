"""Builds HTML and SVG. Anything that is not already `Html` is escaped, so text stays text."""

from collections.abc import Iterable
from html import escape
from typing import TypeAlias
from urllib.parse import urlencode

_VOID = frozenset({"input", "link", "meta", "br"})


class Html(str):
    """Markup of our own."""


Content: TypeAlias = "str | Iterable[Content] | None"


def tag(element: str, /, *children: Content, **attributes: object) -> Html:
    """`element` may end in classes, as in "td.number". An underscore in an attribute's name is a dash."""
    name, *classes = element.split(".")
    named = {"class": " ".join(filter(None, classes)) or None, **attributes}
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{"" if value is True else escape(_visible(str(value)))}"'
        for key, value in named.items()
        if value is not None and value is not False
    )
    return Html(f"<{name}{written}>" if name in _VOID else f"<{name}{written}>{joined(children)}</{name}>")


def joined(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return Html(escape(_visible(content), quote=False))
    return Html("".join(map(joined, content or ())))


def query(**parameters: object) -> str:
    """A link within the page. Being relative, it keeps the team's path and any gateway's prefix."""
    return "?" + urlencode({name: value for name, value in parameters.items() if value is not None})


def _visible(text: str) -> str:
    """Control codes, direction overrides and lone surrogates become their escapes."""
    if text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return "".join(c if c.isprintable() or c in "\n\t\xa0" else ascii(c)[1:-1] for c in text.replace("\r\n", "\n"))
