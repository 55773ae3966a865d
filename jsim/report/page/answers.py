"""What a run or a comparison comes to, for a reader who will read no further.

An answer is a sentence or two, and then each thing that limits them. It claims no more than the tables do.
"""

from collections.abc import Iterator, Sequence

from jsim.errors import listed
from jsim.report.captions import span
from jsim.report.fleet import cost
from jsim.report.notes import are_level, kept_up, overloaded
from jsim.report.phrases import counted, figure, label, percent, targets
from jsim.report.provenance import SYNTHETIC
from jsim.results.contenders import as_run, kind_of
from jsim.results.flat import Summary, served
from jsim.units import format_seconds

_AT = {"upper": "at most ", "lower": "at least ", None: ""}
_MOSTLY = 0.5
_ONE_SEED = "This is one run of each, so a small difference may be chance."
_AT_ONCE = {
    False: "The requests were all sent at once, so their latencies include the wait behind the others.",
    True: "The conversations all began at once, so the longest sets the time.",
}
"""By whether the requests have turns."""


def run_answer(run: Summary) -> list[str]:
    rate = (
        f"{figure(run['requests_per_s'])} requests/s ({figure(run['output_tokens_per_s'])} output tokens/s)"
    )
    if run.get("overloaded"):
        said = f"The server does not keep up with this load. It serves {rate} while its queue keeps growing."
    elif is_a_batch(run):
        job = counted(run["completed"], "request")
        said = f"The server gets through {job} in {format_seconds(run['makespan_s'])}, which is {rate}."
    else:
        said = f"The server handles {rate}. {_latencies(run)}."
    if run.get("goodput_per_s") is not None:
        said += f" {percent(run['slo_attainment'])} of the requests meet {targets(run)}."
    if price := cost(run):
        said += f" It costs {price}."
    return [
        said,
        *rejections([run]),
        "The latencies below show only how long the run was. Add replicas, or lower the load."
        * bool(run.get("overloaded")),
        _short_of_memory(run),
        _AT_ONCE[bool(run["source"].get("has_turns"))] * is_a_batch(run),
        *limits_of([run]),
    ]


def _short_of_memory(run: Summary) -> str:
    if (share := run["limited_by"]["memory"]) < _MOSTLY:
        return ""
    preempted = counted(run["preemptions"], "preemption")
    return f"Requests waited for room in the KV pool {share:.0%} of the time, with {preempted}."


def is_a_batch(run: Summary) -> bool:
    return not (run["source"]["span_s"] or run["source"].get("clients") or run["config"]["max_concurrency"])


def _latencies(run: Summary) -> str:
    first, later = run["ttft_s"]["p99"], run["tpot_s"]["p99"]
    then = "" if later is None else f", and 99% get later ones within {format_seconds(later)} on average"
    return f"99% of requests get their first token within {format_seconds(first)}{then}"


def rejections(runs: Sequence[Summary]) -> Iterator[str]:
    for count in dict.fromkeys(run["rejected"] for run in runs if run["rejected"]):
        own = [run for run in runs if run["rejected"] == count]
        who = "The server" if len(own) == len(runs) else listed(map(label, own))
        sent = counted(count + own[0]["completed"], "request")
        yield f"{who} rejected {count:,} of {sent}, which the figures leave out."


def limits_of(runs: Sequence[Summary]) -> Iterator[str]:
    """What limits any answer that rests on these runs."""
    if any(run.get("turns_behind") and not run["overloaded"] for run in runs):
        yield "Conversations fell behind their recorded times, so the load was lighter than the trace's."
    if any("overloaded" not in run and run["source"]["span_s"] for run in runs):
        yield "This result is from before jsim told whether a server keeps up, so it may be overloaded."
    if any(run["config"]["step_time"] for run in runs):
        yield "Each step was given a fixed time, so the times are not those of a real GPU."
    elif any(run["hardware"]["step_times"] in ("estimated", "unpriced") for run in runs):
        yield "The GPU's times are estimated, and not fitted to measurements."
    if any(run["source"]["stand_in"] for run in runs):
        yield f"{SYNTHETIC} Real traffic may give other figures."


