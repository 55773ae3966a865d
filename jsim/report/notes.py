"""What a reader of a comparison or a sweep must know: runs that failed, fell behind or cannot be compared."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jsim.allocators.registry import DEFAULT_RULES
from jsim.config.settings import write_value
from jsim.errors import listed
from jsim.report.phrases import counted, label
from jsim.results.contenders import kind_of
from jsim.results.flat import Summary, served
from jsim.results.sweep import value_text

OVERLOAD = (
    "Requests arrived faster than they were served, so the queue kept growing, and the latencies show only "
    "how long the run was."
)
_ARRIVALS_BOUND, _LEVEL = 0.9, 0.05
_MOST_NAMED = 5


def overloaded(summaries: Iterable[Summary]) -> list[str]:
    """The allocators under which the server was. A summary of format 1 does not say."""
    return list(dict.fromkeys(each["alloc"] for each in summaries if each.get("overloaded")))


def matching(runs: Sequence[Summary]) -> str:
    """The policies that a comparison gave to all, if it did."""
    if runs[0].get("unmatched") is None:
        return ""
    options = {key: value for each in runs for key, value in each["allocator"]["options"].items()}
    usual = {**DEFAULT_RULES, **({"guard": False} if options.get("retention") == "likely" else {})}
    own = [
        f"{key}={write_value(options[key])}" for key in usual if options.get(key, usual[key]) != usual[key]
    ]
    return f"All are matched, that is, given Jenga's policies{', but with ' * bool(own)}{listed(own)}."


def _unmatched(runs: Sequence[Summary]) -> list[str]:
    lacks = {each["alloc"]: each for each in runs if each.get("unmatched")}.values()
    return [f"{label(each)} is not fully matched, as it {listed(each['unmatched'])}." for each in lacks]


def failures(summaries: Iterable[Summary]) -> list[str]:
    return [f"{label(each)}: {each['error']}" for each in summaries if "error" in each]


def comparison_cautions(summaries: Sequence[Summary]) -> Iterator[str]:
    """Also of a single run, which has no speed-up."""
    runs = served(summaries)
    yield from _unmatched(runs)
    yield from failures(summaries)
    for run in runs:
        if run["rejected"]:
            yield f"{label(run)} rejected {counted(run['rejected'], 'request')}, which its figures leave out."
    if "speedup" not in runs[0]:
        return
    if any(each["speedup"] is None for each in runs):
        whole = [each["alloc"] for each in runs if not each["rejected"]]
        has_better = whole and runs[0]["baseline"] not in whole
        advice = f" Try --baseline {whole[0]}, which completed all." if has_better else ""
        yield f"There is no speed-up where the baseline did not complete the same requests.{advice}"
    elif are_level(runs) and all(map(kept_up, runs)):
        yield f"The server kept up, so throughput shows the load and not the {kind_of(runs)}."


def sweep_cautions(manifest: Summary, summaries: Sequence[Summary]) -> Iterator[str]:
    runs = served(summaries)
    if manifest["finished"] < manifest["runs"]:
        yield f"Unfinished: {manifest['runs'] - manifest['finished']:,} runs are missing."
    reasons = Counter(each["error"] for each in summaries if "error" in each)
    yield from (f"{count:,} could not run: {reason}" for reason, count in reasons.most_common(_MOST_NAMED))
    if len(reasons) > _MOST_NAMED:
        yield "The column `error` has the other reasons."
    if count := sum(each.get("speedup", 1) is None for each in runs):
        yield f"There is no speed-up for {counted(count, 'run')}, as the baseline completed other requests."
    if left_out := [each for each in summaries if not each.get("comparable")]:
        whose = some_of(left_out)
        yield f"No means are given where a seed failed, or rejected more requests than another run: {whose}."
    if count := sum(each["rejected"] > 0 and each["comparable"] for each in runs):
        yield f"{counted(count, 'run')} rejected some requests, though no more than any other run."
    if behind := [each for each in runs if each.get("overloaded")]:
        yield f"The server was overloaded under {some_of(behind)}. {OVERLOAD}"
    if points := set_by_load(runs):
        is_all = len(points) == len({str(run["point"]) for run in runs})
        where = "" if is_all else f" at {_first_few(map(_point, points))}"
        yield f"Compare latencies, as the load and not the {kind_of(runs)} sets the throughput{where}."
    yield from _unmatched(runs)
    distinct = {(str(each["point"]), each["alloc"], each["makespan_s"]) for each in runs}
    if len(distinct) < len(runs) and len(distinct) == len({key[:2] for key in distinct}):
        yield "The seeds changed nothing, as nothing here is drawn at random. The intervals say nothing."


def set_by_load(summaries: Iterable[Summary]) -> list[dict[str, Any]]:
    """The points of a sweep at which every allocator kept up, and so all served the same rate."""
    by_point = defaultdict(list)
    for run in served(summaries):
        by_point[str(run["point"])].append(run)
    return [runs[0]["point"] for runs in by_point.values() if all(map(kept_up, runs)) and are_level(runs)]


def kept_up(run: Summary) -> bool:
    rate = run["config"]["request_rate"]
    signs = (
        run["limited_by"]["arrivals"],
        run["source"]["span_s"] / run["makespan_s"],
        run["requests_per_s"] / rate if rate else 0,
    )
    return not run.get("overloaded") and max(signs) > _ARRIVALS_BOUND


def are_level(runs: Sequence[Summary]) -> bool:
    """Whether they have about the same throughput; in a sweep, seed by seed."""
    first = {run.get("seed"): run["requests_per_s"] for run in reversed(runs)}
    return all(abs(run["requests_per_s"] / first[run.get("seed")] - 1) < _LEVEL for run in runs)


def some_of(runs: Iterable[Summary]) -> str:
    """The first few, each by its allocator and its point."""
    places = ((label(run), _point(run.get("point", {}))) for run in runs)
    return _first_few(" at ".join(filter(None, place)) for place in places)


def _point(point: Summary) -> str:
    return ", ".join(f"{axis} {value_text(axis, value)}" for axis, value in point.items())


def _first_few(texts: Iterable[str]) -> str:
    names = list(dict.fromkeys(texts))
    rest = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + f"; and {rest:,} more" * (rest > 0)


def means_of(seeds: int) -> str:
    return f"Figures are means of {seeds:,} seeds, with 95% intervals by Student's t."


def counted_warnings(summaries: Sequence[Summary]) -> list[str]:
    """Those of a sweep's runs, the most common first."""
    counts, rows = Counter(text for each in summaries for text in each.get("warnings", ())), len(summaries)
    return [
        warning if count == rows else f"in {count:,} of {rows:,} rows: {warning}"
        for warning, count in counts.most_common()
    ]
