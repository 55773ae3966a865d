"""A run of a serving benchmark: the requests that succeeded, their load, and what was measured of them."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from jsim.config.limits import MAX_SPAN_S
from jsim.errors import InputError, errors_in
from jsim.traces.benchmark_file import SavedRun, saved_runs
from jsim.traces.benchmark_load import Arrivals, Floats, arrivals, arrivals_of_summary
from jsim.traces.columns import Hints
from jsim.traces.formats import BENCHMARK, detect
from jsim.traces.rows import RecordReader, RowReader
from jsim.traces.tables import open_table
from jsim.traces.trace import Counts, Source, Trace
from jsim.units import NS_PER_S

_SAME_READING = 1e-3
"""Two readings of the clock in a row differ by less than this share of a TTFT."""
_IDLE_OPTIONS = ("trace_columns", "trace_time_unit", "trace_block_size")


class AllFailedError(InputError):
    """No request of a run succeeded."""


@dataclass(frozen=True)
class Benchmark:
    path: Path
    run: int
    """From 1, among the file's `runs`."""
    runs: int
    saved: SavedRun
    """Without its lists."""
    failed: int | None
    """None if the file does not tell."""
    input_len: Counts
    output_len: Counts
    assumed_lengths: str
    """Empty if they are the recorded ones."""
    arrivals: Arrivals
    latencies: dict[str, Floats]
    """Those that the file has of each request, by their names in a summary. `itl_s` is all their gaps."""
    duration_s: float
    """From the first request to the last reply, of those that succeeded if the file tells. 0 if unknown."""
    file_name: str = ""
    """In place of the path's, where another file has that too."""

    @classmethod
    def of(cls, path: Path, run: int, runs: int, saved: SavedRun) -> Self:
        if saved.input_lens is None or saved.output_lens is None:
            inputs, outputs, assumed = _from_totals(saved)
            count = len(inputs)
            failed = saved.failed or (saved.num_prompts and max(0, saved.num_prompts - count))
            latencies = {"e2e_s": np.array(saved.latencies)} if len(saved.latencies or ()) == count else {}
            due = arrivals_of_summary(saved, count, failed or 0)
        else:
            kept, assumed = _succeeded(saved), ""
            inputs, outputs = np.array(saved.input_lens)[kept], np.array(saved.output_lens)[kept]
            failed, latencies = len(kept) - len(inputs), _latencies(saved, kept, outputs)
            due = arrivals(saved, kept, latencies.get("e2e_s"))
        if not due.due_s.max() <= MAX_SPAN_S:
            raise InputError("its arrivals span over ten years. Check its start_times and request_rate.")
        duration_s = max(0, (saved.duration or 0) - due.due_s.min())
        if saved.start_times and not assumed and "e2e_s" in latencies and any(saved.start_times):
            sent_s = np.array(saved.start_times)[kept]
            duration_s = (sent_s + latencies["e2e_s"]).max() - sent_s.min()
        lists = {name: None for name, value in saved if isinstance(value, list) and name != "cached_tokens"}
        saved = saved.model_copy(update=lists)
        return cls(
            path, run, runs, saved, failed, inputs, outputs, assumed, due, latencies, float(duration_s)
        )

    @property
    def name(self) -> str:
        file = self.file_name or self.path.name
        return f"{file}, run {self.run:,}" if self.runs > 1 else file

    @property
    def is_detailed(self) -> bool:
        """Whether each request has its own lengths, and a latency to go with them."""
        return not self.assumed_lengths and "e2e_s" in self.latencies

    @property
    def clients(self) -> int | None:
        """None if they were no limit."""
        clients = self.saved.max_concurrency
        return clients if clients and clients < len(self.input_len) else None

    @property
    def load(self) -> str:
        """In words."""
        if not self.clients:
            return self.arrivals.words
        if not self.arrivals.due_s.any():
            return f"in a closed loop, {self.clients:,} at a time"
        return f"{self.arrivals.words}, at most {self.clients:,} at a time"

    def assumptions(self) -> Iterator[str]:
        """Wherein its requests and their load may not be those that the server had."""
        if self.failed:
            yield (
                f"{self.name}: {self.failed:,} of {self.failed + len(self.input_len):,} requests failed, and "
                "are left out. So is any work that the server did for them."
            )
        if self.assumed_lengths:
            yield (
                f"{self.name} has only a summary, so its requests are assumed to have "
                f"{self.assumed_lengths}. Percentiles suffer more from that than means. For each request's "
                "own, save with --save-detailed, or SGLang's --output-details."
            )
        if self.arrivals.assumed:
            yield (
                f"{self.name}: as {self.arrivals.assumed}, the requests are assumed to arrive "
                f"{self.arrivals.words}. Compare their distribution, and not single ones."
            )
        if self.saved.had_hits:
            yield (
                f"{self.name} had prompts that share prefixes, and does not say which. None is shared here, "
                "so prefills are too slow, and a calibration would take the server's hits for speed."
            )
        if self.saved.total_input_vision_tokens:
            yield f"{self.name} has images, whose tokens are taken as text, with no time to encode them."

    def source(self, limit: int | None = None) -> Source:
        """A cap beside a rate is left to the caller, as the wait for a client would count in no latency."""
        due_ns = np.rint(self.arrivals.due_s * NS_PER_S).astype(np.int64)
        trace = Trace.of(due_ns[:limit], self.input_len[:limit], self.output_len[:limit])
        details = {"format": BENCHMARK, "skipped": self.failed or 0, "run": self.run}
        source = Source(
            trace, self.name, bool(self.assumed_lengths), details, list(self.assumptions()), timed=True
        )
        return replace(
            source, max_concurrency=None if trace.span_s else self.clients, recorded_on=self.saved.model or ""
        )


