"""A working copy of the tools that a view offers, which ends as one `SetTools`. Tools go by the client's places."""

from collections.abc import Collection, Iterable
from typing import Any

from msgspec import structs

from trimtab.conversation.model import Offer
from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.context_tools.definitions import MAX_CLIENT_TOOLS, MAX_TOOLS, job_of, own_tool
from trimtab.rewrite.edits import Listed, OwnTool, SetTools
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.tools.forecast import Forecast
from trimtab.rewrite.tools.index import index_of
from trimtab.rewrite.view import View

# Under this, a set of related tools costs more in breaks and searches than pruning saves. Tuned on the same runs as
# the forecast, and on an agent with 44 related tools.
WORTH_PRUNING_TOKENS = 8000


class ToolList:
    def __init__(self, view: View, facts: Facts, last_slot: int | None = None) -> None:
        """`last_slot`: the one that a late tool joins after, if that is not the view's last."""
        self._view, self._facts = view, facts
        self.index = index_of(facts.conversation.toolset, facts.policy.tools)
        self.offers, self.pruning, self.slim = list(view.offers), view.pruning, view.slim
        late = len(view.slots) - 1 if last_slot is None else last_slot
        self.joins_after = late if rules.adds_tools_freely(view, facts) else None
        # Where thinking is bound, a tool that a search finds must be able to join without a break.
        can_grow = facts.provider.adds_tools or not facts.provider.binds_thinking
        self.searchable = can_grow and facts.may_offer("find_tools")
        limit = facts.policy.tools.max
        self.cap = min(limit, MAX_CLIENT_TOOLS) if isinstance(limit, int) else MAX_CLIENT_TOOLS

    def edits(self) -> list[SetTools]:
        """None if nothing has changed."""
        view, digest = self._view, self._facts.conversation.toolset.digest
        if (tuple(self.offers), self.pruning, self.slim, digest) == (
            view.offers,
            view.pruning,
            view.slim,
            view.toolset,
        ):
            return []
        listed = tuple(
            Listed(_own(offer) if offer.source is None else offer.source, offer.after) for offer in self.offers
        )
        is_whole = listed == tuple(map(Listed, range(len(self.index.tools))))
        return [SetTools(digest, None if is_whole else listed, self.slim, self.pruning)]

    def note(self, **changes: Any) -> None:
        self.pruning = structs.replace(self.pruning, **changes)

    def offered(self) -> set[int]:
        return {offer.source for offer in self.offers if offer.source is not None}

    def hidden(self, places: Iterable[int]) -> list[int]:
        """Those of `places` that are not offered, in order and without repeats."""
        offered = self.offered()
        return [place for place in dict.fromkeys(places) if place not in offered]

    def names(self, places: Iterable[int]) -> list[str]:
        return [self.index.tools[place].name for place in places]

    def forecast(self) -> Forecast:
        system = "\n".join(slot.text for slot in self._view.slots if slot.kind is Kind.SYSTEM)
        return Forecast(self.index, self._view.stats, system)

    def chosen(self) -> list[int]:
        return self.index.places_of(self._facts.conversation.chosen_tools, even_banned=True)

    def just_called(self) -> list[int]:
        slots = self._view.slots
        return self.index.places_of(call.name for index in self._view.arrived for call in slots[index].original.calls)

    def long_uncalled(self) -> list[int]:
        """The called tools that nothing else holds in the list, by their last call, and the core tools last."""
        messages = self._facts.conversation.messages[: self._view.end]
        last_calls = {call.name: index for index, message in enumerate(messages) for call in message.calls}
        held = self.pinned().union(self.just_called())
        names = sorted(last_calls, key=last_calls.__getitem__)
        places = [place for name in names for place in self.index.places_of([name]) if place not in held]
        return sorted(places, key=self.index.core.__contains__)

    def pinned(self) -> set[int]:
        """The tools that are never pruned."""
        return {*self.index.essential, *self.chosen()}

    def indispensable(self) -> set[int]:
        return self.pinned().union(self.index.places_of(self._view.called))

    def keep(self, places: Iterable[int]) -> None:
        kept = {None, *places}
        self.offers = [offer for offer in self.offers if offer.source in kept]

    def append(self, places: Iterable[int]) -> None:
        """Adds tools after the newest message where the provider allows that, and else at the end of the list."""
        if new := self.hidden(places):
            self.offers += [self.index.offers[place]._replace(after=self.joins_after) for place in new]
            self.note(has_grown=self.pruning.has_grown or (bool(self._view.intact) and self.joins_after is None))

    def make_room(self, coming: Collection[int], cap: int) -> None:
        """Guesses that were never called go, the last to join first. Only the upstream's limit takes called tools."""
        view, facts, count = self._view, self._facts, len(self.offered().union(coming))
        if count <= (cap if rules.may_break(view, facts) else MAX_CLIENT_TOOLS):
            return
        spare = self.offered().difference(self.indispensable(), coming)
        going = [offer.source for offer in reversed(self.offers) if offer.source in spare]
        going = sorted(going, key=self.index.core.__contains__)[: count - cap]
        if (excess := count - len(going) - MAX_CLIENT_TOOLS) > 0:
            others = self.offered().difference(coming)
            going += [place for place in self.long_uncalled() if place in others][:excess]
        self.keep(self.offered().difference(going))

    def offer_search(self) -> None:
        if self.searchable and "find_tools" not in self._jobs():
            kinds = self.index.kinds(self.hidden(self.index.allowed))
            self.join(["find_tools"], f" They cover: {', '.join(kinds)}." if kinds else "")

    def join(self, jobs: Iterable[str], hint: str = "") -> None:
        """Adds those of our own tools that the policy allows and the list has room for."""
        own, listed = self._jobs(), len(self.index.tools)
        missing = [job for job in jobs if job not in own and self._facts.may_offer(job)]
        if len(self.offers) <= MAX_TOOLS:
            # `tool_choice` can still bring back a tool that the policy hides, so its place stays free.
            taken = len(self.offers) if self.pruning.active or listed > MAX_TOOLS else listed + len(own)
            missing = missing[: max(MAX_TOOLS - taken, 0)]
        conversation = self._facts.conversation
        self.offers += [Offer(own_tool(job, conversation, hint), after=self.joins_after) for job in missing]

    def _jobs(self) -> list[str]:
        return [job_of(offer.tool.name) for offer in self.offers if offer.source is None]


def _own(offer: Offer) -> OwnTool:
    return OwnTool(offer.tool.name, offer.tool.description, dict(offer.tool.parameters))
