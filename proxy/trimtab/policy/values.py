"""Reads one value, as people type it, into the type that its key declares."""

import hashlib
import re
from decimal import Decimal
from urllib.parse import urlsplit

from msgspec import inspect

from trimtab.policy.document import Items, Node, Scalar, Table
from trimtab.policy.keys import alternatives, bare, describe, words
from trimtab.policy.problems import Mistake, nearest, quote

YES = ("true", "yes", "on")
NO = ("false", "no", "off")

_LONGEST_NUMBER = 40
_UNITS = {"k": 1024, "m": 1024 * 1024}
_GROUPED = re.compile(r"[1-9][0-9]{0,2}(?:[,_ '’][0-9]{3})+(?:\.0+)?")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:e[+-]?[0-9]{1,2})?")
_THOUSANDS_OR_FRACTION = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
# Tools print a digest as `sha256:…`, or with a dash for standard input after it.
_DIGEST = re.compile(r"(?:sha256:)?([0-9a-f]{64})(?: +\*?-)?")
_DIGEST_OF_NOTHING = hashlib.sha256().hexdigest()


def read_value(node: Node, kind: inspect.Type) -> object:
    inner = bare(kind)
    if isinstance(inner, inspect.VarTupleType):
        return tuple(dict.fromkeys(read_value(item, inner.item_type) for item in _items(node)))
    if not isinstance(node, Scalar):
        raise Mistake(node.line, f"expected {describe(kind)}, not a {'mapping' if isinstance(node, Table) else 'list'}")
    word = node.text.lower().replace("-", "_")
    options = [bare(option) for option in alternatives(kind)]
    if word in words(kind):
        return word
    # A tool that loads and saves YAML turns `off` into `false`.
    if word in NO and "off" in words(kind):
        return "off"
    if inspect.NoneType() in options and (node.null or word in ("", "none", *NO)):
        return None
    if node.null:
        raise Mistake(node.line, f"has no value: expected {describe(kind)}")
    for option in options:
        if (value := _convert(node, option)) is not None:
            return value
    raise Mistake(node.line, _refusal(node.text, kind))


def _items(node: Node) -> list[Node]:
    if isinstance(node, Table):
        raise Mistake(node.line, "expected a list, not a mapping")
    if isinstance(node, Items):
        return list(node.items)
    names = [] if node.null else node.text.split(",")
    return [Scalar(node.line, name.strip(), node.quoted) for name in names if name.strip()]


def _convert(node: Scalar, kind: inspect.Type) -> object:
    text = node.text.lower()
    match kind:
        case inspect.BoolType() if text in YES + NO:
            return text in YES
        case inspect.IntType() | inspect.FloatType() if len(text) <= _LONGEST_NUMBER:
            return _number(node, kind)
        case inspect.StrType(pattern=None) if text:
            if not node.quoted and (" " in text or text.startswith("-")):
                raise Mistake(node.line, "looks like a mistyped list: write [a, b], or put quotes around the name")
            return node.text
        case inspect.StrType(pattern=str(pattern)):
            value = digest[1] if (digest := _DIGEST.fullmatch(text)) else node.text
            if value == _DIGEST_OF_NOTHING:
                raise Mistake(node.line, "this is the hash of an empty text: was the variable with the key set?")
            return value if re.fullmatch(pattern, value) and _has_valid_address(value) else None
    return None


def _has_valid_address(text: str) -> bool:
    try:
        return "://" not in text or (bool((url := urlsplit(text)).hostname) and url.port != 0)
    except ValueError:
        return False


def _number(node: Scalar, kind: inspect.IntType | inspect.FloatType) -> int | float | None:
    text, scale, whole = node.text.lower(), Decimal(1), isinstance(kind, inspect.IntType)
    if _THOUSANDS_OR_FRACTION.fullmatch(text) and ("." if whole else ",") in text:
        meant = text.replace(".", "").replace(",", ".")
        raise Mistake(node.line, f"{text} could be thousands or a fraction: write {meant} if you mean that")
    if whole and text[-1:] in _UNITS:
        text, scale = text[:-1].rstrip(), Decimal(_UNITS[text[-1]])
    elif kind.le == 1 and text.endswith("%"):
        text, scale = text[:-1].rstrip(), Decimal("0.01")
    text = re.sub(r"[^0-9.]", "", text) if _GROUPED.fullmatch(text) else text.replace(",", ".")
    if not _DECIMAL.fullmatch(text):
        return None
    number = Decimal(text) * scale
    if kind.le is not None and number > kind.le:
        raise Mistake(node.line, f"{quote(node.text)} is too large: the most is {kind.le:,}")
    if (kind.ge is not None and number < kind.ge) or (kind.gt is not None and number <= kind.gt):
        return None
    if whole:
        return int(number) if number == int(number) else None
    return float(number)


def _refusal(text: str, kind: inspect.Type) -> str:
    # Hashes, addresses and variable names are where people paste secrets, so their text is never repeated.
    if any(isinstance(bare(option), inspect.StrType) for option in alternatives(kind)):
        return f"expected {describe(kind)}"
    close = nearest(text, words(kind))
    return f"expected {describe(kind)}, not {quote(text)}" + (f"; did you mean `{close}`?" if close else "")
