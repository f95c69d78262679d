"""Answers the model's recalls and its searches for tools, from the history that the client resent."""

import re

from msgspec import structs

from trimtab.rewrite.context_tools.definitions import DID_NOT_WORK, MAX_CLIENT_TOOLS, job_of
from trimtab.rewrite.context_tools.recall import arguments_of, recall, ref_in
from trimtab.rewrite.draft.tool_list import ToolList
from trimtab.rewrite.edits import Change, Edit, Hide, OwnCall
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.tools.index import QUERY_CHARS
from trimtab.rewrite.view import View
from trimtab.rewrite.write.marks import STALE_REF, is_stale, resolve

RECALL_TOKENS_WITHOUT_WINDOW = 60_000
# Folded steps come back in pages: all of a block at once can cost more than folding it saved.
STEPS_TOKENS = 8000
RECALL_SHARE = 0.6
# Bounds on the answer to a search: the usual and the most tools that join, and the names listed if none matches.
FOUND = 5
MOST_FOUND = 20
LISTED_NAMES = 300
_BETWEEN_NAMES = re.compile(r"[\s,`'\"]+")


def answered(turn: Hide, view: View, facts: Facts) -> Change:
    """The turn with every answer, and the tools that its searches found, which join after it."""
    room, limit = RECALL_TOKENS_WITHOUT_WINDOW, facts.limit(view)
    if limit is not None:
        room = max(int(RECALL_SHARE * (limit - view.fixed_tokens)), limit - view.tokens - 100)
    signed = view.copy()
    signed.signed |= turn.signed
    tools, calls = ToolList(signed, facts, last_slot=len(view.slots) + len(turn.calls)), []
    for call in turn.calls:
        if not call.answer and job_of(call.name) == "find_tools":
            call = structs.replace(call, answer=_find_tools(str(arguments_of(call.arguments).get("query", "")), tools))
        calls.append(call if call.answer else _recalled(call, room // len(turn.calls), view, facts))
    edits: tuple[Edit, ...] = (structs.replace(turn, calls=tuple(calls)), *tools.edits())
    return Change(edits, "own_tools", "the model asked for it, and was answered here", "tools")


def failed(turn: Hide) -> Change:
    """For when answering has gone wrong: every call still needs its result."""
    calls = tuple(structs.replace(call, answer=call.answer or DID_NOT_WORK) for call in turn.calls)
    return Change((structs.replace(turn, calls=calls),), "own_tools")


def _recalled(call: OwnCall, room: int, view: View, facts: Facts) -> OwnCall:
    arguments, messages = arguments_of(call.arguments), facts.conversation.messages[: view.end]
    ref = ref_in(arguments)
    if is_stale(ref, messages):
        return structs.replace(call, answer=STALE_REF)
    span = resolve(ref, messages) or range(0)
    # A run of steps comes back as text, in which each message has a ref of its own.
    media_from = tuple(index for index in span if "-" not in ref and messages[index].media)
    answer = recall(arguments, messages, min(room, STEPS_TOKENS) if "-" in ref else room)
    if media_from and not messages[span.start].text:
        answer = "Here it is."
    return structs.replace(call, answer=answer, ref=ref if span else "", media_from=media_from)


def _find_tools(query: str, tools: ToolList) -> str:
    hidden = tools.hidden(tools.index.allowed)
    if not hidden:
        return "Every tool is already listed."
    named = tools.index.places_of(_BETWEEN_NAMES.split(query[:QUERY_CHARS]))
    ranked = [place for place, _ in tools.forecast().ranked(query)]
    listed = sorted(tools.offered().intersection([*named, *ranked[:1]]))
    found = tools.hidden([*named, *ranked])[: min(max(FOUND, len(named)), MOST_FOUND)]
    answer = [f"Already listed: {', '.join(tools.names(listed))}"] if listed else []
    if not found:
        others = ", ".join(tools.names(hidden[:LISTED_NAMES]))
        return "\n".join([*answer, f"No match among the other tools. Ask for them by name: {others}"])
    tools.make_room([*found, *listed], MAX_CLIENT_TOOLS)
    tools.append(found)
    tools.note(found=(*tools.pruning.found, *tools.names(found)))
    return "\n".join([f"Now available: {', '.join(tools.names(found))}", *answer])
