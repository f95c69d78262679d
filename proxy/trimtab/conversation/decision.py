"""One change to a prompt, with its reason."""

from msgspec import Struct, structs


class Decision(Struct, frozen=True, omit_defaults=True, gc=False):
    """The ledger stores it, so its fields are a stored format."""

    step: int
    stage: str
    subject: str
    reason: str
    tokens: int  # removed; negative where we added some
    # The text that changed. The ledger keeps it apart from the figures, and only under `record: prompts`.
    before: str = ""
    after: str = ""

    def without_text(self) -> "Decision":
        return structs.replace(self, before="", after="")

    def scaled(self, ratio: float) -> "Decision":
        """With its tokens in the model's count, of which `ratio` go to one of ours."""
        return structs.replace(self, tokens=round(self.tokens * ratio))
