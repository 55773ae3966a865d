"""Whether a fleet can keep up with a trace that ends too soon to show it."""

from dataclasses import replace

import numpy as np

from jsim.experiments.scenario import Scenario
from jsim.results.flat import Summary
from jsim.traces.trace import Trace

_LONG_ENOUGH = 20
"""Arrivals that span so many mean latencies leave a twentieth of the requests in the server. A load that is
a tenth over its throughput would leave more."""
_MOST_COPIES, _MOST_REQUESTS = 8, 50_000


def is_short(scenario: Scenario, summary: Summary) -> bool:
    """Conversations are not: they wait for their replies, or go on for as long as a run needs them."""
    trace, load = scenario.source.trace, scenario.load
    is_open_loop = trace.span_s and not (trace.has_turns or load.stream)
    return bool(is_open_loop and trace.span_s < _LONG_ENOUGH * summary["e2e_s"]["mean"])


def prolonged(scenario: Scenario) -> Scenario:
    """With its requests sent several times over, at the same rate. No copy hits another's prefixes."""
    trace = scenario.source.trace
    copies = min(_MOST_COPIES, max(2, _MOST_REQUESTS // len(trace)))
    instants = len(np.unique(trace.arrival_ns))
    period_ns = int(trace.arrival_ns.max()) * instants // (instants - 1)
    ids: dict[tuple[int, int], int] = {}
    longer = Trace.of(
        np.concatenate([trace.arrival_ns + copy * period_ns for copy in range(copies)]),
        np.tile(trace.input_len, copies),
        np.tile(trace.output_len, copies),
        [
            [(ids.setdefault((copy, segment), len(ids)), end) for segment, end in path]
            for copy in range(copies)
            for path in trace.segments
        ],
        list(trace.images) * copies,
        priority=np.tile(trace.priority, copies),
    )
    longer = longer.naming(trace.model_names, trace.model.tolist() * copies)
    return replace(scenario, source=replace(scenario.source, trace=longer))
