"""New messages join the prompt. Whatever happens to them now breaks no cache."""

import zlib
from collections.abc import Sequence

from trimtab.conversation.model import Call, Conversation, Entry, Message, Offer
from trimtab.conversation.steps import Part
from trimtab.policy.globs import matches
from trimtab.rewrite.compact.sources import reads_a_file
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState, Slot
from trimtab.rewrite.write.marks import ref_of


def fetch_key(call: Call, result: Message) -> int:
    """The same for two fetches of one thing. A call that gives something new was rerun, unless it reads a file."""
    # An action written in text comes with the model's thoughts, which differ each time.
    action = call.arguments if call.name else call.arguments.rstrip("`\n ").rpartition("```")[2]
    key = zlib.crc32(f"{call.name}\0{action}".encode("utf-8", "surrogatepass"))
    return key if reads_a_file(call) else zlib.crc32(result.digest, key)


def arrive(state: FoldState, conversation: Conversation, parts: Sequence[Part], settings: Settings) -> None:
    if not state.step:
        state.can_fetch = settings.may_offer("recall", conversation) or settings.may_offer("ask", conversation)
        state.received = state.declared_tokens = conversation.toolset.tokens
        state.set_offers(tuple(Offer(tool, index) for index, tool in enumerate(conversation.toolset.tools)), "tools")
    for part in parts:
        message = conversation.messages[part.index]
        refetched = bool(state.cleared_calls and part.call and fetch_key(part.call, message) in state.cleared_calls)
        body = message.text.removesuffix(part.follow_up)
        state.append(
            Slot(
                Entry(message, part.index),
                message.tokens,
                message,
                part.kind,
                state.step,
                body,
                ref=ref_of(conversation.messages, part.index),
                call=part.call,
                compacted=body,
                follow_up=part.follow_up,
                refetched=refetched,
                never_clear=bool(message.foreign)
                or (part.call is not None and matches(part.call.name, settings.policy.results.never_clear)),
            )
        )
        state.received += message.tokens
        state.opening_received = state.opening_received if state.step else state.received
        state.report.repeats += refetched
        state.signed |= bool(message.signature)
        if message.calls:
            state.called |= {call.name for call in message.calls}
