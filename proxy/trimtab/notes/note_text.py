"""The text of a file of notes. Notes are kept for good, so an encoding is guessed only where the guess is safe."""

from trimtab.policy.problems import Mistake
from trimtab.policy.text_files import as_western, text_of

MAX_ACCENTS_IN_A_ROW = 2  # More are another alphabet, which cannot be guessed.


def note_text(data: bytes, fallback: str | None) -> tuple[str, bool]:
    """The text, and whether Windows-1252 was guessed. `fallback` is for files not in Unicode. Raises Mistake."""
    strays: list[int] = []

    def guess(stray: bytes, line: int) -> str:
        strays.append(line)
        return as_western(stray) if fallback or len(stray) <= MAX_ACCENTS_IN_A_ROW else refuse(stray, line)

    def refuse(_: bytes, line: int) -> str:
        raise Mistake(line, f"this is not {fallback or 'utf-8'} text: name its encoding, as in --encoding cp1251")

    text = text_of(data, guess)
    if strays and fallback:
        text = text_of(data, refuse, fallback)
    elif strays and not data.decode(errors="ignore").isascii():
        refuse(b"", strays[0])
    if text.count("\0") > 1 + len(text) // 100:
        raise Mistake(text[: text.index("\0")].count("\n") + 1, "this is a binary file, and not text")
    return text.rstrip("\x1a"), bool(strays) and not fallback
