"""A body that is ready to go upstream."""

from dataclasses import dataclass

from trimtab.conversation.model import Prompt
from trimtab.dialects.base import Headers, ProxyError
from trimtab.engine.journal.journal import Journal
from trimtab.engine.objections import Objection
from trimtab.providers.bill import Forecast
from trimtab.rewrite.view import View
from trimtab.telemetry.record import Figures


@dataclass(frozen=True, slots=True)
class Plan:
    body: bytes
    headers: Headers
    rendered: bool  # False: these are the client's own bytes
    prompt: Prompt
    estimated: int  # tokens, by our count
    view: View | None  # these two are None where the original goes on
    journal: Journal | None  # once the body has been sent
    figures: Figures
    forecast: Forecast
    refusal: ProxyError | None  # if it does not fit
    own_tools: frozenset[str]  # the calls to hide from the client
    changes: frozenset[Objection]  # what the upstream could object to
    retry_of: str = ""  # what it objected to in the plan that this one replaces
