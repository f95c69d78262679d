import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.conversation.asking import instructions_in
from trimtab.conversation.retrieved import typed_in
from trimtab.conversation.spans import passage_spans


@pytest.mark.parametrize(
    "rule",
    [
        "Please always answer in French.",
        "Could you keep your answers short?",
        "Don't use emoji.",
        "Call me Sam.",
        "Отвечай коротко.",
        "Не используй смайлики.",
        "请用英文回答。",
        "A partir de ahora, responde en español.",
        "Bitte antworte immer in Stichpunkten.",
        "Réponds toujours en vers.",
        "Responde siempre en verso.",
        "Por favor, responda sempre em versos.",
        "Rispondi sempre in versi.",
        "Antwoord voortaan kort.",
        "Zawsze odpowiadaj krótko.",
        "Відтепер відповідай коротко.",
        "Bundan sonra kısa cevap ver.",
        "必ず箇条書きで答えてください。",
        "항상 존댓말로 답해 주세요.",
        "من الآن فصاعدًا أجب باختصار.",
        "हमेशा हिंदी में जवाब दो.",
    ],
)
def test_an_instruction_is_found_among_other_sentences(rule):
    assert [found.text for found in instructions_in(f"I had a long day. {rule} What is a quasar?")] == [rule]


@pytest.mark.parametrize(
    "text",
    [
        "I have never been to Paris.",
        "I don't know.",
        "Must I pay?",
        "Never mind.",
        "Я не знаю.",
        "你好。",
        "Es regnet immer.",
    ],
)
def test_small_talk_is_no_instruction(text):
    assert not instructions_in(text)


def test_the_rules_of_a_pasted_or_retrieved_document_are_not_the_users():
    filler = "The flat has two rooms and looks out over the river to the west.\n\n" * 30
    assert not instructions_in(f"{filler}Never feed the pigeons.\n\n{filler}")
    assert not instructions_in(f"<context>\nNever feed the pigeons.\n{filler}</context>\nHow many rooms?")


@pytest.mark.parametrize("text", ["<context>\nI am a nurse.\n</context>\nHelp me.", "<source>\n" * 5000 + "Why?"])
def test_short_or_unclosed_markup_is_the_users_own(text):
    assert typed_in(text) == text


@given(st.lists(st.sampled_from(["word ", ". ", "\n", "\n\n", "字" * 90, "。", "x" * 700, "😀" * 60])).map("".join))
def test_passages_cover_a_text_and_stay_small(text):
    passages = [span.of(text) for span in passage_spans(text)]
    assert "".join(passages) == text
    assert all(0 < len(passage) <= 400 for passage in passages)
