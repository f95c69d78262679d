"""Shell-style patterns for tool and model names."""

from fnmatch import fnmatchcase


def matches(name: str, globs: tuple[str, ...]) -> bool:
    """Whether any glob matches the whole name. Case counts, and `*` crosses `/` and `:`."""
    # Equality comes first for names such as `model[1m]`, which as a glob would not match itself.
    return bool(globs) and any(name == glob or fnmatchcase(name, glob) for glob in globs)
