"""Claude Code's session files. A line holds one block of a reply, and names the line that it follows."""

from collections.abc import Iterator
from typing import Any

from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.dialects.usage import messages_usage
from trimtab.traces.documents import Place
from trimtab.traces.logged import Entries, Format, Logged, Skip, seconds_of
from trimtab.traces.transcript import IMAGE, Reply, Transcript, content_blocks, text_block, tools_of

_LACKS = "the reminders that the agent adds in mid-run: left out"


def _recognises(line: Json) -> bool:
    is_qwens = "parts" in as_object(line.get("message"))  # its sub-agents' lines have the same three keys
    return "uuid" in line and "parentUuid" in line and "isSidechain" in line and not is_qwens


class _Sessions:
    def __init__(self) -> None:
        self.transcripts: list[Transcript] = []
        self._after: dict[str, tuple[Transcript, int]] = {}  # by a line's uuid: its transcript, and the length there
        self._latest: dict[str, Transcript] = {}  # by session and sub-agent
        self._replies: dict[str, Reply] = {}

    def add(self, line: Json, place: Place) -> None:
        uuid, message = as_text(line["uuid"]), as_object(line.get("message"))
        if uuid in self._after:
            return
        blocks = _input_of(line)
        transcript = self._transcript_for(line, place, is_prompt=line.get("type") == "user" and not _has_result(blocks))
        transcript.entries += blocks
        # An error, or "No response requested", is shown as a reply, but no model wrote it.
        if line.get("type") == "assistant" and message.get("model") != "<synthetic>":
            reply_id = as_text(message.get("id"))
            if not (reply := self._replies.get(reply_id) if reply_id else None):
                reply = Reply(as_text(message.get("model")), seconds_of(line.get("timestamp")), id=reply_id)
                self._replies[reply_id] = reply
                transcript.entries.append(reply)
            reply.blocks += _blocks_of(message.get("content"))
            # Each line repeats the usage, and the last has all of the output.
            reply.usage = usage if (usage := messages_usage(message)).prompt else reply.usage
        self._after[uuid] = transcript, len(transcript.entries)

    def describe(self, shape: Json) -> None:
        """Newer versions log the system prompt and the tools. A side call, as for a title, has no tools."""
        tools = tools_of([tool for tool in as_objects(shape.get("tools")) if not tool.get("defer_loading")])
        if tools and self._after and not (transcript := next(reversed(self._after.values()))[0]).tools:
            transcript.system = "\n".join(block.get("text", "") for block in content_blocks(shape.get("system")))
            transcript.tools = tools

    def _transcript_for(self, line: Json, place: Place, is_prompt: bool) -> Transcript:
        name = as_text(line.get("sessionId"))
        name += f" sub-agent {as_text(line.get('agentId'))}".rstrip() if line["isSidechain"] else ""
        parent = as_text(line["parentUuid"])
        if parent in self._after:
            transcript, length = self._after[parent]
            # Results of parallel calls hang on earlier lines too. Only a prompt that does so is a rewind.
            if is_prompt and any(isinstance(entry, Reply) for entry in transcript.entries[length:]):
                self.transcripts.append(transcript := transcript.branch(place, transcript.entries[:length]))
        elif parent and name in self._latest:
            transcript = self._latest[name]
        else:  # a session's start, or a compaction
            before = self._latest.get(name)
            self.transcripts.append(transcript := before.branch(place) if before else Transcript(place, name))
        self._latest[name] = transcript
        return transcript


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    sessions, has_reminders = _Sessions(), False
    for line, place in entries:
        if _recognises(line):
            sessions.add(line, place)
            has_reminders |= "rendered" in line
        elif line.get("type") == "api-request-shape":
            sessions.describe(as_object(line.get("shape")))
    for transcript in sessions.transcripts:
        for logged in transcript.as_session():
            yield logged if has_reminders else logged._replace(lacks=[*logged.lacks, _LACKS])


def _input_of(line: Json) -> list[Json]:
    if line.get("type") == "user":
        return _blocks_of(as_object(line.get("message")).get("content"))
    if rendered := as_objects(line.get("rendered")):
        blocks = [block for message in rendered for block in content_blocks(message.get("content"))]
        return [block | {"type": "system"} for block in blocks] if line.get("renderedRole") == "system" else blocks
    attachment = as_object(line.get("attachment"))
    # What the user types while the agent is at work.
    return content_blocks(attachment.get("prompt")) if attachment.get("type") == "queued_command" else []


def _blocks_of(content: Any) -> list[Json]:
    return text_block(content) or [_slim(block) for block in as_objects(content)]


def _slim(block: Json) -> Json:
    if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
        return block | {"content": _blocks_of(block["content"])}
    return IMAGE if block.get("type") == "image" else block


def _has_result(blocks: list[Json]) -> bool:
    return any(block.get("type") == "tool_result" for block in blocks)


FORMAT = Format("Claude Code", _recognises, _read)
