"""A command that is being pointed at the proxy."""

import json
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from trimtab.errors import UserError
from trimtab.launch.settings import Settings

_QUESTION_SECONDS = 60


class Redirect(Protocol):
    def __call__(self, base_url: str, *, adds_version: bool = False, detours: Mapping[str, str] = {}) -> str:
        """The proxy's address for a base URL. `adds_version` is for clients that append `/v1` or `/api` themselves.

        `detours` has other base URLs, each for the requests with that text in their path or their signature's scope.
        """


@dataclass
class Command:
    """An agent's entry edits `words` and `env`."""

    words: list[str]
    env: dict[str, str]
    folder: Path
    scratch: Path  # private, and gone after the run
    redirect: Redirect
    upstream_given: bool = False
    bypasses: list[str] = field(default_factory=list)  # why requests will go round the proxy; said before it starts
    caveats: list[str] = field(default_factory=list)  # why its requests might not reach the proxy
    advice: list[str] = field(default_factory=list)  # said after a run whose requests did
    aws_env: dict[str, str] | None = None  # if the agent will sign for AWS, the variables that choose its credentials

    @property
    def home(self) -> Path:
        return Path(self.env.get("HOME") or Path.home())

    def has(self, *flags: str) -> bool:
        return any(word in flags for word in self.options)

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

    def ask(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Runs the agent's program with other arguments, for its answer."""
        try:
            return subprocess.run(
                [self.words[0], *words],
                env=self.env,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=_QUESTION_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UserError(f"`{self.words[0]} {' '.join(words)}` did not answer") from None

    @property
    def options(self) -> list[str]:
        return self.words[: self.words.index("--")] if "--" in self.words else self.words

    def _uses(self, flags: tuple[str, ...]) -> list[tuple[int, int, str]]:
        words, uses = self.options, []
        for at, word in enumerate(words):
            name, equals, value = word.partition("=")
            if word in flags and at + 1 < len(words):
                uses.append((at, at + 2, words[at + 1]))
            elif equals and name in flags:
                uses.append((at, at + 1, value))
            elif word[:2] in flags and word[2:]:
                uses.append((at, at + 1, word[2:]))
        return uses
