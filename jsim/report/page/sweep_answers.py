"""What a sweep or a study comes to."""

import math
from collections.abc import Callable, Iterator, Sequence
from statistics import geometric_mean

from jsim.errors import listed
from jsim.report.captions import one_seed, span
from jsim.report.notes import overloaded, set_by_load
from jsim.report.page.answers import is_a_batch, is_ideal, limits_of, times
from jsim.report.phrases import counted, figure, percent
from jsim.report.study import BOUNDED, QUICK, hit_rates, simulated
from jsim.report.words import axis_label, name_of, tick_texts
from jsim.results.contenders import kind_of
from jsim.results.flat import Summary, flattened, served
from jsim.results.intervals import over_seeds
from jsim.results.measures import CLOSE, MET
from jsim.results.sweep import Cell, SweepData
from jsim.units import format_seconds

_MOST_ROWS = 3
_LITTLE = 0.05


def sweep_answer(sweep: SweepData) -> list[str]:
    """Speed-ups are taken only from the points at which the server, and not the load, sets the pace."""
    manifest, by_load = sweep.manifest, set_by_load(sweep.summaries)
    cells = [each for each in sweep.cells() if not math.isnan(each.means()["requests_per_s"])]
    others = [each for each in cells if each.alloc != manifest["baseline"] and each.point not in by_load]
    paired = [each for each in others if not math.isnan(each.means()["speedup"])]
    if paired:
        said, *limits = _speedups([x for x in paired if not is_ideal(x.runs[0])] or paired, cells, manifest)
        places = f"At {counted(len(by_load), 'further point')} all keep up with the load, and serve the same."
        limits.append(places * bool(by_load))
        if len({str(each.point) for each in cells}) > 1:
            limits.append(_ranges(cells, names_allocs=True))
    elif cells:
        is_level = len(manifest["alloc"]) > 1 and all(each.point in by_load for each in cells)
        level = f"The {kind_of(cells[0].runs)}s all keep up with the load, and serve the same. " * is_level
        said, limits = level + _ranges(cells, names_allocs=len(manifest["alloc"]) > 1), []
    else:
        said, limits = "This sweep has no figures to go by.", []
    return [_unfinished(manifest) + said, *limits, *_limits(sweep)]


def _unfinished(manifest: Summary) -> str:
    done, runs = manifest["finished"], manifest["runs"]
    return f"Only {done:,} of {runs:,} runs have ended, so this may change. " if done < runs else ""


def axis_name(axis: str) -> str:
    """Without its unit."""
    return axis_label(axis).partition(" (")[0] or "case"


def _point(cell: Cell) -> str:
    return ", ".join(f"{axis_name(axis)} {tick_texts(axis, [x])[0]}" for axis, x in cell.point.items())


def _speedups(paired: Sequence[Cell], cells: Sequence[Cell], manifest: Summary) -> Iterator[str]:
    """Of the allocator with the highest, among those that have one at the most points."""
    by_alloc = {alloc: [x for x in paired if x.alloc == alloc] for alloc in {x.alloc: 0 for x in paired}}
    own = max(by_alloc.values(), key=lambda x: (len(x), geometric_mean(c.means()["speedup"] for c in x)))
    own.sort(key=lambda each: each.means()["speedup"])
    name, baseline = name_of(own[0].alloc), name_of(manifest["baseline"])
    theirs = [x for x in cells if x.alloc == manifest["baseline"] and x.point in [each.point for each in own]]
    low, high = (times(each.means() | {"speedup_bound": each.bound}) for each in (own[0], own[-1]))
    said = f"{name} serves {low} as many requests a second as {baseline}"
    if low != high:
        said += f" at {_point(own[0])}, and {high} at {_point(own[-1])}"
    elif len(own) == 1 and own[0].point:
        said += f" at {_point(own[0])}"
    ours, other = (
        span([x.means()["prefix_hit_rate"] for x in each], percent) for each in (own, theirs or own)
    )
    said += f". It has {ours} prefix hits" + f", against {other}" * bool(theirs) + "."
    unsure = sum(each.means()["speedup_low"] < 1 < each.means()["speedup_high"] for each in own)
    if unsure == len(own):
        yield (
            f"These runs cannot tell {name} from {baseline}, as every 95% interval of its speed-up includes "
            f"1. More seeds may. On average, {said}"
        )
    else:
        is_level = all(abs(each.means()["speedup"] - 1) < _LITTLE for each in own)
        yield f"{name} and {baseline} differ little. " * is_level + said
        if unsure:
            yield f"At {unsure:,} of {len(own):,} points it may be chance: the 95% interval includes 1."
    if len(rivals := [name_of(alloc) for alloc in by_alloc if len(by_alloc[alloc]) == len(own)]) > 1:
        yield f"Of {listed(rivals)}, {name} has the highest mean speed-up."


