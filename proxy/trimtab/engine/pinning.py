"""Gathers what the fold takes from outside a request, runs it, and pins what was chosen."""

import json
import re
from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import structs

from trimtab.dialects.base import Round
from trimtab.engine.learning import Learning
from trimtab.engine.notes import Notes, without
from trimtab.engine.offload import computed
from trimtab.engine.pins import Found, encoded_choice, read_choices, reply_key, write_choices
from trimtab.engine.receipts import Receipt, receipt_in
from trimtab.engine.seed import Seeds
from trimtab.engine.side_calls import SideCalls
from trimtab.notes.sensitive import mask
from trimtab.providers.provider import Provider
from trimtab.rewrite.choices import Choice, HiddenTurn, OwnCall
from trimtab.rewrite.context_tools.definitions import job_of
from trimtab.rewrite.context_tools.recall import arguments_of
from trimtab.rewrite.history import Checkpoint, History, reply_ids
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.tools.memo import Pruning
from trimtab.store.base import Store
from trimtab.telemetry.record import RequestRecord

# What a message and a tool cost to fold beside their text, in characters that take as long.
MESSAGE_CHARS, TOOL_CHARS = 200, 500
# How many steps back a conversation is still known after an outage. A bound, not measured.
GAP_STEPS = 8
# Signatures and encrypted reasoning look like secrets, and hold none that we could read.
_SEALED = re.compile(r'"(?:\w*signature|data|encrypted_content)":"[^"]*"')
_MASK = re.compile(r"\[masked [^\]]{1,40}\]")


