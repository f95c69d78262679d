"""What a stage is, and what it is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import Part
from trimtab.rewrite.choices import Choice
from trimtab.rewrite.limits import Limits
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState


@dataclass(frozen=True, slots=True)
class Step:
    """One step of the fold. Its new messages are already the last slots of `state`."""

    state: FoldState
    conversation: Conversation
    settings: Settings
    choice: Choice
    parts: Sequence[Part]
    request: str  # what the user said in this step
    limits: Limits

    @property
    def limit(self) -> int | None:
        """The size that the prompt should fit in now."""
        return self.limits.beside(self.state.briefing_tokens, self.state.tool_tokens)

    def attempt(self, stage: str, action: Callable[[], None]) -> None:
        """Runs `action` and records its failure. Every single edit leaves the state valid, so nothing is undone."""
        try:
            action()
        except Exception as error:
            self.state.failures.append((stage, error))


class Stage(Protocol):
    name: str  # its label in metrics and decisions

    def apply(self, step: Step) -> None: ...
