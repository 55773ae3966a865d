"""From options to requests: a workload, a data set or a trace, and when each is sent."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from jsim.config.requests import SourceOptions
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.server import DEFAULT_MODEL
from jsim.models.model import Kind, Model
from jsim.traces.trace import Source, Stream
from jsim.workloads.arrivals import at_rate, in_sessions, spread_over_ticks, time_scaled

if TYPE_CHECKING:
    from jsim.experiments.workload import ChosenWorkload

_log = logging.getLogger("jsim")


class Requests:
    """Which model suits them is known at once. They themselves depend on the model."""

    def __init__(
        self, options: SourceOptions, input_cache: InputCache | None = None, replicas: int = 1
    ) -> None:
        self._options, self._input_cache = options, input_cache or InputCache()
        self.workload: ChosenWorkload | None = None
        if not options.trace:
            from jsim.experiments import workload  # a trace need not wait for the generators

            self.workload = workload.ChosenWorkload(options, replicas)
        self.default_model = self.workload.default_model if self.workload else DEFAULT_MODEL

    def load(self, model: Model | None, max_model_len: int) -> Source:
        """Without a model, a trace is taken whatever it holds."""
        options, source = self._options, self._read(model, max_model_len)
        if source.reading:
            _log.info(source.reading)
        if model and any(source.trace.images):
            source = _with_images_checked(source, model, by_rule=not (options.trace or options.image_tokens))
        is_short = len(source.trace) < (options.num_requests or 0)
        if is_short and not (options.sessions or (source.stream and source.stream.sessions)):
            source.notes.append(
                f"{source.name} has {len(source.trace):,} requests, fewer than --num-requests."
            )
        if options.spread_ticks:
            source = spread_over_ticks(source, options.seed)
        source = time_scaled(source, options.time_scale)
        if options.sessions:
            source = in_sessions(source, options.sessions)
        elif options.request_rate:
            source = at_rate(source, options.request_rate, options.burstiness, options.seed)
        elif source.trace.has_turns and not options.trace:
            source = replace(source, stream=Stream())
        elif options.trace and not (source.timed or source.stream):
            what = "conversations all begin" if source.trace.has_turns else "requests are all due"
            source.notes.append(f"{source.name} has no times, so its {what} at once.")
        return source

    def _read(self, model: Model | None, max_model_len: int) -> Source:
        if self.workload:
            assert model is not None
            return self.workload.requests(model, max_model_len, self._input_cache)
        from jsim.traces.columns import Hints  # a workload need not wait for the readers
        from jsim.traces.reader import read_trace

        options = self._options
        hints = Hints(
            format=options.trace_format,
            columns=options.trace_columns,
            time_unit=options.trace_time_unit,
            block_size=options.trace_block_size,
            image_tokens=options.image_tokens,
            limit=options.num_requests,
        )
        path = Path(str(options.trace)).expanduser()
        return self._input_cache.source((path, hints), partial(read_trace, path, hints))


def _with_images_checked(source: Source, model: Model, *, by_rule: bool) -> Source:
    """An image's tokens hold for one model, so a saved trace says for which."""
    if not model.has(Kind.CROSS, Kind.EMBEDDING):
        advice = f"Give --model {source.images_for}." if source.images_for else "Give another --model."
        raise InputError(
            f"the requests have images, and {model.name} is read without a vision tower. {advice}"
        )
    if source.images_for not in ("", model.name):
        source.notes.append(f"the images were counted for {source.images_for}, not for {model.name}.")
    return replace(source, images_for=model.name) if by_rule else source
