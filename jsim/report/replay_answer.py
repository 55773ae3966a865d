"""How near a replay comes to its benchmark, in a sentence, and what limits that."""

from collections.abc import Iterator, Sequence

from jsim.errors import listed
from jsim.report.phrases import counted
from jsim.results.flat import Summary
from jsim.results.latencies import OF_A_REQUEST
from jsim.results.replay import runs_of, worst

_IN_A_SENTENCE = {
    "ttft_s": "time to the first token",
    "tpot_s": "time per output token",
    "e2e_s": "end-to-end latency",
}
_WORDS = {"p50": "median", "mean": "mean"}
NEAR = 0.1
"""An error that needs no remark."""
_FAILED = (
    "The fit does not match this server, so do not rely on its profile. Most likely a flag such as "
    "--max-num-seqs, the pool or --tp is not the server's."
)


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
    if has_failed(summary):
        yield _FAILED
    errors = _worst(summary)
    for name, (_, error) in _answered(summary).items():
        if abs(mean := errors[name]["mean"] or 0) > 2 * max(NEAR, abs(error)):
            yield f"Over all requests, the mean {_IN_A_SENTENCE[name]} is {_off(mean)}."
    told = [each["benchmark"] for each in runs]
    if assumed := listed(x for x in ("lengths", "arrivals") if any(each[x] == "assumed" for each in told)):
        yield f"The requests' {assumed} were not recorded, and are assumed."
    if failed := sum(each["measured"]["failed"] or 0 for each in runs):
        yield f"{counted(failed, 'failed request')} {'is' if failed == 1 else 'are'} left out."
    if summary["calibration"] and (terms := summary["calibration"]["undetermined"]):
        yield f"Other loads may differ more, as the data could not determine these terms: {', '.join(terms)}."


def has_failed(summary: Summary) -> bool:
    """Whether a calibration left replies far off. First tokens hang on the phase of a load, and vary more."""
    errors = (error for name, (_, error) in _overall(summary).items() if name != "ttft_s")
    return bool(summary["calibration"]) and any(abs(error) > 2 * NEAR for error in errors)


def is_first_token_off(summary: Summary) -> bool:
    _, error = _overall(summary).get("ttft_s", ("", 0))
    return abs(error) > 5 * NEAR


def is_near(summary: Summary) -> bool:
    return all(abs(error) <= NEAR for _, error in _overall(summary).values())


def statistics_for(runs: Sequence[Summary]) -> list[str]:
    """Those that stand for a latency, the better first. Assumed lengths keep only their mean."""
    return sorted(_WORDS, reverse=all(each["benchmark"]["lengths"] == "recorded" for each in runs))


def _worst(summary: Summary) -> Summary:
    return worst([each["error"] for each in runs_of(summary)])


def _overall(summary: Summary) -> dict[str, tuple[str, float]]:
    return _typical(_worst(summary), summary)


def _answered(summary: Summary) -> dict[str, tuple[str, float]]:
    held_out = (summary["calibration"] or {}).get("held_out")
    return _typical(held_out["after"], summary) if held_out else _overall(summary)


def _typical(errors: Summary, summary: Summary) -> dict[str, tuple[str, float]]:
    """For each latency that was measured, the word for the statistic that stands for it, and its error."""
    return {
        name: (_WORDS[statistic], error)
        for name in OF_A_REQUEST
        for statistic in reversed(statistics_for(runs_of(summary)))
        if (error := errors[name][statistic]) is not None
    }


def _off(error: float) -> str:
    return "within 1%" if abs(error) < 0.01 else f"{abs(error):.0%} too {'long' if error > 0 else 'short'}"
