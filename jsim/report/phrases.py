"""Numbers, and parts of a summary, in words."""

import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from jsim.allocators.plugins import split_label, split_settings
from jsim.config.goodput import targets_s
from jsim.errors import listed
from jsim.results.diagnoses.settings import Settings
from jsim.results.flat import Summary, several_models
from jsim.results.limits import waits_for_host
from jsim.units import format_bytes, format_seconds

TIMES = "\N{MULTIPLICATION SIGN}"
BOUNDS = {"upper": "\N{LESS-THAN OR EQUAL TO}", "lower": "\N{GREATER-THAN OR EQUAL TO}"}
BOUND_NAMES = {"upper": "an upper bound", "lower": "a lower bound"}
_FAVOURED = {"upper": "that allocator", "lower": "the baseline"}
LATENCY_NAMES = {
    "ttft_s": "first token (TTFT)",
    "tpot_s": "per token (TPOT)",
    "itl_s": "token gap (ITL)",
    "e2e_s": "end to end (E2EL)",
}
ABBREVIATIONS = {"ttft_s": "TTFT", "tpot_s": "TPOT", "e2e_s": "E2EL"}
LOSSES = {
    "evicted": "evicted",
    "evicted_from_host": "evicted from the host",
    "alignment": "in a partial block",
    "no_window_or_state": "window or state not kept",
    "no_prefix_cache": "not cached at all",
    "other_replica": "on another replica",
}
"""What became of the tokens of lost hits."""
_LIMITS = {
    "memory": "room in the KV pool",
    "token_budget": "computing prompts",
    "sequence_cap": "--max-num-seqs",
    "checkpoint": "saving recurrent states",
    "scheduling_policy": "the scheduling policy",
    "transfer": "the link between replicas",
    "gpu": "the GPU's speed",
    "front_end": "the front end",
    "arrivals": "nothing (room for more)",
}
LIMIT_NAMES = {
    "memory": "KV pool",
    "token_budget": "prefill",
    "sequence_cap": "--max-num-seqs",
    "checkpoint": "saving states",
    "scheduling_policy": "scheduling policy",
    "transfer": "transfers",
    "gpu": "GPU speed",
    "front_end": "front end",
    "arrivals": "nothing",
}
"""In a word or two, for a column or an axis."""
_LEAST_TIME = 0.05
_LEAST_SHOWN = 0.0005


