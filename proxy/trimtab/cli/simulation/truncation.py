"""What Ollama reads of a prompt over its window: the oldest messages go, but for the system's and the last."""

from trimtab.cli.simulation.comparison import Billed
from trimtab.conversation.model import Conversation, Role
from trimtab.rewrite.providers.provider import Provider


class Truncation:
    """Follows one run. Each time that more is dropped, the server reads all that it kept afresh."""

    def __init__(self) -> None:
        self._dropped = 0

    def billed(self, whole: Billed, conversation: Conversation, provider: Provider) -> Billed:
        excess, dropped, opening = whole.tokens - (whole.window or 0), 0, conversation.toolset.tokens
        for message in conversation.messages[:-1]:
            if message.role is Role.SYSTEM:
                opening += 0 if dropped else message.tokens
            elif dropped < excess:
                dropped += message.tokens
        moved, self._dropped = dropped != self._dropped, dropped
        if not moved:
            return whole
        cached = min(opening, whole.cached) + dropped
        cost = provider.bill(whole.tokens - dropped, cached - dropped)
        usd = whole.usd * cost / whole.cost if whole.usd and whole.cost else whole.usd
        return whole._replace(cached=cached, broke=True, cost=cost, usd=usd)
