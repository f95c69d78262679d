"""The four presets, read from the files that ship with the package."""

from functools import cache
from pathlib import Path

from trimtab.policy.keys import apply
from trimtab.policy.schema import Policy
from trimtab.policy.source import read_source

PRESETS: tuple[str, ...] = ("off", "lossless", "balanced", "aggressive")

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries the folder inside the package; an editable install finds it in the checkout.
SHIPPED = _PACKAGE / "policies" if (_PACKAGE / "policies").is_dir() else _PACKAGE.parents[1] / "policies"


@cache
def preset(name: str) -> Policy:
    if name not in PRESETS:
        raise ValueError(f"no preset is named {name!r}; the presets are {', '.join(PRESETS)}")
    path = SHIPPED / "presets" / f"{name}.yaml"
    return apply(Policy(), read_source(str(path), path.read_bytes()).settings)
