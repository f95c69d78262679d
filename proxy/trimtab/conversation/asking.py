"""What a user's message asks for, now and from now on, apart from what was pasted or retrieved into it."""

import re
from typing import NamedTuple

from trimtab.conversation.retrieved import typed_in
from trimtab.conversation.spans import PASSAGE_BYTES, is_question, passage_spans, sentences

# A longer message is taken for a paste, with the user's own words at its start or its end.
TYPED_CHARS = 2000
BRIEF_CHARS = 160

_FILLERS = r"please|and|also|but|oh|ok|okay|now|just|(?:can|could|would) you|пожалуйста|и|а|но|ещ[её]"
_LEAD = rf"^\W{{0,4}}(?:(?:{_FILLERS})\W{{1,3}}){{0,3}}"
_LASTING = re.compile(
    r"from now|from here on|going forward|in (?:the )?future,|for the rest of (?:this|the|our)|call me\b"
    r"|(?:every|each|all(?: of)?(?: your)?) (?:answer|repl|response|message)|your (?:answers|replies|responses)"
    r"|\byou (?:must|should|are to) (?:always|never|only|not)\b|(?:want|need|like) you to (?:act|be|always|never)\b"
    r"|отныне|впредь|с этого момента|в дальнейшем|(?:зови|называй)(?:те)? меня|обращай(?:ся|тесь)|\bотвечай"
    r"|кажд\w{2,3} ответ|从现在|从今|今后|以后[请都别不回]|接下来[请都的]|叫我|称呼我|每[次个]回答|回答时"
    r"|请(?:始终|总是|一直|务必|记住)|用.{1,4}[文语]回[答复]|^(?:请?(?:永远|始终|总是)|记住|你是一|扮演)"
    r"|a partir de (?:ahora|agora)|de ahora en adelante|ab (?:jetzt|sofort)|von nun an|désormais|dorénavant"
    r"|à partir de maintenant|d'ora in poi|これからは|今後は|앞으로"
    r"|d'ora in avanti|daqui (?:para|pra|em) (?:a )?(?:frente|diante)|ab heute|voortaan|vanaf nu|od teraz|od tej pory"
    r"|відтепер|надалі|bundan (?:sonra|böyle)|từ (?:bây )?giờ|mulai sekarang|من الآن|अब से|ต่อจากนี้|지금부터|이제부터"
    rf"|{_LEAD}(?:always|never(?! mind)|whenever|remember|act as|pretend|you are (?:an?|my|now)|(?:switch|go) back"
    r"|(?:answer|reply|respond|speak|talk|write)(?: to me)? (?:only|in|with|as|like)"
    r"|you (?:can|may) .{1,60}(?:again|now)"
    r"|всегда|никогда|запомни(?:те)?|говори(?:те)?|пиши(?:те)?|siempre|nunca|sempre|toujours|immer)\b",
    re.IGNORECASE,
)
# In any order, "always" or "never" and a verb for answering: most languages put the verb first, or last.
_ALWAYS = re.compile(
    r"\b(?:immer|stets|nie|niemals|toujours|jamais|siempre|nunca|sempre|mai|altijd|nooit|zawsze|nigdy|завжди|ніколи"
    r"|her zaman|hep|asla|luôn|selalu)\b|必ず|常に|いつも|항상|반드시|절대|دائم|हमेशा|เสมอ",
    re.IGNORECASE,
)
_ANSWER = re.compile(
    r"\b(?:antworte|schreib|sprich|réponds|répondez|écri[sv]|respond[ae]|contesta|escrib[ae]|escreva|rispondi|scrivi"
    r"|antwoord|schrijf|odpowiadaj|pisz|відповідай|пиши|cevap ver|yanıtla|trả lời|jawab)"
    r"|答えて|回答して|書いて|답해|답변해|أجب|जवाब|ตอบ",
    re.IGNORECASE,
)
_COMMAND = re.compile(
    rf"{_LEAD}(?:do not|don['’]t(?! worry)|avoid|stop|no more|only|use|keep|be|make sure|leave|forget|ignore"
    r"|when(?: i| you)|if i|i(?: would|'d)? prefer"
    r"|не \w{1,20}[йи](?:те)?|(?:избегай|используй|будь|забудь)(?:те)?|только)\b"
    r"|\b(?:must|нельзя)\b|不要|别再|必须|禁止|请勿|请用|只用|ないでください",
    re.IGNORECASE,
)


class Instruction(NamedTuple):
    text: str
    lasting: bool  # it says that it holds from now on; otherwise it is a command that may


def own_words(text: str) -> list[str]:
    """The parts of a user's message that the user is likely to have typed."""
    typed = typed_in(text)
    if len(typed) <= TYPED_CHARS:
        return [typed] if typed else []
    head, tail = typed[: 2 * PASSAGE_BYTES], typed[-2 * PASSAGE_BYTES :]
    first, last = passage_spans(head)[0].of(head), passage_spans(tail)[-1].of(tail)
    return [first.strip(), last.strip()]


def instructions_in(text: str) -> list[Instruction]:
    """The sentences that tell the model how to behave. A brief message that asks nothing is kept whole."""
    found = []
    for words in own_words(text):
        said = sentences(words)
        rules = [
            Instruction(sentence, lasting)
            for sentence in said
            if (lasting := _is_lasting(sentence)) or (_COMMAND.search(sentence) and not is_question(sentence))
        ]
        if rules and len(words) <= BRIEF_CHARS and not any(map(is_question, said)):
            rules = [Instruction(words, any(rule.lasting for rule in rules))]
        found += rules
    return found


def _is_lasting(sentence: str) -> bool:
    if _LASTING.search(sentence):
        return True
    return bool(_ALWAYS.search(sentence) and _ANSWER.search(sentence)) and not is_question(sentence)
