"""The recap of a plain chat: how it began, and what the user has stated since."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.conversation.statements import Statement
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.write.recap import Recap, Room

FRAME_TOKENS = 2  # of a line in a list


@dataclass(frozen=True, slots=True)
class ChatRecap(Recap):
    """It stands before the oldest question that is left. `steps` counts exchanges."""

    opening: str = ""  # the first exchange, as a transcript
    said: tuple[Statement, ...] = ()  # all that may be statements, in order
    standing: tuple[int, ...] = ()  # the places of those that have room, the first to keep first

    def statements(self, room: int | None = None) -> list[Statement]:
        return [self.said[place] for place in sorted(fitting(self.said, self.standing, room))]

    def render(self, room: int | None, extractive: bool, refs: bool) -> str:
        """When `room` binds, the statements have it first. No other old question is shown, as no answer is."""
        left = Room(room)
        standing = self.statements(left.tokens)
        shows_opening = count_tokens(self.opening) + size_of(_not_in(self.opening, standing)) < left.tokens
        opening = left.take("It began:", [self.opening], always=True) if self.opening and shows_opening else ""
        lines = [f"- {statement.text}" for statement in _not_in(opening, standing)]
        layers = [
            opening,
            left.take("Among what the user said in them, oldest first:", lines, always=True),
            left.take("Task state:", [note.text for note in self.task_state]),
            left.take("Summary by a model:", self.summary.splitlines()),
        ]
        exchanges = "1 earlier exchange is" if self.steps == 1 else f"{self.steps} earlier exchanges are"
        head = f"[{exchanges} folded. Don't guess their details]"
        return "\n".join([head, *filter(None, layers), "[The chat goes on]"]) if any(layers) else head


def fitting(statements: Sequence[Statement], places: Sequence[int], room: int | None) -> list[int]:
    """The leading places that fit. None is skipped for a shorter one, which might be what it corrects."""
    kept, spent = [], 0
    for place in places:
        spent += statements[place].tokens + FRAME_TOKENS
        if room is not None and spent > room:
            break
        kept.append(place)
    return kept


def size_of(statements: Sequence[Statement]) -> int:
    return sum(statement.tokens + FRAME_TOKENS for statement in statements)


def _not_in(text: str, statements: Sequence[Statement]) -> list[Statement]:
    """Without those at the start that `text` shows. A later one may undo another, so it stays."""
    shown = next((place for place, each in enumerate(statements) if each.text not in text), len(statements))
    return list(statements[shown:])
