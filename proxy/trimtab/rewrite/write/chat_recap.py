"""The recap of a plain chat: how it began, and the user's standing instructions."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.conversation.asking import Instruction
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite.write.recap import Recap, Room


@dataclass(frozen=True, slots=True)
class ChatRecap(Recap):
    """It stands before the oldest question that is left. `steps` counts exchanges."""

    opening: str = ""  # the first exchange, as a transcript
    standing: tuple[Instruction, ...] = ()

    def render(self, room: int | None, extractive: bool, refs: bool) -> str:
        """When `room` binds, the instructions have it first. No other old question is shown, as no answer is."""
        left = Room(room)
        standing = fit_instructions(self.standing, left.tokens)
        shows_opening = count_tokens(self.opening) + _size(_not_in(self.opening, standing)) < left.tokens
        opening = left.take("It began:", [self.opening], always=True) if self.opening and shows_opening else ""
        dropped = self.instructions_dropped + len(self.standing) - len(standing)
        older = f" ({dropped} more not shown)" if dropped else ""
        rules = [f"- {rule.text}" for rule in _not_in(opening, standing)]
        layers = [
            opening,
            left.take(f"The user's instructions since, in order{older}:", rules, always=True),
            left.take("Task state:", [note.text for note in self.task_state]),
            left.take("Summary by a model:", self.summary.splitlines()),
        ]
        exchanges = "1 earlier exchange is" if self.steps == 1 else f"{self.steps} earlier exchanges are"
        head = f"[{exchanges} folded. Don't guess their details]"
        return "\n".join([head, *filter(None, layers), "[The chat goes on]"]) if any(layers) else head


def fit_instructions(instructions: Sequence[Instruction], room: int) -> list[Instruction]:
    """Those that fit, in their order. Lasting ones come before other commands, and newer before older."""
    kept = []
    for place in sorted(range(len(instructions)), key=lambda place: (not instructions[place].lasting, -place)):
        if (size := _size([instructions[place]])) <= room:
            kept.append(place)
            room -= size
    return [instructions[place] for place in sorted(kept)]


def _not_in(text: str, instructions: Sequence[Instruction]) -> list[Instruction]:
    """Without those at the start that `text` shows. A later one may undo another, so it stays."""
    shown = next((place for place, rule in enumerate(instructions) if rule.text not in text), len(instructions))
    return list(instructions[shown:])


def _size(instructions: Sequence[Instruction]) -> int:
    return sum(count_tokens(rule.text) + 2 for rule in instructions)
