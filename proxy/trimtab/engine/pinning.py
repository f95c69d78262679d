"""Gathers what the fold takes from outside a request, runs it, and pins what was chosen."""

import json
import re
from collections.abc import Mapping
from functools import partial

from msgspec import structs

from trimtab.conversation.model import digest_of
from trimtab.engine import notes as recollection
from trimtab.engine.job import Job, computed
from trimtab.engine.pins import Found, read_choices, write_choices
from trimtab.engine.seed import first_release_seed, seed_of
from trimtab.engine.summaries import summary_of
from trimtab.memory.sensitive import mask
from trimtab.rewrite.agent_stats import agent_of, stats_from
from trimtab.rewrite.choices import AgentStats, Choice, HiddenTurn, OwnCall
from trimtab.rewrite.context_tools.definitions import job_of
from trimtab.rewrite.context_tools.recall import arguments_of
from trimtab.rewrite.history import Checkpoint, History
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState

HEAVY_CHARS = 24_000
HEAVY_SLOTS = 1500
HEAVY_HASHING_BYTES = 1 << 20
_MASK = re.compile(r"\[masked [^\]]{1,40}\]")


class Decider:
    def __init__(self, job: Job, history: History, owner: str, old_seed: str) -> None:
        self._job, self.history = job, history
        self._owner, self._old_seed = owner, old_seed
        self.choice = Choice()
        self.drifted = False  # the previous step now folds to another prompt than was sent for it
        self.lost_cache = False  # earlier steps have other notes than they were sent with
        self.fitted_unseen_steps = False  # the guard acted on a step that no earlier request brought
        self.is_new = False  # no step of this history was seen before, so no cache is taken to hold it
        self._adopted: dict[int, Choice] = {}
        self._first_sight = False  # no earlier request of this history is known
        self._summaries: dict[int, str] = {}

    @classmethod
    async def open(cls, job: Job, settings: Settings, window: int | None) -> "Decider":
        conversation = job.request.conversation
        labels = (job.caller.team.name, job.user, job.caller.conversation, job.request.model, job.dialect.name)
        terms = repr((window, settings.local, settings.can_answer, conversation.choices, job.record.shadow))

        def walk() -> History:
            seed = seed_of(labels, terms, job.policy, conversation.toolset.digest)
            return History(conversation, settings, seed, job.runtime.checkpoints, job.dry and not job.record.shadow)

        heavy = len(conversation.messages) > HEAVY_SLOTS or len(job.request.body) > HEAVY_HASHING_BYTES
        history = await computed(walk, heavy)
        old_seed = first_release_seed(labels, terms, job.policy, conversation.toolset.digest)
        return cls(job, history, digest_of(*labels).hex(), old_seed)

    async def settle(self, limit: int | None, slack: int) -> None:
        """Brings the fold to where the previous request left it, and makes this request's own choice."""
        job, history = self._job, self.history
        start, checkpoint, found = await self._resume()
        choices = {step: known.choice for step, known in found.items()}
        unknown = [step for step in range(start + 1, history.newest) if step not in found]
        self._first_sight = history.newest - 1 in unknown
        self.is_new |= len(unknown) == history.newest
        choices |= dict.fromkeys(unknown, Choice(limit, slack=slack))
        self.lost_cache |= history.newest - 1 in found and found[history.newest - 1].overruled
        stats = await read_stats(job) if 0 in unknown or not history.newest else None
        if 0 in unknown:
            choices[0] = Choice(limit, stats=stats, slack=slack)
        request = history.request_at(history.newest)
        asking = (step for step in reversed(unknown) if self._first_sight and not request and history.request_at(step))
        if (asked := await computed(lambda: next(asking, None), len(unknown) > HEAVY_SLOTS // 2)) is not None:
            notes = await recollection.notes_for(job, history, history.request_at(asked), FoldState(), [], limit)
            choices[asked] = structs.replace(choices[asked], notes=notes)
        self._adopted = {step: choice for step, choice in choices.items() if not (step in found and found[step].pinned)}
        await computed(lambda: history.settle(checkpoint, choices), self._is_heavy(start, history.newest - 1))
        self.fitted_unseen_steps = history.last_overflow in unknown
        settled = history.settled
        if history.newest and not job.dry:
            with job.failing_open("pins"):
                (sent,) = await job.runtime.store.read([self._sent_key(history.newest - 1)])
                self.drifted |= sent is not None and sent != settled.digest()
        self.choice = Choice(
            limit,
            tuple(sorted(history.conversation.chosen_tools)),
            None if history.newest else stats,
            await recollection.notes_for(job, history, request, settled, settled.notes, limit) if request else (),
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
            task_state = await recollection.task_state(self._job, self.history, state)
            summary = await self._summary(state, limit)
            if summary or task_state is not None:
                self.choice = structs.replace(self.choice, summary=summary, task_state=task_state)
                state = await self._fold(heavy=True)
        return state

    def hide(self, turn: HiddenTurn) -> None:
        self.choice = structs.replace(self.choice, hidden=(*self.choice.hidden, turn))

    async def keep(self, state: FoldState, also: Mapping[str, bytes]) -> bool:
        """Stores this request's choices. False if another request had settled an earlier step otherwise."""
        job, history, won = self._job, self.history, True
        history.keep(self.choice, state)
        if not job.dry:
            with job.failing_open("pins"):
                draft = structs.replace(
                    self.choice, hidden=tuple(filter(None, map(self._storable, self.choice.hidden)))
                )
                also = {**also, self._sent_key(history.newest): state.digest()}
                won = await write_choices(job.runtime.store, history.key, history.newest, draft, self._adopted, also)
                self._adopted = {}
        return won

    def _sent_key(self, step: int) -> str:
        """Free of the policy, so that a new policy finds what was sent under the old one."""
        return f"sent:{self._owner}{self.history.lineage[step]}"

    async def _first_release_choices(self) -> dict[int, Found]:
        job, history = self._job, self.history
        with job.failing_open("pins"):
            found = await read_choices(
                job.runtime.store, lambda step: self._old_seed + history.lineage[step], range(history.newest)
            )
            self.drifted |= bool(found)
            return {step: Found(known.choice, pinned=False) for step, known in found.items()}
        return {}

    async def _resume(self) -> tuple[int, Checkpoint | None, dict[int, Found]]:
        """The latest cached state that the store agrees with, and the choices from its step on."""
        job, history = self._job, self.history
        step, found, gone = history.newest, dict[int, Found](), frozenset[str]()
        long = history.newest > HEAVY_SLOTS
        while True:
            until = step
            step, checkpoint = (-1, None) if gone else await computed(partial(history.checkpoint_before, step), long)
            with job.failing_open("pins"):
                found |= await read_choices(job.runtime.store, history.key, range(max(step, 0), until))
            if checkpoint is None and not found:
                found = await self._first_release_choices()
            shown = {note.id for note in checkpoint.state.notes} if checkpoint else set()
            gone |= await recollection.withdrawn(job, shown, [known.choice for known in found.values()])
            if gone:
                found = {
                    at: known._replace(choice=recollection.without(known.choice, gone)) for at, known in found.items()
                }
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
            notes = await recollection.notes_for(self._job, history, request, state, staying, limit)
            if notes != self.choice.notes:
                self.choice = structs.replace(self.choice, notes=notes)
                return await self._fold(heavy=True)
        return state

    async def _summary(self, state: FoldState, limit: int | None) -> str:
        end = state.recap.span.stop
        if self._job.policy.history.summary != "model" or self._job.dry or end <= state.recap.summarised_until:
            return ""
        if end not in self._summaries:
            self._summaries[end] = await summary_of(self._job, self.history, state.recap, limit)
        return self._summaries[end]

    async def _fold(self, heavy: bool) -> FoldState:
        state = await computed(lambda: self.history.decide(self.choice), heavy)
        while self.history.failures:
            self._job.failed(*self.history.failures.pop())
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
        contacts = self._job.policy.notes.allow_contacts
        said = [turn.text, turn.wire.decode(errors="replace"), *(f"{c.arguments}\n{c.answer}" for c in turn.calls)]
        if not mask("\n".join(said).replace('\\"', '"').replace("\\n", "\n"), allow_contacts=contacts)[1]:
            return turn
        searches = [call for call in turn.calls if job_of(call.name) == "find_tools"]
        queries = [
            mask(str(arguments_of(call.arguments).get("query", "")), allow_contacts=contacts)[0] for call in searches
        ]
        calls = tuple(OwnCall(searches[0].name, json.dumps({"query": _MASK.sub("", query)})) for query in queries)
        return HiddenTurn(calls, b"", limit=turn.limit, slack=turn.slack) if calls else None


async def read_stats(job: Job) -> AgentStats:
    with job.failing_open("habits"):
        return stats_from(await job.runtime.store.counters(agent_key(job)))
    return AgentStats()


def agent_key(job: Job) -> str:
    return f"agent:{digest_of(job.caller.team.name, agent_of(job.request.conversation)).hex()}"
