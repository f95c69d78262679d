"""Codex's rollout files. They hold the very items of its Responses requests, among events of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from trimtab.conversation.model import Message, Role, digest_of
from trimtab.dialects import codec
from trimtab.dialects.base import Usage
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.responses import awaits_output, call_of
from trimtab.traces.documents import Place
from trimtab.traces.logged import Entries, Format, Logged, Skip, Turn, seconds_of, usage_of
from trimtab.traces.stand_ins import with_stand_ins
from trimtab.traces.template import is_models

_KINDS = ("session_meta", "response_item", "turn_context", "event_msg", "compacted")
_NEVER_SENT = ("ghost_snapshot", "other")


def _recognises(line: Json) -> bool:
    return line.get("type") in _KINDS and isinstance(line.get("payload"), dict)


@dataclass(slots=True)
class _Thread:
    """A history that only grows."""

    place: Place
    name: str = ""
    instructions: str = ""
    model: str = ""
    tier: str = ""
    is_fork: bool = False
    items: list[Json] = field(default_factory=list)
    turns: list[Turn] = field(default_factory=list)

    def add(self, item: Json, at: float | None) -> None:
        if is_models(item):
            if not self._is_replying():
                self.turns.append(Turn(len(self.items), self.model, at, None, Message(Role.ASSISTANT)))
            reply = self.turns[-1].reply or Message(Role.ASSISTANT)
            parts = as_objects(item.get("content")) if item.get("role") else []
            text = reply.text + "".join(as_text(part.get("text")) for part in parts)
            calls = (*reply.calls, call_of(item)) if awaits_output(item) else reply.calls
            self.turns[-1] = self.turns[-1]._replace(reply=Message(Role.ASSISTANT, text, calls))
        self.items.append(item)

    def _is_replying(self) -> bool:
        return bool(self.turns and not self.turns[-1].usage and is_models(self.items[-1]))

    def count(self, usage: Json) -> None:
        """Usage is logged twice, and again when a turn starts, so only a request that has none takes it."""
        if self.turns and not (turn := self.turns[-1]).usage:
            names = ("input_tokens", "output_tokens", "cached_input_tokens", "cache_write_input_tokens")
            counted = usage_of(*map(usage.get, names))
            if counted and not any(_same_counts(counted, earlier.usage) for earlier in self.turns[-2:]):
                # A fork copies its parent's lines, and replies have no id.
                mark = digest_of(repr(counted), codec.dumps(self.items[turn.items]), repr(turn.reply)).hex()
                self.turns[-1] = turn._replace(usage=replace(counted, tier=self.tier), id=mark)

    def restarted(self, place: Place, items: list[Json]) -> "_Thread":
        return replace(self, place=place, items=items, turns=[])

    def own_turns(self) -> list[Turn]:
        """A fork opens with its parent's history, which has no usage there."""
        first = next((at for at, turn in enumerate(self.turns) if turn.usage), 0) if self.is_fork else 0
        return self.turns[first:]

    def logged(self) -> Logged:
        body = {"model": self.turns[-1].model, "instructions": self.instructions, "input": self.items, "store": False}
        return with_stand_ins(Logged(self.place, body, "/v1/responses", self.name, self.own_turns(), is_session=True))


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    threads: list[_Thread] = []
    own_from = 0  # the ordinal of a sub-agent's first line of its own
    for line, place in entries:
        kind, payload = line.get("type"), as_object(line.get("payload"))
        is_inherited = 0 < (as_count(line.get("ordinal")) or 0) < own_from
        # A fork's own opening line is followed by a copy of its parent's.
        is_copy = is_inherited or (bool(threads) and threads[-1].is_fork and not threads[-1].items)
        if not threads or (kind == "session_meta" and not is_copy):
            instructions = as_text(as_object(payload.get("base_instructions")).get("text"))
            is_fork = bool(payload.get("forked_from_id"))
            threads.append(_Thread(place, as_text(payload.get("id")), instructions, is_fork=is_fork))
            own_from = as_count(payload.get("subagent_history_start_ordinal")) or 0
        thread = threads[-1]
        if kind == "turn_context":
            thread.model = as_text(payload.get("model"))
            thread.tier = as_text(payload.get("service_tier", thread.tier))
        elif kind == "event_msg" and payload.get("type") == "thread_settings_applied":
            thread.tier = as_text(as_object(payload.get("thread_settings")).get("service_tier"))
        elif kind == "response_item" and payload.get("type") not in _NEVER_SENT and is_inherited:
            thread.items.append(payload)
        elif kind == "response_item" and payload.get("type") not in _NEVER_SENT:
            thread.add(payload, seconds_of(line.get("timestamp")))
        elif kind == "token_usage_record":
            thread.count(as_object(payload.get("usage")))
        elif kind == "event_msg" and payload.get("type") == "token_count":
            thread.count(as_object(as_object(payload.get("info")).get("last_token_usage")))
        elif kind == "event_msg" and payload.get("type") == "thread_rolled_back":
            threads.append(thread.restarted(place, _rolled_back(thread.items, as_count(payload.get("num_turns")) or 0)))
        elif kind == "compacted":
            summary = [{"role": "user", "content": as_text(payload.get("message"))}]
            threads.append(thread.restarted(place, as_objects(payload.get("replacement_history")) or summary))
    yield from (thread.logged() for thread in threads if thread.turns)


def _same_counts(usage: Usage, earlier: Usage | None) -> bool:
    return earlier is not None and usage == replace(earlier, tier="")


def _rolled_back(items: list[Json], turns: int) -> list[Json]:
    prompts = [index for index, item in enumerate(items) if item.get("role") == "user"]
    return items[: prompts[-turns:][0]] if turns and prompts else list(items)


FORMAT = Format("Codex", _recognises, _read)
