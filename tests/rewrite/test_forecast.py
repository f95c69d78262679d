import pytest

from trimtab.conversation.model import Tool, ToolSet
from trimtab.policy.schema import ToolsPolicy
from trimtab.rewrite.agent_stats import stats_from
from trimtab.rewrite.tools.forecast import Forecast
from trimtab.rewrite.tools.index import ToolIndex

BRIEF = "You help passengers with a flight: its booking, seat, baggage, meal and refund."
OWN = [Tool(f"change_{w}", f"Changes the {w} of a flight.") for w in ("booking", "seat", "baggage", "meal", "refund")]
ATTACHED = [Tool(f"commit_{n}", "Lists commits, branches, tags and forks in some repository. " * 8) for n in range(120)]


@pytest.mark.parametrize(("called", "guesses"), [(OWN, False), (ATTACHED[-5:], True)])
def test_an_unsettled_agent_gets_fallback_tools_only_if_it_strays_from_its_brief(called, guesses):
    stats = stats_from({"step:0": 4, **{f"tool:{tool.name}": 1 for tool in called}})
    forecast = Forecast(ToolIndex(ToolSet([*OWN, *ATTACHED]), ToolsPolicy()), stats, BRIEF)
    assert not forecast.predictable and bool(forecast.fallbacks("Hello, I need some help.")) == guesses