class Pinning:
    def __init__(
        self,
        history: History,
        seeds: Seeds,
        store: Store,
        notes: Notes,
        learning: Learning,
        side_calls: SideCalls,
        record: RequestRecord,
    ) -> None:
        self.history, self._seeds, self._store, self._record = history, seeds, store, record
        self._notes, self._learning, self._side_calls = notes, learning, side_calls
        self.choice = Choice()
        self.previous: Receipt | None = None  # of the step before this request's
        self.drifted = False  # that step now folds to another prompt than was sent for it
        self.lost_notes = False  # earlier steps have other notes than they were sent with
        self.fitted_unseen_steps = False  # the guard acted on a step that no earlier request brought
        self.is_new = False  # no step of this history was seen before, so no cache is taken to hold it
        self.opening_is_cached = False  # of a new history: another run has sent its tools and system prompt lately
        self.is_repeat = False  # this very step came before: in an earlier try, or in a run that reads alike
        self._overruled = False  # the store holds other choices than this request's checkpoint was folded by
        self._first_sight = False  # no earlier request of this history is known

    async def settle(self, limit: int | None, slack: int, now: float) -> None:
        """Brings the fold to where the previous request left it, and makes this request's own choice."""
        history, overruled = self.history, self.history.settled if self._overruled else None
        resumed = await self._settle(limit, slack, use_checkpoint=not self._overruled)
        differs = self._differs_from_sent()
        if resumed and differs:
            # The checkpoint may come from a time when the store was out of reach. The store's word is final.
            await self._settle(limit, slack, use_checkpoint=False)
            differs = self._differs_from_sent()
        if self.previous:
            self.drifted |= differs
        elif overruled:
            self.drifted |= overruled.digest() != history.settled.digest()
        elif self._first_sight and not self.drifted:
            self.drifted = await self._may_have_drifted()
        settled, request, provider = history.settled, history.request_at(history.newest), history.settings.provider
        if self.is_new:
            self.opening_is_cached = await self._learning.ran_lately(history.conversation, provider.lifetime)
        previous = self.previous or Receipt(at=now)
        expired = 0 < provider.lifetime < now - previous.at
        self.choice = Choice(
            limit,
            tuple(sorted(history.conversation.chosen_tools)),
            None if history.newest else await self._learning.stats(history.conversation),
            await self._notes.select(history, request, settled, settled.notes, limit) if request else (),
            provider=None if history.newest and provider == settled.provider else provider,
            expired=expired,
            hold=previous.doubt > 0 or (previous.is_behind and not expired),
        )

    def _differs_from_sent(self) -> bool:
        return self.previous is not None and self.previous.digest != self.history.settled.digest()

    async def _may_have_drifted(self) -> bool:
        """Nothing says what was sent for the last step. Where an outage may be the cause, a break is counted."""
        history, settled = self.history, self.history.settled
        if "store" in self._record.failed_stages or (not self.is_new and _has_pins(settled)):
            return True
        # A history that is new to this policy may be known under the last one, whose cuts we cannot tell.
        if earlier := range(history.newest - 1)[-GAP_STEPS:] if self.is_new or settled.decisions else ():
            with self._record.failing_open("pins"):
                return any(await self._store.read([self._receipt_key(step) for step in earlier]))
        return "store" in self._record.failed_stages

    async def _settle(self, limit: int | None, slack: int, use_checkpoint: bool) -> bool:
        """Folds every step but the newest, by its pinned choice. Says whether it began from a checkpoint."""
        history = self.history
        start, checkpoint, found = await self._resume(use_checkpoint)
        choices = {step: known.choice for step, known in found.items()}
        unknown = [step for step in range(start + 1, history.newest) if step not in found]
        self._first_sight = history.newest - 1 in unknown
        self.drifted |= self._first_sight and bool(checkpoint and checkpoint.unpinned)  # an outage hid the last step
        self.is_new |= len(unknown) == history.newest
        choices |= dict.fromkeys(unknown, Choice(limit, slack=slack))
        self.lost_notes |= history.newest - 1 in found and found[history.newest - 1].overruled
        if 0 in unknown:
            stats = await self._learning.stats(history.conversation)
            choices[0] = Choice(limit, stats=stats, slack=slack, provider=history.settings.provider)
        request = history.request_at(history.newest)
        asking = (step for step in reversed(unknown) if self._first_sight and not request and history.request_at(step))
        if (asked := await computed(lambda: next(asking, None))) is not None:
            notes = await self._notes.select(history, history.request_at(asked), FoldState(), [], limit)
            choices[asked] = structs.replace(choices[asked], notes=notes)
        history.unpinned = dict(checkpoint.unpinned if checkpoint else ()) | {
            step: choice for step, choice in choices.items() if not (step in found and found[step].pinned)
        }
        await computed(lambda: history.settle(checkpoint, choices), self._new_chars(start, history.newest - 1))
        self.fitted_unseen_steps = history.last_overflow in unknown
        return checkpoint is not None

    async def decide(self, limit: int | None, slack: int) -> FoldState:
        """Once a turn is hidden, what came before it has been sent, and `limit` applies from that turn on."""
        limit = None if limit is None else limit - self.history.prefill_tokens
        if hidden := self.choice.hidden:
            newest = structs.replace(hidden[-1], limit=limit, slack=slack)
            self.choice = structs.replace(self.choice, hidden=(*hidden[:-1], newest))
            return await self._fold()
        self.choice = structs.replace(self.choice, limit=limit, slack=slack, summary="", task_state=None)
        state = await self._fold()
        if state.report.folded:
            state = await self._with_lost_notes(state, limit)
        if state.recap.steps and (state.report.folded or self._first_sight):
            task_state = await self._notes.task_state(self.history, state)
            summary = await self._side_calls.summary(self.history, state.recap, limit)
            if summary or task_state is not None:
                self.choice = structs.replace(self.choice, summary=summary, task_state=task_state)
                state = await self._fold()
        return state

    def hide(self, turn: HiddenTurn) -> None:
        self.choice = structs.replace(self.choice, hidden=(*self.choice.hidden, turn))

    def drop_thinking(self) -> None:
        """From the request that is being sent now, and for good."""
        if hidden := self.choice.hidden:
            self.choice = structs.replace(
                self.choice, hidden=(*hidden[:-1], structs.replace(hidden[-1], drop_thinking=True))
            )
        else:
            self.choice = structs.replace(self.choice, drop_thinking=True)

    def change_provider(self, provider: Provider) -> None:
        self.choice = structs.replace(self.choice, provider=provider)

    async def keep(self, state: FoldState, also: Mapping[str, bytes]) -> bool:
        """Stores this request's choice as a draft. False if another request had settled an earlier step otherwise."""
        history = self.history
        if self.choice.hidden:
            return True  # `keep_for_reply` stores these, once their reply is known
        also = {**also, **self._learning.seen_draft(history.conversation)}
        with self._record.failing_open("pins"):
            adopted = {step: self._storable(choice) for step, choice in history.unpinned.items()}
            self._overruled = not await write_choices(
                self._store, history.key, history.newest, self.choice, adopted, also
            )
            history.unpinned = {}
        history.keep(self.choice, state)
        return not self._overruled

    async def keep_for_reply(self, state: FoldState, reply: Round, receipt: Receipt) -> None:
        """Stores the choice for the history that goes on from this reply, in place of an earlier try's hidden turns."""
        history, hidden = self.history, self.choice.hidden
        said = "".join(turn.text for turn in hidden) + reply.text
        replies = reply_ids(said, reply.client_calls)
        history.keep(self.choice, state, replies)
        with self._record.failing_open("pins"):
            draft = encoded_choice(self._storable(self.choice))
            drafts = {reply_key(history.key, history.newest, each): draft for each in replies}
            await self._store.write(drafts | self.receipt_draft(state, receipt, replies), {})

    def receipt_draft(self, state: FoldState, receipt: Receipt, replies: Sequence[str] = ("",)) -> dict[str, bytes]:
        encoded = structs.replace(receipt, digest=state.digest()).encoded()
        return {self._receipt_key(self.history.newest, reply): encoded for reply in replies}

    def _receipt_key(self, step: int, reply: str = "") -> str:
        """Free of the policy, so that a new policy finds what was sent under the old one."""
        return f"sent:{self._seeds.owner}{self.history.link(step)}{reply}"

    async def _first_release_choices(self) -> dict[int, Found]:
        history = self.history
        with self._record.failing_open("pins"):
            found, _ = await read_choices(
                self._store, lambda step: self._seeds.first_release + history.lineage[step], range(history.newest)
            )
            self.drifted |= bool(found)
            return {step: Found(known.choice, pinned=False) for step, known in found.items()}
        return {}

    async def _read_choices(self, steps: range) -> dict[int, Found]:
        history = self.history
        with self._record.failing_open("pins"):
            if steps.stop < history.newest:
                return (await read_choices(self._store, history.key, steps))[0]
            replies = history.reply_ids(steps[-1]) if steps else ()
            receipts = [self._receipt_key(last, reply) for last in steps[-1:] for reply in (*replies, "")]
            found, (own, *previous) = await read_choices(
                self._store, history.key, steps, replies, [self._receipt_key(history.newest), *receipts]
            )
            self.previous = receipt_in(next(filter(None, previous), None))
            self.is_repeat |= own is not None
            return found
        return {}

    async def _resume(self, use_checkpoint: bool) -> tuple[int, Checkpoint | None, dict[int, Found]]:
        """The latest cached state that the store agrees with, and the choices from its step on."""
        history = self.history
        step, found, gone = history.newest, dict[int, Found](), frozenset[str]()
        while True:
            until, checkpoint = step, None
            if use_checkpoint and not gone:
                step, checkpoint = await computed(partial(history.checkpoint_before, step))
            else:
                step = -1
            found |= await self._read_choices(range(max(step, 0), until))
            if checkpoint is None and not found:
                found = await self._first_release_choices()
            shown = {note.id for note in checkpoint.state.notes} if checkpoint else set()
            gone |= await self._notes.withdrawn(shown, [known.choice for known in found.values()])
            if gone:
                found = {at: known._replace(choice=without(known.choice, gone)) for at, known in found.items()}
            if checkpoint is None:
                return step, None, found
            if shown & gone:
                self.lost_notes = True
            elif found.setdefault(step, Found(checkpoint.choice, pinned=False)).choice == checkpoint.choice:
                return step, checkpoint, found

    async def _with_lost_notes(self, state: FoldState, limit: int | None) -> FoldState:
        """A note was passed over because the prompt showed it, and then its message folded away."""
        history, earlier = self.history, self.history.settled.notes
        staying, request = [note for note in state.notes if note in earlier], history.request_at(history.newest)
        if request and len(staying) < len(earlier):
            notes = await self._notes.select(history, request, state, staying, limit)
            if notes != self.choice.notes:
                self.choice = structs.replace(self.choice, notes=notes)
                return await self._fold()
        return state

    async def _fold(self) -> FoldState:
        answers = sum(len(call.answer or "") for turn in self.choice.hidden for call in turn.calls)
        new_chars = self._new_chars(self.history.newest - 1, self.history.newest) + answers
        state = await computed(lambda: self.history.decide(self.choice), new_chars)
        while self.history.failures:
            self._record.stage_failed(*self.history.failures.pop())
        return state

    def _new_chars(self, after: int, until: int) -> int:
        history, conversation = self.history, self.history.conversation
        if until <= after:
            return 0
        new = conversation.messages[history.end_of(after) if after >= 0 else 0 : history.end_of(until)]
        chars = sum(
            len(message.text) + MESSAGE_CHARS + sum(len(call.arguments) for call in message.calls) for message in new
        )
        return chars + (0 if after >= 0 else TOOL_CHARS * len(conversation.toolset.tools))

    def _storable(self, choice: Choice) -> Choice:
        return structs.replace(choice, hidden=tuple(filter(None, map(self._storable_turn, choice.hidden))))

    def _storable_turn(self, turn: HiddenTurn) -> HiddenTurn | None:
        """A hidden turn ends the prompt, so leaving one out of later requests costs no cache. Losing tools would."""
        contacts = self.history.settings.policy.notes.allow_contacts
        said = [
            turn.text,
            _SEALED.sub("", turn.wire.decode(errors="replace")),
            *(f"{c.arguments}\n{c.answer}" for c in turn.calls),
        ]
        if not mask("\n".join(said).replace('\\"', '"').replace("\\n", "\n"), allow_contacts=contacts)[1]:
            return turn
        searches = [call for call in turn.calls if job_of(call.name) == "find_tools"]
        queries = [
            mask(str(arguments_of(call.arguments).get("query", "")), allow_contacts=contacts)[0] for call in searches
        ]
        calls = tuple(OwnCall(searches[0].name, json.dumps({"query": _MASK.sub("", query)})) for query in queries)
        return HiddenTurn(calls, b"", limit=turn.limit, slack=turn.slack, deferred=turn.deferred) if calls else None


def _has_pins(state: FoldState) -> bool:
    """Whether the prompt holds something that the history alone would not give."""
    return bool(state.notes) or state.memo(Pruning).active or any(slot.entry.wire for slot in state.slots)
