"""JSON as real clients write it, which msgspec alone would refuse.

What is still encoded keeps every byte. What is decoded is clean: a lone surrogate or broken UTF-8 becomes U+FFFD here,
so no other code meets one. NaN, Infinity and integers of thousands of digits are written back as they were spelled.
"""

import codecs
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import msgspec

from trimtab.conversation.pacing import give_way

MAX_DEPTH = 200
_COUNT_FIRST_BYTES = 1 << 20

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


_decode = msgspec.json.Decoder(float_hook=_float).decode
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_decode_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_objects = msgspec.json.Decoder(list[_AnyObject]).decode
_encode = msgspec.json.Encoder(enc_hook=lambda number: msgspec.Raw(number.text)).encode

# Other escapes are matched too, so that the search never starts within one.
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F][0-9a-fA-F]{2}))")
_ODD_NUMBER = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*"?|(NaN|-?Infinity|-?\d{4000,}+(?![.eE]))|[\d.]++', re.DOTALL)
# While a text is only cut into its values, these stand for what msgspec refuses. Each is valid within a string and, if
# it stands for a number, outside one. No client can guess them.
_SECRET = b"%d" % (10**24 + secrets.randbelow(10**24))
_DISGUISES = {
    b"\\ud": b"\\n%b1" % _SECRET,
    b"\\uD": b"\\n%b2" % _SECRET,
    b"NaN": b"%b3" % _SECRET,
    b"Infinity": b"%b4" % _SECRET,
}


def loads(encoded: Encoded) -> Any:
    """Raises `ValueError`. What it returns is shallow enough for recursive code."""
    data = bytes(encoded)
    try:
        try:
            value = _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            value = _decode_mended(data)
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
    except UnicodeEncodeError:  # from a command line or a file's name
        return _encode(loads(json.dumps(value).encode()))


def members(data: bytes) -> dict[str, Encoded]:
    """An object's values, still encoded. Raises `ValueError`."""
    try:
        try:
            return dict(_decode_members(data))
        except (msgspec.DecodeError, UnicodeError):
            found = _decode_members(_disguised(data.removeprefix(codecs.BOM_UTF8)))
            return {loads(_undisguised(dumps(key))): _undisguised(value) for key, value in found.items()}
    except RecursionError:
        raise TooDeep from None


def elements(data: Encoded, limit: int) -> list[bytes]:
    """An array's objects, still encoded. Raises `ValueError`."""
    try:
        try:
            found = list(map(bytes, _raw_elements(data, limit)))
        except msgspec.ValidationError:
            raise ValueError("not an array of objects") from None
        except (msgspec.DecodeError, UnicodeError):
            found = list(map(_undisguised, _raw_elements(_disguised(bytes(data)), limit)))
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
        return canonical(loads(arguments.encode() or b"{}"))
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


def _raw_elements(data: Encoded, limit: int) -> list[msgspec.Raw]:
    give_way()
    # Counting first keeps millions of tiny elements from each becoming a slice.
    if len(data) > _COUNT_FIRST_BYTES and len(_decode_objects(data)) > limit:
        raise TooMany
    give_way()
    return _decode_elements(data)


def _disguised(data: bytes) -> bytes:
    for odd, disguise in _DISGUISES.items():
        data = data.replace(odd, disguise)
    return data


def _undisguised(encoded: Encoded) -> bytes:
    data = bytes(encoded)
    for odd, disguise in _DISGUISES.items() if _SECRET in data else ():
        data = data.replace(disguise, odd)
    return data


def _decode_mended(data: bytes) -> Any:
    odd: dict[str, float] = {}

    def placeholder(match: re.Match[bytes]) -> bytes:
        if not match[1]:
            return match[0]
        name = b"%b.%d" % (_SECRET, len(odd))
        odd[name.decode()] = _Spelled(match[1].decode())
        return name

    data = _ESCAPE.sub(lambda match: b"\\ufffd" if match[1] else match[0], data.decode("utf-8-sig", "replace").encode())
    decoder = msgspec.json.Decoder(float_hook=lambda text: odd.get(text) or _float(text))
    return decoder.decode(_ODD_NUMBER.sub(placeholder, data))
