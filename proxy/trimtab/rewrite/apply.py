"""Applies edits to a view, and keeps its books. It decides nothing, so the same edits always give the same prompt.

How a slot's parts are joined into its text belongs to the journal's format: a change here breaks live conversations.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, assert_never

from msgspec import structs

from trimtab.conversation.decision import Decision
from trimtab.conversation.model import Call, Conversation, Entry, Message, Offer, Role, Tool
from trimtab.conversation.pacing import give_way
from trimtab.conversation.steps import Kind, Part, is_briefed_action, parts_of
from trimtab.conversation.tokens import count_tokens
from trimtab.policy.schema import ToolsPolicy
from trimtab.providers.rules.base import Cached
from trimtab.rewrite import edits
from trimtab.rewrite.compact.sources import reads_a_file
from trimtab.rewrite.edits import Change, Edit, Listed, OwnTool, Pruning
from trimtab.rewrite.tools.index import index_of
from trimtab.rewrite.view import Collapsed, Form, Sent, Slot, View
from trimtab.rewrite.write.marks import ref_of, resolve

REMEMBERED_REQUESTS = 20
# An agent may ask a question or two before it acts. Later, one observation is likelier output that a person pasted.
EARLY_STEPS = 3
_LAYER_OF_NOTE = {"example": "examples", "document": "documents"}
_STAGES_THAT_ADD = ("notes", "own_tools", "thinking")


def apply(changes: Iterable[Change], view: View, conversation: Conversation) -> View:
    """A new view."""
    view = view.copy()
    for change in changes:
        apply_in_place(change, view, conversation)
    return view


def apply_in_place(change: Change, view: View, conversation: Conversation, with_text: bool = False) -> None:
    """For a view that nobody else holds. `with_text` keeps each decision's text before and after."""
    give_way()
    editor = _Editor(view, conversation, change, with_text)
    for edit in change.edits:
        editor.make(edit)


def with_system_prompt(view: View, conversation: Conversation) -> View:
    """The view under this request's system prompt, whose clock or nonce has moved on."""
    pairs = enumerate(zip(view.system_slots, conversation.messages, strict=False))
    changed = [(index, new) for index, (old, new) in pairs if old.original.digest != new.digest]
    view = view.copy() if changed else view
    for index, message in changed:
        growth = message.tokens - view.slots[index].tokens
        view.slots[index] = Slot(Entry(message, index), message.tokens, message, Kind.SYSTEM, 0, message.text)
        view.tokens, view.opening_tokens = view.tokens + growth, view.opening_tokens + growth
        view.received, view.opening_received = view.received + growth, view.opening_received + growth
    return view


def with_prefill(view: View, prefill: Message | None) -> View:
    """The view with the start of a reply that the client wrote. No step holds that, and no journal."""
    if prefill is None:
        return view
    view = view.copy()
    view.slots.append(Slot(Entry(prefill, view.end), prefill.tokens, prefill, Kind.TURN, view.step, prefill.text))
    view.tokens, view.received = view.tokens + prefill.tokens, view.received + prefill.tokens
    return view


