"""How many requests fit. It stands apart from the other experiments, so as to start without pandas."""

from typing import TYPE_CHECKING

from jsim.api.answers import answered
from jsim.api.calls import Printable, keywords_of, warn_of_each
from jsim.config.experiments import CapacityOptions
from jsim.experiments.capacity import count_capacity
from jsim.results.answers import CapacityData
from jsim.results.flat import served
from jsim.results.folders import CAPACITY_FOLDER

if TYPE_CHECKING:
    from rich.console import RenderableType


class Capacity(CapacityData, Printable):
    """How many requests fit under each allocator. docs/capacity.md defines every field."""

    def __rich__(self) -> "RenderableType":
        from jsim.report.allocators import capacity_view

        return capacity_view(self.title, self.summaries)

    def __repr__(self) -> str:
        return f"<Capacity: {', '.join(map('{alloc} {requests:,}'.format_map, served(self.summaries)))}>"


@keywords_of(CapacityOptions)
def capacity(options: CapacityOptions) -> Capacity:
    """How many requests of one shape, or of a trace's lengths, fit at once under each allocator.

        jsim.capacity(model="ministral-8b", input_len=100_000).table

    The keywords are the options of `jsim capacity`. Warnings go to the logger "jsim", and into the result.

    Raises:
        InputError: An option or a file cannot be used.
    """
    result = answered(CAPACITY_FOLDER, options, lambda keywords: Capacity(keywords, *count_capacity(options)))
    warn_of_each(result.summaries)
    return result
