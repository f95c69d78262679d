"""The one description of a provider. The store pins it with a conversation, so its fields are a stored format."""

from msgspec import Struct


class Provider(Struct, frozen=True, omit_defaults=True):
    """Prices are multiples of a plain input token's."""

    rule: str = "prefix"  # a name in `rules.RULES`
    read_price: float = 0.1
    write_price: float = 1.0
    output_price: float = 5.0
    lifetime: int = 0  # seconds without use after which an entry is gone; 0 if that is not known
    least_tokens: int = 0  # a shorter prompt is not cached
    granule: int = 0  # the cache holds whole multiples of this many tokens
    takes_breakpoints: bool = False  # we may say where to cache
    needs_breakpoints: bool = False  # nothing is cached unless we do, since the client does not
    shares_opening: bool = True  # going direct, a run finds the tools and system prompt cached by earlier runs
    marks_opening: bool = False  # our breakpoint after them can bring that about
    binds_thinking: bool = False  # a thinking block is valid only after the very prompt that it was written for
    adds_tools: bool = False  # a tool can join in mid-conversation, with no change to what was sent

    def rent(self, tokens: float, steps: float = 1) -> float:
        """What it costs to keep cached tokens in the prompt for some steps."""
        return tokens * steps * self.read_price

    def surcharge(self, tokens: float) -> float:
        """What a break adds to the bill by making the provider read these tokens afresh."""
        return tokens * (self.write_price - self.read_price)

    def bill(self, tokens: float, cached: float) -> float:
        if tokens < self.least_tokens:
            return tokens
        return self.rent(tokens) + self.surcharge(tokens - min(max(cached, 0), tokens))

    def output(self, tokens: float) -> float:
        return tokens * self.output_price
