"""How many GPUs the traffic needs: `size`."""

from typing import TYPE_CHECKING, Any

from jsim.api.answers import answered
from jsim.api.calls import Printable, keywords_of, warn
from jsim.config.schema import options_of
from jsim.config.size import SizeOptions
from jsim.experiments.size.run import size_candidates
from jsim.experiments.sweep.axes import named_values
from jsim.experiments.sweep.launches import with_launches_read
from jsim.results.answers import SizingData
from jsim.results.folders import SIZE_FOLDER
from jsim.results.size import warnings_of

if TYPE_CHECKING:
    from rich.console import RenderableType


class Sizing(SizingData, Printable):
    """Each candidate's fewest replicas, the cheapest first. docs/sizing.md defines every field."""

    def __rich__(self) -> "RenderableType":
        from jsim.report.size import size_view

        return size_view(self.summaries)

    def __repr__(self) -> str:
        return f"<Sizing: {', '.join(str(each['replicas']) for each in self.summaries)} replicas>"


def _with_launches(given: dict[str, Any]) -> dict[str, Any]:
    vary = named_values(options_of(SizeOptions)["vary"].check(given.get("vary")))
    return with_launches_read(given | {"vary": vary})


@keywords_of(SizeOptions, _with_launches)
def size(options: SizeOptions) -> Sizing:
    """Find the fewest replicas that meet the targets for p99 TTFT and TPOT, for each candidate.

        jsim.size(trace="trace.csv", ttft_p99=2, vary={"tp": [1, 2]}, gpu_price=2.5).table

    The keywords are the options of `jsim size`. A candidate for which no count is enough is a row with its
    `reason`.

    Raises:
        InputError: An option or a file cannot be used, or no candidate can be run at all.
    """
    result = answered(SIZE_FOLDER, options, lambda keywords: Sizing(keywords, size_candidates(options)))
    warn(warnings_of(result.summaries))
    return result
