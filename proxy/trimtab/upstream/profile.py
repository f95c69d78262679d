"""What we learn about a model, whichever server runs it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from trimtab.conversation.model import MEDIA_TOKENS, Prompt

# How long a window is believed: a changed Modelfile or a restarted server is noticed within this time.
WINDOW_SECONDS = 15.0
# How long a server that could not count is left alone.
NO_COUNT_SECONDS = 3600.0

# Where a window came from, which decides how to raise it. The last four give none, or none that can be raised.
Source = Literal["request", "modelfile", "server", "assumed", "cloud", "unloaded", "unloadable", "unknown"]


@dataclass(frozen=True, slots=True)
class ModelProfile:
    window: int | None = None  # in force for this request
    maximum: int | None = None  # the most that the model can be given
    local: bool = False  # a recognised self-hosted server, whose cached tokens are nearly free
    truncates: bool = False  # it cuts an oversized prompt in silence
    reply_counts: bool = False  # it refuses a prompt that, with the reply allowance, is over the window
    advised: int | None = None  # a window to fit to, where only `window` is a reason to refuse
    source: Source = field(default="server", compare=False)
    adviser: Callable[[Source, int], str] | None = field(default=None, compare=False, repr=False)

    def advice(self, window: int) -> str:
        """How to get a window of this size on this server, as a clause: "start Ollama with ...".

        Empty if the server is not recognised.
        """
        return self.adviser(self.source, window) if self.adviser else ""


class Count(NamedTuple):
    tokens: int
    exact: bool

    def with_media_of(self, prompt: Prompt) -> "Count":
        media = sum(entry.message.media for entry in prompt.entries)
        return Count(self.tokens + media * MEDIA_TOKENS, self.exact and not media)


class ModelReport(NamedTuple):
    """One line of a survey of the server's models."""

    name: str
    window: int | None
    maximum: int | None
    source: Source
    is_advice: bool = False  # the server takes a longer prompt all the same, up to the maximum
