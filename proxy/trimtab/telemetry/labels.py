"""Turns names that we did not choose into a bounded set of metric labels."""

import re
from pathlib import Path

MAX_MODELS = 100
MAX_LABEL_CHARS = 100
OTHER = "other"

_UNSAFE = re.compile(r"[^\w .:/@+=-]")


def safe_label(text: str) -> str:
    return _UNSAFE.sub("_", text[:MAX_LABEL_CHARS])


class ModelLabels:
    """Gives the first `MAX_MODELS` names a label each, and the rest `other`.

    Workers agree without a lock: each appends its claims to one file, and the first distinct lines win.
    """

    def __init__(self, claims: Path | None) -> None:
        self._claims = claims
        self._placed: set[str] = set()
        if claims:
            claims.touch()

    def label(self, model: str, *, claim: bool) -> str:
        """`claim`: the name may take a free place. Without it, only a name that has one gets it."""
        name = safe_label(model)
        if name not in self._placed and len(self._placed) < MAX_MODELS and name not in ("", OTHER):
            if self._claims:
                self._share(self._claims, name if claim else None)
            elif claim:
                self._placed.add(name)
        return name if name in self._placed else OTHER

    def _share(self, claims: Path, name: str | None) -> None:
        try:
            if name:
                with claims.open("ab", buffering=0) as file:
                    file.write(name.encode() + b"\n")
            lines = claims.read_bytes().split(b"\n")[:-1]  # the last piece may be another worker's half-written line
        except OSError:
            return  # a full disk costs a label, never a request
        self._placed = {line.decode(errors="replace") for line in list(dict.fromkeys(lines))[:MAX_MODELS]}
