"""Offers our tools on a conversation's first request, where it is likely to need them."""

from trimtab.rewrite.agent_stats import usually_cut
from trimtab.rewrite.context_tools.definitions import READERS, join
from trimtab.rewrite.step import Step


class OfferContextTools:
    """Joining later breaks the whole cache."""

    name = "own_tools"

    def apply(self, step: Step) -> None:
        state = step.state
        if not state.provider.adds_tools and any(offer.after is not None for offer in state.offers):
            # The upstream has refused tools that join late.
            state.set_offers(tuple(offer._replace(after=None) for offer in state.offers), "tools")
        if not state.step:
            jobs = ["remember", *(READERS if usually_cut(step.state.stats) else ())]
            join(step.state, jobs, step.conversation, step.settings, "tools")
