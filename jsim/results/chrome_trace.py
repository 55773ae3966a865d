"""A run's steps and requests in Chrome's trace event format, which ui.perfetto.dev opens."""

import gzip
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

from jsim._version import __version__
from jsim.cache.offload.copies import Copy
from jsim.errors import InputError
from jsim.replacing import replacing
from jsim.request import Request
from jsim.results.tables import Columns
from jsim.sim.ledger import STATES
from jsim.sim.record import Watcher
from jsim.sim.span import Span
from jsim.units import PS_PER_NS

_SERVER, _REQUESTS, _COPIES = 0, 1, 2
_OPENING = '{"otherData": {"jsim_version": '


class _Phase(NamedTuple):
    name: str
    start_ps: int
    details: Mapping[str, Any]


@contextmanager
def chrome_trace(path: Path, models: Sequence[str] = ()) -> Iterator["ChromeTrace"]:
    """Events are written as they happen. The file takes its place only once it is whole."""
    opener: Any = gzip.open if path.suffix == ".gz" else Path.open
    try:
        with opener(path, "rt", encoding="ascii") as earlier:
            is_ours = earlier.read(len(_OPENING)) == _OPENING
    except (OSError, ValueError, EOFError):
        is_ours = not path.exists()
    if not is_ours:
        raise InputError(f"{path} exists and is no Chrome trace of jsim's. Choose another name.")
    with replacing(path) as aside, opener(aside, "wt", encoding="ascii") as file:
        file.write(f'{_OPENING}"{__version__}", "simulated": true}}, "traceEvents": [')
        yield ChromeTrace(file, models)
        file.write("\n]}\n")


class ChromeTrace(Watcher):
    """A request is a row of phases: waiting, prefill and decode; or else preempted, and then recompute.

    After a prefill replica it is in transfer, until its decode replica computes its last prompt token. One
    with a hit in an offload tier is loading from when it is given pages until they are filled.
    """

    def __init__(self, file: IO[str], models: Sequence[str] = ()) -> None:
        """Steps are named after their model, if there are several."""
        self._file, self._comma, self._models = file, "", models
        self._phases: dict[int, _Phase] = {}
        """By the id, which a request shares with its copy on a prefill replica."""
        for pid, name in ((_SERVER, "server (simulated)"), (_REQUESTS, "requests")):
            self._write("M", "process_name", 0, pid, args={"name": name})
        self._replicas: set[int] = set()
        self._links_free_ps: dict[int, int] = {}
        """When the last copy ends, by the row of a replica's loads or stores."""

    def arrived(self, request: Request) -> None:
        self._write("M", "thread_name", 0, _REQUESTS, request.id + 1, args={"name": "request"})
        self._enter(request, "waiting", request.arrival_ps)

    def ran(self, span: Span) -> None:
        step, start_ps, replica = span.step, span.start_ps, span.replica
        if replica not in self._replicas:
            self._replicas.add(replica)
            role = " (prefill)" * any(chunk.request.do_remote_decode for chunk in step.chunks)
            self._write(
                "M", "thread_name", 0, _SERVER, replica, args={"name": f"steps of replica {replica}{role}"}
            )
        for request in step.preempted:
            self._enter(request, "preempted", start_ps)
        prefills = [chunk for chunk in step.chunks if not chunk.is_decode]
        for chunk in step.chunks:
            again = "recompute" if chunk.request.num_preemptions else "prefill"
            self._enter(chunk.request, "decode" if chunk.is_decode else again, start_ps)
        decodes = step.num_decodes
        name = "mixed" if decodes and prefills else "prefill" if prefills else "decode"
        details = {"decodes": decodes, "prefill_tokens": sum(end - start for _, start, end in prefills)}
        name += f" ({self._models[step.model]})" if len(self._models) > 1 else ""
        if span.stall_ps:
            self._slice("waiting for a store", start_ps, start_ps + span.stall_ps, _SERVER, replica, {})
        for number in range(span.steps):
            begin_ps = span.time_of(number) if number else start_ps + span.stall_ps
            self._slice(name, begin_ps, span.time_of(number + 1), _SERVER, replica, details)
        for request, _, upto in prefills:  # a step with any is not repeated
            if upto >= request.num_tokens:
                self._enter(
                    request, "transfer" if request.do_remote_decode else "decode", start_ps + span.first_ps
                )

    def copy_began(self, replica: int, copy: Copy, ready_ps: int) -> None:
        name, row = "load" if copy.is_load else "store", 2 * replica + (not copy.is_load)
        if not self._links_free_ps:
            self._write("M", "process_name", 0, _COPIES, args={"name": "offload tier"})
        if row not in self._links_free_ps:
            self._write("M", "thread_name", 0, _COPIES, row, args={"name": f"{name}s of replica {replica}"})
        start_ps, self._links_free_ps[row] = max(ready_ps, self._links_free_ps.get(row, 0)), copy.end_ps
        details = {
            "request": copy.request.id + 1,
            "bytes_per_gpu": copy.size_bytes,
            "copies": copy.num_copies,
        }
        self._slice(name, start_ps, copy.end_ps, _COPIES, row, details)
        if copy.is_load:
            self._enter(copy.request, "loading", ready_ps)

    def copy_ended(self, replica: int, copy: Copy) -> None:
        if copy.is_load:
            self._enter(copy.request, "waiting", copy.end_ps)

    def left(self, request: Request, now_ps: int, *, is_reported: bool) -> None:
        self._enter(request, None, now_ps)
        if request.finish_ps is None:
            self._write("i", "rejected", now_ps, _REQUESTS, request.id + 1, s="t")

    def add_counters(self, timeline: Columns) -> None:
        tracks = {"KV pool (bytes)": {state: f"{state}_bytes" for state in STATES}}
        tracks["requests"] = {name: name for name in ("running", "waiting")}
        for row, time_s in enumerate(timeline["time_s"].tolist()):
            for name, series in tracks.items():
                values = {label: round(timeline[column].item(row), 2) for label, column in series.items()}
                self._write("C", name, round(time_s * 1e12), _SERVER, args=values)

    def _enter(self, request: Request, phase: str | None, now_ps: int) -> None:
        """Perfetto mispairs a begin and an end at one instant, so a phase is written whole, at its end."""
        before = self._phases.get(request.id)
        if before and before.name == phase:
            return
        now_ps = max(now_ps, before.start_ps if before else 0)  # a step is told of after the loads in it
        if before and now_ps > before.start_ps:
            self._slice(before.name, before.start_ps, now_ps, _REQUESTS, request.id + 1, before.details)
        if phase:
            details = {"prompt_tokens": request.prompt_len, "cached_tokens": request.cached_tokens}
            self._phases[request.id] = _Phase(phase, now_ps, details)
        else:
            self._phases.pop(request.id, None)

    def _slice(self, name: str, start_ps: int, end_ps: int, pid: int, tid: int, details: object) -> None:
        self._write("X", name, start_ps, pid, tid, dur=round(_us(end_ps) - _us(start_ps), 3), args=details)

    def _write(self, phase: str, name: str, at_ps: int, pid: int, tid: int = 0, **more: Any) -> None:
        event = {"ph": phase, "name": name, "ts": _us(at_ps), "pid": pid, "tid": tid, **more}
        self._file.write(f"{self._comma}\n{json.dumps(event)}")
        self._comma = ","


def _us(time_ps: int) -> float:
    return time_ps // PS_PER_NS / 1000
