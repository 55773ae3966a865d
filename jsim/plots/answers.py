"""The figures of a sizing, of a search and of a count of what fits."""

from collections.abc import Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from jsim.errors import InputError, unknown
from jsim.plots import canvas
from jsim.plots.grid import table
from jsim.plots.rows import beside, height_in, labelled_bars, name_rows, texts_of
from jsim.plots.style import Look, allocator_styles
from jsim.plots.units import fit_axis
from jsim.report.answers import notes_on_answer
from jsim.report.phrases import counted, figure, over_baseline, percent
from jsim.report.size import TOO_FEW, is_priced, replicas_told, targets_told
from jsim.report.words import Quantity, names_of
from jsim.results.answers import AnswerData, CapacityData, SearchData, SizingData
from jsim.results.flat import Summary, served
from jsim.results.size import is_too_few, settings_of
from jsim.units import format_seconds

_Answer = TypeVar("_Answer", bound=AnswerData)
_LETTERS = 22
_ROOM_A_LETTER = 0.04
"""Of the longest bar's label, as a share of that bar."""
_COUNTS: dict[str, Look] = {
    "fewest that are enough": {"marker": "o", "mfc": "#332288"},
    "one fewer": {"marker": "X", "mfc": "#cc6677"},
}


def size_bars(sizing: SizingData, *, ax: Axes | None = None) -> Axes:
    """Each candidate's cost, or without prices its GPUs, at the fewest replicas that meet the targets."""
    entries = _checked(sizing, SizingData).summaries
    has_prices = is_priced(entries)
    metric = "usd_per_hour" if has_prices else "gpus"
    rows = [_candidate(each) | {key: each[key] for key in ("replicas", "gpus", metric)} for each in entries]

    def label(entry: Summary) -> str:
        if not entry["summary"]:
            return "no count is enough"
        count = f"${entry[metric]:,.2f}" if has_prices else counted(entry["gpus"], "GPU")
        return count + "*" * is_too_few(entry)

    return _bars(
        _drawn(sizing, rows),
        _candidate_names(entries),
        (metric, Quantity(metric).label if has_prices else "GPUs"),
        list(map(label, entries)),
        (
            "replicas",
            [replicas_told(each["summary"]["fleet"]) if each["summary"] else "" for each in entries],
        ),
        _with_the_star(f"Within {targets_told(entries[0])}", entries),
        ax,
    )


