"""Which parts of a prompt will be read again, and so are worth caching; and for how long."""

from typing import NamedTuple

from trimtab.conversation.model import Conversation
from trimtab.conversation.stems import stems_of
from trimtab.providers.makers import FIVE_MINUTES
from trimtab.providers.provider import Provider
from trimtab.rewrite.visits import Counts, Visit

# A guess from the request alone counts as much as this many observations.
PRIOR_WEIGHT = 2
# The guess that another request follows one that offers tools, or one that continues a conversation. Not measured:
# it decides only how many conversations that end there it takes to stop the writes, which is four.
LIKELY = 0.8


class Outlook(NamedTuple):
    reads_tools: bool = False  # a later request will read the tools from the cache
    reads_opening: bool = False  # and the system prompt
    reads_messages: int = 0  # and so many of the client's leading messages
    is_known_agent: bool = False  # so other conversations are likely to open alike
    pauses: float = 0.0  # how many pauses an hour's entry of this conversation can expect to outlast
    opening_pauses: float = 0.0  # the same for the opening, which other conversations read too


def outlasting_pays(provider: Provider, pauses: float) -> bool:
    """Whether the dearer write of a long-lived entry costs less than writing a short-lived one after each pause."""
    premium = provider.long_write_price - provider.write_price
    return bool(provider.long_lifetime) and provider.surcharge(pauses) > premium


def outlook_of(visit: Visit, conversation: Conversation, provider: Provider) -> Outlook:
    own, agent, waits = visit.own, visit.agent, visit.requests - 1

    def steady(own_changes: int, agents_changes: int) -> float:
        """The chance that the next request leaves a part as it is."""
        return 1 - (own_changes + agents_changes / (agent.seconds + 1)) / (waits + 1)

    def pays(chance: float) -> bool:
        """Whether to write an entry that has this chance of being read."""
        return chance * (1 - provider.read_price) > provider.write_price - 1

    # An entry serves each pause until its conversation ends or stays away for too long.
    usual_pauses = agent.pauses / (agent.firsts + agent.absences + 1)
    pauses = (own.pauses + PRIOR_WEIGHT * usual_pauses) / (own.absences + PRIOR_WEIGHT)
    opening_pauses = agent.returns / (agent.late_returns + PRIOR_WEIGHT)
    outlasts = outlasting_pays(provider, pauses) or provider.lifetime > FIVE_MINUTES
    in_time = 1 - (own.absences + (0 if outlasts else own.pauses)) / (waits + 1)
    goes_on = in_time * _chance_of_another_request(visit.agent, visit.requests, conversation)
    same_system = steady(own.changed_systems, agent.changed_systems)
    same_ending = steady(own.changed_endings, agent.changed_endings)

    count, stems = len(conversation.messages), stems_of(conversation.messages)
    first_was_written = pays(_chance_of_another_request(agent, 1, conversation))
    messages = stems.own if visit.shares_stem else 0
    if pays(goes_on * same_system):
        messages = count if same_ending > 0.5 else max(count - visit.passing, stems.own)
    elif provider.marks_end and waits == 1 and own == Counts() and first_was_written:
        messages = stems.previous_end  # nothing more is written, but the first request's entry is there to read
    follows_another = not waits and visit.opened_ago is not None and visit.opened_ago <= provider.lifetime
    is_shared = follows_another or outlasting_pays(provider, opening_pauses)
    return Outlook(
        reads_tools=pays(goes_on * steady(own.changed_tools, agent.changed_tools)),
        reads_opening=bool(messages) or (is_shared and pays(same_system)),
        reads_messages=messages,
        is_known_agent=agent.firsts > 0,
        pauses=pauses * same_system,
        opening_pauses=opening_pauses * same_system,
    )


def _chance_of_another_request(agent: Counts, requests: int, conversation: Conversation) -> float:
    """By how far the agent's conversations have gone. A forced call is the answer itself, in a fixed shape."""
    may_call = bool(conversation.toolset.tools) and not (conversation.must_call and conversation.chosen_tools)
    prior = LIKELY if may_call or requests > 1 else 0.0
    reached = (agent.firsts, agent.seconds, agent.thirds)[requests - 1 : requests + 1]
    if len(reached) < 2:
        return prior
    return min((reached[1] + PRIOR_WEIGHT * prior) / (reached[0] + PRIOR_WEIGHT), 1)
