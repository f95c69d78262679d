"""One step of the fold: the stages, in their order. Each decides from what came before it alone."""

from dataclasses import replace
from functools import partial

from msgspec import structs

from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import parts_of, request_in
from trimtab.rewrite.arrive import arrive
from trimtab.rewrite.choices import Choice, HiddenTurn
from trimtab.rewrite.context_tools.turns import add_hidden_turn
from trimtab.rewrite.cost import enter_bill, may_break
from trimtab.rewrite.limits import Limits
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.stages.blocks import FoldBlocks
from trimtab.rewrite.stages.bring_back import BringBack
from trimtab.rewrite.stages.clear import ClearResults
from trimtab.rewrite.stages.collapse import Collapse
from trimtab.rewrite.stages.compact import Compact
from trimtab.rewrite.stages.detect_chat import DetectChat
from trimtab.rewrite.stages.enrich import EnrichRecap
from trimtab.rewrite.stages.fit import Fit
from trimtab.rewrite.stages.images import DropImages
from trimtab.rewrite.stages.instructions import KeepInstructions
from trimtab.rewrite.stages.notes import AttachNotes
from trimtab.rewrite.stages.offer import OfferContextTools
from trimtab.rewrite.stages.prune import PruneTools, RestoreTools
from trimtab.rewrite.stages.thinking import DropThinking
from trimtab.rewrite.stages.unchanged import RestoreUnchanged
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.step import Stage, Step

STAGES: tuple[Stage, ...] = (
    DetectChat(),
    KeepInstructions(),
    Compact(),
    RestoreUnchanged(),
    AttachNotes(),
    PruneTools(),
    OfferContextTools(),
    RestoreTools(),
    DropImages(),
    FoldBlocks(),
    ClearResults(),
    Collapse(),
    Fit(),
    EnrichRecap(),
    BringBack(),
    DropThinking(),
)


def advance(state: FoldState, conversation: Conversation, settings: Settings, end: int, choice: Choice) -> None:
    """Folds in the messages up to `end`. Changes `state` in place, so that a long history is walked in linear time."""
    parts = parts_of(conversation, state.end, end)
    limits = Limits(choice.limit, choice.slack, settings.policy.budget.max_tokens)
    step = Step(state, conversation, settings, choice, parts, request_in(conversation, parts), limits)
    state.begin_request()
    state.step, state.end, state.stats = state.step + 1, end, choice.stats or state.stats
    state.provider = choice.provider or (state.provider if state.step else settings.provider)
    arrive(state, conversation, parts, settings)
    state.report.expired, state.report.may_break = choice.expired, may_break(state, choice, settings)
    for stage in STAGES:
        step.attempt(stage.name, partial(stage.apply, step))
    enter_bill(state)
    for turn in choice.hidden:
        limits = limits._replace(with_reply=turn.limit, slack=turn.slack)
        _hide(replace(step, limits=limits, choice=structs.replace(choice, drop_thinking=turn.drop_thinking)), turn)


def _hide(step: Step, turn: HiddenTurn) -> None:
    """A hidden turn is a request of its own to the upstream, or the start of the next, so it is fitted too."""
    step.state.begin_request()
    step.attempt("own_tools", lambda: add_hidden_turn(step.state, turn, step.limit, step.conversation, step.settings))
    for stage in (Fit(), DropThinking()):
        step.attempt(stage.name, partial(stage.apply, step))
    if turn.deferred:
        step.state.report.deferred = True
    else:
        enter_bill(step.state)
