"""Reads the policy files of a folder from disk."""

import stat
from pathlib import Path

from trimtab.policy.document import MAX_BYTES
from trimtab.policy.problems import PolicyError, Problem
from trimtab.policy.teams import DEFAULT

SUFFIXES = (".yaml", ".yml")
# Editors' locks and backups, and a ConfigMap's `..data`.
_HIDDEN = (".", "#", "~")

# Each file's bytes, or why they could not be read.
Listing = dict[Path, bytes | Problem]


def team_name(path: Path) -> str:
    return DEFAULT if path.stem.lower() == DEFAULT else path.stem


def read_folder(folder: Path) -> Listing:
    try:
        paths = sorted(folder.iterdir())
    except NotADirectoryError:
        raise PolicyError([Problem(str(folder), 0, "this is a file: give the folder that holds it")]) from None
    except OSError as error:
        raise PolicyError([Problem(str(folder), 0, f"cannot read the policy folder: {error.strerror}")]) from None
    return {p: read_file(p) for p in paths if p.suffix.lower() in SUFFIXES and not p.name.startswith(_HIDDEN)}


def read_file(path: Path) -> bytes | Problem:
    try:
        # Opening a named pipe would block for ever.
        if not stat.S_ISREG((status := path.stat()).st_mode):
            return Problem(str(path), 0, "not a regular file")
        with path.open("rb") as file:
            return file.read(min(status.st_size, MAX_BYTES) + 1)
    except OSError as error:
        return Problem(str(path), 0, f"cannot read the file: {error.strerror}")
