"""Answers the calls of our tools that need I/O. The fold answers recalls and searches from the history itself."""

import asyncio
from collections.abc import Mapping
from typing import Any

from trimtab.conversation.model import Call
from trimtab.conversation.tokens import count_tokens, head_within
from trimtab.dialects.base import Round
from trimtab.engine.job import Job
from trimtab.memory.notes import NoteError, parse_draft
from trimtab.memory.stores.base import StoreUnavailable
from trimtab.rewrite.choices import HiddenTurn, OwnCall
from trimtab.rewrite.context_tools.definitions import job_of
from trimtab.rewrite.context_tools.recall import UNKNOWN_REF, arguments_of, ref_in, text_behind
from trimtab.rewrite.history import History
from trimtab.upstream.completion import complete

MAX_CALLS_A_TURN = 16
ANSWER_TOKENS = 2000
PIECE_TOKENS = 48_000
MAX_PIECES = 64
ASK_SECONDS = 600.0
_READ = "Answer the question from the text alone. Quote exact names and numbers. If it has no answer, say so in a word."
_JOIN = "These are answers to one question, each from a part of a long text. Give the one answer for the whole text."


async def hidden_turn(job: Job, history: History, reply: Round, limit: int | None) -> HiddenTurn:
    calls = []
    for place, call in enumerate(reply.own_calls):
        job.record.own_calls.append(f"context_{job_of(call.name)}")
        answer = (
            "Error: too many calls in one turn."
            if place >= MAX_CALLS_A_TURN
            else await _answer(job, history, call, limit)
        )
        calls.append(OwnCall(call.name, _encodable(call.arguments), call.id, answer and _encodable(answer)))
    return HiddenTurn(tuple(calls), reply.wire, "" if reply.client_calls else _encodable(reply.text), limit)


async def _answer(job: Job, history: History, call: Call, limit: int | None) -> str | None:
    work = job_of(call.name)
    if work not in ("remember", "ask"):
        return None
    with job.failing_open(work):
        arguments = arguments_of(call.arguments)
        return await (
            _remember(job, history, arguments) if work == "remember" else _ask(job, history, arguments, limit)
        )
    return "Error: this did not work. Carry on without it."


async def _remember(job: Job, history: History, arguments: Mapping[str, Any]) -> str:
    fields = {name: arguments.get(name) for name in ("text", "kind", "key", "status", "evidence")}
    try:
        saved = await job.runtime.notebook.add(
            job.writing_scope(history.lineage[-1]),
            parse_draft({**fields, "source": "model"}),
            allow_contacts=job.policy.notes.allow_contacts,
            automatic=True,
        )
    except NoteError as error:
        return f"Error, not saved: {error.message}."
    except StoreUnavailable as error:
        job.failed("store", error)
        return "Error, not saved: the notes are out of reach."
    return f"Saved, with this masked: {', '.join(saved.masked)}." if saved.masked else "Saved."


async def _ask(job: Job, history: History, arguments: Mapping[str, Any], limit: int | None) -> str:
    text = text_behind(ref_in(arguments), history.conversation.messages)
    if text is None:
        return UNKNOWN_REF
    room = min(limit or PIECE_TOKENS, PIECE_TOKENS)
    question = head_within(str(arguments.get("question") or "What does it say?"), room // 8)
    size, piece_tokens = min(ANSWER_TOKENS, room // 6), room * 5 // 8
    pieces, unread = await asyncio.to_thread(_pieces, text, piece_tokens)

    async def read(instruction: str, piece: str) -> str:
        prompt = f"{piece}\n\nQuestion: {question}"
        request = job.request
        completion = await complete(
            job.backend.upstream, job.dialect.name, request.model, instruction, prompt, size,
            request.runner_fields, job.caller.headers, ASK_SECONDS,
        )  # fmt: skip
        job.charge_side_call(count_tokens(prompt), completion.usage)
        return head_within(completion.text.strip(), size)

    answers = [await read(_READ, piece) for piece in pieces]
    group = max(piece_tokens // (size + 2), 2)
    while len(answers) > 1:
        answers = [await read(_JOIN, "\n\n".join(answers[at : at + group])) for at in range(0, len(answers), group)]
    warning = f"[The last {unread} characters were not read.]\n" if unread else ""
    return head_within(warning + answers[0], ANSWER_TOKENS)


def _pieces(text: str, tokens: int) -> tuple[list[str], int]:
    pieces: list[str] = []
    while (text or not pieces) and len(pieces) < MAX_PIECES:
        piece = head_within(text, tokens)
        if len(piece) < len(text) and (end := piece.rfind("\n") + 1) > len(piece) // 2:
            piece = piece[:end]
        pieces.append(piece)
        text = text[len(piece) :]
    return pieces, len(text)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
