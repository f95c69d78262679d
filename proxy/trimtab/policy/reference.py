"""The JSON Schema and the reference page. `python -m trimtab.policy.reference` rewrites both in a checkout."""

import json
from pathlib import Path
from typing import Any

from msgspec import inspect

from trimtab.policy.keys import ACCESS_KEYS, KEYS, SECTIONS, Key, KeyPath, alternatives, bare, describe, keys_in, words
from trimtab.policy.presets import PRESETS, preset
from trimtab.policy.values import NO, YES

Schema = dict[str, Any]

_EXTENDS = "The preset, or the other file in this folder, that supplies every key that this file leaves out."
_MODELS = "Overrides by model name or glob. Where two set the same key, the more specific glob wins."
_SPELLED_COUNT = r"^[0-9][0-9,._ ]*[kKmM]?$"
_SPELLED_FRACTION = r"^[0-9][0-9,.]* ?%?$"


def json_schema() -> str:
    sections = {path[0]: _mapping(_properties(path)) | {"description": KEYS[path].description} for path in SECTIONS}
    shared = {name: schema for name, schema in _properties(()).items() if (name,) not in ACCESS_KEYS}
    extends = [{"enum": [*PRESETS, False]}, {"type": "string", "minLength": 1}]
    file_keys = {
        "$schema": {"type": "string"},
        "extends": {"description": _EXTENDS, "default": "balanced", "anyOf": extends},
        "models": {"description": _MODELS, "type": ["object", "null"], "additionalProperties": _mapping(shared)},
    }
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "trimtab policy"}
    return json.dumps(head | _mapping(file_keys | _properties(())) | {"definitions": sections}, indent=2) + "\n"


def _mapping(properties: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": False, "properties": properties}


def _properties(section: KeyPath) -> Schema:
    return {
        key.path[-1]: {"$ref": f"#/definitions/{key.path[0]}"}
        if key.path in SECTIONS
        else {"description": key.description, "default": key.default} | _value(key.type)
        for key in keys_in(section)
    }


def _value(kind: inspect.Type) -> Schema:
    """Allows the common spellings too, so that an editor does not underline `8k`."""
    forms: list[Schema] = []
    for option in map(bare, alternatives(kind)):
        match option:
            case inspect.LiteralType(values=values):
                # An editor that follows YAML 1.1 sees `off` as false.
                forms.append({"enum": [*values, False] if "off" in words(option) else list(values)})
            case inspect.BoolType():
                forms += [{"type": "boolean"}, {"enum": [*YES[1:], *NO[1:]]}]
            case inspect.NoneType():
                forms.append({"type": "null"})
            case inspect.IntType() | inspect.FloatType():
                whole = isinstance(option, inspect.IntType)
                bounds = {"minimum": option.ge, "exclusiveMinimum": option.gt, "maximum": option.le}
                number = {name: bound for name, bound in bounds.items() if bound is not None}
                forms.append({"type": "integer" if whole else "number", **number})
                forms.append({"type": "string", "pattern": _SPELLED_COUNT if whole else _SPELLED_FRACTION})
            case inspect.StrType(pattern=pattern):
                forms.append({"type": "string", "pattern": pattern} if pattern else {"type": "string", "minLength": 1})
            case inspect.VarTupleType(item_type=item):
                forms += [{"type": "array", "items": _value(item)}, _value(item)]
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def reference_page() -> str:
    header = ["| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
    access = " and ".join(", ".join(f"`{path[0]}`" for path in ACCESS_KEYS).rsplit(", ", 1))
    lines = [
        "# Policy reference",
        "",
        "<!-- Generated from proxy/trimtab/policy/schema.py by `python -m trimtab.policy.reference`. -->",
        "",
        "Every key is optional. The defaults are the `balanced` preset. [Policies](policies.md) explains teams,",
        "files and reloading.",
        "",
        "## Top level",
        "",
        *header,
        f"| `extends` | {', '.join(f'`{name}`' for name in PRESETS)} or a file's name | `balanced` | {_EXTENDS} |",
        *(_row(key) for key in keys_in(()) if key.path not in SECTIONS),
        f"| `models` | a mapping | `{{}}` | {_MODELS} `extends`, {access} cannot go here. |",
    ]
    for path in SECTIONS:
        lines += ["", f"## `{path[0]}`", "", KEYS[path].description, "", *header, *map(_row, keys_in(path))]
    lines += ["", "## Where the presets differ", "", f"| Key | {' | '.join(PRESETS)} |", "|---" * 5 + "|"]
    for path in KEYS:
        if path not in SECTIONS and len(set(cells := [_spell(_in_preset(name, path)) for name in PRESETS])) > 1:
            lines.append(f"| `{'.'.join(path)}` | {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def _row(key: Key) -> str:
    return f"| `{key.path[-1]}` | {describe(key.type)} | {_spell(key.default)} | {key.description} |"


def _in_preset(name: str, path: KeyPath) -> object:
    value: object = preset(name)
    for part in path:
        value = getattr(value, part)
    return value


def _spell(value: object) -> str:
    return "`" + json.dumps(value).replace('"', "") + "`"


GENERATED = {"policies/policy.schema.json": json_schema, "docs/policy-reference.md": reference_page}

if __name__ == "__main__":
    for target, render in GENERATED.items():
        Path(target).write_text(render(), encoding="utf-8", newline="\n")
