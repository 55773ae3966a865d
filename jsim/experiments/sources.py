"""From options to requests: a workload, a data set or a trace, and when each is sent."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

from jsim.config.requests import SourceOptions
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.served import Served, sent_to
from jsim.experiments.server import DEFAULT_MODEL
from jsim.models.catalog import preset_names, preset_of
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

    def load(self, served: Sequence[Served], read: Source | None = None) -> Source:
        """For a run. `Trace.model` counts in `served`. The caller may have `read` the trace already."""
        source = sent_to(
            served, read or self._read(self.workload.models_among(served) if self.workload else ())
        )
        name, own = source.recorded_on, served[0].model.name
        if "/" in name and own in preset_names() and preset_of(name) != own:
            source.notes.append(f"{source.name} was measured on {name}, and the model here is {own}.")
        return self._sent(self._with_images_checked(source, [each.model for each in served]))

    def as_named(self, model: str | None, max_model_len: int | None) -> Source:
        """With the names of models as they stand, to be described or saved.

        A workload is drawn for `model`, or else each part for its own. Without one, a trace is taken whatever
        it holds.
        """
        load, workload = self._input_cache.model, self.workload
        if workload:
            models = {name: load(model or workload.own_model(name)) for name in workload.named_models}
            drawn_for = (models[name] for name in workload.named_models)
            source = self._read(
                [Served(each.name, each, max_model_len or each.max_model_len) for each in drawn_for]
            )
        else:
            source = self._read(())
            models = dict.fromkeys(source.trace.model_names or [""], load(model)) if model else {}
        if models:
            source = self._with_images_checked(
                source, [models[name] for name in source.trace.model_names or [""]]
            )
        return self._sent(source)

    def _sent(self, source: Source) -> Source:
        """With the times that the options give."""
        options = self._options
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
        if source.stream and self.workload and self.workload.shifts:
            source.notes.append(
                "conversations are sent as a steady stream, which evens out much of the shift to "
                "final_weight. For a clear shift, mix single requests, such as those of sharegpt:recipe=vllm."
            )
        return source

    def _read(self, drawn_for: Sequence[Served]) -> Source:
        source = self.workload.requests(drawn_for, self._input_cache) if self.workload else self._read_trace()
        if source.reading:
            _log.info(source.reading)
        return source

    def _read_trace(self) -> Source:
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
            run=options.trace_run,
        )
        path = Path(str(options.trace)).expanduser()
        return self._input_cache.source((path, hints), partial(read_trace, path, hints))

    def _with_images_checked(self, source: Source, models: Sequence[Model]) -> Source:
        """An image's tokens hold for one model, so a saved trace says for which.

        `Trace.model` counts in `models`.
        """
        trace, options = source.trace, self._options
        if not any(trace.images):
            return source
        numbers = sorted(set(compress(trace.model.tolist(), trace.images)))
        readers = {models[number].name: models[number] for number in numbers}
        for name, model in readers.items():
            if not model.has(Kind.CROSS, Kind.EMBEDDING):
                option = "--served-model" if len(models) > 1 else "--model"
                advice = (
                    f"Give {option} {source.images_for}." if source.images_for else f"Give another {option}."
                )
                raise InputError(
                    f"the requests have images, and {name} is read without a vision tower. {advice}"
                )
            if source.images_for not in ("", name):
                source.notes.append(f"the images were counted for {source.images_for}, not for {name}.")
        by_one_rule = len(readers) == 1 and not (options.trace or options.image_tokens)
        return replace(source, images_for=next(iter(readers))) if by_one_rule else source
