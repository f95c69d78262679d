"""Offers our tools on a conversation's first request, where it is likely to need them."""

from trimtab.rewrite.agent_stats import usually_cut
from trimtab.rewrite.context_tools.definitions import READERS, join
from trimtab.rewrite.cost import LARGE_OPENING_TOKENS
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
            clears = step.settings.policy.results.keep_last != "off" and bool(state.provider.read_price)
            # Beside a large opening our tools add under 1%, and joining later would have all of it read again.
            cheap_now = clears and state.tokens >= LARGE_OPENING_TOKENS and not state.provider.adds_tools
            jobs = ["remember", *(READERS if cheap_now or usually_cut(state.stats) else ())]
            join(step.state, jobs, step.conversation, step.settings, "tools")
