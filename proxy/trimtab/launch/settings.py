"""Readers for the settings that agents keep."""

import json
import re
import sys
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from trimtab.errors import UserError

Settings = dict[str, Any]

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[}\]])', re.S)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))""", re.M)


def parse_json(text: str, source: object) -> Settings:
    """An object, with the comments and trailing commas that agents allow."""
    for pattern in (_STRING_OR_COMMENT, _STRING_OR_LAST_COMMA):
        text = pattern.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
    return _parsed(json.loads, text, source)


def read_json(path: Path) -> Settings:
    return parse_json(_text_of(path), path)


def read_toml(path: Path) -> Settings:
    return _parsed(tomllib.loads, _text_of(path), path)


def read_dotenv(path: Path) -> dict[str, str]:
    return {name: "".join(spellings).strip() for name, *spellings in _ASSIGNMENT.findall(_text_of(path))}


def section(settings: Any, *keys: str) -> Settings:
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings if isinstance(settings, dict) else {}


def merged(layers: Iterable[Settings]) -> Settings:
    """Later layers win, key by key."""
    result: Settings = {}
    for layer in layers:
        for key, value in layer.items():
            result[key] = merged([section(result, key), value]) if isinstance(value, dict) else value
    return result


def system_folder(name: str, mac_name: str) -> Path:
    return Path("/Library/Application Support", mac_name) if sys.platform == "darwin" else Path("/etc", name)


def _text_of(path: Path) -> str:
    if not path.exists() or path.is_dir():
        return ""
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data), "replace")


def _parsed(parse: Callable[[str], Any], text: str, source: object) -> Settings:
    """A broken file stops the run: with a guess at the upstream, a key could go to the wrong server."""
    try:
        settings = parse(text) if text.strip() else {}
    except ValueError as error:
        raise UserError(f"cannot find the agent's upstream, because {source} has an error: {error}") from None
    if not isinstance(settings, dict):
        raise UserError(f"cannot find the agent's upstream, because {source} does not hold an object")
    return settings
