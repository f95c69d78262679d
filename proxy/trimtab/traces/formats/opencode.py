"""opencode's sessions, as `opencode export` prints them. Its database is read into the same shape."""

from collections.abc import Iterator

from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.logged import Entries, Format, Logged, Skip, seconds_of, total_of, usage_of
from trimtab.traces.transcript import (
    IMAGE,
    Reply,
    Transcript,
    call_block,
    result_block,
    text_block,
    thinking_block,
)

_PRUNED = "what opencode sent once it had cleared old results itself: they are replayed whole"


def _recognises(session: Json) -> bool:
    return "info" in session and any("info" in each and "parts" in each for each in as_objects(session.get("messages")))


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    for session, place in entries:
        transcripts = [Transcript(place, as_text(as_object(session.get("info")).get("id")))]
        pruned = False
        for message in as_objects(session.get("messages")):
            info, parts = as_object(message.get("info")), as_objects(message.get("parts"))
            pruned |= any(as_object(as_object(part.get("state")).get("time")).get("compacted") for part in parts)
            if info.get("role") != "assistant":
                transcripts[-1].entries += [block for part in parts for block in _input_of(part)]
                continue
            steps = _steps_of(info, parts)
            transcripts[-1].entries += steps
            if info.get("summary") is True:
                transcripts.append(transcripts[-1].branch(place, [*_input_of({"type": "compaction"}), *steps]))
        for transcript in transcripts:
            for logged in transcript.as_session():
                yield logged._replace(lacks=[*logged.lacks, _PRUNED]) if pruned else logged


def _input_of(part: Json) -> list[Json]:
    if part.get("type") == "compaction":
        return text_block("Sum up the work so far.")
    if part.get("type") == "file" and as_text(part.get("mime")).startswith("image/"):
        return [IMAGE]
    return text_block(part.get("text")) if part.get("type") == "text" and not part.get("ignored") else []


def _steps_of(info: Json, parts: list[Json]) -> list[Json | Reply]:
    """Each step of a message is a request. A tool's part holds both the call and its result."""
    entries: list[Json | Reply] = []
    reply = None
    for part in parts:
        kind, state = part.get("type"), as_object(part.get("state"))
        if kind == "step-start" or (reply is None and kind in ("text", "tool", "reasoning")):
            at = None if entries else seconds_of(as_object(info.get("time")).get("created"))
            entries.append(reply := Reply(as_text(info.get("modelID")), at, id=as_text(part.get("id"))))
        if reply is None:
            continue
        if kind == "text":
            reply.blocks += text_block(part.get("text"))
        elif kind == "reasoning":
            signature = as_object(as_object(part.get("metadata")).get("anthropic")).get("signature")
            reply.blocks += thinking_block(part.get("text"), signature)
        elif kind == "tool":
            reply.blocks.append(call_block(part.get("callID"), part.get("tool"), state.get("input")))
            failed = state.get("status") != "completed"
            entries.append(result_block(part.get("callID"), state.get("error" if failed else "output"), failed))
        elif kind == "step-finish":
            tokens = as_object(part.get("tokens"))
            read, written = map(as_object(tokens.get("cache")).get, ("read", "write"))
            output = total_of(tokens.get("output"), tokens.get("reasoning"))
            reply.usage = usage_of(total_of(tokens.get("input"), read, written), output, read, written)
    return entries


FORMAT = Format("opencode", _recognises, _read)
