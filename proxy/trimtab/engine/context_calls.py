"""Answers the calls of our tools that need I/O. Recalls and searches are answered from the history, by `decide`."""

from collections.abc import Mapping
from typing import Any

from trimtab.conversation.model import Call
from trimtab.dialects.base import Round
from trimtab.engine.setting import Setting
from trimtab.notes.notes import MODEL_SOURCE, NoteError, parse_draft
from trimtab.rewrite.context_tools.definitions import DID_NOT_WORK, job_of
from trimtab.rewrite.context_tools.recall import UNKNOWN_REF, arguments_of, ref_in, text_behind
from trimtab.rewrite.edits import Hide, OwnCall
from trimtab.store.base import StoreUnavailable

MAX_CALLS_A_TURN = 16


async def hidden_turn(reply: Round, setting: Setting) -> Hide:
    calls = []
    for place, call in enumerate(reply.own_calls):
        setting.record.called(f"context_{job_of(call.name)}")
        answer = await _answer(call, setting) if place < MAX_CALLS_A_TURN else "Error: too many calls in one turn."
        calls.append(OwnCall(call.name, call.arguments, call.id, answer))
    # Beside the client's calls, the turn's thinking comes back in the client's history.
    signed = reply.is_signed or (bool(reply.client_calls) and setting.provider.binds_thinking)
    return Hide(reply.wire, "" if reply.client_calls else reply.text, tuple(calls), signed)


async def _answer(call: Call, setting: Setting) -> str:
    job = job_of(call.name)
    if job not in ("remember", "ask"):
        return ""
    with setting.record.failing_open(job):
        return await (_remember if job == "remember" else _ask)(arguments_of(call.arguments), setting)
    return DID_NOT_WORK


async def _remember(arguments: Mapping[str, Any], setting: Setting) -> str:
    if not setting.policy.notes.enabled:
        return "Error, not saved: notes are off."
    fields = {name: arguments.get(name) for name in ("text", "kind", "key", "status", "evidence")}
    try:
        saved = await setting.notes.save(parse_draft({**fields, "source": MODEL_SOURCE}), setting.chain.lineage[-1])
    except NoteError as error:
        return f"Error, not saved: {error.message}."
    except StoreUnavailable as error:
        setting.record.stage_failed("store", error)
        return "Error, not saved: the notes are out of reach."
    return f"Saved, with this masked: {', '.join(saved.masked)}." if saved.masked else "Saved."


async def _ask(arguments: Mapping[str, Any], setting: Setting) -> str:
    text = text_behind(ref_in(arguments), setting.request.conversation.messages)
    if text is None:
        return UNKNOWN_REF
    question = str(arguments.get("question") or "What does it say?")
    return await setting.side_calls.ask(text, question, setting.limits().soft) or "It gave no answer."
