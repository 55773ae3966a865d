"""What `jsim replay --calibrate` found: each term, and the error on the requests that it did not see."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from jsim.errors import listed
from jsim.report.layout import section, table
from jsim.report.phrases import LATENCY_NAMES, figure, signed
from jsim.results.flat import Summary
from jsim.results.latencies import OF_A_REQUEST

_MEANINGS = {
    "prefill": "time of prompts",
    "decode": "time of decoding",
    "offset_us": "time for each step",
    "sequence_us": "time for each running request",
    "latency_us": "delay of a request",
    "request_us": "work for each request",
}
_STATISTICS = ("mean", "p50", "p90")


def calibration_views(calibration: Summary, *, several: bool) -> Iterator[RenderableType]:
    rows = [
        [x["term"], _meaning(x["coefficient"]), _value(x, "before"), *_fitted(x)]
        for x in calibration["terms"]
    ]
    headings = ["", "", "before", "fitted", "determined"]
    yield section(f"Written to {calibration['profile']}", table(headings, rows, left=(0, 1)))
    if held_out := calibration["held_out"]:
        rows = [
            [words, when, *(signed(held_out[when][name][each]) for each in _STATISTICS)]
            for name in OF_A_REQUEST
            for words, when in ((LATENCY_NAMES[name], "before"), ("", "after"))
        ]
        which = "Largest error of any run" if several else "Error"
        title = f"{which} on the {held_out['requests']:,} of {held_out['of']:,} requests held out"
        yield section(title, table(["", "", *_STATISTICS], rows, left=(0, 1)))


def calibration_notes(calibration: Summary) -> Iterator[str]:
    terms = calibration["terms"]
    if left := [each for each in terms if not each["fitted"]]:
        yield (
            f"What was not fitted keeps its value. {' '.join(_causes(left))} To determine more, add runs "
            "with long and short prompts, and with one client and many."
        )
    if any(each["fitted"] and not each["after"] and each["term"] == "front end" for each in terms):
        yield "The front end came to 0, its least. Prefix hits on the server would have that effect too."
    if not calibration["held_out"]:
        yield (
            "No request could be held out of the fit, so its error on others is unknown. It takes three "
            "requests that were saved with --save-detailed, or three runs."
        )


def _fitted(term: Summary) -> list[str]:
    return [_value(term, "after") if term["fitted"] else "-", "yes" if term["determined"] else "no"]


def _causes(undetermined: Sequence[Summary]) -> Iterator[str]:
    if unseen := [_meaning(each["coefficient"]) for each in undetermined if not each["confused_with"]]:
        yield f"These runs do not single out the {listed(unseen, 'or')}."
    for each in (each for each in undetermined if each["confused_with"]):
        own, other = _meaning(each["coefficient"]), _meaning(each["confused_with"])
        yield f"The {own} cannot be told from the {other}, which stands for both."


def _meaning(coefficient: str) -> str:
    return _MEANINGS[coefficient.partition(".")[2]]


def _value(term: Summary, when: str) -> str:
    return f"{term[when]:.2f}x" if term["is_factor"] else f"{figure(term[when] / 1000)} ms"
