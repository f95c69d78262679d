"""The one description of a provider, as one request meets it."""

from msgspec import Struct, structs


class Provider(Struct, frozen=True, omit_defaults=True):
    """Prices are multiples of a plain input token's. `write_price` and `lifetime` are those that the client chose."""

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
    turns_cache_on: bool = False  # our breakpoints may also cache what going direct would leave uncached
    marks_end: bool = False  # the newest messages are cached only if we ask for that
    long_lifetime: int = 0  # a longer lifetime that a breakpoint of ours may ask for; 0 if there is none
    long_write_price: float = 0.0  # of an entry with that lifetime
    long_prompt_tokens: int = 0  # past this size, all of a prompt costs `long_prompt_factor` times more; 0 for never
    long_prompt_factor: float = 1.0

    def without_cache(self) -> "Provider":
        uncached = structs.replace(self, rule="none", read_price=1.0, write_price=1.0, lifetime=0)
        return structs.replace(uncached, needs_breakpoints=False).without_breakpoints()

    def without_breakpoints(self) -> "Provider":
        """As the client meets it going direct, and as we do once it has refused our breakpoints."""
        if self.needs_breakpoints:
            return self.without_cache()
        return structs.replace(
            self,
            takes_breakpoints=False,
            marks_opening=False,
            marks_end=False,
            turns_cache_on=False,
            long_lifetime=0,
            long_write_price=0,
        )

    def write_price_for(self, lifetime: int) -> float:
        return self.long_write_price if self.long_lifetime and lifetime > self.lifetime else self.write_price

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
