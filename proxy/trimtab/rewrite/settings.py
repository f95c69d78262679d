"""What stays the same through one fold."""

from dataclasses import dataclass

from trimtab.conversation.model import Conversation
from trimtab.policy.schema import Policy
from trimtab.providers.provider import Provider


@dataclass(frozen=True, slots=True)
class Settings:
    policy: Policy
    provider: Provider  # until a pinned choice names one
    can_answer: bool = True  # whether the path can answer calls of our own tools

    @property
    def breaks_always(self) -> bool:
        return self.policy.cache.breaks == "always"

    def may_offer(self, own_tool: str, conversation: Conversation) -> bool:
        answerable = self.can_answer and conversation.choices == 1 and bool(conversation.toolset.tools)
        return (
            answerable and own_tool in self.policy.own_tools and (own_tool != "remember" or self.policy.notes.enabled)
        )