def printable(text: str) -> str:
    """With escapes for what would steer a terminal, break a line, or is no Unicode."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float) -> str:
    return "<0.1%" if 0 < share < _LEAST_SHOWN else f"{share:.1%}"


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def or_dash(show: Callable[[float], str], value: float | None) -> str:
    return "-" if value is None or math.isnan(value) else show(value)


def signed(error: float | None) -> str:
    return or_dash("{:+z.1%}".format, error)


def speedup(row: Summary, times: str = "x") -> str:
    """With its interval, if the row has one."""
    ratio, low = or_dash(f"{{:.2f}}{times}".format, row["speedup"]), row.get("speedup_low", math.nan)
    return ratio if math.isnan(low) else f"{ratio} [{low:.2f}, {row['speedup_high']:.2f}]"


def over_baseline(row: Summary) -> str:
    """A speed-up, marked if it is only a bound."""
    if row["alloc"] == row["baseline"]:
        return "baseline"
    return BOUNDS.get(row.get("speedup_bound") or "", "") + speedup(row)


def bounds_explained(rows: Iterable[Summary]) -> list[str]:
    shown = {each.get("speedup_bound") for each in rows}
    return [
        f"A speed-up marked {BOUNDS[bound]} is {name}, as leaving out a kernel's cost favours "
        f"{_FAVOURED[bound]}."
        for bound, name in BOUND_NAMES.items()
        if bound in shown
    ]


def label(summary: Summary) -> str:
    """What its allocator is called."""
    return split_label(summary["alloc"])[1]


def targets(summary: Summary) -> str:
    """Those of its `--goodput`."""
    most_s = targets_s(summary["config"].get("goodput"))
    return listed(f"{ABBREVIATIONS[name]} {format_seconds(each)}" for name, each in most_s.items())


def replicas(summary: Summary) -> int:
    """A summary of format 1 does not say."""
    return int(summary["config"].get("replicas", 1))


def is_fleet(summary: Summary) -> bool:
    return replicas(summary) > 1 or bool(summary.get("prefill_replicas"))


def has_loads(summary: Summary) -> bool:
    """Whether it has several replicas, and is recent enough to say what each of them did."""
    return is_fleet(summary) and "imbalance" in summary


def _hardware(summary: Summary) -> str:
    """Empty for one GPU. An older summary has no `fleet`."""
    fleet = summary.get("fleet") or {"gpus_each": summary["config"]["tensor_parallel_size"]}
    count, gpus = replicas(summary), fleet["gpus_each"]
    if not (prefill := fleet.get("prefill")):
        return " of ".join(f"{n:,} {what}" for what, n in (("replicas", count), ("GPUs", gpus)) if n > 1)
    sides = (("prefill", prefill["replicas"], prefill["gpus_each"]), ("decode", count, gpus))
    return listed(
        counted(n, f"{side} replica") + f" of {each:,} GPUs" * (each > 1) for side, n, each in sides
    )


def plugin_text(given: str) -> str:
    """A plug-in is named without its folder, which may name its user."""
    name, _ = split_settings(given)
    return given.replace(name, Path(name).name, 1)


def router(summary: Summary, option: str = "router") -> str:
    """With the settings that were given. Before there was a choice, requests went in turn."""
    return plugin_text(summary["config"].get(option, "round-robin"))


def routed(summary: Summary) -> str:
    """Empty if its router had no choice."""
    choices = len(summary.get("prefill_replicas") or ()) or replicas(summary)
    return f"routed by {router(summary)}" * (choices > 1)


def model_names(summary: Summary) -> list[str]:
    """A file is named without its folder, which may name its user, unless that tells it from another.

    An alias is followed by the model that it stands for.
    """
    if not (models := several_models(summary)):
        return [summary["model"]["name"]]
    short = [Path(each["name"]).name for each in models]
    names = short if len(set(short)) == len(models) else [each["name"] for each in models]
    pairs = zip(names, (each["model"]["name"] for each in models), strict=True)
    return [name if own.lower() in name.lower() else f"{name} ({own})" for name, own in pairs]


def offloading_to(summary: Summary) -> str:
    """To follow its models. Empty without a tier."""
    tier = summary.get("offloading")
    return f", offloading to {format_bytes(tier['size_bytes'])}" if tier else ""


def subject(summary: Summary) -> str:
    """What was served, and on what."""
    draft, hardware = summary["draft_model"], _hardware(summary)
    models = listed(model_names(summary)) + (f" and {draft}" if draft else "")
    where = f" on {hardware}" * bool(hardware) + offloading_to(summary)
    return f"{summary['source']['name']} with {models}{where}"


def limits(summary: Summary, whole: str = " of the time") -> str:
    """The causes that had a part of the time worth telling. Of a run, or of one replica."""
    shares = _largest(summary["limited_by"], _LEAST_TIME, whole)
    words = _LIMITS | ({"transfer": "copies to and from the host"} if waits_for_host(summary) else {})
    return ", ".join(f"{words[cause]} {share:.0%}{of}" for cause, share, of in shares)


def main_limit(summary: Summary) -> str:
    return str(max(summary["limited_by"], key=summary["limited_by"].get))


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 0.1 else f"${amount:.2g}"


def losses(summary: Summary) -> dict[str, str]:
    """`LOSSES`, in the words that fit its model and its offload tier."""
    own = {"no_window_or_state": f"{Settings(summary).resumes_from} not kept"}
    return LOSSES | own | ({"evicted": "evicted and not on the host"} if summary.get("offloading") else {})


def lost_hits(summary: Summary, whole: str = " of prompt tokens") -> str:
    shares, words = _largest(summary["lost_hits"], _LEAST_SHOWN, whole), losses(summary)
    return ", ".join(f"{share:.1%}{of} ({words[cause]})" for cause, share, of in shares)


def _largest(shares: Mapping[str, float], least: float, whole: str) -> list[tuple[str, float, str]]:
    """The largest comes first, and only it says of what whole they are shares."""
    causes = sorted((each for each in shares if shares[each] >= least), key=lambda each: -shares[each])
    return [(cause, shares[cause], "" if place else whole) for place, cause in enumerate(causes)]
