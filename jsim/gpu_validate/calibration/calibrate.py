"""Timing as many cases as a budget allows, and fitting profiles to them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from random import Random
from time import monotonic
from typing import Any

import torch

from jsim._version import __version__
from jsim.errors import InputError
from jsim.gpu_validate.calibration import attention, operators, passes, transfers
from jsim.gpu_validate.calibration.bench import Bench, Case, Row
from jsim.gpu_validate.calibration.layers import Layout
from jsim.gpu_validate.calibration.names import (
    FORMAT_VERSION,
    PROFILE_FILE,
    SERVER_FILE,
    START_FILE,
    SUMMARY_FILE,
)
from jsim.gpu_validate.calibration.profiles import Fits
from jsim.gpu_validate.calibration.starting import starting_profile
from jsim.gpu_validate.calibration.sweep import Sweep, sweep_for
from jsim.gpu_validate.device import OutOfMemoryError
from jsim.gpu_validate.kernels.choice import Kernels
from jsim.gpu_validate.network.random_weights import RandomWeights, interleaved
from jsim.models import toml_file
from jsim.models.catalog import load_model
from jsim.models.model import Model
from jsim.replacing import replace_text, replacing
from jsim.results.folders import Folder
from jsim.results.json_files import to_json
from jsim.results.tables import columns_of, write_csv
from jsim.timing.fitting.passes import MODEL_FILE
from jsim.timing.fitting.tables import TABLES
from jsim.timing.profile import TERMS, Profile
from jsim.timing.profile_file import to_toml

_TABLE_FILES = (f"{table}.csv" for table in (*TABLES, "state_copy"))
_FILES = (*_TABLE_FILES, MODEL_FILE, START_FILE, PROFILE_FILE, SERVER_FILE, SUMMARY_FILE)

# Shares of the time budget by which each part ends. The rest is for the fit.
_OPERATORS_END, _PASSES_END = 0.72, 0.92
_CAUSES: dict[type, str] = {OutOfMemoryError: "memory", KeyboardInterrupt: "interrupt"}


def _cases(sweep: Sweep, model: Model, block_size: int) -> list[Case]:
    """Each kind's are shuffled and spread evenly.

    So any beginning is a fair sample, and a slow drift of the device falls on all kinds alike.
    """
    models = [model, *map(load_model, sweep.presets)]
    shapes, plain = attention.head_shapes(models), Layout("layer_first", block_size)
    kinds, rng = defaultdict(list), Random(0)
    for case in (
        *attention.comparisons(sweep, shapes[:2], plain),
        *transfers.cases(sweep),
        *attention.plain_cases(sweep, shapes, plain),
        *operators.cases(sweep, models),
    ):
        kinds[case.kind, case.table].append(case)
    for own in kinds.values():
        rng.shuffle(own)
    return interleaved(kinds.values())


class Calibration:
    """Its folder is whole after every row. Measurements cannot be had again, so none is ever replaced."""

    def __init__(
        self,
        kernels: Kernels,
        model: Model,
        kinds: Sequence[str],
        given: Profile | None,
        folder: Path,
        budget_s: float,
    ) -> None:
        self._kernels, self._device, self._model, self._start = kernels, kernels.device, model, given
        self._began, self._budget_s = monotonic(), budget_s
        self._folder = folder.expanduser()
        if (self._folder / SUMMARY_FILE).exists():
            raise InputError(f"{folder} holds a calibration already. Choose another --out.")
        with Folder("calibration", _FILES).reserved(folder):
            pass  # which has refused it, if it has any of those files or cannot be written to
        self._rows: dict[str, list[Row]] = defaultdict(list)
        self._sweep = sweep = sweep_for(self._device)
        cases = _cases(sweep, model, kernels.backends[0].block_size)
        self._cases = [case for case in cases if case.kind in kinds]
        self._batches = passes.batches(sweep) if "passes" in kinds else []
        self.num_cases = len(self._cases) + len(self._batches)
        self._way_out = f"The rows so far are in {folder}. Try a smaller --model, or an idle device."
        self._tried = 0
        self._notes: list[str] = []

    @torch.inference_mode()
    def run(self, on_done: Callable[[], None]) -> dict[str, Any]:
        """Returns the summary. However it ends, the rows so far are kept, and if it can they are fitted."""
        try:
            with self._device.telling_of_memory(self._way_out):
                for part in (self._operators, self._passes):
                    for _ in part():
                        self._tried += 1
                        on_done()
        except BaseException as error:
            if self._rows:
                self._finish(_CAUSES.get(type(error), "failure"))
            raise
        cut_short = "time_budget" if self._tried < self.num_cases else None
        summary = self._rows and self._finish(cut_short)
        if not summary or (cut_short and not summary["profiles"]):
            cause = self._notes[0] if self._notes else "Raise --time-budget, and name a new --out."
            raise InputError(f"too few cases were timed in {self._budget_s:g} s to fit any term. {cause}")
        return summary

    def _has_time(self, share: float) -> bool:
        return monotonic() - self._began < share * self._budget_s

    def _operators(self) -> Iterator[None]:
        bench = Bench(self._kernels, self._sweep.room_bytes(self._device))
        self._start, self._notes = starting_profile(self._start, bench), bench.notes
        for case in self._cases:
            if not self._has_time(_OPERATORS_END if self._batches else _PASSES_END):
                return
            self._try(case.table, partial(case.measure, bench))
            yield

    def _passes(self) -> Iterator[None]:
        self._device.memory_bytes()  # which lets go of the bench's
        if not (self._batches and self._has_time(_PASSES_END)):
            return
        decoder = RandomWeights(self._device.where, self._kernels.dtype).decoder(self._model)
        for batch in self._batches:
            if not self._has_time(_PASSES_END):
                return
            room = self._sweep.room_bytes(self._device)
            self._try("passes", partial(passes.measure, batch, self._model, decoder, self._kernels, room))
            yield

    def _try(self, table: str, measure: Callable[[], Row | None]) -> None:
        """One kernel or driver call that fails should not cost all the others their rows."""
        try:
            with self._device.telling_of_memory(self._way_out):
                row = measure()
        except OutOfMemoryError:
            raise
        except Exception as error:  # a compiler's, a driver's or a library's
            self._device.synchronize()  # which raises if the device is beyond use
            cause = str(error).strip().rpartition("\n")[2]
            self._notes.append(f"a case of {table} failed, and was left out. {type(error).__name__}: {cause}")
            return
        if row is None:
            return
        if not self._rows:
            assert self._start
            replace_text(self._folder / START_FILE, to_toml(self._start))
            self._summarize("unfinished")
            replace_text(self._folder / MODEL_FILE, toml_file.to_toml(self._model))
        self._rows[table].append(row | {"device": self._device.name, "driver": self._device.driver})
        with replacing(self._folder / f"{table}.csv") as aside:
            write_csv(aside, columns_of(self._rows[table], []))

    def _summarize(self, cut_short: str | None, **outcome: object) -> dict[str, Any]:
        summary = {
            "format_version": FORMAT_VERSION,
            "jsim_version": __version__,
            "date": datetime.now(UTC).date().isoformat(),
            **self._kernels.describe(),
            "backend": self._kernels.backends[0].name,
            "model": self._model.name,
            "seconds": round(monotonic() - self._began, 1),
            "cut_short": cut_short,
            "cases": self.num_cases,
            "cases_tried": self._tried,
            "rows": {table: len(rows) for table, rows in sorted(self._rows.items())},
            **outcome,
        }
        replace_text(self._folder / SUMMARY_FILE, to_json(summary) + "\n")
        return summary

    def _finish(self, cut_short: str | None) -> dict[str, Any]:
        assert self._start
        fits = Fits(self._start, self._device.name, self._kernels.backends[0].name, self._start)
        fits = fits.with_rows(self._folder, self._summarize(cut_short))
        profiles = {}
        if fits.errors:
            profiles[PROFILE_FILE] = fits.harness()
        if fits.errors and self._device.is_gpu:
            profiles[SERVER_FILE] = fits.server()
        for name, profile in profiles.items():
            replace_text(self._folder / name, to_toml(profile))
        return self._summarize(
            cut_short,
            profiles=list(profiles),
            measured=fits.errors,
            inherited={name: fits.fitted.term(name).basis for name in TERMS if name not in fits.errors},
            warnings=list(dict.fromkeys([*self._notes, *fits.notes, *self._kernels.warnings()])),
        )