def _ranges(cells: Sequence[Cell], *, names_allocs: bool) -> str:
    """An overloaded server has no latency to tell, nor has a job that is sent at once."""

    def ends(own: Sequence[Cell], metric: str, show: Callable[[float], str]) -> str:
        means = [(over_seeds(list(map(flattened, each.runs)), metric).mean, each) for each in own]
        (low, first), (high, last) = (pick(means, key=lambda each: each[0]) for pick in (min, max))
        if show(low) == show(high):
            return show(low)
        return f"from {show(low)} ({place(first)}) to {show(high)} ({place(last)})"

    def place(cell: Cell) -> str:
        return ", ".join(filter(None, (name_of(cell.alloc) * names_allocs, _point(cell))))

    said = f"The throughput is {ends(cells, 'requests_per_s', lambda x: f'{figure(x)} requests/s')}."
    if steady := [each for each in cells if not (overloaded(each.runs) or is_a_batch(each.runs[0]))]:
        where = "Where the server keeps up, the" if len(steady) < len(cells) else "The"
        said += f" {where} p99 time to the first token is {ends(steady, 'ttft_s_p99', format_seconds)}."
    return said


def _limits(sweep: SweepData) -> Iterator[str]:
    summaries = sweep.summaries
    runs, total = served(summaries), counted(len(summaries), "run")
    if count := sum(bool(each.get("overloaded")) for each in runs):
        yield f"In {count:,} of {total} the server does not keep up with the load."
    if count := sum(each["rejected"] > 0 for each in runs):
        yield f"In {count:,} of {total} it rejected requests, which the figures leave out."
    if count := len(summaries) - len(runs):
        yield f"{count:,} of {total} could not be made."
    if runs and (note := one_seed(sweep.manifest["seeds"], runs)):
        yield note
    yield from limits_of(runs)


def study_answer(study: Summary, sweep: SweepData) -> list[str]:
    """Its first ratio that is judged, or else its first measure; and how much of its table is met."""
    if study["quick"]:
        return [f"{QUICK} Leave out --quick for an answer."]
    table = study["table"]
    what = max(table, key=lambda each: bool(each["over"] and each["verdict"]))["what"]
    rows = [each for each in table if each["what"] == what and each["simulated"] is not None]
    if len(rows) > _MOST_ROWS:
        low, *_, high = sorted(rows, key=lambda each: each["simulated"])
        figures = f"from {_figure(low)} to {_figure(high)}"
    else:
        figures = listed(map(_figure, rows)) or "no figure"
    published = [each["verdict"] for each in table if each["published"]]
    aimed_at = [each["verdict"] for each in table if each["verdict"] and not each["published"]]
    aimed_at = [each for each in aimed_at if each.startswith((MET, "missed"))]
    ratios = [each for each in rows if each["over"] and each["simulated_low"] is not None]
    unsure = sum(each["simulated_low"] < 1 < each["simulated_high"] for each in ratios)
    return [
        f"The study measures “{what}”: {figures}."
        + f" It comes within {CLOSE:.0%} of {_met(published)} published figures." * bool(published)
        + f" It meets {_met(aimed_at)} targets." * bool(aimed_at),
        f"For {unsure:,} of {len(rows):,} ratios it may be chance: the 95% interval includes 1."
        * bool(unsure),
        BOUNDED * any(each.get("bound") for each in table),
        *_limits(sweep),
    ]


def _met(verdicts: Sequence[str]) -> str:
    return f"{sum(each.startswith(MET) for each in verdicts):,} of {len(verdicts):,}"


def _figure(row: Summary) -> str:
    hits = (rates := " against ".join(hit_rates(row))) and f"prefix hits {rates}"
    where = "; ".join(filter(None, (name_of(row["alloc"]), row["point"], hits)))
    return f"{simulated(row)} ({where})"
