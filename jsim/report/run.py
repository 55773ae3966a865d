"""A run as a person reads it."""

from rich.console import RenderableType
from rich.text import Text

from jsim.report.advice import advice_view
from jsim.report.fleet import balance, cost, fleet_views
from jsim.report.footer import footer
from jsim.report.layout import bold, facts, lines, table, text, view
from jsim.report.ledger import LOOKS, Key, LedgerBar
from jsim.report.notes import OVERLOAD
from jsim.report.offloading import tier_view
from jsim.report.phrases import (
    LATENCY_NAMES,
    counted,
    figure,
    has_loads,
    is_fleet,
    label,
    limits,
    lost_hits,
    main_limit,
    or_dash,
    percent,
    routed,
    subject,
    targets,
)
from jsim.report.served_models import models_view
from jsim.results.flat import Summary
from jsim.sim.batch import Bottleneck
from jsim.units import format_bytes, format_seconds

_BAR_WIDTH, _FIGURE_WIDTH = 72, 9
_HELD_BACK = (
    " Long conversations were held back, so the throughput is that of shorter prompts, and cannot last."
)


def run_view(summary: Summary) -> RenderableType:
    latencies = (
        (words, *(or_dash(format_seconds, time) for time in summary[name].values()))
        for name, words in LATENCY_NAMES.items()
        if name in summary  # an older folder has no itl_s
    )
    return view(
        _title(summary),
        _headlines(summary),
        table(["Latency", *summary["e2e_s"]], latencies, width=_FIGURE_WIDTH),
        models_view([summary]),
        *fleet_views(summary),
        _ledger(summary),
        tier_view(summary),
        advice_view([summary]),
        footer([summary]),
    )


def run_title(summary: Summary) -> str:
    return ", ".join(filter(None, (f"{label(summary)} serving {subject(summary)}", routed(summary))))


def _title(summary: Summary) -> RenderableType:
    title = bold(run_title(summary))
    if not summary.get("overloaded"):
        return title
    cause = OVERLOAD + _HELD_BACK if summary["source"]["steady"] else OVERLOAD
    return lines([Text.assemble(("The server is overloaded: ", "bold red"), title), cause])


def _headlines(summary: Summary) -> RenderableType:
    measured_s = summary.get("measured_s", summary["makespan_s"])
    if summary["config"].get("num_warmups") and not summary["source"]["steady"]:
        measured_s = summary["makespan_s"] - summary["warmup_s"]  # a closed loop's rates are of a part of it
    completed = f"{summary['completed']:,} completed in {format_seconds(measured_s)}, "
    rejected = f"{summary['rejected']:,} rejected", "bold red" if summary["rejected"] else ""
    requests, tokens = figure(summary["requests_per_s"]), figure(summary["output_tokens_per_s"])
    batch = f"{summary['mean_decode_batch']:,.1f} requests decoding at once on average"
    lost = lost_hits(summary)
    return facts(
        {
            "Requests": Text.assemble(completed, rejected),
            "Load": _load(summary),
            "Throughput": f"{requests} requests/s, {tokens} output tokens/s",
            "Goodput": _goodput(summary),
            "Cost": cost(summary),
            "Balance": balance(summary),
            "Batch": f"{batch}, {counted(summary['preemptions'], 'preemption')}",
            "Prefix hits": _hits(summary),
            "Hits lost": lost and f"a further {lost}",
            "Working set": _working_set(summary),
            "Waste": f"{percent(summary['waste'])} of the memory in use (not cached or free) is not needed",
            "Limited by": _limits(summary),
        }
    )


def _hits(summary: Summary) -> str:
    rate = summary["prefix_hit_rate"]
    if not summary.get("offloading"):
        return f"{percent(rate)} of prompt tokens came from the cache"
    loaded = summary["loaded_hit_rate"]
    return f"{percent(rate)} of prompt tokens: {percent(rate - loaded)} on the GPU, {percent(loaded)} loaded"


def _goodput(summary: Summary) -> str:
    if (rate := summary.get("goodput_per_s")) is None:
        return ""
    return f"{figure(rate)} requests/s ({percent(summary['slo_attainment'])} of all) met {targets(summary)}"


def _working_set(summary: Summary) -> str:
    if (size_bytes := summary.get("working_set_bytes")) is None:
        return ""
    pools = summary["working_set_over_pool"]
    where = "on one decode replica" if summary.get("prefill_replicas") else "on one replica"
    kept = "all that is used or reused" + f" {where}" * is_fleet(summary)
    return f"{format_bytes(size_bytes)} to keep {kept}, {pools:.2f} times the pool"


def _load(summary: Summary) -> str:
    """What of it the options may not show."""
    clients, warmup_s = summary["source"].get("clients"), summary.get("warmup_s")
    if summary["source"].get("has_turns") and not (clients or summary["source"]["span_s"] or warmup_s):
        return "all conversations begin at once, so the longest sets the time"
    count = summary["config"].get("num_warmups")
    length = f"{count:,} requests" if count else warmup_s and format_seconds(warmup_s)
    warmup = length and f"measured after a warm-up of {length}"
    senders = "session" if summary["source"].get("sessions") else "client"
    return ", ".join(filter(None, [clients and counted(clients, senders), warmup]))


def _limits(summary: Summary) -> str:
    is_a_replicas = has_loads(summary) and main_limit(summary) != Bottleneck.TRANSFER
    return limits(summary, " of the busiest replica's time" if is_a_replicas else " of the time")


def _ledger(summary: Summary) -> RenderableType:
    pool_bytes = summary["kv_pool_bytes"]
    whose = "decode replicas'" if summary.get("prefill_replicas") else "replicas'"
    over = f"the {whose} busy time" if is_fleet(summary) else "time"
    rows = (
        (Key(state), percent(share), format_bytes(share * pool_bytes), text(LOOKS[state].meaning, "dim"))
        for state, share in summary["memory"].items()
    )
    title = Text.assemble(("KV pool", "bold"), f" of {format_bytes(pool_bytes)}, averaged over {over}")
    return lines([title, LedgerBar(summary["memory"], _BAR_WIDTH), table([""] * 4, rows, left=(0, 3))])
