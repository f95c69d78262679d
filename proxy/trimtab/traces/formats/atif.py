"""The Agent Trajectory Interchange Format, version 1, which Harbor and Terminal-Bench write."""

from collections.abc import Iterator

from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.traces.documents import Place
from trimtab.traces.logged import Entries, Format, Logged, Skip, seconds_of, usage_of
from trimtab.traces.transcript import Reply, Transcript, call_block, content_blocks, result_block, tools_of


def _recognises(trajectory: Json) -> bool:
    return as_text(trajectory.get("schema_version")).startswith("ATIF-v1")


def _read(entries: Entries, skip: Skip) -> Iterator[Logged]:
    for trajectory, place in entries:
        pending = [trajectory]
        for each in pending:
            yield from _transcript_of(each, place).as_session()
            pending += as_objects(each.get("subagent_trajectories"))


def _transcript_of(trajectory: Json, place: Place) -> Transcript:
    agent = as_object(trajectory.get("agent"))
    name = as_text(trajectory.get("trajectory_id") or trajectory.get("session_id"))
    transcript = Transcript(place, name, tools=tools_of(agent.get("tool_definitions")))
    for step in as_objects(trajectory.get("steps")):
        said, calls = content_blocks(step.get("message")), as_objects(step.get("tool_calls"))
        if step.get("source") == "agent":
            transcript.entries.append(_reply_of(step, as_text(step.get("model_name") or agent.get("model_name"))))
        elif step.get("source") == "system" and not transcript.entries:
            transcript.system += "".join(as_text(block.get("text")) for block in said)
        else:
            transcript.entries += said
        transcript.entries += _observed(calls, as_objects(as_object(step.get("observation")).get("results")))
    return transcript


def _reply_of(step: Json, model: str) -> Reply:
    metrics, calls = as_object(step.get("metrics")), as_count(step.get("llm_call_count"))
    written = as_object(metrics.get("extra")).get("cache_creation_input_tokens")
    usage = usage_of(
        metrics.get("prompt_tokens"), metrics.get("completion_tokens"), metrics.get("cached_tokens"), written
    )
    # Usage that sums several calls is not that of one prompt.
    reply = Reply(model, seconds_of(step.get("timestamp")), usage if calls in (None, 1) else None)
    reply.is_request = calls != 0 and not step.get("is_copied_context")
    reply.blocks = content_blocks(step.get("message"))
    for call in as_objects(step.get("tool_calls")):
        reply.blocks.append(call_block(call.get("tool_call_id"), call.get("function_name"), call.get("arguments")))
    return reply


def _observed(calls: list[Json], results: list[Json]) -> list[Json]:
    """A result for each call. One that names no call answers the first that is open, or else is the user's text."""
    answers = {as_text(call.get("tool_call_id")): list[Json]() for call in calls}
    others: list[Json] = []
    for result in results:
        call_id = as_text(result.get("source_call_id")) or next((key for key in answers if not answers[key]), None)
        answers.get(call_id or "", others).extend(content_blocks(result.get("content")))
    return [*(result_block(call_id, blocks) for call_id, blocks in answers.items()), *others]


FORMAT = Format("ATIF", _recognises, _read)
