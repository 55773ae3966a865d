"""How many GPUs the traffic needs: `size`."""

from typing import TYPE_CHECKING, Any

from jsim.api.calls import Printable, keywords_of, warn
from jsim.config.schema import options_of
from jsim.config.size import SizeOptions
from jsim.experiments.size.run import size_candidates
from jsim.experiments.sweep.launches import with_launches_read
from jsim.results.cost import COSTS
from jsim.results.flat import flattened
from jsim.results.size import warnings_of
from jsim.results.tables import columns_of, frame

if TYPE_CHECKING:
    import pandas as pd
    from rich.console import RenderableType


class Sizing(Printable):
    """Each candidate's fewest replicas, the cheapest first. docs/sizing.md defines every field."""

    def __init__(self, summaries: list[dict[str, Any]]) -> None:
        self.summaries = summaries
        """What `jsim size --json` prints."""

    @property
    def table(self) -> "pd.DataFrame":
        """A row for each candidate: its settings, `replicas`, `gpus` and costs, and the run with so many."""
        own = (*self.summaries[0]["point"], "alloc", "replicas", "gpus", *COSTS)
        rows = [
            flattened(each["summary"] or {})
            | {key: each[key] for key in (*own, "reason")}
            | {"sustained_replicas": each["sustained"] and each["sustained"]["replicas"]}
            for each in self.summaries
        ]
        return frame(columns_of(rows, own, ["sustained_replicas", "reason"]))

    def __rich__(self) -> "RenderableType":
        from jsim.report.size import size_view

        return size_view(self.summaries)

    def __repr__(self) -> str:
        return f"<Sizing: {', '.join(str(each['replicas']) for each in self.summaries)} replicas>"


def _with_launches(given: dict[str, Any]) -> dict[str, Any]:
    return with_launches_read(given | {"vary": options_of(SizeOptions)["vary"].check(given.get("vary"))})


@keywords_of(SizeOptions, _with_launches)
def size(options: SizeOptions) -> Sizing:
    """Find the fewest replicas that meet the targets for p99 TTFT and TPOT, for each candidate.

        jsim.size(trace="trace.csv", ttft_p99=2, vary={"tp": [1, 2]}, gpu_price=2.5).table

    The keywords are the options of `jsim size`. A candidate for which no count is enough is a row with its
    `reason`.

    Raises:
        InputError: An option or a file cannot be used, or no candidate can be run at all.
    """
    result = Sizing(size_candidates(options))
    warn(warnings_of(result.summaries))
    return result
