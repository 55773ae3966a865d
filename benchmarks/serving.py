"""Fit the engine, the power limit and the front end to published serving runs, and ship them with `h100`.

python benchmarks/serving.py DATA

It takes about a quarter of an hour. data/serving.csv gets each run's times by a fit that did not see it.
"""

import argparse
import re
import shlex
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import replays
import shipped
import typer
from loky import get_reusable_executor

from jsim.allocators.registry import AllocatorSpec
from jsim.cli import runs as cli
from jsim.config.commands import RunOptions
from jsim.experiments import fitting
from jsim.experiments.run import simulate
from jsim.experiments.scenario import prepare
from jsim.timing.fitting.curves import Fit
from jsim.timing.fitting.runs import Coefficient, fit_to_runs, terms_with
from jsim.timing.fitting.solver import Fitted, Floats
from jsim.timing.profile import Profile, Term
from jsim.timing.profile_file import ROOT, load_profile

GROUPS = {
    "long prompts": "long_prefill long_prefill_fp8kv long_prefill_window long_prefill_window_fp8kv",
    "decode": "decode_dense decode_window decode_mamba2 decode_moe speculative speculative_baseline",
    "dense models under load": "burst short_burst long_mixed fp8_dense fp8_dense_b200",
    "experts and hybrids under load": "moe_mxfp4 moe_fp8 burst_moe burst_window burst_state light_state "
    "long_mixed_moe long_mixed_window long_mixed_state",
}
FREE = (
    Coefficient("engine", "offset_us", 1000, 200),
    Coefficient("engine", "sequence_us", 5, 5),
    Coefficient("engine", "sorting_us", 0.2, 0.05),
    Coefficient("engine", "routing_us", 10, 10),
    Coefficient("engine", "routing_token_us", 0.1, 0.04),
    Coefficient("engine", "launch_us", 350, 40),
    Coefficient("power_limit", "factor", 1.4, 0.05, 1),
    Coefficient("front_end", "token_us", 3, 1),
    Coefficient("front_end", "latency_us", 10_000, 4000),
)
"""These runs cannot tell the host's time from `offset_us`, or a request's in the front end from `latency_us`.
docs/gpus.md says where those two come from."""
HELD_OUT = Path(__file__).with_name("data") / "serving.csv"

_APART = {"Marlin kernels": "Marlin", "slower than others": "a slow host"}
"""By what a row says of itself. No fit sees a run on another kernel or host than jsim assumes."""
_2024 = "Serving runs in end_to_end.csv"
_ROUNDS = 3


class Run(NamedTuple):
    id: str
    group: str
    setup: str
    """A source's runs of one model on one kind of GPU, which are held out of a fit together."""
    apart: str
    """Why it is in no fit, if it is in none."""
    options: dict[str, Any]
    statistic: str
    measured_s: dict[str, float]
    """The first token's `ttft_s`, one figure of the later ones, or both."""


def read_runs(data: Path) -> list[Run]:
    folder, groups = (
        data / "serving",
        {each: name for name, classes in GROUPS.items() for each in classes.split()},
    )
    rows = pd.read_csv(folder / "runs.csv", keep_default_na=False, dtype=str).to_dict("records")
    return [_run(row, groups[row["class"]], folder) for row in rows if row["class"] in groups]


def replayed_run(data: Path, folder: Path) -> Run:
    """Its steps are short and its scheduling synchronous, so it shows the time of the host best."""
    requests = replays.h100_requests(data / "timing", "llama2-7b")
    tpot_s = ((requests["e2e_s"] - requests["ttft_s"]) / (requests["output_len"] - 1)).median()
    options = replays.options_of(requests, replays.H100_RUNS["llama2-7b"], "h100", folder)
    return Run("llama2-7b", "replay", "replay", "", options, "p50", {"tpot_s": tpot_s})


