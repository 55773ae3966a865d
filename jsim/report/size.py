"""A sizing as a person reads it."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from jsim.errors import listed
from jsim.report.columns import hit_columns
from jsim.report.footer import footer
from jsim.report.layout import PointTable, bold, bullets, lines, section, view
from jsim.report.phrases import counted, figure, model_names, offloading_to, or_dash, percent
from jsim.report.tables import TextTable
from jsim.results.flat import Summary
from jsim.results.shortfall import LATENCIES
from jsim.results.size import is_too_few, said_of, settings_of, with_answers
from jsim.units import format_seconds

TOO_FEW, NONE_ENOUGH = "* Too few if the traffic goes on", "No count is enough"

_COSTS = {
    "usd_per_hour": "$/hour",
    "usd_per_million_output_tokens": "$/M out",
    "usd_per_million_tokens": "$/M all",
}
_PER_MILLION = "$/M is dollars per million tokens: of the outputs, and of prompts and outputs together."


def size_view(entries: Sequence[Summary]) -> RenderableType:
    found = with_answers(entries)
    short = [each for each in found if each["one_short"]]

    def fitted(table: TextTable) -> PointTable:
        return PointTable(table.headings, table.rows, table.names, table.names)

    one_short: list[RenderableType] = [
        bold("One replica short"),
        fitted(_table([(each, each["one_short"]["summary"]) for each in short], entries, costs=False)),
        bullets(said_of(each, entries, each["one_short"]["reason"]) for each in short),
    ]
    return view(
        bold(size_title(entries)),
        fitted(size_table(entries)) if found else "",
        section(TOO_FEW, bullets(why_too_few(entries))),
        lines(one_short if short else ()),
        section(NONE_ENOUGH, bullets(why_none(entries))),
        footer((each["summary"] for each in found), size_notes(entries)),
    )


def is_priced(entries: Sequence[Summary]) -> bool:
    return any(each["usd_per_hour"] for each in entries)


def why_too_few(entries: Sequence[Summary]) -> list[str]:
    return [
        said_of(each, entries, why) for each in with_answers(entries) if (why := each["sustained"]["reason"])
    ]


def why_none(entries: Sequence[Summary]) -> list[str]:
    return [said_of(each, entries, each["reason"]) for each in entries if each["reason"]]


def targets_told(entry: Summary) -> str:
    """Of a sizing or of a search."""
    targets = entry["targets"].items()
    return "p99 " + " and ".join(f"{LATENCIES[name]} {format_seconds(most)}" for name, most in targets)


def size_title(entries: Sequence[Summary]) -> str:
    first, run = entries[0], entries[0]["summary"]
    if not run:
        return f"No number of replicas was found that meets {targets_told(first)}"
    order = (", the cheapest first" if is_priced(entries) else ", the fewest GPUs first") * (len(entries) > 1)
    varied = first["point"].keys() & {"trace", "workload", "dataset", "model", "served_model", "case"}
    tier = "" if "kv_offloading_size" in first["point"] else offloading_to(run)
    subject = "The" if varied else f"{run['source']['name']} with {listed(model_names(run))}{tier}: the"
    return f"{subject} fewest replicas with {targets_told(first)}{order}"


def size_table(entries: Sequence[Summary]) -> TextTable:
    """Of the candidates that have a count."""
    return _table(
        [(each, each["summary"]) for each in with_answers(entries)], entries, costs=is_priced(entries)
    )


def _table(runs: Sequence[tuple[Summary, Summary]], entries: Sequence[Summary], *, costs: bool) -> TextTable:
    """Of entries, each with the summary that is to be shown."""
    axes, shown = list(settings_of(entries[0], entries)), _COSTS if costs else {}
    hits = hit_columns(run for _, run in runs)
    headings = [*axes, "replicas", "GPUs", *shown.values(), *(f"p99 {x}" for x in LATENCIES.values()), *hits]
    rows = [
        [
            *settings_of(entry, entries).values(),
            replicas_told(run["fleet"]) + "*" * (run is entry["summary"] and is_too_few(entry)),
            f"{run['fleet']['gpus']:,}",
            *(or_dash("{:,.2f}".format if name == "usd_per_hour" else figure, run[name]) for name in shown),
            *(or_dash(format_seconds, run[name]["p99"]) for name in LATENCIES),
            *(percent(run[name]) for name in hits.values()),
        ]
        for entry, run in runs
    ]
    return TextTable(headings, rows, len(axes))


def replicas_told(fleet: Summary) -> str:
    prefill = fleet["prefill"]
    return f"{prefill['replicas']:,}P + {fleet['replicas']:,}D" if prefill else f"{fleet['replicas']:,}"


def size_notes(entries: Sequence[Summary]) -> Iterator[str]:
    runs = [each["summary"] for each in with_answers(entries)]
    if is_priced(entries):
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
