"""The few figures that a page shows, each with its caption."""

import io
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from matplotlib.axes import Axes
from PIL import Image

from jsim.allocators.plugins import split_settings
from jsim.plots import canvas
from jsim.plots.choice import Choice
from jsim.plots.runs import summaries_in
from jsim.plots.sources import relabelled
from jsim.report.page.document import Picture
from jsim.report.phrases import label
from jsim.results.comparison import ComparisonData
from jsim.results.paths import without_home
from jsim.results.run import RunData
from jsim.results.sweep import SweepData

_Source = TypeVar("_Source", bound=RunData | ComparisonData | SweepData)
_MOST = 6
_REPEATS = {"metric_lines": 3, "measured_and_predicted": 3} | dict.fromkeys(
    ("latency_against_target", "latency_against_rate", "metric_bars", "latency_cdf"), 2
)
"""Of other kinds of figure there is one."""
_WIDEST_PIXELS = 1800
_LATENCIES = {"TTFT": "time to the first token", "TPOT": "time per output token"}
_CAPTIONS = {
    "size_bars": "The {x} of each candidate, with the fewest replicas that meet the targets.",
    "latency_against_target": "Each candidate's {x} beside the target, and what one replica fewer gives.",
    "rate_bars": "The highest request rate at which each allocator meets the targets.",
    "capacity_bars": "How many requests fit at once under each allocator, and the share of memory it wastes.",
    "measured_and_predicted": "Measurement beside prediction: the {y} against the {x}.",
    "speedup_bars": "Throughput as a multiple of the baseline's. Much of it can come from prefix hits.",
    "latency_against_rate": "The {y} against the {x}.",
    "metric_lines": "The {y} against the {x}.",
    "metric_bars": "The {x}, beside the share of prompt tokens that came from the cache.",
    "ledger_bars": "Where the KV pool goes, averaged over time. Waste is the share of the memory in use that "
    "is not needed.",
    "latency_cdf": "The share of requests whose {x} is at most so much. Further left is faster.",
    "heat_map": "Each cell is one point of the sweep: the {y} against the {x}.",
    "load_spread": "How evenly each router spreads the requests over the replicas.",
    "load_by_replica": "The prompt tokens that each replica was sent, and how many of them it had cached.",
    "batch_over_time": "How many requests decode at once as the run goes on.",
    "ledger_over_time": "The state of every byte of the KV pool as the run goes on.",
}
"""By the function that draws it, the most telling first. `x` and `y` are the labels of its axes."""


def pictures_of(choice: Choice) -> list[Picture]:
    """So few that the page is small and soon made."""
    draws: list[Any] = list(choice.figures.values())
    shown = [
        (draw, caption)
        for kind, caption in _CAPTIONS.items()
        for draw in [each for each in draws if each.func.__name__ == kind][: _REPEATS.get(kind, 1)]
    ]
    return [picture(*each) for each in shown[:_MOST]]


def without_homes(source: _Source) -> _Source:
    """Format 1 has a plug-in's path as it was typed, and no search of the page would find it in a picture."""
    runs = source.summaries if isinstance(source, SweepData) else summaries_in(source)
    named = {each["alloc"] for each in runs if without_home(label(each)) != label(each)}
    return relabelled(source, {alloc: Path(split_settings(alloc)[0]).name for alloc in named})


def picture(draw: Callable[..., Axes], caption: str) -> Picture:
    """One column wide, so that its type can be read on a phone."""
    with canvas.drawing_for_a_browser() as ax:
        draw(ax=ax)
    x, y = (" ".join(each.split()) for each in (ax.get_xlabel(), ax.get_ylabel()))
    said = " ".join([caption.format(x=_spelt_out(x), y=_spelt_out(y)), *_notes(ax)])
    alt = f"A chart of {' against '.join(filter(None, (y, x)))}."
    content, form = canvas.for_a_browser(ax.figure)
    if form == "svg":
        return Picture(content, "image/svg+xml", said, alt)
    return Picture(_smaller(io.BytesIO(content)), "image/png", said, alt)


def _notes(ax: Axes) -> Iterator[str]:
    if canvas.is_drawn(ax):
        yield from canvas.notes_of(ax, general=False)
        if canvas.data_of(ax).filter(regex="_low$").notna().to_numpy().any():
            yield "Any bands or whiskers are 95% intervals over the seeds."


def _spelt_out(axis: str) -> str:
    """Without its unit. An axis of cases has no label."""
    words = axis.partition(" (")[0] or "case"
    return " ".join(_LATENCIES.get(word, word) for word in words.split())


def stored_picture(path: Path, caption: str, alt: str) -> list[Picture]:
    """None if the file is gone, or is no PNG."""
    with suppress(OSError, Image.DecompressionBombError):
        return [Picture(_smaller(path), "image/png", caption, alt, is_wide=True)]
    return []


def _smaller(png: Path | io.BytesIO) -> bytes:
    with Image.open(png, formats=["PNG"]) as image:
        image.thumbnail((_WIDEST_PIXELS, image.height))
        image.convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(content := io.BytesIO(), "PNG")
    return content.getvalue()
