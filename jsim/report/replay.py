"""A replay as a person reads it: what was measured, beside what jsim predicts."""

from collections.abc import Iterator

from rich.console import RenderableType

from jsim.errors import listed
from jsim.report.calibration import calibration_notes, calibration_views
from jsim.report.footer import Trust
from jsim.report.layout import bold, bullets, facts, section, table, view
from jsim.report.phrases import ABBREVIATIONS, LATENCY_NAMES, figure, or_dash, signed, subject
from jsim.report.provenance import provenance
from jsim.report.replay_answer import (
    has_failed,
    is_first_token_off,
    is_near,
    replay_answer,
    replay_limits,
    statistics_for,
)
from jsim.report.tables import TextTable
from jsim.results.flat import Summary
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.replay import runs_of
from jsim.units import format_seconds

_RATES = {"requests_per_s": "requests/s", "output_tokens_per_s": "output tokens/s"}
_SIDES = ("measured", "predicted")
_FIRST_TOKEN_OFF = (
    "Under load, the first token hangs on --max-num-batched-tokens and --max-num-seqs. See that they are the "
    "server's."
)
_FAR_OFF = (
    "First see that --gpu, --model and the server's flags are right. Then --calibrate mine.toml fits jsim to "
    "this server."
)


def replay_view(summary: Summary, *, answered: bool = True) -> RenderableType:
    """A page has the answer above it."""
    (headings, rows, names), calibration = replay_table(summary), summary["calibration"]
    answer = {"Answer": " ".join([replay_answer(summary), *replay_limits(summary)])} if answered else {}
    return view(
        bold(replay_title(summary)),
        facts(_facts(summary) | answer),
        table(headings, rows, range(names)),
        *(calibration_views(calibration, several=bool(summary["earlier"])) if calibration else ()),
        section("Notes", bullets(_notes(summary))),
        Trust(_provenance(summary)),
    )


def replay_title(summary: Summary) -> str:
    runs = [each["predicted"] for each in runs_of(summary)]
    models = listed(each["model"]["name"] for each in runs)
    what = f"{len(runs):,} runs with {models}" if summary["earlier"] else subject(runs[0])
    title = f"Replay of {what}, timed as {runs[0]['hardware']['gpu']}"
    return f"{title} and calibrated" if summary["calibration"] else title


def replay_caption(summary: Summary) -> list[str]:
    return [
        f"{replay_title(summary)}.",
        replay_answer(summary),
        *replay_limits(summary),
        *_provenance(summary),
    ]


def replay_table(summary: Summary) -> TextTable:
    runs = runs_of(summary)
    rows = [row for run in runs for row in (_in_brief if summary["earlier"] else _in_full)(run)]
    return TextTable(["", "", *_SIDES, "error"], rows, 2)


def _in_full(run: Summary) -> Iterator[list[str]]:
    for name, words in LATENCY_NAMES.items():
        known = (statistic for statistic, value in run["measured"][name].items() if value is not None)
        yield from ([words * (not n), each, *_compared(run, name, each)] for n, each in enumerate(known))
    for name, words in _RATES.items() if run["measured"]["duration_s"] else ():
        yield [words, "", *(figure(run[side][name]) for side in _SIDES), signed(run["error"][name])]


def _in_brief(run: Summary) -> Iterator[list[str]]:
    for n, name in enumerate(OF_A_REQUEST):
        statistic = max(statistics_for([run]), key=lambda each: run["measured"][name][each] is not None)
        words = f"{statistic} {ABBREVIATIONS[name]}"
        yield [run["benchmark"]["name"] * (not n), words, *_compared(run, name, statistic)]


def _compared(run: Summary, name: str, statistic: str) -> list[str]:
    times = (or_dash(format_seconds, run[side][name][statistic]) for side in _SIDES)
    return [*times, signed(run["error"][name][statistic])]


def _notes(summary: Summary) -> Iterator[str]:
    if is_first_token_off(summary):
        yield _FIRST_TOKEN_OFF
    if calibration := summary["calibration"]:
        yield from calibration_notes(calibration)
        if not has_failed(summary):
            yield f"Give --gpu {calibration['profile']} to any command, with this model and these flags."
    elif not is_near(summary):
        yield _FAR_OFF


def _facts(summary: Summary) -> dict[str, str]:
    told = [each["benchmark"] for each in runs_of(summary)]
    count = sum(each["measured"]["completed"] for each in runs_of(summary))
    return {
        "Requests": f"{count:,} with {listed((each['lengths'] for each in told), 'or')} lengths",
        "Load": "; ".join(dict.fromkeys(each["load"] for each in told)),
    }


def _provenance(summary: Summary) -> list[str]:
    own = "The measured figures are the benchmark's, from the requests that succeeded."
    return [own, *provenance((each["predicted"] for each in runs_of(summary)), "The predicted figures")]
