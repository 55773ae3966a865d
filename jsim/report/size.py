"""A sizing as a person reads it."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType
from rich.table import Table

from jsim.report.columns import hit_columns
from jsim.report.footer import footer
from jsim.report.layout import PointTable, bold, bullets, lines, section, view
from jsim.report.phrases import counted, figure, listed, model_names, offloading_to, or_dash, percent
from jsim.results.flat import Summary
from jsim.results.shortfall import LATENCIES
from jsim.results.size import said_of, settings_of
from jsim.units import format_seconds

_COSTS = {
    "usd_per_hour": "$/hour",
    "usd_per_million_output_tokens": "$/M out",
    "usd_per_million_tokens": "$/M all",
}
_PER_MILLION = "$/M is dollars per million tokens: of the outputs, and of prompts and outputs together."


def size_view(entries: Sequence[Summary]) -> RenderableType:
    found = [each for each in entries if each["summary"]]
    short = [each for each in found if each["one_short"]]

    def reasons(pairs: list[tuple[Summary, str]]) -> Table:
        return bullets(said_of(entry, entries, reason) for entry, reason in pairs)

    one_short: list[RenderableType] = [
        bold("One replica short"),
        _table([(each, each["one_short"]["summary"]) for each in short], entries, costs=False),
        reasons([(each, each["one_short"]["reason"]) for each in short]),
    ]
    is_priced = any(each["usd_per_hour"] for each in found)
    return view(
        bold(_title(entries, is_priced)),
        _table([(each, each["summary"]) for each in found], entries, costs=is_priced) if found else "",
        section(
            "* Too few if the traffic goes on",
            reasons([(each, why) for each in found if (why := each["sustained"]["reason"])]),
        ),
        lines(one_short if short else ()),
        section(
            "No count is enough", reasons([(each, each["reason"]) for each in entries if each["reason"]])
        ),
        footer((each["summary"] for each in found), _notes(found, is_priced)),
    )


def _title(entries: Sequence[Summary], is_priced: bool) -> str:
    first, run = entries[0], entries[0]["summary"]
    targets = " and ".join(f"{LATENCIES[name]} {format_seconds(s)}" for name, s in first["targets"].items())
    if not run:
        return f"No number of replicas was found that meets p99 {targets}"
    order = (", the cheapest first" if is_priced else ", the fewest GPUs first") * (len(entries) > 1)
    varied = first["point"].keys() & {"trace", "workload", "dataset", "model", "served_model", "case"}
    tier = "" if "kv_offloading_size" in first["point"] else offloading_to(run)
    subject = "The" if varied else f"{run['source']['name']} with {listed(model_names(run))}{tier}: the"
    return f"{subject} fewest replicas with p99 {targets}{order}"


def _table(runs: Sequence[tuple[Summary, Summary]], entries: Sequence[Summary], *, costs: bool) -> PointTable:
    """Of entries, each with the summary that is to be shown."""
    axes, shown = list(settings_of(entries[0], entries)), _COSTS if costs else {}
    hits = hit_columns(run for _, run in runs)
    headings = [*axes, "replicas", "GPUs", *shown.values(), *(f"p99 {x}" for x in LATENCIES.values()), *hits]
    rows = [
        [
            *settings_of(entry, entries).values(),
            _replicas(run["fleet"]) + "*" * (run is entry["summary"] and bool(entry["sustained"]["reason"])),
            f"{run['fleet']['gpus']:,}",
            *(or_dash("{:,.2f}".format if name == "usd_per_hour" else figure, run[name]) for name in shown),
            *(or_dash(format_seconds, run[name]["p99"]) for name in LATENCIES),
            *(percent(run[name]) for name in hits.values()),
        ]
        for entry, run in runs
    ]
    return PointTable(headings, rows, len(axes), names=len(axes))


def _replicas(fleet: Summary) -> str:
    prefill = fleet["prefill"]
    return f"{prefill['replicas']:,}P + {fleet['replicas']:,}D" if prefill else f"{fleet['replicas']:,}"


def _notes(found: Sequence[Summary], is_priced: bool) -> Iterator[str]:
    runs = [each["summary"] for each in found]
    if is_priced:
        yield _PER_MILLION
    elif len({str(each["config"]["gpu"]).lower() for each in runs}) > 1:
        yield (
            "The GPUs differ and do not each have a price, so this is no order of cost. For that, give them "
            "as in --gpu-price h100=2.5,h200=3.2."
        )
    if any(each["fleet"]["prefill"] for each in runs):
        yield "P replicas prefill, and their number was given. D replicas decode. GPUs counts both."
    if len(clients := {each["source"]["clients"] for each in runs}) == 1 and all(clients):
        yield f"The load is {counted(clients.pop(), 'client')}, each of which waits for its reply."
    if runs:
        yield "The counts leave no margin for a failed replica, for growth or for the error in jsim's times."