class _Editor(NamedTuple):
    view: View
    conversation: Conversation
    change: Change
    with_text: bool

    def make(self, edit: Edit) -> None:
        view, slots = self.view, self.view.slots
        match edit:
            case edits.Arrive():
                self._arrive(edit)
            case edits.Send():
                self._send(edit)
            case edits.Compact():
                slot = slots[edit.at]
                output = edit.text.removesuffix(slot.follow_up) if edit.output is None else edit.output
                refetched = slot.refetched or edit.refetched
                view.quoted.update(edit.quotes)
                slot = structs.replace(slot, output=output, fingerprints=None, refetched=refetched)
                self._show(edit.at, slot, edit.text, edit.tokens, Form.WHOLE, edit.points_at)
            case edits.Clear():
                self._note_cut([slots[edit.at]])
                self._show(edit.at, slots[edit.at], edit.text, edit.tokens, Form.CLEARED)
            case edits.Cut():
                view.has_cut = True
                slot = structs.replace(slots[edit.at], output=edit.text) if edit.for_good else slots[edit.at]
                self._show(edit.at, slot, edit.text, edit.tokens, Form.CUT)
            case edits.Keep():
                view.kept = view.kept.union(edit.digests)
                view.quoted.add(slots[edit.at].entry.source or 0)
                slots[edit.at] = structs.replace(slots[edit.at], is_instruction=not edit.parts, lasting=edit.parts)
            case edits.DropImages():
                self._drop_images(edit)
            case edits.Block():
                self._fold(edit)
            case edits.Recap():
                self._collapse(edit)
            case edits.RestoreTask():
                self._restore_task()
            case edits.Attach():
                self._attach(edit.at, structs.replace(slots[edit.at], notes=edit.notes, notes_heading=edit.heading))
            case edits.Annotate():
                view.quoted.update(edit.quotes)
                self._attach(edit.at, structs.replace(slots[edit.at], annotation=edit.text))
            case edits.SetTools():
                self._set_tools(edit)
            case edits.Hide():
                self._hide(edit)
            case edits.DropThinking():
                self._drop_thinking(edit)
            case edits.Open():
                view.stats = edit.stats
            case edits.Enrich():
                view.enriched = edit
            case edits.Anchor():
                view.anchor_step, view.chosen_breaks = edit.step, view.chosen_breaks + 1
            case edits.MissCut():
                view.has_cut = True
            case _:
                assert_never(edit)

    def _arrive(self, edit: edits.Arrive) -> None:
        view, messages, toolset = self.view, self.conversation.messages, self.conversation.toolset
        parts = parts_of(self.conversation, view.end, edit.end)
        view.step, view.end = view.step + 1, edit.end
        if not view.step:
            view.offers = tuple(Offer(tool, place) for place, tool in enumerate(toolset.tools))
            view.tokens = view.tool_tokens = view.received = toolset.tokens
            view.declared_tokens = view.slimmed_tokens = toolset.tokens
            view.declared, view.is_chat = toolset.digest, not toolset.tools
        for part, tokens in zip(parts, edit.tokens, strict=True):
            message = messages[part.index]
            if message.supersedes:
                self._supersede()
            tokens = message.counted_as(tokens)
            output, ref = message.text.removesuffix(part.follow_up), ref_of(messages, part.index)
            refetched = bool(view.cut_fetches) and self._is_fetched_again(part.call, message)
            slot = Slot(Entry(message, part.index), tokens, message, part.kind, view.step, message.text, ref, part.call,
                        output, part.follow_up, bool(message.foreign), refetched)  # fmt: skip
            self._append(slot)
            view.received += tokens
            view.signed |= bool(message.signature)
            view.has_media |= bool(message.media)
            if message.calls:
                view.called = view.called.union(call.name for call in message.calls)
        if not view.step:
            view.opening_received = view.received
        if view.is_chat:
            view.is_chat, view.run_since = not self._acts(parts), view.step
            view.observed_at = view.step if any(part.kind is Kind.RESULT for part in parts) else view.observed_at

    def _acts(self, parts: Sequence[Part]) -> bool:
        """Whether this step shows a chat to be an agent's run."""
        step, messages = self.view.step, [self.conversation.messages[part.index] for part in parts]
        if any(message.calls or message.role is Role.RESULT or message.indispensable for message in messages):
            return True
        if any(part.kind is Kind.RESULT for part in parts):
            return step <= EARLY_STEPS or self.view.observed_at == step - 1
        return 0 < step <= EARLY_STEPS and is_briefed_action(self.conversation, messages[0])

    def _supersede(self) -> None:
        """The provider reads its own summary in place of all that is here, so that takes no room."""
        view, opening = self.view, len(self.view.system_slots)
        for index in reversed(range(opening, len(view.slots))):
            if not (slot := view.slots[index]).tokens:
                break
            self._count(slot, -1)
            view.slots[index] = structs.replace(slot, tokens=0, added=(), locked=True)
        view.received = view.opening_received = view.declared_tokens + view.system_tokens
        view.sent = view.sent._replace(tokens=view.tokens, received=view.received)
        view.removed.clear()

    def _is_fetched_again(self, call: Call | None, result: Message) -> bool:
        """A call that gives something new was rerun, unless it reads a file."""
        cut = call and self.view.cut_fetches.get(_fetch_of(call))
        return bool(call and cut and (cut == result.digest or reads_a_file(call)))

    def _send(self, edit: edits.Send) -> None:
        view, count = self.view, len(self.view.slots)
        ends = tuple(end for end in view.sent.cached.requests[-REMEMBERED_REQUESTS:] if end <= view.intact)
        cached = Cached(len(view.system_slots), edit.anchor, (*ends, count))
        view.sent = Sent(cached, view.tokens, view.received, view.offers, view.end)
        view.intact, view.unread, view.broke, view.dropped_thinking = count, 0, "", 0

    def _show(self, at: int, slot: Slot, text: str, tokens: int, form: Form, points_at: tuple[str, ...] = ()) -> None:
        self._put(at, _composed(structs.replace(slot, text=text, form=form, points_at=points_at), tokens))

    def _attach(self, at: int, slot: Slot) -> None:
        self._put(at, _with_attachments(slot))

    def _drop_images(self, edit: edits.DropImages) -> None:
        self.view.has_cut, slot = True, self.view.slots[edit.at]
        bare = replace(slot.original, media=0, media_tokens=0, images=())
        entry = slot.entry._replace(drop_media=True, media_from=())
        text = "\n".join(filter(None, [slot.body, edit.mark])) + slot.follow_up
        slot = structs.replace(slot, entry=entry, original=bare, lasting=(*slot.lasting, edit.mark), text=text)
        self._put(edit.at, _composed(slot))

    def _fold(self, edit: edits.Block) -> None:
        view = self.view
        leaving, before, block = view.slots[edit.start : edit.stop], view.tokens, Message(Role.USER, edit.text)
        members = tuple(each for slot in leaving for each in slot.members or (slot,) if each.entry.source is not None)
        slot = Slot(Entry(block), block.counted_as(edit.tokens), block, Kind.TURN, leaving[-1].step, edit.text,
                    edit.ref, members=members, finished=edit.finished)  # fmt: skip
        self._note_cut(members)
        self._splice(edit.start, edit.stop, [slot] if edit.text else [])
        self._record(edit.ref, before - view.tokens, self._transcript(leaving), edit.text)

    def _collapse(self, edit: edits.Recap) -> None:
        view, before = self.view, self.view.tokens
        leaving = tuple(slot for start, stop in edit.spans for slot in view.slots[start:stop])
        earlier = next((slot.recap for slot in view.slots if slot.recap), "")
        for start, stop in reversed(edit.spans):
            self._splice(start, stop, [])
        if leaving:
            view.collapsed += (Collapsed(leaving, view.is_chat, edit.limit),)
            view.has_cut, view.kept = True, frozenset()  # the one copy of a rule may have gone
        if edit.new_host:
            own, step = Message(Role.USER), view.slots[edit.host - 1].step if edit.host else 0
            self._splice(edit.host, edit.host, [Slot(Entry(own), own.tokens, own, Kind.TASK, step, "")])
        for index, slot in enumerate(view.slots):
            if slot.recap != (text := edit.text if index == edit.host else ""):
                self._splice(index, index + 1, [_with_attachments(structs.replace(slot, recap=text))])
        gone = "\n\n".join(filter(None, [earlier, self._transcript(leaving)])) if self.with_text else ""
        self._record(edit.ref, before - view.tokens, gone, edit.text)

    def _restore_task(self) -> None:
        view, before = self.view, self.view.tokens
        tasks = [slot for slot in view.collapsed[0].slots if slot.kind is Kind.TASK]
        end = view.end_of_step(0)
        self._splice(0, end, sorted([*view.slots[:end], *tasks], key=lambda slot: slot.entry.source or 0))
        self._record(tasks[0].ref, before - view.tokens, "", self._transcript(tasks))

    def _set_tools(self, edit: edits.SetTools) -> None:
        view, toolset = self.view, self.conversation.toolset
        theirs = (
            index_of(toolset, ToolsPolicy()).offers
            if edit.slim
            else [Offer(tool, place) for place, tool in enumerate(toolset.tools)]
        )
        is_current, listed = edit.toolset == toolset.digest, edit.listed
        if listed is None or not is_current:
            # The client has changed its list since. Its places mean nothing now, and only our own tools stay.
            taken = {tool.name for tool in toolset.tools}
            own = [each for each in listed or () if isinstance(each.tool, OwnTool) and each.tool.name not in taken]
            listed = (*map(Listed, range(len(theirs))), *(own if theirs else ()))
        offers = tuple(
            theirs[each.tool]._replace(after=each.after)
            if isinstance(each.tool, int)
            else Offer(Tool(each.tool.name, each.tool.description, each.tool.parameters), after=each.after)
            for each in listed
        )
        before, slimmed = view.offers, sum(offer.tool.tokens for offer in theirs)
        joins_late = offers[: len(before)] == before and all(
            offer.after is not None and offer.after >= view.intact for offer in offers[len(before) :]
        )
        if not joins_late and view.toolset == edit.toolset:
            self._break_at(0)
        if slimmed != view.slimmed_tokens:
            self._decide("compact", "tools", "titles and blank space removed", view.slimmed_tokens - slimmed)
        self._record_tools(before, offers, theirs)
        tokens = sum(offer.tool.tokens for offer in offers)
        view.offers, view.tokens, view.tool_tokens = offers, view.tokens + tokens - view.tool_tokens, tokens
        view.toolset, view.slim, view.slimmed_tokens = edit.toolset, edit.slim, slimmed
        view.pruning = edit.pruning if is_current else Pruning()

    def _record_tools(self, before: Sequence[Offer], after: Sequence[Offer], theirs: Sequence[Offer]) -> None:
        old, new = ({offer.source for offer in offers} for offers in (before, after))
        names = ["\n".join(offer.tool.name for offer in offers) if self.with_text else "" for offers in (before, after)]
        for places, verb, sign in ((old - new, "pruned", 1), (new - old, "added", -1)):
            if sizes := [theirs[place].tool.tokens for place in places if place is not None]:
                self._decide("prune", f"{len(sizes)} tools {verb}", self.change.reason, sign * sum(sizes), *names)
        had, has = ({o.tool.name: o.tool.tokens for o in offers if o.source is None} for offers in (before, after))
        for name in sorted(has.keys() - had):
            self._decide("own_tools", name, "offered from here on", -has[name])
        for name in sorted(had.keys() - has):
            self._decide("own_tools", name, self.change.reason, had[name])

    def _hide(self, edit: edits.Hide) -> None:
        view, messages, before = self.view, self.conversation.messages, self.view.tokens
        calls = tuple(Call(call.name, call.arguments, call.id) for call in edit.calls)
        said = Message(Role.ASSISTANT, edit.text, calls, signature=b"signed" * edit.signed)
        self._append(Slot(Entry(said, wire=edit.wire), said.tokens, said, Kind.TURN, view.step, edit.text))
        view.signed |= edit.signed
        for call in edit.calls:
            shown = [messages[index] for index in call.media_from]
            media, media_tokens = sum(each.media for each in shown), sum(each.tokens_of_media for each in shown)
            result = Message(Role.RESULT, call.answer, call_id=call.id, media=media, media_tokens=media_tokens)
            self._append(
                Slot(Entry(result, media_from=call.media_from), result.tokens, result, Kind.RESULT, view.step,
                     call.answer, call.ref, output=call.answer, refetched=True, key=f"{view.step}.{len(view.slots)}")
            )  # fmt: skip
            view.quoted.update(resolve(call.ref, messages) or ())
        answers = "\n\n".join(call.answer for call in edit.calls) if self.with_text else ""
        self._record(", ".join(call.name for call in calls), before - view.tokens, "", answers)

    def _drop_thinking(self, edit: edits.DropThinking) -> None:
        view = self.view
        turns = [index for index in range(edit.start, len(view.slots)) if view.slots[index].shows_thinking]
        for index in turns:
            self._break_at(index)
            slot = view.slots[index]
            view.slots[index] = structs.replace(slot, entry=slot.entry._replace(drop_thinking=True))
        view.dropped_thinking += len(turns)
        self._record(f"{len(turns)} turns", 0, "", "")

    def _append(self, slot: Slot) -> None:
        view = self.view
        view.slots.append(slot)
        view.unread += 1
        if slot.kind is Kind.REQUEST and slot.step > view.request_step:
            view.request_step, view.request_tokens = slot.step, 0
        self._count(slot, 1)

    def _put(self, at: int, slot: Slot) -> None:
        view, old = self.view, self.view.slots[at]
        view.quoted.add(slot.entry.source or 0)
        view.slots[at] = slot
        self._count(old, -1)
        self._count(slot, 1)
        before, after = old.entry.message.text, slot.entry.message.text
        if before != after:
            self._break_at(at)
            self._record(slot.ref, old.tokens - slot.tokens, before, after)

    def _splice(self, start: int, stop: int, slots: Sequence[Slot]) -> None:
        view = self.view
        self._break_at(start)
        for slot in view.slots[start:stop]:
            self._count(slot, -1)
            view.dropped_thinking += slot.shows_thinking
            view.quoted.update(each.entry.source or 0 for each in slot.members or (slot,))
        for slot in slots:
            self._count(slot, 1)
            view.dropped_thinking -= slot.shows_thinking
        view.slots[start:stop] = slots
        if shift := len(slots) - (stop - start):
            view.layout += 1
            # A tool that joined late keeps its place among the steps.
            view.offers = tuple(
                offer
                if offer.after is None or offer.after < start
                else offer._replace(after=max(max(offer.after, stop - 1) + shift, 0))
                for offer in view.offers
            )

    def _count(self, slot: Slot, sign: int) -> None:
        view = self.view
        view.tokens += sign * slot.tokens
        if slot.kind in (Kind.SYSTEM, Kind.TASK) and slot.entry.source is not None:
            view.opening_tokens += sign * slot.own_tokens
        elif slot.kind is Kind.REQUEST and slot.step == view.request_step:
            view.request_tokens += sign * slot.own_tokens

    def _break_at(self, index: int) -> None:
        view = self.view
        if index < view.intact:
            view.intact, view.broke = index, view.broke or self.change.cause or self.change.stage

    def _note_cut(self, slots: Iterable[Slot]) -> None:
        self.view.has_cut = True
        self.view.cut_fetches.update((_fetch_of(slot.call), slot.original.digest) for slot in slots if slot.call)

    def _record(self, subject: str, tokens: int, before: str, after: str) -> None:
        stage, removed = self.change.stage, self.view.removed
        if stage not in _STAGES_THAT_ADD:
            removed[stage] = removed.get(stage, 0) + tokens
        if self.change.reason:
            self._decide(stage, subject, self.change.reason, tokens, before, after)

    def _decide(self, stage: str, subject: str, reason: str, tokens: int, before: str = "", after: str = "") -> None:
        texts = (before, after) if self.with_text else ()
        self.view.decisions.append(Decision(self.view.step, stage, subject, reason, tokens, *texts))

    def _transcript(self, slots: Sequence[Slot]) -> str:
        messages = [slot.entry.message for slot in slots] if self.with_text else []
        parts = ([f"{each.role}:", each.text, *(f"{c.name} {c.arguments}" for c in each.calls)] for each in messages)
        return "\n\n".join("\n".join(filter(None, lines)) for lines in parts)


