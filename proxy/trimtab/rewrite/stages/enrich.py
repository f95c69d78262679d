"""Adds to the recap what only the store or a model can give: the task's state and a summary."""

from dataclasses import replace

from trimtab.rewrite.stages.collapse import recap_room, restate_recap
from trimtab.rewrite.stages.fit import Fit
from trimtab.rewrite.step import Step


class EnrichRecap:
    name = "window"

    def apply(self, step: Step) -> None:
        state, choice, recap = step.state, step.choice, step.state.recap
        if not recap.steps or not (choice.summary or choice.task_state is not None):
            return
        if choice.summary:
            recap = replace(recap, summary=choice.summary, summarised_until=recap.span.stop)
        if choice.task_state is not None:
            recap = replace(recap, task_state=choice.task_state)
        restate_recap(state, recap, recap_room(state, recap, step.limit), step.settings, "window")
        Fit().apply(step)
