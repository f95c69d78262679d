"""One change to a prompt, with its reason."""

from msgspec import Struct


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
