"""What a sizing, a search or a count of what fits comes to."""

from collections.abc import Sequence

from jsim.errors import listed
from jsim.report.page.answers import is_ideal, limits_of, rejections, times, with_hits
from jsim.report.phrases import counted, dollars, figure, label, percent
from jsim.report.provenance import pool_basis
from jsim.report.size import is_priced
from jsim.results.flat import Summary, served
from jsim.results.size import candidate_name, is_too_few, with_answers
from jsim.units import format_seconds

_ALL_SERVED = 0.9
_FOR = {"ttft_s": "to the first token", "tpot_s": "for each later token"}
_P99 = "A p99 latency is one that 99% of requests stay within."


def size_answer(entries: Sequence[Summary]) -> list[str]:
    """Of the first candidate, which is the cheapest."""
    best, found = entries[0], with_answers(entries)
    if not (run := best["summary"]):
        return [f"No number of replicas was found that meets {_targets(best)}.", best["reason"]]
    verb = "meets" if best["replicas"] == 1 and not run["fleet"]["prefill"] else "meet"
    said = f"{_fleet(run)} {verb} {_targets(best)} {_load(run)}"
    if per_hour := best["usd_per_hour"]:
        said += f", for {dollars(per_hour)} an hour"
    if len(entries) > 1:
        said += f". {_rank(entries, found)}"
    if is_too_few(best):
        more = best["sustained"]["replicas"]
        said += ". That is too few if the traffic goes on" + (f": it then takes {more:,}" if more else "")
    without = len(entries) - len(found)
    return [
        f"{said}.",
        *rejections([run]),
        f"For {without:,} of the candidates, no number of replicas is enough." * bool(without),
        "There is no margin for a failed replica, for growth or for the error in jsim's times.",
        *limits_of([each["summary"] for each in found]),
        _P99,
    ]


def _targets(entry: Summary) -> str:
    told = (f"{format_seconds(most)} {_FOR[name]}" for name, most in entry["targets"].items())
    return f"a p99 latency of {listed(told)}"


def _fleet(run: Summary) -> str:
    gpu, fleet = run["hardware"]["gpu"], run["fleet"]
    sides = {"prefill replica": fleet["prefill"], "decode replica": fleet} if fleet["prefill"] else {}
    return listed(
        f"{counted(side['replicas'], noun)} of {counted(side['gpus_each'], f'{gpu} GPU')}"
        for noun, side in (sides or {"replica": fleet}).items()
    )


def _load(run: Summary) -> str:
    if clients := run["source"]["clients"]:
        return f"with {counted(clients, 'session' if run['source']['sessions'] else 'client')}"
    rate = run["config"]["request_rate"]
    return f"at {rate:g} requests/s" if rate else "on these requests"


def _rank(entries: Sequence[Summary], found: Sequence[Summary]) -> str:
    best, key = entries[0], "usd_per_hour" if is_priced(entries) else "gpus"
    ties = sum(each[key] == best[key] for each in found) - 1
    rank = "costs least" if is_priced(entries) else "takes the fewest GPUs"
    level = f", level with {ties:,} more" * bool(ties)
    return f"Of {len(entries):,} candidates, this one ({candidate_name(best, entries)}) {rank}{level}"


def search_answer(entries: Sequence[Summary]) -> list[str]:
    found = served(entries)
    real = [each for each in found if not is_ideal(each["summary"])] or found
    best = max(real, key=lambda each: each["request_rate"])
    level = listed(label(each) for each in real if each["request_rate"] == best["request_rate"])
    rate = f"{figure(best['request_rate'])} requests/s"
    said = f"Under {level}, the server meets {_targets(best)} at up to {rate}."
    baseline = next((each for each in found if each["alloc"] == each["baseline"]), best)
    if best["speedup"] and baseline["request_rate"] != best["request_rate"]:
        ours, theirs = (with_hits(each["summary"]) for each in (best, baseline))
        said += f" So {ours} takes {times(best)} the rate of {theirs}."
    is_short = "time_scale" not in best and best["served_per_s"] < _ALL_SERVED * best["request_rate"]
    failed = [each for each in entries if "error" in each]
    runs = [each["summary"] for each in found]
    return [
        said,
        f"Only {figure(best['served_per_s'])} requests/s ended while others still arrived, so a longer run "
        "may not hold this rate. Raise --num-requests."
        if is_short
        else "",
        *rejections(runs),
        f"No rate was found for {listed(map(label, failed))}, which may be better or worse. Under "
        f"{label(failed[0])}, {failed[0]['error']}"
        if failed
        else "",
        *limits_of(runs),
        _P99,
    ]


def capacity_answer(entries: Sequence[Summary]) -> list[str]:
    failed = listed(label(each) for each in entries if "error" in each)
    if not (found := served(entries)):
        return [f"The server cannot start under {failed}."]
    real = [each for each in found if each["alloc"].partition(":")[0] != "ideal"] or found
    most, fewest = (pick(real, key=lambda each: each["requests"]) for pick in (max, min))

    def under(entry: Summary) -> str:
        return listed(label(each) for each in real if each["requests"] == entry["requests"])

    said = f"The pool holds {counted(most['requests'], 'such request')} at once under {under(most)}"
    if fewest["requests"] < most["requests"]:
        said += f", and only {fewest['requests']:,} under {under(fewest)}"
        said += f" ({label(fewest)} wastes {percent(fewest['waste'])})" if fewest["waste"] else ""
    return [
        f"{said}.",
        failed and f"The server cannot start under {failed}.",
        "This is what fits in memory, with no prefix shared. It says nothing of speed or latency.",
    ]


def capacity_basis(entries: Sequence[Summary]) -> list[str]:
    """How far to trust it."""
    pools = map(pool_basis, served(entries))
    return [
        "Nothing is measured. A request's memory follows from the allocator and the model's sizes.",
        *(f"The pool's size {each}." for each in dict.fromkeys(pools)),
    ]
