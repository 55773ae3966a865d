"""The times of several models that take turns on one GPU."""

from collections.abc import Sequence
from typing import Any

from jsim.timing.executor import Parts, Step, Trend
from jsim.timing.front_end import FrontEndCost
from jsim.timing.predictors import OperatorTime


class Turns:
    """A step takes the time that it would if its model were alone. To change models costs nothing."""

    def __init__(self, models: Sequence[OperatorTime]) -> None:
        self._models = models
        self.prices_pages = any(each.prices_pages for each in models)
        front_ends = [each.front_end for each in models if each.front_end]
        self.front_end = FrontEndCost.of_models(front_ends) if front_ends else None

    def execute(self, step: Step) -> int:
        return self._models[step.model].execute(step)

    def trend(self, step: Step) -> Trend:
        return self._models[step.model].trend(step)

    def parts(self, step: Step, duration_ps: int) -> Parts | None:
        return self._models[step.model].parts(step, duration_ps)

    def spare_ps(self, step: Step) -> int:
        return self._models[step.model].spare_ps(step)

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for each in self._models for warning in each.warnings))

    def describe(self) -> dict[str, Any]:
        """With every term that any model's times rest on."""
        told = [each.describe() for each in self._models]
        return told[0] | {
            "terms": {name: basis for each in told for name, basis in each["terms"].items()},
            "estimated_terms": list(dict.fromkeys(term for each in told for term in each["estimated_terms"])),
        }
