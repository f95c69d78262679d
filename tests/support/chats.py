"""Generated chats: small talk, with facts that are told early and asked for later. The wording is in chats.yaml."""

import random
from pathlib import Path
from typing import NamedTuple

import yaml

from tests.support.histories import assistant, user

LANGUAGES = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))


class Asked(NamedTuple):
    key: str  # the words of the fact that an answer needs
    in_shared_words: bool


class Chat(NamedTuple):
    messages: list[dict]
    asked: dict[int, Asked]  # by the turn that asks, from 0
    rule: str

    def at(self, turn):
        """The request of this turn."""
        return self.messages[: 2 * turn + 1]


def small_talk(turns, language="English", seed=0):
    """Answers have 2 to 12 sentences, and no two are alike."""
    words, dice, messages = LANGUAGES[language], random.Random(f"{language}{seed}"), []
    for _ in range(turns):
        topic = dice.choice(words["topics"])
        advice = dice.sample(words["advice"], dice.randint(2, 12))
        answer = words["joint"].join(line.format(topic, dice.randint(2, 99)) for line in advice)
        messages += [user(dice.choice(words["questions"]).format(topic)), assistant(answer)]
    return messages


def chat(turns, language="English", seed=0):
    """Facts come in the first third, half of them inside other talk, and are asked for once in the last third."""
    words, dice = LANGUAGES[language], random.Random(f"{language}{seed}{turns}")
    messages, facts, asked = small_talk(turns, language, seed), words["facts"], {}
    rule_turn, *told = dice.sample(range(1, turns // 3), len(facts) + 1)
    messages[2 * rule_turn : 2 * rule_turn + 2] = [user(words["rule"]), assistant(words["agreed"])]
    asking = dice.sample(range(2 * turns // 3, turns), len(facts))
    for fact, early, late in zip(facts, told, asking, strict=True):
        if "answer" in fact:
            messages[2 * early : 2 * early + 2] = [user(fact["told"]), assistant(fact["answer"])]
        elif dice.random() < 0.5:
            messages[2 * early : 2 * early + 2] = [user(fact["told"]), assistant(words["agreed"])]
        else:
            messages[2 * early] = user(fact["told"] + words["joint"] + messages[2 * early]["content"])
        asked[late] = Asked(fact["key"], in_shared_words=dice.random() < 0.7)
        messages[2 * late] = user(fact["asked" if asked[late].in_shared_words else "paraphrased"])
    return Chat(messages, asked, words["rule"])
