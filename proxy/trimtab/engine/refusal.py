"""The wording of the guard's refusal."""

from collections.abc import Mapping

from trimtab.dialects.base import ProxyError
from trimtab.engine.room import Room


def refusal(room: Room, tokens: int, layers: Mapping[str, int], name: str = "window", margin: int = 0) -> ProxyError:
    """Clients read the words, not the code. Told of an overflow, some summarise and retry without end."""
    sizes = ", ".join(f"{layer} {size}" for layer, size in layers.items() if size)
    figures = f"The prompt has {tokens} tokens ({sizes}), and {room.least_reserve} are kept for the reply."
    if margin:
        figures += f" This model's tokenizer is unknown, so {margin} more are allowed for."
    fixed = layers.get("system", 0) + layers.get("tools", 0)
    if fixed > room.most or fixed * (tokens + margin) > room.window * tokens:
        advice = f"Raise the {name}, or shorten the system prompt or the tool list."
        cause = f"The system prompt and tools alone do not fit in the {name} of {room.window} tokens."
        return ProxyError(400, "window_too_small", f"window_too_small: {cause} {figures} {advice}")
    standard = f"context_length_exceeded: This model's maximum context length is {room.window} tokens."
    return ProxyError(
        400, "context_length_exceeded", f"{standard} {figures} Shorten the messages, or raise the {name}."
    )
