"""Gemini CLI's session files: one document in older versions, and since then a line for each change.

A line with an `id` adds or replaces that message. `$set.messages` replaces the history, and `$rewindTo` cuts it short.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.documents import Place
from trimtab.traces.formats.gemini_parts import blocks_of
from trimtab.traces.logged import Entries, Format, Logged, Skip, seconds_of, total_of, usage_of
from trimtab.traces.transcript import Reply, Transcript, call_block, result_block


@dataclass(slots=True)
class _History:
    place: Place
    name: str
    messages: dict[str, Json] = field(default_factory=dict)  # by id
    inherited: frozenset[str] = frozenset()  # the ids that an earlier history has counted

    def add(self, message: Json) -> None:
        self.messages[as_text(message.get("id")) or str(len(self.messages))] = message

    def branch(self, place: Place, messages: list[Json]) -> "_History":
        branch = _History(place, self.name, inherited=frozenset(self.messages))
        for message in messages:
            branch.add(message)
        return branch

    def goes_on_in(self, messages: list[Json]) -> bool:
        """Whether a replacement keeps every reply, as when a session resumes. A compression does not."""
        replies = {key for key, message in self.messages.items() if _is_request(message)}
        return bool(replies) and replies <= {as_text(message.get("id")) for message in messages}


def _recognises(line: Json) -> bool:
    return "sessionId" in line and "projectHash" in line


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    histories: list[_History] = []
    for line, place in entries:
        name = as_text(line.get("sessionId"))
        if not histories or (_recognises(line) and name != histories[-1].name):
            histories.append(_History(place, name))
        history, replacement = histories[-1], as_objects(as_object(line.get("$set")).get("messages"))
        if target := as_text(line.get("$rewindTo")):
            kept = takewhile(target.__ne__, history.messages) if target in history.messages else ()
            histories.append(history.branch(place, [history.messages[key] for key in kept]))
        elif replacement and not history.goes_on_in(replacement):
            histories.append(history.branch(place, replacement))
        else:
            for message in [line] if "id" in line else as_objects(line.get("messages")):
                history.add(message)
    for history in histories:
        yield from _transcript_of(history).as_session()


def _is_request(message: Json) -> bool:
    """The CLI also writes turns of its own in the model's name."""
    return message.get("type") == "gemini" and bool(message.get("model") or message.get("tokens"))


def _transcript_of(history: _History) -> Transcript:
    transcript = Transcript(history.place, history.name)
    model = next(filter(None, (as_text(message.get("model")) for message in history.messages.values())), "")
    # Each result stands with its call. Newer versions repeat it, as it was sent, in a user's message.
    places: dict[str, int] = {}
    for key, message in history.messages.items():
        blocks = blocks_of(message.get("content"))
        if message.get("type") == "user":
            for block in blocks:
                if (at := places.get(block.get("tool_use_id", ""))) is not None:
                    transcript.entries[at] = block
                else:
                    transcript.entries.append(block)
        elif message.get("type") == "gemini":
            model, calls = as_text(message.get("model")) or model, as_objects(message.get("toolCalls"))
            reply = _reply_of(message, model, blocks, calls)
            reply.is_request = _is_request(message) and key not in history.inherited
            places = {as_text(call.get("id")): len(transcript.entries) + n for n, call in enumerate(calls, 1)}
            transcript.entries += [reply, *map(_result_of, calls)]
    return transcript


def _reply_of(message: Json, model: str, blocks: list[Json], calls: list[Json]) -> Reply:
    if calls:
        blocks = [block for block in blocks if block["type"] != "tool_use"]
        blocks += [call_block(call.get("id"), call.get("name"), call.get("args")) for call in calls]
    tokens = as_object(message.get("tokens"))
    usage = usage_of(tokens.get("input"), total_of(tokens.get("output"), tokens.get("thoughts")), tokens.get("cached"))
    return Reply(model, seconds_of(message.get("timestamp")), usage, as_text(message.get("id")), blocks)


def _result_of(call: Json) -> Json:
    """After a resume, each call's `result` holds the results of all the calls of its turn."""
    blocks = blocks_of(call.get("result"))
    results = [block for block in blocks if block["type"] == "tool_result"]
    own = [block for block in results if block["tool_use_id"] == call.get("id")] or results
    content, failed = own[0]["content"] if own else blocks, bool(own and own[0].get("is_error"))
    return result_block(call.get("id"), content, failed or call.get("status") == "error")


FORMAT = Format("Gemini CLI", _recognises, _read)
