"""The commands that make many runs, and `jsim plot` and `jsim report`."""

from typing import Any

import jsim
from jsim.cli.command import Output, command
from jsim.config.experiments import (
    CapacityOptions,
    CheckOptions,
    CompareOptions,
    PlotOptions,
    SearchOptions,
    StudyOptions,
    SweepOptions,
)
from jsim.config.report import ReportOptions
from jsim.config.schema import flag_of
from jsim.config.size import SizeOptions


@command(CompareOptions)
def compare(**options: Any) -> Output:
    """Serve the same requests under several allocators or routers.

    jsim compare --workload arxivqa --out runs/all
    jsim compare --alloc vllm --alloc jenga --matched
    jsim compare --alloc jenga --alloc jenga:lag=0 --alloc mine.py
    jsim compare --replicas 8 --router round-robin --router kv-aware
    """
    comparison = jsim.compare(**options)
    return Output(comparison.summaries, comparison)


@command(CapacityOptions)
def capacity(**options: Any) -> Output:
    """Count the requests that fit at once.

    They are of one shape, or have a trace's lengths.

    jsim capacity --model ministral-8b --input-len 100000
    jsim capacity --model config.json --trace trace.csv --alloc vllm
    """
    counts = jsim.capacity(**options)
    return Output(counts.summaries, counts)


@command(SearchOptions)
def search(**options: Any) -> Output:
    """Find the highest request rate that meets latency targets.

    For each allocator. Give --ttft-p99, --tpot-p99 or both.

    jsim search --trace trace.csv --model config.json --alloc vllm --ttft-p99 1
    """
    rates = jsim.search(**options)
    return Output(rates.summaries, rates)


@command(SizeOptions)
def size(**options: Any) -> Output:
    """Find the fewest replicas that meet latency targets.

    For each candidate of --vary, the cheapest first. Give --ttft-p99, --tpot-p99 or both.

    jsim size --trace trace.csv --model config.json --alloc vllm --ttft-p99 1
    jsim size --trace trace.csv --ttft-p99 1 --vary tp=1,2 --gpu-price 2.5
    """
    sizes = jsim.size(**options)
    return Output(sizes.summaries, sizes)


@command(SweepOptions, argument="[FILE]")
def sweep(**options: Any) -> Output:
    """Run a grid of options, allocators and seeds.

    FILE is a TOML file of options, which flags override. With --out, the same command resumes.

    jsim sweep --alloc paged --alloc jenga --vary window=1K,8K --out grid
    jsim sweep grid/sweep.toml --seeds 10 --out again
    """
    grid = jsim.sweep(**options)
    return Output(grid.summaries, grid)


@command(StudyOptions, argument="[NAME]")
def study(**options: Any) -> Output:
    """Reproduce a paper, or answer a question that it left open.

    NAME is one of jsim's studies, or a TOML file. Without it, list the studies.

    jsim study
    jsim study jenga-batch --out batch
    """
    from jsim.report.study import studies_view

    if "name" in options:
        answer = jsim.study(**options)
        return Output(answer.summary, answer)
    if options:
        raise jsim.InputError(f"{flag_of(min(options))} needs a study's NAME. jsim study lists them.")
    return Output(jsim.list_studies(), studies_view(jsim.list_studies()))


@command(PlotOptions, argument="FOLDER")
def plot(**options: Any) -> Output:
    """Draw a result's figures, and write its tables.

    FOLDER is the --out of run, compare, sweep, study, size, search, capacity or replay. Each figure has its
    data beside it.

    jsim plot grid
    jsim plot grid --metric waste --where alloc=jenga --format pdf
    jsim plot grid --metric ttft_s_p99 --over paged --label jenga=Ours
    """
    from jsim.report.phrases import printable

    paths = jsim.plot(**options)
    lines = [
        f"Wrote {len(paths):,} files to {printable(str(paths[0].parent))}:",
        *(f"  {path.stem}" for path in paths if path.suffix == ".csv" and path.stem != "table"),
        "  table.md, table.tex; and notes.md, with what a caption should say",
    ]
    return Output(list(map(str, paths)), "\n".join(lines))


@command(ReportOptions, argument="FOLDER")
def report(**options: Any) -> Output:
    """Write a page to share, with the answer and how to repeat it.

    FOLDER is the --out of any result. The page is one HTML file, which needs no network.

    jsim report runs/all
    jsim report grid --out windows.html
    """
    from jsim.report.phrases import printable

    path = str(jsim.write_report(**options))
    return Output(path, f"Wrote {printable(path)}")


@command(CheckOptions)
def check(**options: Any) -> Output:
    """Put an allocator or an eviction order through the invariants.

    The exit status is 1 if any fails.

    jsim check --alloc mine.py
    jsim check --alloc mine.py:lag=2,checkpoint=4 --seed 17 --cases 1
    """
    from jsim.report.allocators import check_view

    outcome = jsim.check_allocator(**options)
    return Output(outcome, check_view(outcome), outcome["passed"])