def latency_against_target(sizing: SizingData, latency: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Each candidate's p99 `ttft_s` or `tpot_s` with its count of replicas, and with one fewer.

    By default it is the first of the two that has a target.
    """
    entries = _checked(sizing, SizingData).summaries
    targets_s = entries[0]["targets"]
    if (latency := latency or next(iter(targets_s))) not in targets_s:
        raise unknown("latency with a target", latency, targets_s)
    quantity, target_s = Quantity(f"{latency}_p99"), targets_s[latency]
    rows = [
        _candidate(entry)
        | {"row": row, "count": count, "replicas": run["replicas"], "target_s": target_s}
        | {quantity.column: run["summary"][latency]["p99"], "too_few": run is entry and is_too_few(entry)}
        for row, entry in enumerate(each for each in entries if each["summary"])
        for count, run in zip(_COUNTS, (entry, entry["one_short"]), strict=True)
        if run and run["summary"][latency]["p99"]
    ]
    if not rows:
        raise InputError(f"no candidate has a {quantity.label} to draw.")
    names = [name for name, each in zip(_candidate_names(entries), entries, strict=True) if each["summary"]]
    content = _drawn(sizing, rows)
    data, keys = content.data, list[canvas.Key]()
    with canvas.drawing(ax, content, height_in(names, 1.5 * len(names) + 1)) as ax:
        name_rows(ax, np.arange(len(names)), names)
        times_s = [*data[quantity.column], target_s]
        fit_axis(ax.xaxis, quantity, times_s, np.outer((0.8, 1.25), times_s), log=True)
        for _, pair in data.groupby("row"):
            ax.plot(pair[quantity.column], pair["row"], color="0.7", lw=0.8)
        for (count, look), above in zip(_COUNTS.items(), (True, False), strict=True):
            if (own := data[data["count"] == count]).empty:
                continue
            (marks,) = ax.plot(own[quantity.column], own["row"], ls="none", ms=5, mec="k", mew=0.3, **look)
            keys.append((marks, count))
            for run in own.to_dict("records"):
                text = f"{run['replicas']:,}" + "*" * run["too_few"]
                place: Look = {"xytext": (0, 3.5 if above else -9), "textcoords": "offset points"}
                ax.annotate(text, (run[quantity.column], run["row"]), ha="center", size=7, **place)
        line = ax.axvline(target_s, color="k", lw=0.8, ls="--", zorder=1)
        canvas.label(ax, quantity.label, "")
        keys.append((line, f"target, {format_seconds(target_s)}"))
        canvas.legend(ax, keys, _with_the_star("The numbers are replicas", entries))
    return ax


def rate_bars(search: SearchData, *, ax: Axes | None = None) -> Axes:
    """Each allocator's highest rate that meets the targets, with its speed-up and its hit rate."""
    entries = _checked(search, SearchData).summaries
    rows = [
        {key: each.get(key) for key in ("alloc", "request_rate", "speedup", "speedup_bound")}
        | {"prefix_hit_rate": each.get("summary", {}).get("prefix_hit_rate")}
        for each in entries
    ]

    def label(entry: Summary) -> str:
        if "error" in entry:
            return "no rate was found"
        has_speedup = entry["speedup"] and entry["alloc"] != entry["baseline"]
        return figure(entry["request_rate"]) + (f" ({over_baseline(entry)})" if has_speedup else "")

    content = _drawn(search, rows)
    return _bars(
        content,
        _allocator_names(entries),
        ("request_rate", "highest rate (requests/s)"),
        list(map(label, entries)),
        ("prefix hits", texts_of("{:.0%}".format, content.data["prefix_hit_rate"])),
        f"Within {targets_told(served(entries)[0])}",
        ax,
    )


def capacity_bars(capacity: CapacityData, *, ax: Axes | None = None) -> Axes:
    """How many requests fit at once under each allocator, with its waste."""
    entries = _checked(capacity, CapacityData).summaries
    rows = [{key: each.get(key) for key in ("alloc", "requests", "waste")} for each in entries]
    content = _drawn(capacity, rows)
    return _bars(
        content,
        _allocator_names(entries),
        ("requests", "requests that fit at once"),
        ["cannot start" if "error" in each else f"{each['requests']:,}" for each in entries],
        ("waste", texts_of(percent, content.data["waste"])),
        capacity.title,
        ax,
    )


def _bars(
    content: canvas.Drawn,
    names: Sequence[str],
    metric: tuple[str, str],
    labels: Sequence[str],
    column: tuple[str, list[str]],
    note: str,
    ax: Axes | None,
) -> Axes:
    """`metric` is a column of the data, with its words. `column` is a heading, with the texts beside."""
    data, places = content.data, np.arange(len(names))
    with canvas.drawing(ax, content, height_in(names, len(names) + 1.5)) as ax:
        name_rows(ax, places, names)
        styles = allocator_styles(dict.fromkeys(data["alloc"]))
        lengths = data[metric[0]].astype(float).fillna(0)
        room = _ROOM_A_LETTER * (2 + len(labels[int(lengths.argmax())]))
        labelled_bars(ax, data.assign(**{metric[0]: lengths}), Quantity(metric[0]), styles, labels, room)
        ax.set_xlim(left=0)
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
        canvas.label(ax, metric[1], "")
        beside(ax, places, column[1], column[0])
        canvas.legend(ax, [], note)
    return ax


def _checked(source: object, kind: type[_Answer]) -> _Answer:
    if not isinstance(source, kind):
        raise InputError(f"this figure is of a {kind.kind.what}, not of a {type(source).__name__}.")
    return source


def _drawn(answer: AnswerData, rows: Sequence[Summary]) -> canvas.Drawn:
    return canvas.Drawn(table(rows, ["alloc"]), partial(notes_on_answer, answer))


def _with_the_star(note: str, entries: Sequence[Summary]) -> str:
    return f"{note}. {TOO_FEW}" if any(map(is_too_few, entries)) else note


def _candidate(entry: Summary) -> dict[str, object]:
    return {**entry["point"], "alloc": entry["alloc"]}


def _candidate_names(entries: Sequence[Summary]) -> list[str]:
    """A word such as h100 needs no name of its axis, as a number does. A lone candidate is its allocator."""

    def name(entry: Summary) -> str:
        words = {"alloc": "", **entry["point"]}
        return ", ".join(
            text if isinstance(words.get(axis), str) else f"{axis} {text}"
            for axis, text in settings_of(entry, entries).items()
        )

    return [
        canvas.wrapped(name(each), _LETTERS) or alloc
        for each, alloc in zip(entries, _allocator_names(entries), strict=True)
    ]


def _allocator_names(entries: Sequence[Summary]) -> list[str]:
    names = names_of(each["alloc"] for each in entries)
    return [canvas.wrapped(names[each["alloc"]], _LETTERS) for each in entries]
