"""The wording of the guard's refusal."""

from collections.abc import Mapping

from trimtab.dialects.base import ProxyError
from trimtab.engine.guard.bounds import Bounds
from trimtab.policy.schema import GuardPolicy
from trimtab.upstream.profile import ModelProfile


def refusal(
    bounds: Bounds, tokens: int, layers: Mapping[str, int], remedy: str, name: str = "window", margin: int = 0
) -> ProxyError:
    """Clients read the words, not the code. Told of an overflow, some summarise and retry without end."""
    sizes = ", ".join(f"{layer} {size}" for layer, size in layers.items() if size)
    figures = f"The prompt has {tokens} tokens ({sizes}), and {bounds.least_reserve} are kept for the reply."
    if margin:
        figures += f" This model's tokenizer is unknown, so {margin} more are allowed for."
    fixed = layers.get("system", 0) + layers.get("tools", 0)
    if fixed > bounds.hard or fixed * (tokens + margin) > bounds.window * tokens:
        cause = f"The system prompt and tools alone do not fit in the {name} of {bounds.window} tokens."
        advice = f"{remedy} Or shorten the system prompt or the tool list."
        return ProxyError(400, "window_too_small", f"window_too_small: {cause} {figures} {advice}")
    standard = f"context_length_exceeded: This model's maximum context length is {bounds.window} tokens."
    return ProxyError(400, "context_length_exceeded", f"{standard} {figures} {remedy} Or shorten the messages.")


def window_remedy(needed: int, guard: GuardPolicy, profile: ModelProfile, offered: int | None) -> str:
    """Says which window a request needs, and how to get it. `offered`: the most that the server gives it now."""
    steps = []
    if profile.maximum and needed > profile.maximum:
        steps.append(f"use another model, since this one takes at most {profile.maximum}")
        steps += filter(None, [profile.advice(needed)])
    elif offered and needed > offered:
        steps.append(profile.advice(needed) or "use a model or a server that has one")
    if isinstance(guard.window, int) and needed > guard.window:
        steps.append("raise guard.window in trimtab's policy")
    return f"This request needs a window of {needed} tokens: {', and '.join(steps) or 'raise the window'}."


def budget_remedy(needed: int) -> str:
    return f"This request needs a budget of {needed} tokens: raise budget.max_tokens in trimtab's policy."