def _fetch_of(call: Call) -> tuple[str, str]:
    """An action written in text comes with the model's thoughts, which differ each time."""
    return call.name, call.arguments if call.name else call.arguments.rstrip("`\n ").rpartition("```")[2]


def _with_attachments(slot: Slot) -> Slot:
    added = [(_LAYER_OF_NOTE.get(note.kind, "notes"), count_tokens(note.text)) for note in slot.notes]
    if slot.notes:
        added.append((added[0][0], count_tokens(f"\n\n{slot.notes_heading}\n")))
    added += [
        (layer, count_tokens(text)) for layer, text in (("state", slot.recap), ("history", slot.annotation)) if text
    ]
    return _composed(structs.replace(slot, added=tuple(added)))


def _composed(slot: Slot, tokens: int = 0) -> Slot:
    """The slot with its entry written from its parts. `tokens` is its size with nothing attached, if that is known."""
    text = slot.text
    if slot.added:
        notes = "\n".join([slot.notes_heading, *(note.text for note in slot.notes)]) if slot.notes else ""
        # A run's recap follows its task. A chat's comes before the oldest question that is left.
        before, after = ("", slot.recap) if slot.kind is Kind.TASK else (slot.recap, "")
        text, tokens = "\n\n".join(filter(None, [before, text, slot.annotation, notes, after])), 0
    edited = text != slot.original.text
    message = slot.original.with_text(text) if edited else slot.original
    entry = slot.entry._replace(message=message, edited=edited)
    return structs.replace(slot, entry=entry, tokens=message.counted_as(tokens))
