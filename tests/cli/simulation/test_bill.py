from trimtab.cli.simulation.bill import CACHED_PROMPTS, PrefixCache, extends
from trimtab.conversation.model import Message, Role, Tool
from trimtab.conversation.tokens import count_tokens

TOOL, SYSTEM = Tool("shelf", "Count a shelf."), Message(Role.SYSTEM, "You are a clerk.")


def user(text):
    return Message(Role.USER, text)


def test_only_the_start_that_an_earlier_prompt_shares_is_cached():
    cache = PrefixCache()
    assert cache.read([TOOL, SYSTEM, user("one two three")]) == 0
    assert cache.read([TOOL, SYSTEM, user("one two/four")]) == TOOL.tokens + SYSTEM.tokens + count_tokens("one two")
    assert cache.read([Tool("other"), SYSTEM, user("one two three")]) == 0


def test_a_prompt_is_forgotten_after_a_few_others():
    for others, expected in ((CACHED_PROMPTS - 1, SYSTEM.tokens), (CACHED_PROMPTS, 0)):
        cache = PrefixCache()
        for blocks in [[SYSTEM], *([user(str(number))] for number in range(others))]:
            cache.read(blocks)
        assert cache.read([SYSTEM]) == expected


def test_a_prompt_extends_another_only_if_it_holds_all_of_it():
    assert extends([SYSTEM, user("a"), user("b")], [SYSTEM, user("a")])
    assert not extends([SYSTEM, user("a, edited")], [SYSTEM, user("a")])
    assert not extends([SYSTEM], [SYSTEM, user("a")])
