"""What a reader of a table or a figure must know: where its numbers come from, and what they leave out."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jsim.allocators.plugins import split_settings
from jsim.allocators.registry import DEFAULT_RULES
from jsim.config.releases import release_of
from jsim.config.settings import write_value
from jsim.report.phrases import replicas
from jsim.report.words import name_of
from jsim.results.flat import Summary, served
from jsim.results.sweep import value_text
from jsim.timing.profile import TERMS

SYNTHETIC = "The requests are synthetic, not recorded."
OVERLOAD = (
    "Requests arrived faster than they were served, so the queue kept growing, and the latencies show only "
    "how long the run was."
)
_RECIPES = {
    "turns": "Chats are whole conversations, each turn with its history.",
    "vllm": "Chats are single turns, as in vLLM's benchmark.",
}
_FREE_UNTIL_MEASURED = ("page_size", "slab_tables", "host")
_BASES = {
    "measured": "fitted to its own measurements",
    "fitted": "fitted to public measurements",
    "estimated": "estimates, wholly or in part scaled from its data sheet",
    "unpriced": "not modelled",
}
_ARRIVALS_BOUND, _LEVEL = 0.9, 0.05
_MOST_NAMED = 5


def provenance(summaries: Iterable[Summary]) -> list[str]:
    """Of one run or of several. What several share is said once."""
    if not (runs := served(summaries)):
        return []
    has_repeats = len({each["alloc"] for each in runs}) < len(runs)
    caveats = {each["alloc"]: told for each in runs if (told := each["allocator"]["caveats"])}
    sources = {each["source"]["name"]: each["source"] for each in runs}
    whose = "{} in one of its runs" if has_repeats else "{}"
    notes = [
        f"Simulated. {' '.join(dict.fromkeys(map(_step_times, runs)))}",
        *server_notes(runs),
        *_assumptions(runs),
        *(
            f"{whose.format(name_of(alloc))}: {told}."
            for alloc, all_told in caveats.items()
            for told in all_told
        ),
        *(note for source in sources.values() for note in _origin(source, with_span=not has_repeats)),
    ]
    return list(dict.fromkeys(notes))


def _step_times(run: Summary) -> str:
    config = run["config"]
    if config["step_time"]:
        return f"Every step takes {config['step_time']:g} s."
    return f"Step times: {Path(config['gpu']).name}, {_BASES[run['hardware']['step_times']]}."


def server_notes(runs: Sequence[Summary]) -> Iterator[str]:
    """The release, and wherein it is not one replica that takes requests as they come, as that one does."""
    yield from release_notes(runs)
    if (counts := sorted(set(map(replicas, runs)))) != [1]:
        number = counts[0] if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
        yield f"{number} replicas: the pool and the batch are a busy one's, on average."
    if (ways := list(dict.fromkeys(_scheduling(each["config"]) for each in runs))) != ["fcfs"]:
        yield f"Scheduling: {'; '.join(ways)}."


def release_notes(runs: Sequence[Summary]) -> Iterator[str]:
    """A result of jsim 0.1.0 has no release."""
    engines = dict.fromkeys(filter(None, (each["config"].get("engine") for each in runs)))
    if versions := [release_of(engine).version for engine in engines]:
        yield f"Defaults and memory accounting: vLLM {', '.join(versions)}."


def _scheduling(config: Summary) -> str:
    """A plug-in is named without its folder, which may name its user."""
    given: str = "prefill-first" if config["prefill_first"] else config.get("scheduling_policy", "fcfs")
    name, _ = split_settings(given)
    policy = given.replace(name, Path(name).name, 1)
    is_async = bool(config.get("async_scheduling"))
    if is_async == (release_of(config["engine"]).async_scheduling if config.get("engine") else False):
        return policy
    return f"{policy}, {'asynchronous' if is_async else 'synchronous'}"


def _assumptions(runs: Sequence[Summary]) -> Iterator[str]:
    """The parts of a step's time that nobody has measured."""
    fitted = [each["hardware"] for each in runs if each["hardware"]["step_times"] != "estimated"]
    if estimated := dict.fromkeys(term for each in fitted for term in each.get("estimated_terms", ())):
        yield f"Only estimated: {', '.join(estimated)}."
    bases = {pair for each in runs for pair in each["hardware"].get("terms", {}).items()}
    if free := [TERMS[name].label for name in _FREE_UNTIL_MEASURED if (name, "unpriced") in bases]:
        yield f"Taken to cost nothing: {', '.join(free)}."
    kernels = [
        (name_of(each["alloc"]), kernel) for each in runs if (kernel := each["hardware"].get("kernel"))
    ]
    for alloc, kernel in kernels:
        if kernel["basis"] != "unpriced":
            factors = f"{kernel['prefill']:g}x in prefill, {kernel['decode']:g}x in decode"
            yield f"Kernel of {alloc}, as {kernel['basis']}: {factors}."
    if allocs := dict.fromkeys(alloc for alloc, kernel in kernels if kernel["basis"] == "unpriced"):
        yield f"Kernel not modelled, so timed as the paged one: {', '.join(allocs)}."


def _origin(source: Summary, *, with_span: bool) -> Iterator[str]:
    if source["stand_in"]:
        yield SYNTHETIC
    elif "tokenizer" in source:
        yield f"The data set was counted with the tokenizer {source['tokenizer']}."
    else:
        span = f"; its arrivals span {source['span_s']:,.1f} s" if with_span else ""
        yield f"The trace was read as {source['format']}{span}."
        if not source.get("has_prefixes", True):
            yield "It does not say what its prompts share, so none of them can hit the prefix cache."
    if recipe := _RECIPES.get(source.get("recipe", "")):
        yield recipe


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
    return f"Matched: Jenga's policies{', but for ' * bool(own)}{', '.join(own)}."