def options_of(row: Mapping[Any, str], folder: Path) -> dict[str, Any]:
    """Those of `jsim.run` that imitate a row of the runs.csv in that folder."""
    words = [str(folder / each) if "/" in each else each for each in shlex.split(row["jsim_args"])]
    given = typer.main.get_command(cli.run()).make_context("run", words).params
    options = {name: value for name, value in given.items() if value not in (None, ()) and name != "json"}
    if re.fullmatch(r"0\.\d+\.\d+", row["engine_version"]):
        options["engine"] = f"vllm:{row['engine_version']}"
    if "async" in row["settings"]:
        options["async_scheduling"] = "no async" not in row["settings"]
    if row["id"].startswith("offblog-"):  # that post's runs had no tokenizer and no HTTP server
        options["api_server_count"] = 0
    return options


def _run(row: Mapping[Any, str], group: str, folder: Path) -> Run:
    names = ["ttft"] * bool(row["ttft_ms"]) + [name for name in ("tpot", "itl", "e2e") if row[f"{name}_ms"]][
        :1
    ]
    return Run(
        row["id"],
        group,
        f"{row['id'].partition('-')[0]} {row['model']} {row['gpu']}",
        next((why for words, why in _APART.items() if words in row["settings"] + row["unknowns"]), ""),
        options_of(row, folder),
        "p50" if row["statistic"] == "median" else "mean",
        {f"{name}_s": float(row[f"{name}_ms"]) / 1e3 for name in names},
    )


def predict_s(run: Run, terms: Mapping[str, Term]) -> list[float]:
    """With these terms in the profile that all others rest on."""

    def rebased(profile: Profile) -> Profile:
        return replace(profile, base=rebased(profile.base)) if profile.base else profile.with_terms(terms)

    options = RunOptions(**run.options)
    scenario = prepare(options, rebased(load_profile(str(options.gpu))))
    summary = simulate(scenario, "vllm", AllocatorSpec.parse(options.allocator), progress=False).summary
    return [summary[name][run.statistic] for name in run.measured_s]


def predict_all_s(runs: Sequence[Run], terms: Sequence[Mapping[str, Term]]) -> Floats:
    """Each run has its own terms."""
    return np.concatenate(list(get_reusable_executor().map(predict_s, runs, terms)))


def figures(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each measured time."""
    rows = [(*run[:4], name, time_s) for run in runs for name, time_s in run.measured_s.items()]
    return pd.DataFrame(rows, columns=["id", "group", "setup", "apart", "figure", "measured_s"])


def fit(runs: Sequence[Run]) -> Fitted:
    table = figures(runs)
    return fit_to_runs(
        load_profile(ROOT),
        FREE,
        lambda terms: predict_all_s(runs, [terms] * len(runs)),
        table["measured_s"].to_numpy(),
        table.groupby("setup").ngroup().to_numpy(),
        _ROUNDS,
    )


def held_out(runs: Sequence[Run], fitted: Fitted) -> pd.DataFrame:
    """The `figures`, each with `predicted_s` by a fit that saw no run of its set-up."""
    root, seen = load_profile(ROOT), figures([run for run in runs if not run.apart])
    without = dict(zip(seen["setup"], fitted.without, strict=True))
    terms = [terms_with(root, FREE, without.get(run.setup, fitted.coefficients)) for run in runs]
    return figures(runs).assign(predicted_s=predict_all_s(runs, terms))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder:
        runs = [*read_runs(data), replayed_run(data, Path(folder))]
        fitted, root = fit([run for run in runs if not run.apart]), load_profile(ROOT)
        terms = terms_with(root, FREE, fitted.coefficients)
        root = root.with_terms({name: replace(term, error=fitted.error) for name, term in terms.items()})
        fitting.fit_engine(
            of_2024 := Fit(root), fitting.read_runs(data / "timing/end_to_end.csv"), "2024", _2024
        )
        shipped.ship(of_2024.profile)
        held_out(runs, fitted)[["id", "figure", "predicted_s"]].round(6).to_csv(HELD_OUT, index=False)


if __name__ == "__main__":
    main()