def read_benchmarks(path: Path, wanted: Collection[int | str]) -> tuple[list[Benchmark], list[str]]:
    """With a warning for each run that is passed over, as all its requests failed and another's did not."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name the result files in it.")
    with open_table(path) as table:
        if detect(table) != BENCHMARK:
            lack = "has neither input_lens and output_lens, nor completed, duration and the totals of tokens"
            raise InputError(
                f"{path} is no result of vllm bench serve or of SGLang's benchmark: it "
                f"{lack if isinstance(table, RecordReader) else 'does not begin as JSON'}. To simulate a "
                "trace, use jsim run --trace."
            )
        return _benchmarks(table, wanted)


def read_as_trace(table: RowReader, hints: Hints) -> Source:
    (benchmark,), _ = _benchmarks(table, [hints.run] if hints.run else [])
    source = benchmark.source(hints.limit)
    if benchmark.clients and not source.max_concurrency:
        source.notes.append(
            f"{benchmark.name} also let only {benchmark.clients:,} requests be in flight. Here none waits "
            f"for a client, unless you give --max-concurrency {benchmark.clients}."
        )
    which = f"run {benchmark.run:,} of {benchmark.runs:,}"
    if benchmark.runs > 1:
        which += " (--trace-run picks another)"
    load = benchmark.load if source.max_concurrency else benchmark.arrivals.words
    return replace(
        source,
        reading=f"{table.path} is read as a benchmark's result: {which}, sent {load}.",
        without_effect=dict.fromkeys(_IDLE_OPTIONS, f"{table.path.name} is a benchmark's result"),
    )


def _benchmarks(table: RowReader, wanted: Collection[int | str]) -> tuple[list[Benchmark], list[str]]:
    if not isinstance(table, RecordReader):
        raise InputError(f"{table.path} has a row for each run of a benchmark. Give the JSON that it saved.")
    chosen, count = saved_runs(table, wanted)
    benchmarks, failures = [], []
    for number, saved in chosen.items():
        with errors_in(f"{table.path}" + f", run {number:,} of {count:,}" * (count > 1)):
            try:
                benchmarks.append(Benchmark.of(table.path, number, count, saved))
            except AllFailedError as error:
                if not benchmarks and number == max(chosen):
                    others = " Or pick another with --run, or --trace-run." if count > len(chosen) else ""
                    raise InputError(f"{error}{others}") from None
                failures.append(
                    f"{table.path.name}, run {number:,} is left out, as all of its requests failed."
                )
    return benchmarks, failures


def _succeeded(saved: SavedRun) -> NDArray[np.bool_]:
    """No flag says so, and a failure may have no error. In 2024 an empty reply could count as one token."""
    kept = (np.array(saved.input_lens) > 0) & (np.array(saved.output_lens) > 0)
    if saved.errors:
        kept &= [not error for error in saved.errors]
    if saved.ttfts and (has_begun := np.array(saved.ttfts) > 0)[kept].any():
        kept &= has_begun
    if not kept.any():
        raise _all_failed(len(kept))
    return kept


def _all_failed(count: int | None) -> AllFailedError:
    return AllFailedError(
        f"all {f'{count:,} ' if count else ''}requests failed or had no output, so nothing was measured. "
        "Mend the server or the benchmark, and run it again."
    )


def _latencies(saved: SavedRun, kept: NDArray[np.bool_], output_len: Counts) -> dict[str, Floats]:
    """A gap is between two chunks of a stream, which may hold any number of tokens."""
    whole = {"e2e_s": np.array(saved.latencies)[kept]} if saved.latencies else {}
    if not (saved.ttfts and (ttft_s := np.array(saved.ttfts)[kept]).all()):
        return whole
    if saved.itls is None:
        if not whole:
            return {"ttft_s": ttft_s}
        decode_s, pooled = whole["e2e_s"] - ttft_s, {}
    else:
        gaps = list(compress(saved.itls, kept))
        if not any(gaps) and output_len.max() > 1:  # nothing was streamed, so all came with the first token
            return {"e2e_s": ttft_s}
        if _begin_with_ttft(gaps, ttft_s):
            gaps = [each[1:] for each in gaps]
        decode_s = np.array(list(map(math.fsum, gaps)))
        pooled = {"itl_s": np.fromiter(chain.from_iterable(gaps), float)}
    tpot_s = decode_s / np.where(output_len > 1, output_len - 1, np.nan)
    return {"ttft_s": ttft_s, "tpot_s": tpot_s, "e2e_s": ttft_s + decode_s, **pooled}


def _begin_with_ttft(gaps: list[list[float]], ttft_s: Floats) -> bool:
    """As both benchmarks' did in the summer of 2024 (vllm-project/vllm, pull request 7372)."""
    firsts = np.array([each[0] if each else np.nan for each in gaps])
    return bool(np.median(np.abs(ttft_s - firsts) / ttft_s) < _SAME_READING)


