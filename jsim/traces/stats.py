"""What a trace asks of a server. docs/traces.md defines each figure."""

from typing import Any

import numpy as np

from jsim._version import __version__
from jsim.traces.trace import NO_PARENT, Counts, Source, Trace
from jsim.units import NS_PER_S


def describe_trace(source: Source) -> dict[str, Any]:
    trace = source.trace
    gaps = np.diff(trace.arrival_ns[trace.arrival_order()]) / NS_PER_S
    spread = float(gaps.std() / gaps.mean()) if trace.span_s and len(gaps) > 1 else None
    input_tokens, hit_tokens = int(trace.input_len.sum()), ideal_hit_tokens(trace)
    later = int(np.count_nonzero(trace.parent != NO_PARENT))
    rate = (len(trace) - later) / trace.span_s if trace.span_s else None
    return {
        "jsim_version": __version__,
        "requests": len(trace),
        "skipped": source.details.get("skipped", 0),
        "later_turns": later,
        "input_tokens": input_tokens,
        "output_tokens": int(trace.output_len.sum()),
        "images": source.details.get("images_counted") or sum(map(len, trace.images)),
        "image_tokens": sum(map(sum, trace.images)),
        "input_len": _lengths(trace.input_len),
        "output_len": _lengths(trace.output_len),
        "span_s": trace.span_s if source.timed else None,
        "requests_per_s": rate if not later else None,
        "conversations_per_s": rate if later else None,
        "interarrival_cv": spread,
        "burstiness": spread**-2 if spread and spread > 1e-6 else None,
        "ideal_hit_tokens": hit_tokens,
        "ideal_hit_rate": hit_tokens / input_tokens,
        "source": {"name": source.name, "stand_in": source.stand_in, **source.details},
        "warnings": source.notes,
    }


def ideal_hit_tokens(trace: Trace) -> int:
    """The prompt tokens that an earlier request had too. A conversation counts as of its first turn."""
    if not any(trace.segments):
        return 0
    reached: dict[int, int] = {}
    total, lengths = 0, trace.input_len.tolist()
    for row in np.argsort(trace.arrival_ns[trace.openers()], kind="stable").tolist():
        hit = 0
        for segment, end in trace.segments[row]:
            hit = max(hit, min(end, reached.get(segment, 0)))
            reached[segment] = max(end, reached.get(segment, 0))
        total += min(hit, lengths[row])
    return total


def _lengths(values: Counts) -> dict[str, float]:
    percentiles = np.percentile(values, (0, 50, 90, 99, 100), method="inverted_cdf").tolist()
    return {
        "mean": float(values.mean()),
        **dict(zip(("min", "p50", "p90", "p99", "max"), percentiles, strict=True)),
    }
