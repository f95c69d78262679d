"""The layers that a prompt's tokens are reported in."""

from collections.abc import Iterable, Sequence

from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import Kind, parts_of, step_ends

LAYERS = (
    "system", "tools", "task", "state", "history", "observations", "notes", "examples", "documents", "question",
)  # fmt: skip

_LAYER_OF_KIND = {
    Kind.SYSTEM: "system",
    Kind.TASK: "task",
    Kind.REQUEST: "history",
    Kind.TURN: "history",
    Kind.RESULT: "observations",
}


def layers_of(
    tool_tokens: int, sizes: Sequence[tuple[Kind, int]], added: Iterable[tuple[str, int]] = ()
) -> dict[str, int]:
    """The question is the latest user request. The task is that too, but only until the model has begun on it."""
    layers = dict.fromkeys(LAYERS, 0)
    layers["tools"] = tool_tokens
    for kind, tokens in sizes:
        layers[_LAYER_OF_KIND[kind]] += tokens
    asking = Kind.TASK if sizes and sizes[-1][0] is Kind.TASK else Kind.REQUEST
    layers["question"] = next((tokens for kind, tokens in reversed(sizes) if kind is asking), 0)
    layers[_LAYER_OF_KIND[asking]] -= layers["question"]
    for layer, tokens in added:
        layers[layer] += tokens
    return layers


def layers_received(conversation: Conversation) -> dict[str, int]:
    ends = step_ends(conversation.messages)
    parts = [part for start, end in zip([0, *ends], ends, strict=False) for part in parts_of(conversation, start, end)]
    sizes = [(part.kind, conversation.messages[part.index].tokens) for part in parts]
    return layers_of(conversation.toolset.tokens, sizes)
