"""What a user typed and what it asks, apart from what was pasted or retrieved into the message."""

from trimtab.conversation.retrieved import typed_in
from trimtab.conversation.spans import PASSAGE_BYTES, is_question, passage_spans, sentences

# A longer message is taken for a paste, with the user's own words at its start or its end.
TYPED_CHARS = 2000
# A message of more sentences than this explains itself, and its other words would match something in any history.
BRIEF_SENTENCES = 3


def own_words(text: str) -> list[str]:
    """The parts of a user's message that the user is likely to have typed."""
    typed = typed_in(text)
    if len(typed) <= TYPED_CHARS:
        return [typed] if typed else []
    head, tail = typed[: 2 * PASSAGE_BYTES], typed[-2 * PASSAGE_BYTES :]
    first, last = passage_spans(head)[0].of(head), passage_spans(tail)[-1].of(tail)
    return [first.strip(), last.strip()]


def is_brief(text: str) -> bool:
    return len(_sentences_in(text)) <= BRIEF_SENTENCES


def question_in(text: str) -> str:
    """What to search the history for: a brief message whole, and of a longer one its questions, or else its end."""
    said = _sentences_in(text)
    return "\n".join(said if len(said) <= BRIEF_SENTENCES else [*filter(is_question, said)] or said[-1:])


def _sentences_in(text: str) -> list[str]:
    return [sentence for words in own_words(text) for sentence in sentences(words)]
