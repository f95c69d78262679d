"""JSON that loses nothing: msgspec for speed, and the standard library for what real clients send and it refuses.

That is lone surrogates, broken UTF-8, NaN, a byte order mark and integers of thousands of digits.
"""

import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from trimtab.conversation.pacing import give_way

MAX_DEPTH = 200
_COUNT_FIRST_BYTES = 1 << 20
_LONGEST_INTEGER = 4000

Json = dict[str, Any]
Encoded = bytes | msgspec.Raw


class TooDeep(ValueError):
    pass


class TooMany(ValueError):
    pass


class _Spelled(float):
    """A number that a float would write back differently."""

    text: str

    def __new__(cls, text: str) -> "_Spelled":
        number = super().__new__(cls, text)
        number.text = text
        return number


class _AnyObject(msgspec.Struct, gc=False):
    pass


def _float(text: str) -> float:
    number = float(text)
    return number if repr(number) == text else _Spelled(text)


def _integer(text: str) -> int | float:
    return int(text) if len(text) <= _LONGEST_INTEGER else _Spelled(text)


_decode = msgspec.json.Decoder(float_hook=_float).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_objects = msgspec.json.Decoder(list[_AnyObject]).decode
_encode = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.text)).encode
_lenient = json.JSONDecoder(parse_float=_float, parse_int=_integer, parse_constant=_Spelled)
_PUNCTUATION = re.compile(r"[ \t\r\n]*+(.?)[ \t\r\n]*+", re.DOTALL)


def loads(encoded: Encoded) -> Any:
    """Raises `ValueError`. What it returns is shallow enough for recursive code."""
    data = bytes(encoded)
    try:
        try:
            value = _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            value = _lenient.decode(data.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise TooDeep from None
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(value)
    return value


def is_null(encoded: Encoded | None) -> bool:
    return encoded is None or (len(encoded) == len(b"null") and bytes(encoded) == b"null")


def object_in(data: bytes) -> Json | None:
    try:
        value = loads(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def dumps(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        if isinstance(value, dict):
            return join_members({key: dumps(member) for key, member in value.items()})
        return join_elements(map(dumps, value)) if isinstance(value, list) else json.dumps(value).encode()


def members(data: bytes) -> dict[str, Encoded]:
    """An object's values, still encoded. Raises `ValueError`."""
    try:
        try:
            return dict(_decode_members(data))
        except (msgspec.DecodeError, UnicodeError):
            return dict(_split(data.removeprefix(codecs.BOM_UTF8), "{", "}"))
    except RecursionError:
        raise TooDeep from None


def elements(data: Encoded, limit: int) -> list[bytes]:
    """An array's objects, still encoded. Raises `ValueError`."""
    found: list[bytes] = []
    try:
        try:
            give_way()
            # Counting first keeps millions of tiny elements from each becoming a slice.
            if len(data) > _COUNT_FIRST_BYTES and len(_decode_objects(data)) > limit:
                raise TooMany
            give_way()
            found = list(map(bytes, _decode_elements(data)))
        except msgspec.ValidationError:
            raise ValueError("not an array of objects") from None
        except (msgspec.DecodeError, UnicodeError):
            for _, element in _split(bytes(data), "[", "]"):
                found.append(element)
                if len(found) > limit:
                    break
    except RecursionError:
        raise TooDeep from None
    if len(found) > limit:
        raise TooMany
    return found


def join_members(encoded: Mapping[str, Encoded]) -> bytes:
    parts: list[Any] = []
    for key, value in encoded.items():
        parts += (b",", dumps(key), b":", value)
    return b"".join([b"{", *parts[1:], b"}"])


def join_elements(encoded: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(encoded)


def canonical(value: Any) -> str:
    """One spelling for each meaning: no blank space, sorted keys, and the shortest exact numbers."""
    return dumps(_normalised(value)).decode()


def canonical_arguments(arguments: Any) -> str:
    """A call's arguments, given as a value or as JSON text. Text that is not JSON stays as it is."""
    if not isinstance(arguments, str):
        return "{}" if arguments is None else canonical(arguments)
    try:
        return canonical(loads(arguments.encode("utf-8", "backslashreplace") or b"{}"))
    except ValueError:
        return arguments


def plain(value: Any) -> Any:
    """A value from `loads` with ordinary floats, for code that uses another encoder."""
    if isinstance(value, dict):
        return {key: plain(member) for key, member in value.items()}
    if isinstance(value, list):
        return [plain(element) for element in value]
    return float(value) if isinstance(value, float) else value


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [element for element in value if isinstance(element, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int | None:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return value if type(value) is int and 0 <= value < 2**53 else None


def _normalised(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _normalised(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_normalised(element) for element in value]
    if isinstance(value, float) and (not isinstance(value, _Spelled) or _is_exact(value)):
        return int(value) if value.is_integer() and abs(value) < 2**53 else float(value)
    return value


def _is_exact(number: _Spelled) -> bool:
    try:
        written = Decimal(number.text)
        return written.is_finite() and written == Decimal(repr(float(number)))
    except ArithmeticError:
        return False


def _check_depth(value: Any) -> None:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return
    raise TooDeep


def _split(data: bytes, opening: str, closing: str) -> Iterator[tuple[str, bytes]]:
    text = data.decode("utf-8", "surrogateescape")

    def expect(position: int, *allowed: str) -> tuple[str, int]:
        match = _PUNCTUATION.match(text, position)
        if not match or match[1] not in allowed:
            raise ValueError("malformed JSON")
        return match[1], match.end()

    mark, position = expect(0, opening)
    if text.startswith(closing, position):
        mark, position = expect(position, closing)
    while mark != closing:
        key = ""
        if opening == "{":
            key, position = _lenient.raw_decode(text, position)
            if not isinstance(key, str):
                raise ValueError("malformed JSON")
            _, position = expect(position, ":")
        _, end = _lenient.raw_decode(text, position)
        yield key, text[position:end].encode("utf-8", "surrogateescape")
        mark, position = expect(end, ",", closing)
    expect(position, "")
