"""The model's turn as the client is to see it: one reply, over any number of rounds, without our calls.

Each format's reader feeds it the parts and the counts that it finds. Which parts are hidden, what number each of the
others gets, what is stored of a hidden turn and what usage the client is told are decided here, once.
"""

import secrets
from dataclasses import replace
from typing import Any

from trimtab.conversation.model import Call
from trimtab.dialects import codec
from trimtab.dialects.base import Usage
from trimtab.dialects.codec import Json, as_count, as_object, as_text
from trimtab.dialects.hidden import CLIENT_CALL, CLIENT_PART
from trimtab.dialects.usage import UsageShape


class Turn:
    def __init__(self, own_tools: frozenset[str], reported_prompt: int | None = None, choices: int = 1) -> None:
        self.own_tools = own_tools
        self.reported_prompt = reported_prompt
        self.choices = choices
        self.earlier_rounds = 0
        self.shown = 0  # how many parts have a number
        self.visible: list[Json] = []  # the client's parts, of all rounds
        self._earlier_output = 0
        self._start_round()

    def _start_round(self) -> None:
        self.ended = False
        self.failed = False
        self.broke_off = False  # the stream ended within an event
        self.hid = False  # a call of ours has begun
        self.summed = False  # the server ran tools of its own, so the counts cover several passes
        self.texts: list[str] = []
        self.client_calls: list[Call] = []
        self.own_calls: list[Call] = []
        self.ending: list[bytes] = []  # sent only if no round follows
        self._parts: list[tuple[Json, str | None]] = []  # each with its placeholder; None for a call of ours
        self._counts: Json = {}
        self._beside_counts: Json = {}
        self._usage = Usage()

    def next_round(self) -> None:
        self.earlier_rounds += 1
        self._earlier_output += self.usage.completion or 0
        self._start_round()

    @property
    def is_spliced(self) -> bool:
        """Whether the client's reply has parted from the upstream's, so that their numbers differ."""
        return self.hid or bool(self.earlier_rounds)

    @property
    def only_own_calls(self) -> bool:
        return self.hid and not self.client_calls

    def is_own(self, name: Any) -> bool:
        return isinstance(name, str) and name in self.own_tools

    def number(self, own: bool = False) -> int | None:
        """A part of a stream begins. Gives its index as the client sees it; None for a call of ours."""
        if own:
            self.hid = True
            return None
        self.shown += 1
        return self.shown - 1

    def add_part(self, part: Json, text: str = "") -> None:
        """A whole part that is no call."""
        self._parts.append((part, CLIENT_PART))
        self.visible.append(part)
        self.texts.append(text)

    def add_client_call(self, part: Json, call: Call) -> None:
        self._parts.append((part, CLIENT_CALL))
        self.visible.append(part)
        self.client_calls.append(call)

    def add_call(self, part: Json, name: Any, arguments: Any, holder: Json, id_key: str, needs_id: bool = True) -> bool:
        """A whole call. Says whether it is ours, which gets an id in `holder` if the upstream gave none."""
        own = self.is_own(name)
        if own and needs_id and not as_text(holder.get(id_key)):
            holder[id_key] = f"call_{secrets.token_hex(8)}"
        call = Call(as_text(name), codec.canonical_arguments(arguments), as_text(holder.get(id_key)))
        if own:
            self.hid = True
            self._parts.append((part, None))
            self.own_calls.append(call)
        else:
            self.add_client_call(part, call)
        return own

    @property
    def own_parts(self) -> list[Json]:
        return [part for part, placeholder in self._parts if placeholder is None]

    def layout(self) -> list[Any]:
        """What is stored of this round: all its parts or, if the client has calls in it too, ours and their places."""
        return [placeholder if placeholder and self.client_calls else part for part, placeholder in self._parts]

    def hold(self, frame: bytes) -> bytes:
        """Keeps an end marker back, since another round may follow."""
        self.ending.append(frame)
        return b""

    @property
    def usage(self) -> Usage:
        return replace(self._usage, summed=True) if self.summed else self._usage

    def read_usage(self, shape: UsageShape, holder: Json) -> bool:
        """Takes the counts in `holder`, and restates them in place. Says whether that changed them.

        The client is told the last round's prompt, or the reported one, and the output of all rounds.
        """
        usage = as_object(holder.get(shape.key)) if shape.key else holder
        before = dict(usage)
        # A stream may give them in several events, of which a later one is null where it has no news.
        self._counts |= {key: value for key, value in usage.items() if value is not None}
        self._beside_counts |= {key: value for key, value in holder.items() if value is not None}
        self._usage = shape.read(self._beside_counts | {shape.key: self._counts})
        known = {key: as_count(self._counts.get(key)) or 0 for key in (shape.prompt, shape.output, *shape.apart)}
        if shape.apart and self.earlier_rounds:  # a later round's first event, which has these, is dropped
            usage |= known
        if self.reported_prompt is not None:
            usage[shape.prompt] = max(self.reported_prompt - sum(known[key] for key in shape.apart), 0)
        if self._earlier_output:
            usage[shape.output] = known[shape.output] + self._earlier_output
        if usage != before and (total := as_count(usage.get(shape.total))) is not None:
            added = ((as_count(usage.get(key)) or 0) - known[key] for key in (shape.prompt, shape.output))
            usage[shape.total] = max(total + sum(added), 0)
        return usage != before
