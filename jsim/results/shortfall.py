"""Whether a fleet is enough for its targets; and if not, why, in words that an operator can act on."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from jsim.results.flat import Summary
from jsim.results.imbalance import LEAST_IMBALANCE
from jsim.results.lost_hits import remedies
from jsim.results.tables import Columns
from jsim.units import format_seconds

PERCENTILE = 99
LATENCIES = {"ttft_s": "TTFT", "tpot_s": "TPOT"}

_Targets = Mapping[str, float]
_FASTER = "a faster GPU or a higher --tp"
_WAITS = {
    "memory": "room in the KV pool; a larger GPU, a higher --tp or a smaller --kv-cache-dtype gives more",
    "token_budget": f"other prompts to be computed; {_FASTER} shortens that",
    "sequence_cap": "a place in the batch; raise --max-num-seqs",
    "transfer": "the link; raise --link-bandwidth",
    "front_end": "the front end; raise --api-server-count",
    "checkpoint": "state checkpoints to be saved; save them less often",
    "scheduling_policy": "the scheduling policy to start them; try another",
}
_HOST = "copies to and from the host; a faster link, or a larger --kv-offloading-block-size, shortens those"
_NOTABLE = 0.05
"""A share of the time, or of the prompt tokens."""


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
    return float(max(each["completed"] for each in summary["replicas"]) / summary["completed"])


def has_decode_to_spare(summary: Summary) -> bool:
    """Whether there are prefill replicas, and requests seldom wait for the others or their links."""
    fleet, decoders = summary["fleet"], summary["replicas"]
    if not (prefill := fleet["prefill"]):
        return False
    has_fewer_links = 2 * prefill["replicas"] * prefill["gpus_each"] > fleet["gpus"]
    causes = ("memory", "sequence_cap", "token_budget", *["transfer"] * has_fewer_links)
    return fmean(sum(each["limited_by"][cause] for cause in causes) for each in decoders) < _NOTABLE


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
        f"{format_seconds(targets_s[alone.latency])}. Raise the target, or try {_FASTER}."
    )


def one_replica_gets_them(summary: Summary) -> str:
    flag = "--decode-router" if summary["fleet"]["prefill"] else "--router"
    return (
        f"The router sends {busiest_share(summary):.0%} of the requests to one replica, about as many as "
        f"with a quarter of the replicas, so no higher count was tried. Try another {flag}."
    )


def prefill_falls_short(summary: Summary) -> str:
    link = "--kv-offloading-bandwidth" if _waits_for_host(summary) else "--link-bandwidth"
    way = link if _main_wait(summary) == "transfer" else "--prefill-tp"
    return (
        "The prefill side falls short, so more decode replicas would not help. Raise --prefill-replicas or "
        f"{way}."
    )


def levels_off(half: Summary, summary: Summary, latency: str, targets_s: _Targets) -> str:
    before = f"with {half['fleet']['replicas']:,} it is {format_seconds(half[latency]['p99'])}"
    ways = (
        " ".join(_imbalance_and_lost_hits(summary))
        or f"Raise the target, or try another --router, {_FASTER}."
    )
    return (
        f"{_with(summary)}, {_p99(summary, latency, targets_s)}, and {before}. There are by then as many "
        f"replicas as requests at once, so no higher count was tried. {ways}"
    )


def hits_fall(half: Summary, summary: Summary, alone: Alone, targets_s: _Targets) -> str:
    return (
        f"{_misses(summary, targets_s)} With the prefix hits that its requests get, p99 TTFT would be at "
        f"least {format_seconds(alone.least_s)} even if none waited. More replicas only lower the hits, "
        f"from {half['prefix_hit_rate']:.1%} with half as many to {summary['prefix_hit_rate']:.1%}. Try a "
        "--router that follows prefixes, such as kv-aware or session."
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


def _main_wait(summary: Summary) -> str:
    return max(_WAITS, key=lambda cause: summary["limited_by"].get(cause, 0))


def _waited_for(summary: Summary, cause: str) -> str:
    return _HOST if cause == "transfer" and _waits_for_host(summary) else _WAITS[cause]


def _waits_for_host(summary: Summary) -> bool:
    """Whether it has a link to the host, and that is busier than any between its replicas."""
    if not (tier := summary["offloading"]):
        return False
    remote = summary["disaggregation"]
    return not remote or max(tier["load_busy"] or 0, tier["store_busy"] or 0) > remote["link_busy"]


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
        if (share := summary["limited_by"].get(wait := _main_wait(summary), 0)) >= _NOTABLE:
            yield f"For {share:.0%} of the time, requests{where} wait for {_waited_for(summary, wait)}."
        else:
            yield f"There is seldom a queue, so it is long prompts or bursts that are late; try {_FASTER}."
    if "tpot_s" in latencies:
        yield _slow_tokens(summary)
    yield from _imbalance_and_lost_hits(summary)


def _slow_tokens(summary: Summary) -> str:
    if summary["preemptions"] > summary["completed"] * (100 - PERCENTILE) / 100:
        return (
            f"Replies stall in {summary['preemptions']:,} preemptions, as the KV pool is too small for them."
        )
    step_s, batch = summary["decode_step_s"], f"{summary['mean_decode_batch']:,.1f} requests"
    if summary["fleet"]["prefill"] or (step_s and summary["tpot_s"]["p99"] < 2 * step_s):
        return f"A step decodes {batch} on average; a lower --max-num-seqs, {_FASTER} shortens it."
    return (
        "Replies slow down in the steps that also compute prompts; a lower --max-num-batched-tokens shortens "
        "those, and --prefill-replicas moves them elsewhere."
    )


def _imbalance_and_lost_hits(summary: Summary) -> Iterator[str]:
    if (times := busiest_share(summary) * summary["fleet"]["replicas"]) >= LEAST_IMBALANCE:
        yield f"The router sends one replica {times:.1f} times an even share of the requests."
    for share, remedy in remedies(summary):
        yield f"{share:.0%} of the prompt tokens are computed again because they were evicted. {remedy}"
    if (share := summary["lost_hits"]["other_replica"]) >= _NOTABLE:
        yield (
            f"{share:.0%} of the prompt tokens are computed again because only another replica had them; a "
            "router that gives prefixes more weight may keep those hits."
        )
