"""A command that is being pointed at the proxy, and readers for the settings that agents keep."""

import json
import re
import tomllib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

Settings = dict[str, Any]

_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]|\\.)*")|,(?=\s*[}\]])', re.S)
_ASSIGNMENT = re.compile(r"""^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|([^#\r\n]*))""", re.M)


class LaunchError(Exception):
    """Why the command is not started, in one line that says what the user can do."""


class Redirect(Protocol):
    def __call__(self, base_url: str, *, adds_version: bool = False) -> str:
        """The proxy's address for a base URL. `adds_version` is for clients that append `/v1` or `/api` themselves."""


@dataclass
class Command:
    """An agent's entry edits `words` and `env`."""

    words: list[str]
    env: dict[str, str]
    folder: Path
    scratch: Path  # private, and gone after the run
    redirect: Redirect
    upstream_given: bool = False
    caveats: list[str] = field(default_factory=list)  # why its requests might not reach the proxy
    advice: list[str] = field(default_factory=list)  # said after a run whose requests did

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    def has(self, *flags: str) -> bool:
        return any(word in flags for word in self._options())

    def values(self, *flags: str) -> list[str]:
        return [value for _, _, value in self._uses(flags)]

    def take(self, *flags: str) -> list[str]:
        """Removes each use of an option, and gives their values."""
        uses = self._uses(flags)
        for start, end, _ in reversed(uses):
            del self.words[start:end]
        return [value for _, _, value in uses]

    def add(self, flag: str, value: str, *aliases: str) -> None:
        """Puts an option after its last use, so that it wins, or else first."""
        at = max((end for _, end, _ in self._uses((flag, *aliases))), default=1)
        self.words[at:at] = [flag, value]

    def scratch_file(self, name: str, settings: Settings) -> str:
        """Settings may hold keys, which on a command line every user of the machine could read."""
        path = self.scratch / name
        path.write_text(json.dumps(settings))
        return str(path)

    def _options(self) -> list[str]:
        return self.words[: self.words.index("--")] if "--" in self.words else self.words

    def _uses(self, flags: tuple[str, ...]) -> list[tuple[int, int, str]]:
        words, uses = self._options(), []
        for at, word in enumerate(words):
            name, equals, value = word.partition("=")
            if word in flags and at + 1 < len(words):
                uses.append((at, at + 2, words[at + 1]))
            elif equals and name in flags:
                uses.append((at, at + 1, value))
            elif word[:2] in flags and word[2:]:
                uses.append((at, at + 1, word[2:]))
        return uses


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
        raise LaunchError(f"cannot find the agent's upstream, because {source} has an error: {error}") from None
    if not isinstance(settings, dict):
        raise LaunchError(f"cannot find the agent's upstream, because {source} does not hold an object")
    return settings
