"""The schema's declarations as a table of keys, for the reader and the references."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from msgspec import Struct, inspect, structs

from trimtab.policy.schema import Policy

KeyPath = tuple[str, ...]
Settings = Mapping[KeyPath, object]
Section = TypeVar("Section", bound=Struct)

API_KEYS, VIEWER_KEYS = ("api_keys_sha256",), ("viewer_keys_sha256",)
# A client names its model freely, so the model must not decide what the client may do, nor how much its team keeps.
ACCESS_KEYS = (API_KEYS, VIEWER_KEYS, ("allow_shadow_header",), ("record_days",), ("record_megabytes",))


@dataclass(frozen=True)
class Key:
    path: KeyPath
    type: inspect.Type
    default: object
    description: str


def bare(kind: inspect.Type) -> inspect.Type:
    return kind.type if isinstance(kind, inspect.Metadata) else kind


def _annotation(kind: inspect.Type, name: str) -> str:
    return str((kind.extra_json_schema or {}).get(name, "")) if isinstance(kind, inspect.Metadata) else ""


def alternatives(kind: inspect.Type) -> tuple[inspect.Type, ...]:
    inner = bare(kind)
    return inner.types if isinstance(inner, inspect.UnionType) else (kind,)


def words(kind: inspect.Type) -> list[str]:
    literals = [inner for inner in map(bare, alternatives(kind)) if isinstance(inner, inspect.LiteralType)]
    return [str(word) for literal in literals for word in literal.values]


def describe(kind: inspect.Type) -> str:
    """What a key takes, in words."""
    parts = [f"`{word}`" for word in words(kind)]
    for option in alternatives(kind):
        match bare(option):
            case inspect.BoolType():
                parts += ["`true`", "`false`"]
            case inspect.NoneType():
                parts.append("`null`")
            case inspect.IntType(ge=least):
                parts.append(f"a whole number from {least}")
            case inspect.FloatType(gt=None, ge=least, le=most):
                parts.append(f"a number from {least} to {most}")
            case inspect.FloatType(gt=least, le=most):
                parts.append(f"a number above {least}, up to {most}")
            case inspect.StrType():
                parts.append(_annotation(option, "title") or "a name")
            case inspect.VarTupleType(item_type=item):
                parts.append(f"a list, each item {describe(item)}")
    return " or ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _declared(section: inspect.Type, prefix: KeyPath) -> dict[KeyPath, Key]:
    keys: dict[KeyPath, Key] = {}
    for field in section.fields if isinstance(section, inspect.StructType) else ():
        path = (*prefix, field.name)
        text = field.type.cls.__doc__ if isinstance(field.type, inspect.StructType) else None
        keys[path] = Key(path, field.type, field.default, text or _annotation(field.type, "description"))
        keys |= _declared(field.type, path)
    return keys


KEYS = _declared(inspect.type_info(Policy), ())
SECTIONS = tuple(path for path, key in KEYS.items() if isinstance(key.type, inspect.StructType))


def keys_in(section: KeyPath) -> list[Key]:
    return [key for path, key in KEYS.items() if path[:-1] == section]


def apply(base: Section, settings: Settings) -> Section:
    """`base` with these keys replaced. A list replaces the whole of the inherited one."""
    for (name, *rest), value in settings.items():
        changed: Any = apply(getattr(base, name), {tuple(rest): value}) if rest else value
        base = structs.replace(base, **{name: changed})
    return base