def _from_totals(saved: SavedRun) -> tuple[Counts, Counts, str]:
    """The lengths of prompts and of outputs, and what was assumed of them."""
    for name in ("completed", "total_input_tokens", "total_output_tokens"):
        if getattr(saved, name) is None:
            raise InputError(
                f"it has no {name}, nor both input_lens and output_lens. Only text generation is replayed."
            )
    count, totals = saved.completed or 0, (saved.total_input_tokens or 0, saved.total_output_tokens or 0)
    if not (count and all(totals)):
        raise _all_failed(saved.num_prompts)
    least = _shortest_share(saved)
    shares = np.random.RandomState(0).uniform(least, 1, (2, count)).cumsum(axis=1)
    ends = np.rint(shares / shares[:, -1:] * np.array(totals)[:, None]).astype(np.int64)
    inputs, outputs = np.maximum(np.diff(ends, prepend=0), 1)
    means = f"{totals[0] / count:,.0f} prompt tokens and {totals[1] / count:,.0f} output tokens"
    return (
        inputs,
        outputs,
        f"the mean lengths, {means}" if least == 1 else f"random lengths, with means of {means}",
    )


def _shortest_share(saved: SavedRun) -> float:
    """SGLang's random data sets draw lengths evenly from this share of the longest."""
    is_random = (saved.dataset_name or "").startswith("random")
    return (
        min(1, max(0, saved.random_range_ratio)) if is_random and saved.random_range_ratio is not None else 1
    )
