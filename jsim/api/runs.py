"""Simulating, under one allocator or several; and checking an allocator."""

from pathlib import Path
from typing import Any

from jsim.allocators.registry import AllocatorSpec
from jsim.api.calls import keywords_of, warn, warn_of_each
from jsim.comparing import compare_all, contenders, matched
from jsim.options.commands import (
    CheckOptions,
    CompareOptions,
    RunOptions,
)
from jsim.results.chrome_trace import chrome_trace
from jsim.results.comparison import Comparison
from jsim.results.files import COMPARISON_FOLDER, RUN_FOLDER
from jsim.results.progress import progress_bar
from jsim.results.result import Result, tables_of
from jsim.scenario import prepare
from jsim.simulation import simulate


@keywords_of(RunOptions)
def run(options: RunOptions) -> Result:
    """Simulate one server from its first request to its last.

    The keywords are the options of `jsim run`, with underscores:

        result = jsim.run(workload="arxivqa", alloc="jenga", max_num_seqs=256)
        result.summary["waste"]

    Warnings go to the logger "jsim", and into the summary.

    Raises:
        InputError: An option or a file cannot be used, or not one request can be served.
    """
    spec = AllocatorSpec.parse(options.alloc)
    scenario = prepare(options)
    if options.out:
        RUN_FOLDER.check(Path(options.out), keep=[options.trace, options.dataset, options.model])
    if options.chrome_trace:
        with chrome_trace(Path(options.chrome_trace).expanduser()) as trace:
            result = simulate(scenario, options.alloc, spec, options.progress, trace)
            trace.add_counters(tables_of(result)["timeline"])
    else:
        result = simulate(scenario, options.alloc, spec, options.progress)
    warn(result.summary["warnings"])
    if options.out:
        result.save(options.out)
    return result


@keywords_of(CompareOptions)
def compare(options: CompareOptions) -> Comparison:
    """Serve the same requests under each of several allocators.

        jsim.compare(workload="arxivqa", alloc=["vllm", "jenga"], matched=True).table

    The keywords are the options of `jsim compare`. An allocator that cannot serve the case is a row with
    its `error`. Warnings go to the logger "jsim", and into the summaries.

    Raises:
        InputError: An option or a file cannot be used, or no allocator can serve any request.
    """
    specs, baseline = contenders(options.alloc, options.baseline)
    specs = matched(specs) if options.matched else specs
    scenario = prepare(options)
    if options.out:
        COMPARISON_FOLDER.check(Path(options.out), keep=[options.trace, options.dataset, options.model])
    comparison = compare_all(scenario, specs, baseline, matched=options.matched, progress=options.progress)
    warn_of_each(comparison.summaries)
    if options.out:
        comparison.save(options.out)
    return comparison


@keywords_of(CheckOptions)
def check_allocator(options: CheckOptions) -> dict[str, Any]:
    """Put an allocator and its eviction order through the invariants: what `jsim check --json` prints.

        assert jsim.check_allocator(alloc="my_allocator.py")["passed"]

    Raises:
        InputError: The allocator cannot be loaded, or refuses its options.
    """
    from jsim.invariants.check import check

    with progress_bar(options.cases, "cases", enabled=options.progress) as advance:
        return check(options.alloc, options.cases, options.seed, advance)
