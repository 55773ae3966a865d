"""What a trace asks of a server. docs/traces.md defines each figure."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from jsim._version import __version__
from jsim.traces.coarse_clock import coarse_clock
from jsim.traces.trace import NO_PARENT, Counts, Source, Trace
from jsim.units import NS_PER_S


def describe_trace(source: Source) -> dict[str, Any]:
    trace = source.trace
    input_tokens, hit_tokens = int(trace.input_len.sum()), ideal_hit_tokens(trace)
    later, span_s = trace.parent != NO_PARENT, trace.span_s
    turns = np.unique(trace.openers(), return_counts=True)[1] if trace.has_sessions else None
    return {
        "jsim_version": __version__,
        "requests": len(trace),
        "skipped": source.details.get("skipped", 0),
        "later_turns": int(later.sum()),
        "sessions": trace.num_sessions,
        "input_tokens": input_tokens,
        "output_tokens": int(trace.output_len.sum()),
        "images": source.details.get("images_counted") or sum(map(len, trace.images)),
        "image_tokens": sum(map(sum, trace.images)),
        "input_len": _distribution(trace.input_len),
        "output_len": _distribution(trace.output_len),
        "turns": None if turns is None else _distribution(turns),
        "pause_s": _distribution(trace.think_ns[later] / NS_PER_S) if later.any() else None,
        "pauses_include_replies": source.pauses_include_replies,
        "span_s": span_s if source.timed else None,
        "requests_per_s": len(trace) / span_s if span_s and not trace.has_untimed_turns else None,
        "conversations_per_s": trace.num_sessions / span_s if span_s and later.any() else None,
        **_burstiness(trace),
        "ideal_hit_tokens": hit_tokens,
        "ideal_hit_rate": hit_tokens / input_tokens,
        "models": _models(trace),
        "source": {"name": source.name, "stand_in": source.stand_in, **source.details},
        "warnings": source.notes,
    }


def _models(trace: Trace) -> list[dict[str, Any]]:
    """Those that the requests name, the most used first. Each has a cache of its own."""
    if not trace.model_names:
        return []
    columns = {
        "requests": np.ones(len(trace)),
        "input_tokens": trace.input_len,
        "output_tokens": trace.output_len,
        "ideal_hit_tokens": _ideal_hits(trace.with_prefixes_by_model()),
    }
    totals = {key: np.bincount(trace.model, values) for key, values in columns.items()}
    return [
        {"name": trace.model_names[number] or None} | {key: int(each[number]) for key, each in totals.items()}
        for number in trace.models_by_use()
    ]


def _burstiness(trace: Trace) -> dict[str, float | None]:
    gaps = np.diff(trace.arrival_ns[trace.arrival_order()])
    spread = float(gaps.std() / gaps.mean()) if trace.span_s and len(gaps) > 1 else None
    if clock := coarse_clock(trace):
        spread = None if clock.dispersion is None else clock.dispersion**0.5
    return {
        "clock_tick_s": clock.tick_s if clock else None,
        "burstiness_window_s": clock.window_s if clock and spread is not None else None,
        "interarrival_cv": spread,
        "burstiness": spread**-2 if spread and spread > 1e-6 else None,
    }


def ideal_hit_tokens(trace: Trace) -> int:
    """The prompt tokens that an earlier request had too."""
    return int(_ideal_hits(trace).sum())


def _ideal_hits(trace: Trace) -> Counts:
    """For each row. An untimed turn counts as of the one before."""
    hits = np.zeros(len(trace), np.int64)
    if not any(trace.segments):
        return hits
    reached: dict[int, int] = {}
    lengths = trace.input_len.tolist()
    for row in np.argsort(trace.arrival_ns[trace.last_timed()], kind="stable").tolist():
        hit = 0
        for segment, end in trace.segments[row]:
            hit = max(hit, min(end, reached.get(segment, 0)))
            reached[segment] = max(end, reached.get(segment, 0))
        hits[row] = min(hit, lengths[row])
    return hits


def _distribution(values: NDArray[Any]) -> dict[str, float]:
    percentiles = np.percentile(values, (0, 50, 90, 99, 100), method="inverted_cdf").tolist()
    return {
        "mean": float(values.mean()),
        **dict(zip(("min", "p50", "p90", "p99", "max"), percentiles, strict=True)),
    }