def _unmatched(runs: Sequence[Summary]) -> list[str]:
    lacks = {each["alloc"]: each["unmatched"] for each in runs if each.get("unmatched")}
    return [f"Not matched: {name_of(alloc)} {' and '.join(each)}." for alloc, each in lacks.items()]


def failures(summaries: Iterable[Summary]) -> list[str]:
    return [f"{name_of(each['alloc'])}: {each['error']}" for each in summaries if "error" in each]


def comparison_cautions(summaries: Sequence[Summary]) -> Iterator[str]:
    """Also of a single run, which has no speed-up."""
    runs = served(summaries)
    yield from _unmatched(runs)
    yield from failures(summaries)
    for run in runs:
        if run["rejected"]:
            name = name_of(run["alloc"])
            yield f"{name} rejected {run['rejected']:,} requests, which its figures leave out."
    if "speedup" not in runs[0]:
        return
    if any(each["speedup"] is None for each in runs):
        whole = [each["alloc"] for each in runs if not each["rejected"]]
        has_better = whole and runs[0]["baseline"] not in whole
        advice = f" Try --baseline {whole[0]}, which completed all." if has_better else ""
        yield f"There is no speed-up where the baseline did not complete the same requests.{advice}"
    elif all(abs(x["speedup"] - 1) < _LEVEL and x["limited_by"]["arrivals"] > _ARRIVALS_BOUND for x in runs):
        yield "Few requests ever had to wait, so throughput shows the load and not the allocator."


def sweep_cautions(manifest: Summary, summaries: Sequence[Summary]) -> Iterator[str]:
    runs = served(summaries)
    if manifest["finished"] < manifest["runs"]:
        yield f"Unfinished: {manifest['runs'] - manifest['finished']:,} runs are missing."
    reasons = Counter(each["error"] for each in summaries if "error" in each)
    yield from (f"{count:,} could not run: {reason}" for reason, count in reasons.most_common(_MOST_NAMED))
    if len(reasons) > _MOST_NAMED:
        yield "The column `error` has the other reasons."
    if count := sum(each.get("speedup", 1) is None for each in runs):
        yield f"{count:,} have no speed-up, as the baseline did not complete the same requests."
    if left_out := [each for each in summaries if not each.get("comparable")]:
        whose = some_of(left_out)
        yield f"No means, as a seed failed or rejected more requests than another run did: {whose}."
    if count := sum(each["rejected"] > 0 and each["comparable"] for each in runs):
        yield f"{count:,} rejected some requests, though no more than any other run."
    if behind := [each for each in runs if each.get("overloaded")]:
        yield f"Overloaded: {some_of(behind)}. {OVERLOAD}"
    if points := set_by_load(runs):
        is_all = len(points) == len({str(run["point"]) for run in runs})
        where = "" if is_all else f" at {_first_few(map(_point, points))}"
        yield f"The load and not the allocator sets the throughput{where}, so compare latencies."
    yield from _unmatched(runs)
    distinct = {(str(each["point"]), each["alloc"], each["makespan_s"]) for each in runs}
    if len(distinct) < len(runs) and len(distinct) == len({key[:2] for key in distinct}):
        yield "The seeds changed nothing, as nothing here is drawn at random. The intervals say nothing."


def set_by_load(summaries: Iterable[Summary]) -> list[dict[str, Any]]:
    """The points of a sweep at which every allocator kept up, and so all served the same rate."""
    by_point = defaultdict(list)
    for run in served(summaries):
        by_point[str(run["point"])].append(run)
    return [runs[0]["point"] for runs in by_point.values() if all(map(_kept_up, runs)) and _are_level(runs)]


def _kept_up(run: Summary) -> bool:
    rate = run["config"]["request_rate"]
    signs = (
        run["limited_by"]["arrivals"],
        run["source"]["span_s"] / run["makespan_s"],
        run["requests_per_s"] / rate if rate else 0,
    )
    return not run.get("overloaded") and max(signs) > _ARRIVALS_BOUND


def _are_level(runs: Sequence[Summary]) -> bool:
    first = {run["seed"]: run["requests_per_s"] for run in reversed(runs)}
    return all(abs(run["requests_per_s"] / first[run["seed"]] - 1) < _LEVEL for run in runs)


def some_of(runs: Iterable[Summary]) -> str:
    """The first few, each by its allocator and its point."""
    places = ((name_of(run["alloc"]), _point(run.get("point", {}))) for run in runs)
    return _first_few(" at ".join(filter(None, place)) for place in places)


def _point(point: Summary) -> str:
    return ", ".join(f"{axis} {value_text(axis, value)}" for axis, value in point.items())


def _first_few(texts: Iterable[str]) -> str:
    names = list(dict.fromkeys(texts))
    rest = len(names) - _MOST_NAMED
    return "; ".join(names[:_MOST_NAMED]) + f"; and {rest:,} more" * (rest > 0)


def means_of(seeds: int) -> str:
    return f"Means of {seeds:,} seeds, with 95% intervals by Student's t."


def counted_warnings(summaries: Sequence[Summary]) -> list[str]:
    """Those of a sweep's runs, the most common first."""
    counts, rows = Counter(text for each in summaries for text in each.get("warnings", ())), len(summaries)
    return [
        warning if count == rows else f"in {count:,} of {rows:,} rows: {warning}"
        for warning, count in counts.most_common()
    ]
