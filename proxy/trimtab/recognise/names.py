"""Reads a tool's name, whichever way it is spelled."""

import re
from functools import lru_cache

NAME_CHARS = 200

_NAMESPACE = re.compile(r"__|[./:]")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def has_namespace(name: str) -> bool:
    return _NAMESPACE.search(name) is not None


def own_name(name: str) -> str:
    """Without the namespace of the server that offers it."""
    return _NAMESPACE.split(name[-NAME_CHARS:])[-1]


def words_of(name: str) -> str:
    """The words of its own name, in lower case and joined by spaces."""
    return _words_of(name[-NAME_CHARS:])


@lru_cache(maxsize=4096)
def _words_of(name: str) -> str:
    return " ".join(_WORD.findall(own_name(name))).lower()
