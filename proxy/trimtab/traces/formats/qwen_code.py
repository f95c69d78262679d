"""Qwen Code's session files. A line names the line that it follows, and so a session can branch."""

from collections.abc import Iterator

from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.formats.gemini_parts import blocks_of
from trimtab.traces.logged import Entries, Format, Logged, Skip, seconds_of, total_of, usage_of
from trimtab.traces.transcript import Reply, Transcript


def _recognises(line: Json) -> bool:
    return "parentUuid" in line and ("parts" in as_object(line.get("message")) or "systemPayload" in line)


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    transcripts: list[Transcript] = []
    after: dict[str, tuple[Transcript, int]] = {}  # by a line's uuid: its transcript, and the length there
    for line, place in entries:
        uuid, parent = as_text(line.get("uuid")), as_text(line.get("parentUuid"))
        if not uuid:
            continue
        if uuid in after:  # more of the same message
            transcript = after[uuid][0]
        elif parent in after:
            transcript, length = after[parent]
            if length < len(transcript.entries):  # a rewind
                transcripts.append(transcript := transcript.branch(place, transcript.entries[:length]))
        elif parent and transcripts:
            transcript = transcripts[-1]
        else:
            transcripts.append(transcript := Transcript(place, as_text(line.get("sessionId"))))
        if summary := as_objects(as_object(line.get("systemPayload")).get("compressedHistory")):
            kept = [entry for content in summary for entry in _entries_of(content)]
            transcripts.append(transcript := transcript.branch(place, kept))
        elif line.get("type") == "assistant":
            _add_reply(transcript, line)
        elif line.get("type") != "system":
            transcript.entries += blocks_of(as_object(line.get("message")).get("parts"))
        after[uuid] = transcript, len(transcript.entries)
    for transcript in transcripts:
        yield from transcript.as_session()


def _entries_of(content: Json) -> list[Json | Reply]:
    blocks = blocks_of(content.get("parts"))
    return [Reply("", blocks=blocks)] if content.get("role") == "model" else [*blocks]


def _add_reply(transcript: Transcript, line: Json) -> None:
    reply = transcript.entries[-1] if transcript.entries else None
    if not isinstance(reply, Reply) or reply.id != line["uuid"]:
        reply = Reply(as_text(line.get("model")), seconds_of(line.get("timestamp")), id=line["uuid"])
        transcript.entries.append(reply)
    reply.blocks += blocks_of(as_object(line.get("message")).get("parts"))
    usage = as_object(line.get("usageMetadata"))
    prompt, total = total_of(usage.get("promptTokenCount")), total_of(usage.get("totalTokenCount"))
    # The candidates' count includes the thinking where the provider is OpenAI's kind, and not where it is Gemini.
    output = max(total - prompt, total_of(usage.get("candidatesTokenCount")))
    reply.usage = usage_of(prompt, output, usage.get("cachedContentTokenCount")) or reply.usage


FORMAT = Format("Qwen Code", _recognises, _read)
