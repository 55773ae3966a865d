"""Fitting a whole profile: its operators from their timings, and its engine from simulated serving runs."""

from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jsim.allocators.registry import AllocatorSpec
from jsim.config.commands import Options
from jsim.experiments.run import simulate
from jsim.experiments.scenario import prepare
from jsim.models.catalog import preset_of
from jsim.timing.engine import ENGINES
from jsim.timing.fitting.curves import Fit, fit_curves
from jsim.timing.fitting.runs import Coefficient, fit_to_runs, terms_with
from jsim.timing.fitting.solver import Floats
from jsim.timing.fitting.tables import read_table
from jsim.timing.profile import Profile, Term

Run = Mapping[Hashable, Any]

_REQUESTS_PER_CLIENT = 4
_LONGEST_UNCHUNKED = 8192
_OTHER_ENGINES = {"engine": "vllm:0.12", "scheduler_reserve_full_isl": True}
"""What stands in for TensorRT-LLM, SGLang and vLLM's V0: a step at a time, and room for a whole prompt."""
_FEWEST_RUNS, _ROUNDS = 6, 2

# Which load shows each generation, the coefficients that are free for it, and what is held out together.
_PLANS = {
    "current": (
        "closed_loop",
        (Coefficient("engine", "scale", 1, 0.1, 0.5), Coefficient("engine", "offset_us", 100, 1000)),
        "concurrency",
    ),
    "2024": (
        "offline_batch",
        (
            Coefficient("engine_2024", "offset_us", 1000, 1000),
            Coefficient("engine_2024", "sequence_us", 50, 100),
        ),
        "preset",
    ),
}


def fit(start: Profile, tables: Path, runs: Path | None, basis: str, source: str) -> Fit:
    result = fit_curves(start, tables, basis, source)
    if runs:
        fit_engines(result, runs)
    return result


def read_runs(path: Path) -> pd.DataFrame:
    """With each model's `preset`, if it has one, and the `measured_s` that is compared.

    That is the time per output token of a closed loop, or the makespan of a batch that was sent at once.
    """
    texts = ("gpu", "engine", "engine_version", "model", "precision", "load", "source")
    runs = read_table(
        path,
        ("input_len", "output_len", "tp"),
        texts,
        ("concurrency", "num_requests", "tpot_ms", "makespan_s"),
    )
    presets = runs["model"].map(lambda name: preset_of(name.partition("-fp8")[0]) or "")
    measured = runs["makespan_s"].where(runs["load"] == "offline_batch", runs["tpot_ms"] / 1e3)
    return runs.assign(preset=presets, measured_s=measured)


def predict_s(run: Run, profile: Profile, *, generation: str, eager: bool = False) -> float:
    """What the table does not say is assumed alike for all: the release's defaults, fp8 KV with fp8 weights,
    and four requests a client."""
    clients, is_fp8 = int(run["concurrency"]), run["precision"] == "fp8"
    lengths = int(run["input_len"]), int(run["output_len"])
    options = Options(
        workload="fixed",
        model=run["preset"],
        quantization="fp8" if is_fp8 else None,
        kv_cache_dtype="fp8" if is_fp8 else "auto",
        tensor_parallel_size=int(run["tp"]),
        input_len=lengths[0],
        output_len=lengths[1],
        max_model_len=max(sum(lengths), _LONGEST_UNCHUNKED),
        num_requests=int(run["num_requests"]) or _REQUESTS_PER_CLIENT * clients,
        max_concurrency=clients or None,
        enable_prefix_caching=False,
        engine_generation=generation,
        enforce_eager=eager,
        api_server_count=int(run["load"] != "offline_batch"),
        **_server_of(run, generation),
    )
    summary = simulate(prepare(options, profile), "vllm", AllocatorSpec.parse("vllm"), progress=False).summary
    return float(summary["makespan_s"] if run["load"] == "offline_batch" else summary["tpot_s"]["mean"])


def _server_of(run: Run, generation: str) -> dict[str, Any]:
    """A run of vLLM that states no version is of the default release, as a simulation that states none is."""
    if generation == "2024":
        return _OTHER_ENGINES | {
            "enable_chunked_prefill": False,
            "max_num_seqs": run.get("max_num_seqs", 256),
        }
    if run["engine"] not in ("", "vllm"):
        return _OTHER_ENGINES | {"engine": "vllm:0.11.0"}  # whose sampler does not sort
    return {"engine": f"vllm:{run['engine_version']}"} if run["engine_version"] else {}


def training_runs(runs: pd.DataFrame, gpu: str, load: str) -> pd.DataFrame:
    """One GPU and 16-bit weights, so that neither the link nor an unstated KV dtype is taken for the engine.

    SGLang is left out, as its scheduler is not the one simulated.
    """
    plain = (runs["tp"] == 1) & runs["precision"].isin(["", "bf16"]) & (runs["engine"] != "sglang")
    ours = runs["gpu"].isin([gpu.lower(), f"{gpu.lower()}_sxm"])
    whole = (runs["concurrency" if load == "closed_loop" else "num_requests"] >= 1) & (
        runs["output_len"] >= 2
    )
    return runs[
        plain & ours & whole & (runs["load"] == load) & (runs["preset"] != "") & (runs["measured_s"] > 0)
    ]


def fit_engines(fit: Fit, path: Path) -> None:
    everything = read_runs(path)
    for generation in _PLANS:
        fit_engine(fit, everything, generation, f"Serving runs in {path.name}")


def fit_engine(fit: Fit, everything: pd.DataFrame, generation: str, source: str) -> None:
    """Two of its coefficients. The others stay as the profile has them."""
    (load, free, held_together), profile = _PLANS[generation], fit.profile
    runs, term = training_runs(everything, profile.name, load), ENGINES[generation]
    if len(runs) < _FEWEST_RUNS or runs[held_together].nunique() == 1:
        fit.notes.append(f"{term} was not fitted: {profile.name} has too few usable {load} runs.")
        return

    def times(terms: Mapping[str, Term]) -> Floats:
        tried = profile.with_terms(terms)
        return np.array([predict_s(run, tried, generation=generation) for run in runs.to_dict("records")])

    groups = runs.groupby(held_together).ngroup().to_numpy()
    trial = list(free)
    for _ in range(_ROUNDS):  # runs of fixed lengths are smooth, so only the last round's line counts
        fitted = fit_to_runs(profile, trial, times, runs["measured_s"].to_numpy(), groups, rounds=1)
        trial = [each._replace(guess=value) for each, value in zip(free, fitted.coefficients, strict=True)]
    fit.adopt(term, terms_with(profile, free, fitted.coefficients)[term].curve, fitted, "fitted", source)
