"""Offers our tools on a conversation's first request, where it is likely to need them."""

from trimtab.rewrite.agent_stats import usually_cut
from trimtab.rewrite.context_tools.definitions import READERS, join
from trimtab.rewrite.step import Step


class OfferContextTools:
    """Joining later breaks the whole cache."""

    name = "own_tools"

    def apply(self, step: Step) -> None:
        if not step.state.step:
            jobs = ["remember", *(READERS if usually_cut(step.state.stats) else ())]
            join(step.state, jobs, step.conversation, step.settings, "tools")
