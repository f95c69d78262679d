"""pi's session files. From version 2 an entry names its parent, and so a session can branch."""

from collections.abc import Iterator

from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.traces.logged import Entries, Format, Logged, Skip, seconds_of, total_of, usage_of
from trimtab.traces.transcript import (
    Reply,
    Transcript,
    call_block,
    content_blocks,
    result_block,
    text_block,
    thinking_block,
)


def _recognises(line: Json) -> bool:
    if line.get("type") == "session":
        return "cwd" in line and "id" in line
    message = as_object(line.get("message"))
    return line.get("type") == "message" and "role" in message and "timestamp" in message


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    transcripts: list[Transcript] = []
    spans: dict[str, tuple[Transcript, int, int]] = {}  # by an entry's id, or in version 1 its number
    number, previous = 0, ""
    for line, place in entries:
        if not transcripts or line.get("type") == "session":
            transcripts.append(Transcript(place, as_text(line.get("id"))))
            spans, number, previous = {}, 0, ""
        transcript, parent = transcripts[-1], as_text(line.get("parentId"))
        if parent != previous and parent in spans:
            origin, _, end = spans[parent]
            transcripts.append(transcript := origin.branch(place, origin.entries[:end]))
        elif previous and line.get("parentId", "") is None:
            transcripts.append(transcript := transcript.branch(place))
        if line.get("type") == "compaction":
            first = spans.get(str(line.get("firstKeptEntryId") or line.get("firstKeptEntryIndex")))
            kept = [entry for message in as_objects(line.get("retainedTail")) for entry in _entries_of(message)]
            if first and "retainedTail" not in line:
                kept = first[0].entries[first[1] :]
            transcripts.append(transcript := transcript.branch(place, [*text_block(line.get("summary")), *kept]))
        start = len(transcript.entries)
        if line.get("type") == "message":
            transcript.entries += _entries_of(as_object(line.get("message")))
        elif line.get("type") in ("custom_message", "branch_summary"):
            transcript.entries += content_blocks(line.get("content") or line.get("summary"))
        previous = as_text(line.get("id")) if "parentId" in line else ""
        spans[previous or str(number)] = transcript, start, len(transcript.entries)
        number += 1
    for transcript in transcripts:
        yield from transcript.as_session()


def _entries_of(message: Json) -> list[Json | Reply]:
    role = message.get("role")
    if role == "assistant":
        return [_reply_of(message)]
    if role == "toolResult":
        return [result_block(message.get("toolCallId"), message.get("content"), message.get("isError") is True)]
    if role == "bashExecution":
        ran = f"Ran `{as_text(message.get('command'))}`\n{as_text(message.get('output'))}"
        return [] if message.get("excludeFromContext") else [*text_block(ran)]
    return [*content_blocks(message.get("content") or message.get("summary"))]


def _reply_of(message: Json) -> Reply:
    usage, at = as_object(message.get("usage")), seconds_of(message.get("timestamp"))
    read, written = usage.get("cacheRead"), usage.get("cacheWrite")
    counted = usage_of(total_of(usage.get("input"), read, written), usage.get("output"), read, written)
    # A forked session copies its parent's messages, with their times in milliseconds.
    reply = Reply(as_text(message.get("model")), at, counted, id=f"{at} {counted}" if at else "")
    # pi does not send back a reply that was cut off.
    for part in as_objects(message.get("content")) if message.get("stopReason") not in ("error", "aborted") else ():
        if part.get("type") == "toolCall":
            reply.blocks.append(call_block(part.get("id"), part.get("name"), part.get("arguments")))
        else:
            reply.blocks += thinking_block(part.get("thinking"), part.get("thinkingSignature"))
            reply.blocks += text_block(part.get("text"))
    return reply


FORMAT = Format("pi", _recognises, _read)
