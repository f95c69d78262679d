"""What stays the same through one fold."""

from dataclasses import dataclass

from trimtab.conversation.model import Conversation
from trimtab.policy.schema import Policy

HOSTED_READ_PRICE = 0.1


@dataclass(frozen=True, slots=True)
class Settings:
    policy: Policy
    local: bool = False  # a self-hosted server, where cached tokens cost nothing
    can_answer: bool = True  # whether the path can answer calls of our own tools

    @property
    def read_price(self) -> float:
        price = self.policy.cache.read_price
        if isinstance(price, str):
            return 0.0 if self.local else HOSTED_READ_PRICE
        return price

    @property
    def write_price(self) -> float:
        return self.policy.cache.write_price

    @property
    def breaks_always(self) -> bool:
        return self.policy.cache.breaks == "always"

    def may_offer(self, own_tool: str, conversation: Conversation) -> bool:
        answerable = self.can_answer and conversation.choices == 1 and bool(conversation.toolset.tools)
        return (
            answerable and own_tool in self.policy.own_tools and (own_tool != "remember" or self.policy.notes.enabled)
        )
