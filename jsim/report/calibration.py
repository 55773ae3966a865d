"""What `jsim replay --calibrate` found: each term, and the error on the requests that it did not see."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from jsim.errors import listed
from jsim.report.layout import section, table
from jsim.report.phrases import LATENCY_NAMES, signed
from jsim.results.flat import Summary
from jsim.results.replay import OF_A_REQUEST

_MEANINGS = {
    "prefill": "time of prompts",
    "decode": "time of decoding",
    "offset_us": "time for each step",
    "sequence_us": "time for each running request",
    "latency_us": "delay of a request",
    "request_us": "work for each request",
}
_STATISTICS = ("mean", "p50", "p90")


def calibration_views(calibration: Summary) -> Iterator[RenderableType]:
    rows = [
        [
            each["term"],
            _meaning(each["coefficient"]),
            _value(each, "before"),
            _value(each, "after") if each["determined"] else "undetermined",
        ]
        for each in calibration["terms"]
    ]
    yield section(
        f"Written to {calibration['profile']}", table(["", "", "before", "fitted"], rows, left=(0, 1))
    )
    if held_out := calibration["held_out"]:
        rows = [
            [
                LATENCY_NAMES[name] * (when == "before"),
                when,
                *(signed(held_out[when][name][each]) for each in _STATISTICS),
            ]
            for name in OF_A_REQUEST
            for when in ("before", "after")
        ]
        title = f"Error on the {held_out['requests']:,} of {held_out['of']:,} requests held out of the fit"
        yield section(title, table(["", "", *_STATISTICS], rows, left=(0, 1)))


def calibration_notes(calibration: Summary) -> Iterator[str]:
    if left := [each for each in calibration["terms"] if not each["determined"]]:
        yield (
            f"What the data could not determine keeps its value. {' '.join(_causes(left))} So the profile "
            "holds best near these loads. Add runs with long and short prompts, and one client and many."
        )
    if not calibration["held_out"]:
        yield (
            "No request could be held out of the fit, so its error on others is unknown. Save each request's "
            "latencies with --save-detailed, or give three runs or more."
        )
    yield f"Give --gpu {calibration['profile']} to any command, with the same model and flags as here."


def _causes(undetermined: Sequence[Summary]) -> Iterator[str]:
    if unseen := [_meaning(each["coefficient"]) for each in undetermined if not each["confused_with"]]:
        yield f"These runs show too little of the {listed(unseen)}."
    for each in (each for each in undetermined if each["confused_with"]):
        own, other = _meaning(each["coefficient"]), _meaning(each["confused_with"])
        yield f"The {own} cannot be told from the {other}, which stands for both."


def _meaning(coefficient: str) -> str:
    return _MEANINGS[coefficient.partition(".")[2]]


def _value(term: Summary, when: str) -> str:
    return f"{term[when] / 1000:.3f} ms" if term["coefficient"].endswith("_us") else f"{term[when]:.2f}x"
