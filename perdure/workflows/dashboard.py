"""What an operator sees of a run in the Temporal UI."""

from typing import Any

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from perdure.core.control import Options, Position
from perdure.core.status import State


class Dashboard:
    def __init__(self, options: Options) -> None:
        self._enabled = options.search_attributes
        self._attributes = {"PerdureAgent": options.agent, "PerdureRoot": options.root_id}
        self._summary: dict[str, Any] = {}

    def show(self, state: State, doing: str, position: Position) -> None:
        # An indented block is literal in Markdown, whatever the model put in a call's summary.
        workflow.set_current_details(f"**{state}**, turn {position.turn}\n\n    {doing}")
        self._summary = {"state": state, "doing": doing, "turn": position.turn}
        self._attributes |= {"PerdureState": state, "PerdureModel": position.model}
        if position.outcome:
            self._attributes["PerdureOutcome"] = position.outcome
        if not self._enabled:
            return
        known = workflow.info().typed_search_attributes
        wanted = {SearchAttributeKey.for_keyword(k): v for k, v in self._attributes.items()}
        if changes := [key.value_set(v) for key, v in wanted.items() if known.get(key) != v]:
            workflow.upsert_search_attributes(changes)

    @property
    def summary(self) -> dict[str, Any]:
        return self._summary
