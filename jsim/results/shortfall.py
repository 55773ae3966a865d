"""Whether a fleet is enough for its targets; and if not, why, in words that an operator can act on."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from jsim.results.diagnoses import diagnose
from jsim.results.diagnoses.diagnosis import NOTABLE, Diagnosis
from jsim.results.diagnoses.limits import FASTER, all_waits, imbalance, slow_replies
from jsim.results.diagnoses.lost_hits import lost_hits, prefix_routers
from jsim.results.diagnoses.settings import Settings
from jsim.results.flat import Summary
from jsim.results.imbalance import spreads
from jsim.results.limits import waits_for_host
from jsim.results.tables import Columns
from jsim.units import format_seconds

PERCENTILE = 99
LATENCIES = {"ttft_s": "TTFT", "tpot_s": "TPOT"}

_Targets = Mapping[str, float]
_MOST_CAUSES = 2


class Alone(NamedTuple):
    """A target that is missed by requests that each have a replica to themselves."""

    latency: str
    least_s: float
    """At the percentile."""
    prompt_tokens: int
    """Of the request that is there, as are the fields below."""
    cached_tokens: int
    taken_s: float


def late(summary: Summary, targets_s: _Targets) -> list[str]:
    """Outputs of one token meet any TPOT."""
    return [name for name, most_s in targets_s.items() if (summary[name]["p99"] or 0) > most_s]


def missed(summary: Summary, requests: Columns, targets_s: _Targets) -> list[str]:
    """A rejection counts even in the warm-up, as that request is part of the traffic too."""
    return ["rejected"] * bool((requests["status"] == "rejected").any()) + late(summary, targets_s)


def busiest_share(summary: Summary) -> float:
    """Of the requests, on the replicas that are being counted."""
    return spreads(summary)[-1].share


def has_decode_to_spare(summary: Summary) -> bool:
    """Whether there are prefill replicas, and requests seldom wait for the others or their links."""
    fleet, decoders = summary["fleet"], summary["replicas"]
    if not (prefill := fleet["prefill"]):
        return False
    has_fewer_links = 2 * prefill["replicas"] * prefill["gpus_each"] > fleet["gpus"]
    causes = ("memory", "sequence_cap", "token_budget", *["transfer"] * has_fewer_links)
    return fmean(sum(each["limited_by"][cause] for cause in causes) for each in decoders) < NOTABLE


def falls_short(summary: Summary, targets_s: _Targets) -> str:
    return " ".join([_misses(summary, targets_s), *_causes(summary, late(summary, targets_s))])


def cannot_last(summary: Summary) -> str:
    if summary["turns_behind"]:
        cause = "turns are sent ever later, and no latency counts that wait"
    else:
        cause = "the requests end so soon: they arrive faster than they are served"
    return f"{_with(summary)}, the targets are met only because {cause}."


def rejections_told(summary: Summary) -> str:
    """Its warnings of them, which name their causes."""
    return " ".join(each for each in summary["warnings"] if each.startswith("Rejected"))


def rejected(summary: Summary) -> str:
    return f"Requests are rejected however many replicas there are. {rejections_told(summary)}"


def even_alone(alone: Alone, targets_s: _Targets) -> str:
    prompt, taken = f"a prompt of {alone.prompt_tokens:,} tokens", format_seconds(alone.taken_s)
    if alone.latency == "tpot_s":
        example = f"decoding after {prompt} takes {taken} a token"
    else:
        cached = f", even with {alone.cached_tokens:,} of them cached" * bool(alone.cached_tokens)
        example = f"{prompt} takes {taken}{cached}"
    return (
        f"With a replica to itself, {example}. So p99 {LATENCIES[alone.latency]} is at least "
        f"{format_seconds(alone.least_s)} with any count, for a target of "
        f"{format_seconds(targets_s[alone.latency])}. Raise the target, or try {FASTER}."
    )


def one_replica_gets_them(summary: Summary) -> str:
    spread = spreads(summary)[-1]
    return (
        f"The router sends {spread.share:.0%} of the requests to one replica, about as many as "
        f"with a quarter of the replicas, so no higher count was tried. Try another {spread.flag}."
    )


def prefill_falls_short(summary: Summary) -> str:
    link = "--kv-offloading-bandwidth" if waits_for_host(summary) else "--link-bandwidth"
    way = link if _main_wait(summary).cause == "transfer" else "--prefill-tp"
    return (
        "The prefill side falls short, so more decode replicas would not help. Raise --prefill-replicas or "
        f"{way}."
    )


def levels_off(half: Summary, summary: Summary, latency: str, targets_s: _Targets) -> str:
    before = f"with {half['fleet']['replicas']:,} it is {format_seconds(half[latency]['p99'])}"
    ways = (
        " ".join(_imbalance_and_lost_hits(summary)) or f"Raise the target, or try another --router, {FASTER}."
    )
    return (
        f"{_with(summary)}, {_p99(summary, latency, targets_s)}, and {before}. There are by then as many "
        f"replicas as requests at once, so no higher count was tried. {ways}"
    )


def hits_fall(half: Summary, summary: Summary, alone: Alone, targets_s: _Targets) -> str:
    return (
        f"{_misses(summary, targets_s)} With the prefix hits that its requests get, p99 TTFT would be at "
        f"least {format_seconds(alone.least_s)} even if none waited. More replicas only lower the hits, "
        f"from {half['prefix_hit_rate']:.1%} with half as many to {summary['prefix_hit_rate']:.1%}. "
        f"Try {'; or '.join(prefix_routers(Settings(summary))) or FASTER}."
    )


def _with(summary: Summary) -> str:
    count = summary["fleet"]["replicas"]
    return f"With {count:,} {'decode ' * bool(summary['fleet']['prefill'])}replica{'s' * (count > 1)}"


def _p99(summary: Summary, latency: str, targets_s: _Targets) -> str:
    taken, most = format_seconds(summary[latency]["p99"]), format_seconds(targets_s[latency])
    return f"p99 {LATENCIES[latency]} is {taken} for a target of {most}"


def _misses(summary: Summary, targets_s: _Targets) -> str:
    faults = ["requests arrive faster than they are served"] * summary["overloaded"]
    faults += [_p99(summary, latency, targets_s) for latency in late(summary, targets_s)]
    *others, last = [_with(summary), *faults]
    return f"{', '.join(others)}, {'and ' * (len(faults) > 1)}{last}."


def _main_wait(summary: Summary) -> Diagnosis:
    return max(all_waits(Settings(summary)), key=lambda each: each.share)


def _causes(summary: Summary, latencies: list[str]) -> Iterator[str]:
    where = " at the busiest replica" * (summary["fleet"]["gpus"] > summary["fleet"]["gpus_each"])
    if parts := "ttft_s" in latencies and summary["disaggregation"]:
        yield (
            f"On average a first token takes {format_seconds(parts['prefill_s'])} on the prefill replicas, "
            f"{format_seconds(parts['transfer_s'])} on the link and "
            f"{format_seconds(parts['decode_queue_s'] + parts['last_step_s'])} on a decode replica."
        )
    if parts and parts["transfer_s"] > summary["ttft_s"]["mean"] / 2:
        yield "Raise --link-bandwidth."
    elif latencies != ["tpot_s"] or summary["overloaded"]:
        if (wait := _main_wait(summary)).is_notable:
            yield str(wait._replace(extent=wait.extent + where, remedies=wait.remedies or [FASTER]))
        else:
            yield f"There is seldom a queue, so it is long prompts or bursts that are late; try {FASTER}."
    if "tpot_s" in latencies:
        yield str(slow_replies(Settings(summary)))
    yield from _imbalance_and_lost_hits(summary)


def _imbalance_and_lost_hits(summary: Summary) -> Iterator[str]:
    return map(str, diagnose(summary, (imbalance, lost_hits))[:_MOST_CAUSES])
