"""The harness's reports as a person reads them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.text import Text

from jsim.report.footer import Trust
from jsim.report.layout import Row, bold, lines, table, text, view
from jsim.report.phrases import percent, printable
from jsim.report.provenance import server_notes
from jsim.results.flat import Summary
from jsim.units import format_bytes, format_seconds

_CUT_SHORT = {
    "time_budget": "Cut short by --time-budget.",
    "memory": "Cut short: the device ran out of memory.",
    "failure": "Cut short by an error.",
    "interrupt": "Cut short by Ctrl-C.",
}
_PROFILE_USES = {
    "profile.toml": "predicts the harness: pass it to jsim gpu validate",
    "server.toml": "predicts a real server",
}
_CHECKED = (
    "The errors are measured, with real kernels. The requests are synthetic and the pool is tight, so that "
    "pages are preempted, shared and evicted. Nothing is timed."
)
_OUTCOMES: Mapping[str, tuple[str, Callable[[Any], str]]] = {
    "requests_per_s": ("requests/s", "{:,.3f}".format),
    "output_tokens_per_s": ("output tokens/s", "{:,.1f}".format),
    "makespan_s": ("makespan", format_seconds),
    "bytes_in_use": ("mean bytes in tables", format_bytes),
    "peak_device_bytes": ("peak device memory", format_bytes),
}


def gpu_check_view(runs: Sequence[Summary]) -> RenderableType:
    headings = ("allocator", "layout", "kernel", "error", "preempted", "hits", "evicted", "loaded")
    tables = []
    for model in dict.fromkeys(run["model"] for run in runs):
        rows = (_checked(run) for run in runs if run["model"] == model)
        tables.append(lines([bold(model), table(headings, rows, left=range(3))]))
    failures = [Text(f"{printable(run['alloc'])}: {run['failure']}", "red") for run in runs if run["failure"]]
    failures += [
        Text(f"{printable(run['alloc'])} fails on {printable(run['model'])} with an offload tier.", "red")
        for run in runs
        if run.get("offloading") and not run["offloading"]["passed"]
    ]
    passed = sum(run["passed"] for run in runs)
    verdict = (
        f"{passed} of {len(runs)} runs on {runs[0]['device']} gave the logits of transformers to within "
        f"{runs[0]['tolerance']:g}, for each of their {sum(run['tokens'] for run in runs):,} tokens."
    )
    outcome = lines([*failures, verdict, *_offloaded(runs)], "" if passed == len(runs) else "red")
    return view(*tables, outcome, Trust([_CHECKED]))


def _checked(run: Summary) -> Row:
    no_figure = "" if run["failure"] else "NaN"
    error = no_figure if run["max_logit_error"] is None else f"{run['max_logit_error']:.0e}"
    return (
        *(run[name] for name in ("alloc", "layout", "backend")),
        error if run["passed"] else text(f"FAILS {error}", "red"),
        f"{run['preemptions']:,}",
        f"{run['prefix_hit_rate']:.0%}",
        f"{run['evicted_tokens']:,}",
        f"{run['offloading']['loaded_tokens']:,}" if run.get("offloading") else "",
    )


def _offloaded(runs: Sequence[Summary]) -> Iterator[str]:
    if not (tiers := [run["offloading"] for run in runs if run.get("offloading")]):
        return
    stored, loaded = Counter[str](), Counter[str]()
    for tier in tiers:
        stored.update(tier["stored_pages"])
        loaded.update(tier["loaded_pages"])
    pages = ", ".join(f"{kind} {count:,} / {loaded[kind]:,}" for kind, count in stored.items())
    yield f"{len(tiers)} had an offload tier too. Pages stored / loaded, by kind of layer: {pages}."


def _errors(error: Summary, of: str) -> Row:
    return f"{error[of]:,}", percent(error["median"]), percent(error["p90"])


def calibration_view(summary: Summary, folder: str) -> RenderableType:
    title = (
        f"{summary['device']} with {summary['backend']}: {sum(summary['rows'].values()):,} rows from "
        f"{summary['cases_tried']:,} of {summary['cases']:,} cases in {summary['seconds']:.0f} s"
    )
    rows = ((name, *_errors(error, "rows")) for name, error in summary["measured"].items())
    notes = [
        _CUT_SHORT.get(summary["cut_short"], ""),
        "Errors are of the fit, on held-out shapes.",
        f"Inherited, and not measured: {', '.join(summary['inherited'])}.",
        *(f"--gpu {folder}/{name} {_PROFILE_USES[name]}." for name in summary["profiles"]),
    ]
    return view(bold(title), table(("measured", "rows", "median", "p90"), rows), lines(notes))


def campaign_view(summary: Summary, folder: str) -> RenderableType:
    rows = [
        (
            *(each[name] for name in ("alloc", "workload", "backend")),
            *_errors(each["step_error"], "steps"),
            "cut short" if each["throughput_error"] is None else f"{each['throughput_error']:+.1%}",
        )
        for each in summary["replays"].values()
    ]
    replays = table(("replay", "workload", "kernel", "steps", "median", "p90", "throughput"), rows, range(3))
    return view(
        bold(f"{summary['device']}, with {', '.join(summary['versions'])}"),
        lines(["The errors of the predicted steps and throughput:", replays] if rows else ()),
        lines(_conclusions(summary, folder)),
    )


def _conclusions(summary: Summary, folder: str) -> Iterator[str]:
    if checks := summary["checks"]:
        yield f"{sum(run['passed'] for run in checks)} of {len(checks)} checks gave the right logits."
    if summary["failed"]:
        yield f"These jobs failed, and their folders have their logs: {', '.join(summary['failed'])}."
    for what, name in summary["profiles"].items():
        use = f"the harness with {what}"
        if what == "server":
            use = f"a real server. Measured in it: {', '.join(summary['for_a_server']) or 'nothing'}"
        yield f"--gpu {folder}/{name} predicts {use}."


def validation_title(summary: Summary) -> str:
    served = f"{summary['source']['name']} with {summary['model']['name']}"
    return f"{summary['alloc']} serving {served}, on {summary['device']}"


def validation_provenance(summary: Summary) -> Iterator[str]:
    how = "as CUDA graphs" if summary["cuda_graphs"] else "launched one by one"
    weights = "a checkpoint's" if summary["weights"] == "checkpoint" else "random"
    if summary["cut_short"]:
        yield _CUT_SHORT[summary["cut_short"]]
    yield f"Measured with {summary['backend']} attention ({summary['layout']}), {how}, and {weights} weights."
    yield from server_notes([summary])
    yield (
        f"Times are the device's {summary['device_s']:,.1f} s; with the harness's own work the replay took "
        f"{summary['wall_s']:,.1f} s."
    )
    yield f"Predicted by the profile {summary['hardware']['gpu']}."


def validation_view(summary: Summary) -> RenderableType:
    errors = summary["step_error"]
    rows = ((kind, *_errors(error, "steps"), f"{error['bias']:+.1%}") for kind, error in errors.items())
    steps, wrong = errors["all"]["steps"], summary["ledger_mismatches"]
    agreement = f"The ledger agreed with the block tables in {steps - wrong:,} of {steps:,} steps."
    return view(
        bold(validation_title(summary)),
        table(("step error", "steps", "median", "p90", "bias"), rows),
        table(("", "predicted", "measured", "error"), _outcomes(summary)) if summary["measured"] else "",
        agreement,
        Trust(validation_provenance(summary)),
    )


def _outcomes(summary: Summary) -> Iterator[Row]:
    for name, (label, show) in _OUTCOMES.items():
        if real := summary["measured"][name]:
            ours = summary["predicted"][name]
            predicted, error = (show(ours), f"{ours / real - 1:+.1%}") if ours else ("", "")
            yield label, predicted, show(real), error
