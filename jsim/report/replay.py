"""A replay as a person reads it: what was measured, beside what jsim predicts."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from jsim.errors import listed
from jsim.report.calibration import calibration_notes, calibration_views
from jsim.report.footer import Trust
from jsim.report.layout import bold, bullets, facts, section, table, view
from jsim.report.phrases import ABBREVIATIONS, LATENCY_NAMES, counted, figure, or_dash, signed, subject
from jsim.report.provenance import provenance
from jsim.report.tables import TextTable
from jsim.results.flat import Summary
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.replay import runs_of, worst
from jsim.units import format_seconds

_IN_A_SENTENCE = {
    "ttft_s": "time to the first token",
    "tpot_s": "time per output token",
    "e2e_s": "end-to-end latency",
}
_WORDS = {"p50": "median", "mean": "mean"}
_RATES = {"requests_per_s": "requests/s", "output_tokens_per_s": "output tokens/s"}
_SIDES = ("measured", "predicted")
NEAR = 0.1
"""An error that needs no remark."""
_FAILED = (
    "The fit does not match this server, so do not rely on its profile. Most likely a flag such as "
    "--max-num-seqs, the pool or --tp is not the server's."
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


def replay_answer(summary: Summary) -> str:
    """How near jsim comes: after a calibration, on the requests that it did not see."""
    where = "On this benchmark"
    if (calibration := summary["calibration"]) and (held_out := calibration["held_out"]):
        where = f"Calibrated, and on the {counted(held_out['requests'], 'request')} held out of the fit"
    elif calibration:
        where = "On the very figures that it was fitted to"
    typical = _answered(summary).items()
    if not (parts := [f"{word} {_IN_A_SENTENCE[name]} is {_off(error)}" for name, (word, error) in typical]):
        return "The file has no latency to compare with jsim's."
    return f"{where}, jsim's {listed(parts)}{', each in its worst run' if summary['earlier'] else ''}."


def replay_limits(summary: Summary) -> Iterator[str]:
    """What the answer must not be read without."""
    runs = runs_of(summary)
    if rejected := sum(each["predicted"]["rejected"] for each in runs):
        yield f"The simulated server rejected {rejected:,} that the real one served, so the two differ."
    if _has_failed(summary):
        yield _FAILED
    errors = _worst(summary)
    for name, (_, error) in _answered(summary).items():
        if abs(mean := errors[name]["mean"] or 0) > 2 * NEAR > 2 * abs(error):
            yield f"Over all requests, the mean {_IN_A_SENTENCE[name]} is {_off(mean)}."
    told = [each["benchmark"] for each in runs]
    if assumed := listed(x for x in ("lengths", "arrivals") if any(each[x] == "assumed" for each in told)):
        yield f"The requests' {assumed} were not recorded, and are assumed."
    if failed := sum(each["measured"]["failed"] or 0 for each in runs):
        yield f"{counted(failed, 'failed request')} {'is' if failed == 1 else 'are'} left out."
    if summary["calibration"] and (terms := summary["calibration"]["undetermined"]):
        yield f"Other loads may differ more, as the data could not determine these terms: {', '.join(terms)}."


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
        statistic = max(_statistics([run]), key=lambda each: run["measured"][name][each] is not None)
        words = f"{statistic} {ABBREVIATIONS[name]}"
        yield [run["benchmark"]["name"] * (not n), words, *_compared(run, name, statistic)]


def _compared(run: Summary, name: str, statistic: str) -> list[str]:
    times = (or_dash(format_seconds, run[side][name][statistic]) for side in _SIDES)
    return [*times, signed(run["error"][name][statistic])]


def _has_failed(summary: Summary) -> bool:
    """Whether a calibration left replies far off. First tokens hang on the phase of a load, and vary more."""
    errors = _typical(_worst(summary), summary)
    return bool(summary["calibration"]) and any(
        abs(errors[x][1]) > 2 * NEAR for x in errors.keys() - {"ttft_s"}
    )


def _notes(summary: Summary) -> Iterator[str]:
    if calibration := summary["calibration"]:
        yield from calibration_notes(calibration)
        if not _has_failed(summary):
            yield f"Give --gpu {calibration['profile']} to any command, with this model and these flags."
    elif any(abs(error) > NEAR for _, error in _typical(_worst(summary), summary).values()):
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


def _statistics(runs: Sequence[Summary]) -> list[str]:
    """Those that stand for a latency, the better first. Assumed lengths keep only their mean."""
    return sorted(_WORDS, reverse=all(each["benchmark"]["lengths"] == "recorded" for each in runs))


def _worst(summary: Summary) -> Summary:
    return worst([each["error"] for each in runs_of(summary)])


def _answered(summary: Summary) -> dict[str, tuple[str, float]]:
    held_out = (summary["calibration"] or {}).get("held_out")
    return _typical(held_out["after"] if held_out else _worst(summary), summary)


def _typical(errors: Summary, summary: Summary) -> dict[str, tuple[str, float]]:
    """For each latency that was measured, the word for the statistic that stands for it, and its error."""
    return {
        name: (_WORDS[statistic], error)
        for name in OF_A_REQUEST
        for statistic in reversed(_statistics(runs_of(summary)))
        if (error := errors[name][statistic]) is not None
    }


def _off(error: float) -> str:
    return "within 1%" if abs(error) < 0.01 else f"{abs(error):.0%} too {'long' if error > 0 else 'short'}"