def comparison_answer(rows: Sequence[Summary]) -> list[str]:
    runs, kind = served(rows), kind_of(rows)
    failed = listed(label(each) for each in rows if "error" in each)
    unserved = failed and f"{failed} cannot serve this case."
    if len(runs) == 1:
        said, *limits = run_answer(runs[0])
        return [f"There is only {label(runs[0])}, and so nothing to compare. {said}", unserved, *limits]
    real, ideal = [x for x in runs if not is_ideal(x)], listed(label(x) for x in runs if is_ideal(x))
    baseline = next((each for each in runs if each["alloc"] == each["baseline"]), None)
    rivals = [each for each in real if each["speedup"] and each is not baseline]
    rivals = rivals or [each for each in runs if each["speedup"] and each is not baseline]
    if not (baseline and rivals):
        said = f"The {kind}s cannot be ranked, as none completed the same requests as the baseline."
    elif are_level(paired := [baseline, *rivals]):
        said = _level(paired, is_everyone=len(paired) == len(rows))
    else:
        said = _fastest(rivals, baseline)
    unranked = listed(label(each) for each in runs if rivals and not each["speedup"])
    behind = listed(label(each) for each in runs if each["alloc"] in overloaded(runs))
    return [
        said,
        behind and f"The server does not keep up with this load under {behind}: its queue keeps growing.",
        *rejections(runs),
        unranked and f"There is no speed-up for {unranked}, as the baseline completed other requests.",
        unserved,
        ideal and f"{ideal} is there as a yardstick. No real server can be built so.",
        _ONE_SEED,
        *limits_of(runs),
    ]


def is_ideal(row: Summary) -> bool:
    allocator = as_run(row)["allocator"]
    return allocator["name"] == "ideal" or bool(allocator.get("oracle"))


def _level(runs: Sequence[Summary], *, is_everyone: bool) -> str:
    who = f"The {kind_of(runs)}s" if is_everyone else listed(map(label, runs))
    rates = span([each["requests_per_s"] for each in runs], figure)
    if not all(map(kept_up, runs)):
        hits = span([each["prefix_hit_rate"] for each in runs], percent)
        return f"{who} differ little: they serve {rates} requests/s, with {hits} prefix hits."
    best, *_, worst = sorted(runs, key=lambda each: each["ttft_s"]["p99"])
    lowest, highest = (format_seconds(each["ttft_s"]["p99"]) for each in (best, worst))
    spread = f"{lowest} under {with_hits(best)}, and {highest} under {with_hits(worst)}"
    return (
        f"{who} all keep up with this load, at {rates} requests/s. 99% of requests get their first token "
        f"within {lowest + ' under each' if lowest == highest else spread}."
    )


def with_hits(run: Summary) -> str:
    return f"{label(run)} ({percent(run['prefix_hit_rate'])} prefix hits)"


def _fastest(rivals: Sequence[Summary], baseline: Summary) -> str:
    """Of two that are as fast, one whose speed-up is no mere upper bound comes first."""
    best, *others = sorted(rivals, key=lambda x: (-round(x["speedup"], 2), x.get("speedup_bound") == "upper"))
    said = (
        f"{label(best)} serves {times(best)} as many requests a second as {label(baseline)} "
        f"({figure(best['requests_per_s'])} against {figure(baseline['requests_per_s'])}), with "
        f"{percent(best['prefix_hit_rate'])} prefix hits against {percent(baseline['prefix_hit_rate'])}."
    )
    if (matched := best.get("matched")) and matched["speedup"] and times(matched) != times(best):
        said += f" With the same caching policies for both, it is {times(matched)}."
    if best["speedup"] < 1:
        return f"{label(baseline)} is the fastest here. {'Next, ' * bool(others)}{said}"
    if close := listed(label(each) for each in others if are_level([best, each])):
        return f"{said} About as fast: {close}."
    return f"{said} Next is {label(others[0])}, with {times(others[0])}." if others else said


def times(row: Summary) -> str:
    return f"{_AT[row.get('speedup_bound')]}{row['speedup']:.2f} times"
