"""Gathers what the fold takes from outside a request, runs it, and pins what was chosen."""

import json
import re
from collections.abc import Mapping
from functools import partial

from msgspec import structs

from trimtab.engine.learning import Learning
from trimtab.engine.notes import Notes, without
from trimtab.engine.offload import computed
from trimtab.engine.pins import Found, read_choices, write_choices
from trimtab.engine.seed import Seeds
from trimtab.engine.side_calls import SideCalls
from trimtab.memory.sensitive import mask
from trimtab.memory.stores.base import Store
from trimtab.rewrite.choices import Choice, HiddenTurn, OwnCall
from trimtab.rewrite.context_tools.definitions import job_of
from trimtab.rewrite.context_tools.recall import arguments_of
from trimtab.rewrite.history import Checkpoint, History
from trimtab.rewrite.state import FoldState
from trimtab.telemetry.record import RequestRecord

HEAVY_CHARS = 24_000
HEAVY_SLOTS = 1500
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
        self.drifted = False  # the previous step now folds to another prompt than was sent for it
        self.lost_cache = False  # earlier steps have other notes than they were sent with
        self.fitted_unseen_steps = False  # the guard acted on a step that no earlier request brought
        self.is_new = False  # no step of this history was seen before, so no cache is taken to hold it
        self._adopted: dict[int, Choice] = {}
        self._first_sight = False  # no earlier request of this history is known

    async def settle(self, limit: int | None, slack: int) -> None:
        """Brings the fold to where the previous request left it, and makes this request's own choice."""
        history = self.history
        start, checkpoint, found = await self._resume()
        choices = {step: known.choice for step, known in found.items()}
        unknown = [step for step in range(start + 1, history.newest) if step not in found]
        self._first_sight = history.newest - 1 in unknown
        self.is_new |= len(unknown) == history.newest
        choices |= dict.fromkeys(unknown, Choice(limit, slack=slack))
        self.lost_cache |= history.newest - 1 in found and found[history.newest - 1].overruled
        stats = await self._learning.stats(history.conversation) if 0 in unknown or not history.newest else None
        if 0 in unknown:
            choices[0] = Choice(limit, stats=stats, slack=slack)
        request = history.request_at(history.newest)
        asking = (step for step in reversed(unknown) if self._first_sight and not request and history.request_at(step))
        if (asked := await computed(lambda: next(asking, None), len(unknown) > HEAVY_SLOTS // 2)) is not None:
            notes = await self._notes.select(history, history.request_at(asked), FoldState(), [], limit)
            choices[asked] = structs.replace(choices[asked], notes=notes)
        self._adopted = {step: choice for step, choice in choices.items() if not (step in found and found[step].pinned)}
        await computed(lambda: history.settle(checkpoint, choices), self._is_heavy(start, history.newest - 1))
        self.fitted_unseen_steps = history.last_overflow in unknown
        settled = history.settled
        if history.newest:
            with self._record.failing_open("pins"):
                (sent,) = await self._store.read([self._sent_key(history.newest - 1)])
                self.drifted |= sent is not None and sent != settled.digest()
        self.choice = Choice(
            limit,
            tuple(sorted(history.conversation.chosen_tools)),
            None if history.newest else stats,
            await self._notes.select(history, request, settled, settled.notes, limit) if request else (),
        )

    async def decide(self, limit: int | None, slack: int) -> FoldState:
        """Once a turn is hidden, what came before it has been sent, and `limit` applies from that turn on."""
        limit = None if limit is None else limit - self.history.prefill_tokens
        if hidden := self.choice.hidden:
            newest = structs.replace(hidden[-1], limit=limit, slack=slack)
            self.choice = structs.replace(self.choice, hidden=(*hidden[:-1], newest))
            return await self._fold(heavy=True)
        self.choice = structs.replace(self.choice, limit=limit, slack=slack, summary="", task_state=None)
        state = await self._fold(self._is_heavy(self.history.newest - 1, self.history.newest))
        if state.report.folded:
            state = await self._with_lost_notes(state, limit)
        if state.recap.steps and (state.report.folded or self._first_sight):
            task_state = await self._notes.task_state(self.history, state)
            summary = await self._side_calls.summary(self.history, state.recap, limit)
            if summary or task_state is not None:
                self.choice = structs.replace(self.choice, summary=summary, task_state=task_state)
                state = await self._fold(heavy=True)
        return state

    def hide(self, turn: HiddenTurn) -> None:
        self.choice = structs.replace(self.choice, hidden=(*self.choice.hidden, turn))

    async def keep(self, state: FoldState, also: Mapping[str, bytes]) -> bool:
        """Stores this request's choices. False if another request had settled an earlier step otherwise."""
        history = self.history
        history.keep(self.choice, state)
        with self._record.failing_open("pins"):
            draft = structs.replace(self.choice, hidden=tuple(filter(None, map(self._storable, self.choice.hidden))))
            also = {**also, self._sent_key(history.newest): state.digest()}
            won = await write_choices(self._store, history.key, history.newest, draft, self._adopted, also)
            self._adopted = {}
            return won
        return True

    def _sent_key(self, step: int) -> str:
        """Free of the policy, so that a new policy finds what was sent under the old one."""
        return f"sent:{self._seeds.owner}{self.history.lineage[step]}"

    async def _first_release_choices(self) -> dict[int, Found]:
        history = self.history
        with self._record.failing_open("pins"):
            found = await read_choices(
                self._store, lambda step: self._seeds.first_release + history.lineage[step], range(history.newest)
            )
            self.drifted |= bool(found)
            return {step: Found(known.choice, pinned=False) for step, known in found.items()}
        return {}

    async def _resume(self) -> tuple[int, Checkpoint | None, dict[int, Found]]:
        """The latest cached state that the store agrees with, and the choices from its step on."""
        history = self.history
        step, found, gone = history.newest, dict[int, Found](), frozenset[str]()
        long = history.newest > HEAVY_SLOTS
        while True:
            until = step
            step, checkpoint = (-1, None) if gone else await computed(partial(history.checkpoint_before, step), long)
            with self._record.failing_open("pins"):
                found |= await read_choices(self._store, history.key, range(max(step, 0), until))
            if checkpoint is None and not found:
                found = await self._first_release_choices()
            shown = {note.id for note in checkpoint.state.notes} if checkpoint else set()
            gone |= await self._notes.withdrawn(shown, [known.choice for known in found.values()])
            if gone:
                found = {at: known._replace(choice=without(known.choice, gone)) for at, known in found.items()}
            if checkpoint is None:
                return step, None, found
            if shown & gone:
                self.lost_cache = True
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
                return await self._fold(heavy=True)
        return state

    async def _fold(self, heavy: bool) -> FoldState:
        state = await computed(lambda: self.history.decide(self.choice), heavy)
        while self.history.failures:
            self._record.failed(*self.history.failures.pop())
        return state

    def _is_heavy(self, after: int, until: int) -> bool:
        history, conversation = self.history, self.history.conversation
        if until <= after:
            return False
        new = conversation.messages[history.end_of(after) if after >= 0 else 0 : history.end_of(until)]
        if max(len(new), len(history.settled.slots)) > HEAVY_SLOTS:
            return True
        chars = sum(len(message.text) + 200 + sum(len(call.arguments) for call in message.calls) for message in new)
        chars += 0 if after >= 0 else 500 * len(conversation.toolset.tools)
        return chars > HEAVY_CHARS

    def _storable(self, turn: HiddenTurn) -> HiddenTurn | None:
        """A hidden turn ends the prompt, so leaving one out of later requests costs no cache. Losing tools would."""
        contacts = self.history.settings.policy.notes.allow_contacts
        said = [turn.text, turn.wire.decode(errors="replace"), *(f"{c.arguments}\n{c.answer}" for c in turn.calls)]
        if not mask("\n".join(said).replace('\\"', '"').replace("\\n", "\n"), allow_contacts=contacts)[1]:
            return turn
        searches = [call for call in turn.calls if job_of(call.name) == "find_tools"]
        queries = [
            mask(str(arguments_of(call.arguments).get("query", "")), allow_contacts=contacts)[0] for call in searches
        ]
        calls = tuple(OwnCall(searches[0].name, json.dumps({"query": _MASK.sub("", query)})) for query in queries)
        return HiddenTurn(calls, b"", limit=turn.limit, slack=turn.slack) if calls else None
