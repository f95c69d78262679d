"""Answers the calls of our tools that need I/O. The fold answers recalls and searches from the history itself."""

from collections.abc import Mapping
from typing import Any

from trimtab.conversation.model import Call
from trimtab.dialects.base import Round
from trimtab.engine.notes import Notes
from trimtab.engine.side_calls import SideCalls
from trimtab.notes.notes import MODEL_SOURCE, NoteError, parse_draft
from trimtab.rewrite.choices import HiddenTurn, OwnCall
from trimtab.rewrite.context_tools.definitions import job_of
from trimtab.rewrite.context_tools.recall import UNKNOWN_REF, arguments_of, ref_in, text_behind
from trimtab.rewrite.history import History
from trimtab.store.base import StoreUnavailable
from trimtab.telemetry.record import RequestRecord

MAX_CALLS_A_TURN = 16


class ContextCalls:
    def __init__(self, history: History, notes: Notes, side_calls: SideCalls, record: RequestRecord) -> None:
        self._history, self._notes, self._side_calls, self._record = history, notes, side_calls, record

    async def hidden_turn(self, reply: Round, limit: int | None) -> HiddenTurn:
        calls = []
        for place, call in enumerate(reply.own_calls):
            self._record.called(f"context_{job_of(call.name)}")
            answer = (
                await self._answer(call, limit) if place < MAX_CALLS_A_TURN else "Error: too many calls in one turn."
            )
            calls.append(OwnCall(call.name, _encodable(call.arguments), call.id, answer and _encodable(answer)))
        text = "" if reply.client_calls else _encodable(reply.text)
        # Beside the client's calls, the turn's thinking comes back in the client's history.
        signed = reply.is_signed or (bool(reply.client_calls) and self._history.settings.provider.binds_thinking)
        return HiddenTurn(tuple(calls), reply.wire, text, limit, signed=signed, deferred=bool(reply.client_calls))

    async def _answer(self, call: Call, limit: int | None) -> str | None:
        job = job_of(call.name)
        if job not in ("remember", "ask"):
            return None
        with self._record.failing_open(job):
            arguments = arguments_of(call.arguments)
            return await (self._remember(arguments) if job == "remember" else self._ask(arguments, limit))
        return "Error: this did not work. Carry on without it."

    async def _remember(self, arguments: Mapping[str, Any]) -> str:
        fields = {name: arguments.get(name) for name in ("text", "kind", "key", "status", "evidence")}
        try:
            saved = await self._notes.save(parse_draft({**fields, "source": MODEL_SOURCE}), self._history.lineage[-1])
        except NoteError as error:
            return f"Error, not saved: {error.message}."
        except StoreUnavailable as error:
            self._record.stage_failed("store", error)
            return "Error, not saved: the notes are out of reach."
        return f"Saved, with this masked: {', '.join(saved.masked)}." if saved.masked else "Saved."

    async def _ask(self, arguments: Mapping[str, Any], limit: int | None) -> str:
        text = text_behind(ref_in(arguments), self._history.conversation.messages)
        if text is None:
            return UNKNOWN_REF
        return await self._side_calls.ask(text, str(arguments.get("question") or "What does it say?"), limit)


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
