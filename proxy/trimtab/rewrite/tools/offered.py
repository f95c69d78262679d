"""The tools that one state offers, by their places in the client's list: edits, and what they cost."""

from collections.abc import Collection, Iterable, Sequence

from trimtab.conversation.model import Conversation, Offer
from trimtab.conversation.steps import Kind
from trimtab.rewrite.context_tools.definitions import MAX_CLIENT_TOOLS, join
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.tools.forecast import Forecast
from trimtab.rewrite.tools.index import index_of
from trimtab.rewrite.tools.memo import Pruning


class ToolList:
    def __init__(self, state: FoldState, conversation: Conversation, settings: Settings) -> None:
        self._state, self._conversation, self._settings = state, conversation, settings
        self.index = index_of(conversation.toolset, settings.policy.tools)
        # Where thinking is bound, a tool that a search finds must be able to join without a break.
        can_grow = state.provider.adds_tools or not state.provider.binds_thinking
        self.searchable = can_grow and settings.may_offer("find_tools", conversation)
        limit = settings.policy.tools.max
        self.cap = min(limit, MAX_CLIENT_TOOLS) if isinstance(limit, int) else MAX_CLIENT_TOOLS

    def offered(self) -> set[int]:
        return {offer.source for offer in self._state.offers if offer.source is not None}

    def hidden(self, places: Iterable[int]) -> list[int]:
        """Those of `places` that are not offered, in order and without repeats."""
        offered = self.offered()
        return [place for place in dict.fromkeys(places) if place not in offered]

    def names(self, places: Iterable[int]) -> list[str]:
        return [self.index.tools[place].name for place in places]

    def forecast(self) -> Forecast:
        system = "\n".join(slot.body for slot in self._state.slots if slot.kind is Kind.SYSTEM)
        return Forecast(self.index, self._state.stats, system)

    def chosen(self) -> list[int]:
        return self.index.places_of(self._state.memo(Pruning).chosen, even_banned=True)

    def just_called(self) -> list[int]:
        names = []
        for slot in reversed(self._state.slots):
            if slot.step < self._state.step:
                break
            names += [call.name for call in slot.original.calls]
        return self.index.places_of(names)

    def long_uncalled(self) -> list[int]:
        """The called tools that nothing else holds in the list, by their last call, and the core tools last."""
        messages = self._conversation.messages[: self._state.end]
        last_calls = {call.name: index for index, message in enumerate(messages) for call in message.calls}
        held = self.pinned().union(self.just_called())
        names = sorted(last_calls, key=last_calls.__getitem__)
        places = [place for name in names for place in self.index.places_of([name]) if place not in held]
        return sorted(places, key=self.index.core.__contains__)

    def pinned(self) -> set[int]:
        """The tools that are never pruned."""
        return {*self.index.essential, *self.chosen()}

    def indispensable(self) -> set[int]:
        return self.pinned().union(self.index.places_of(self._state.called))

    def keep(self, places: Iterable[int], cause: str, reason: str) -> None:
        kept = {None, *places}
        self._set([offer for offer in self._state.offers if offer.source in kept], cause, reason)

    def append(self, places: Iterable[int], reason: str) -> None:
        state = self._state
        if new := [self.index.offers[place] for place in self.hidden(places)]:
            before, cost = state.tokens, 0 if state.adds_tools_freely else self.break_cost()
            state.update_memo(Pruning, spent=state.memo(Pruning).spent + cost)
            state.add_offers(new, "tools")
            state.record("prune", f"{len(new)} tools added", reason, before - state.tokens)

    def make_room(self, coming: Collection[int], cap: int) -> None:
        """Guesses that were never called go, the last to join first. Only the upstream's limit takes called tools."""
        count = len(self.offered().union(coming))
        if count <= (cap if self._state.report.may_break or not self._state.is_bound else MAX_CLIENT_TOOLS):
            return
        spare = self.offered().difference(self.indispensable(), coming)
        going = [offer.source for offer in reversed(self._state.offers) if offer.source in spare]
        going = sorted(going, key=self.index.core.__contains__)[: count - cap]
        if (excess := count - len(going) - MAX_CLIENT_TOOLS) > 0:
            others = self.offered().difference(coming)
            going += [place for place in self.long_uncalled() if place in others][:excess]
        self.keep(self.offered().difference(going), "tools", "the list is full")

    def offer_search(self, cause: str) -> None:
        if self.searchable and "find_tools" not in self._state.own:
            kinds = self.index.kinds(self.hidden(self.index.allowed))
            hint = f" They cover: {', '.join(kinds)}." if kinds else ""
            join(self._state, ["find_tools"], self._conversation, self._settings, cause, hint)

    def break_cost(self) -> float:
        cached = sum(slot.tokens for slot in self._state.slots[: self._state.intact])
        return self._state.provider.surcharge(cached)

    def balance(self) -> float:
        """In fresh tokens: what hiding tools has saved this conversation, less what growing the list has cost it."""
        state = self._state
        hidden = self.index.allowed_tokens - state.tool_tokens
        return state.provider.rent(hidden, state.step + 1) - state.memo(Pruning).spent

    def _set(self, offers: Sequence[Offer], cause: str, reason: str) -> None:
        state = self._state
        change, before = len(offers) - len(state.offers), state.tokens
        if change:
            state.set_offers(tuple(offers), cause)
            subject = f"{abs(change)} tools {'added' if change > 0 else 'pruned'}"
            state.record("prune", subject, reason, before - state.tokens)
