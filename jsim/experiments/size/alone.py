"""What no number of replicas can improve on: a request that has a replica to itself."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jsim.allocators.registry import AllocatorSpec
from jsim.cache.lookup import History
from jsim.errors import InputError
from jsim.experiments.run import simulate
from jsim.experiments.scenario import Scenario
from jsim.request import Request
from jsim.results.shortfall import PERCENTILE, Alone
from jsim.results.tables import Columns
from jsim.sim.copies import common_ends
from jsim.traces.trace import NO_PARENT, Counts, Trace, TraceBuilder
from jsim.units import NEVER, NS_PER_S

_TAIL = 2 * (100 - PERCENTILE) / 100
"""The share of the requests that are tried for each latency. It is twice what a percentile leaves above it,
since lengths only suggest which are slowest."""


def late_alone(scenario: Scenario, spec: AllocatorSpec, targets_s: Mapping[str, float]) -> Alone | None:
    """A target that is missed even if nothing waits, and every prefix that was ever sent is a hit."""
    if (rows := _measured(scenario)) is None:
        return None
    return _late(scenario, spec, targets_s, rows, _best_hits(scenario))


def late_with_their_hits(
    scenario: Scenario, spec: AllocatorSpec, targets_s: Mapping[str, float], requests: Columns
) -> Alone | None:
    """The same for the `requests` of a run, with the hits that they had in it."""
    if requests["image_tokens"].any():  # the table does not list the images
        return None
    trace = Trace.of(np.zeros_like(requests["input_len"]), requests["input_len"], requests["output_len"])
    if names := scenario.source.trace.model_names:
        trace = trace.naming(names, list(map(names.index, requests["model"])))
    as_run = replace(scenario, source=replace(scenario.source, trace=trace))
    return _late(as_run, spec, targets_s, np.flatnonzero(requests["measured"]), requests["cached_tokens"])


def _late(
    scenario: Scenario,
    spec: AllocatorSpec,
    targets_s: Mapping[str, float],
    rows: NDArray[np.intp],
    hits: Counts,
) -> Alone | None:
    """Only the longest rows are simulated. The others count as taking no time, which gives a lower bound.

    So does taking every hit from the GPU. Where only a tier keeps prefixes, no such bound is known.
    """
    if scenario.fleet.roles[-1].host_tier and not scenario.server.setup.prefix_caching:
        return None
    trace = scenario.source.trace
    work = {"ttft_s": trace.input_len - hits, "tpot_s": trace.input_len + trace.output_len // 2}
    for latency, most_s in targets_s.items():
        counted = rows[trace.output_len[rows] > 1] if latency == "tpot_s" else rows
        if not len(counted):
            continue
        longest = counted[np.argsort(-work[latency][counted])[: math.ceil(_TAIL * len(counted)) + 1]]
        alone = _one_by_one(scenario, _each_after_its_prefix(trace, longest, hits))
        times_s = np.zeros(len(counted))
        try:
            columns = simulate(alone, spec.text, spec, progress=False).columns["requests"]
        except InputError:  # all were rejected, which a run of the real requests will tell
            return None
        times_s[: len(longest)] = np.nan_to_num(columns[latency][1::2])
        if (least_s := float(np.percentile(times_s, PERCENTILE))) > most_s:
            place = int(np.where(times_s >= least_s, times_s, math.inf).argmin())
            tokens, cached = int(trace.input_len[longest[place]]), int(columns["cached_tokens"][1::2][place])
            return Alone(latency, least_s, tokens, cached, float(times_s[place]))
    return None


def _measured(scenario: Scenario) -> NDArray[np.intp] | None:
    """The rows after any warm-up. None if that depends on the server."""
    trace, load = scenario.source.trace, scenario.load
    if load.stream or not load.warms_up:
        return np.arange(len(trace))
    if trace.has_turns or (load.warmup_s and load.max_concurrency):
        return None
    rows = trace.arrival_order()[load.num_warmups or 0 :]
    return rows[trace.arrival_ns[rows] >= (load.warmup_s or 0) * NS_PER_S]


def _best_hits(scenario: Scenario) -> Counts:
    """The order among conversations depends on the server, so another may have sent whatever they share."""
    trace, history = scenario.source.trace, History()
    hits, order = np.zeros_like(trace.input_len), trace.arrival_order().tolist()
    if trace.has_turns or scenario.load.stream:
        order = np.flatnonzero(trace.parent == NO_PARENT).tolist() + trace.later_turns()
        for segment in common_ends(trace, trace.segments).items():
            history.note(Request(0, 0, [segment]), NEVER)
    for row in order:
        request = Request(row, trace.input_len.item(row), trace.segments[row])
        history.note(request, trace.system_len.get(row, 0))
        hits[row] = history.longest(request)
        history.note(request, request.prompt_len + trace.output_len.item(row))
    return hits


def _each_after_its_prefix(trace: Trace, rows: NDArray[np.intp], hits: Counts) -> Trace:
    """Pairs of requests, of which the first only leaves the second's hit in the cache."""
    pairs = TraceBuilder()
    for row in rows.tolist():
        hit, images = hits.item(row), trace.images[row]
        shared = [(row, hit)] if hit else []
        pairs.add(max(1, hit, sum(images) + 1), 1, shared, images)
        pairs.add(trace.input_len.item(row), trace.output_len.item(row), shared, images)
    return pairs.build().naming(trace.model_names, trace.model[rows].repeat(2).tolist())


def _one_by_one(scenario: Scenario, trace: Trace) -> Scenario:
    fleet = scenario.fleet
    prefill = fleet.prefill and replace(fleet.prefill, count=1, host_tier=None)
    load = {"replicas": 1, "max_concurrency": 1, "request_rate": None, "warmup": None, "num_warmups": None}
    return replace(
        scenario,
        fleet=replace(fleet, decode=replace(fleet.decode, count=1, host_tier=None), prefill=prefill),
        source=replace(scenario.source, trace=trace, stream=None),
        config=scenario.config | load,
    )
