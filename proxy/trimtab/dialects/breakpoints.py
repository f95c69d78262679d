"""Cache breakpoints: the fields by which a request says where the provider should cache its prompt."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from trimtab.dialects.codec import Json, as_object, as_objects, as_text

ANTHROPIC_KEY, OPENAI_KEY = "cache_control", "prompt_cache_breakpoint"
KEYS = (ANTHROPIC_KEY, OPENAI_KEY)
MAX_BREAKPOINTS = 4
_PLAIN = {ANTHROPIC_KEY: {"type": "ephemeral"}, OPENAI_KEY: {"mode": "explicit"}}
_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600, "12h": 43_200}


class Breakpoint(NamedTuple):
    key: str
    value: Any
    on_part: bool


def without_breakpoints(holder: Json) -> Json:
    return {key: value for key, value in holder.items() if key not in KEYS}


def message_without_breakpoints(message: Json) -> Json:
    lists = {key: message[key] for key in ("content", "output", "tool_calls") if isinstance(message.get(key), list)}
    return without_breakpoints(message) | {
        key: [without_breakpoints(part) if isinstance(part, dict) else part for part in parts]
        for key, parts in lists.items()
    }


def breakpoints_on(holder: Json, on_part: bool = False) -> list[Breakpoint]:
    return [Breakpoint(key, holder[key], on_part) for key in KEYS if holder.get(key)]


def breakpoints_in(message: Json) -> tuple[Breakpoint, ...]:
    """In the prompt's order. Looks only where they belong: a call's arguments may use the same key otherwise."""
    parts = [part for key in ("content", "output") for part in as_objects(message.get(key))]
    found = [each for part in parts for each in breakpoints_on(part, on_part=True)]
    found += [each for holder in (*as_objects(message.get("tool_calls")), message) for each in breakpoints_on(holder)]
    return tuple(found)


def own_breakpoint(key: str, later: Iterable[Breakpoint]) -> Breakpoint:
    """One of ours, which lives as long as the next one in the prompt: Anthropic wants the longer lives first."""
    ttl = next((as_object(each.value).get("ttl") for each in later if each.key == key), None)
    return Breakpoint(key, _PLAIN[key] | ({"ttl": ttl} if ttl else {}), on_part=True)


def with_controls(holder: Any, change: Callable[[Any], Any]) -> Any:
    """A tool, message or part with each `cache_control` in it changed, in the prompt's order. None removes one."""
    if not isinstance(holder, dict):
        return holder
    changed = dict(holder)
    for key in ("content", "tool_calls"):
        if isinstance(holder.get(key), list):
            changed[key] = [with_controls(part, change) for part in holder[key]]
    if "function" in holder:
        changed["function"] = with_controls(holder["function"], change)
    if holder.get(ANTHROPIC_KEY):
        changed[ANTHROPIC_KEY] = change(holder[ANTHROPIC_KEY])
        if changed[ANTHROPIC_KEY] is None:
            del changed[ANTHROPIC_KEY]
    return changed


def for_an_hour(control: Any) -> Json:
    """A `cache_control` that asks for an hour."""
    return as_object(control) | {"ttl": "1h"}


def seconds_of(control: Any) -> int:
    """The lifetime that an object's `ttl` asks for; 0 if it names none that we know."""
    return _SECONDS.get(as_text(as_object(control).get("ttl")), 0)
