"""Fit the shipped profiles' operators to the public tables. docs/accuracy.md says where those are.

python benchmarks/shipped.py DATA [GPU...]
"""

import argparse
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import replays

from jsim.gpu_validate.campaign.recording import predicted_again
from jsim.results.json_files import read_json
from jsim.timing.curves.attention import MixedBatch
from jsim.timing.fitting.curves import Fit, fit_curves
from jsim.timing.fitting.runs import Coefficient, fit_to_runs, terms_with
from jsim.timing.fitting.solver import Floats
from jsim.timing.profile import HOST_LINK, Profile, Term
from jsim.timing.profile_file import SHIPPED, load_profile, to_toml

FOLDERS = {"h100": "h100_sxm", "h200": "h200_sxm", "a100": "a100_sxm", "l40s": "l40s"}
FA3_FOLDERS = ("h100_fa3", "h100_fa3_head256")
ON_FA2 = ("a100", "l40s", "l4", "a10g", "rtx4090", "rtx5090", "rtx-pro-6000")
ON_PCIE_4 = ("a100", "l40s", "a10g", "rtx4090")
BATCHES = ("cached_prefix", "mixed")

H200 = Path(__file__).with_name("data") / "h200"

_REPLAYS = (
    ("4-mmlupro-paged", Coefficient("shared_prefix", "factor", 0.6, 0.1), "kind == 'decode'"),
    ("4-mmmupro-jenga", Coefficient("encoder", "sdpa_factor", 2, 0.5), "images > 0"),
)
_NVIDIA = "NVIDIA's aiconfigurator-core 0.12.0 (Apache-2.0), {}"
_BLOG = "Figures 3 and 4 of vLLM's post on its offloading connector (2026-01-08), on an H100 with PCIe 5."
_PCIE_4_GB_PER_S = 25.5
_PCIE_4 = "PCIe 4: the middle of 24 to 27 GB/s in issue 15 of NVIDIA/nvbandwidth, and the H100's fixed time."
_PROFILER = "LLMServingSim's profiler (MIT), with vLLM 0.19.0 on {}"


def _fit(profile: Profile, tables: Mapping[str, Sequence[Path]], source: str) -> Fit:
    """To tables that may each lie in several files."""
    with tempfile.TemporaryDirectory() as folder:
        for name, paths in tables.items():
            pd.concat(map(pd.read_csv, paths)).to_csv(Path(folder, f"{name}.csv"), index=False)
        return fit_curves(profile, Path(folder), "fitted", source)


def nvidias(timing: Path, profile: Profile) -> Fit:
    folder = timing / FOLDERS[profile.name]
    tables = {path.stem: [path] for path in folder.glob("*.csv") if path.stem != "host_copy"}
    if "moe_fp8_block" in tables:
        tables["moe"] += tables.pop("moe_fp8_block")
    return _fit(profile, tables, _NVIDIA.format(folder.name))


def fa3(timing: Path, profile: Profile, folders: Sequence[str] = FA3_FOLDERS) -> Fit:
    """The tables' plain chunks are too few and too short to fit `prefill` by, so it stays as it is."""
    tables = {
        name: [timing / folder / f"{name}.csv" for folder in folders]
        for name in ("attention_prefill", "attention_mixed")
    }
    fit = _fit(profile, tables, _PROFILER.format("an H100"))
    assert fit.terms.keys() == set(BATCHES)
    return fit


@cache
def host_link(timing: Path) -> Fit:
    return _fit(load_profile("h100"), {"host_copy": [timing / FOLDERS["h100"] / "host_copy.csv"]}, _BLOG)


def host_terms(timing: Path, gpu: str) -> dict[str, Term]:
    """The other GPUs take their base's."""
    terms = {name: host_link(timing).profile.own[name] for name in HOST_LINK}
    if gpu not in ON_PCIE_4:
        return terms if gpu == "h100" else {}
    curves = {name: replace(term.curve, gb_per_s=_PCIE_4_GB_PER_S) for name, term in terms.items()}
    return {name: Term(curve, "estimated", _PCIE_4) for name, curve in curves.items()}


@cache
def rtx4090(timing: Path) -> Fit:
    with tempfile.TemporaryDirectory() as folder:
        replays.write_rtx4090_tables(timing, Path(folder))
        return fit_curves(load_profile("rtx4090"), Path(folder), "fitted", _PROFILER.format("an RTX 4090"))


def fa2_terms(timing: Path) -> dict[str, Term]:
    """How FlashAttention 2 tiles a batch is known from one GPU only."""
    prefix, mixed = (rtx4090(timing).profile.own[name] for name in BATCHES)
    source = f"FlashAttention 2's tiles, by {mixed.source}"
    return {
        "cached_prefix": Term(prefix.curve, "estimated", source),
        "mixed": Term(mixed.curve, "estimated", source),
        "mixed_fp8": Term(
            MixedBatch(1.0), "estimated", "Over fp8, vLLM takes FlashInfer's two kernels instead."
        ),
    }


def from_replay(root: Profile, job: str, coefficient: Coefficient, steps: str) -> Term:
    """Fitted to some steps of a replay by the harness on an H200, where no such case was timed alone."""
    stored, harness = read_json(H200 / job / "validation.json", 1), load_profile(str(H200 / "profile.toml"))
    chosen = pd.read_csv(H200 / job / "steps.csv").query(steps)

    def times(terms: Mapping[str, Term]) -> Floats:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "trial.toml")).write_text(
                to_toml(harness.with_terms(terms)), encoding="utf-8"
            )
            again = predicted_again(stored, H200 / job / "steps.csv", path)
        assert again is not None
        return np.asarray(again.columns["predicted_s"])[chosen.index]

    fitted = fit_to_runs(
        root, [coefficient], times, chosen["measured_s"].to_numpy(), np.arange(len(chosen)), 2
    )
    return terms_with(root, [coefficient], fitted.coefficients)[coefficient.term]


def refitted(timing: Path, gpu: str) -> Profile:
    """Terms that our harness has measured come before any public table's."""
    shipped = load_profile(gpu)
    measured = {name: term for name, term in shipped.own.items() if term.basis == "measured"}
    profile = nvidias(timing, shipped).profile.with_terms(measured) if gpu in FOLDERS else shipped
    if gpu == "h100":
        profile = fa3(timing, profile).profile
        profile = profile.with_terms({each[1].term: from_replay(profile, *each) for each in _REPLAYS})
    elif gpu in ON_FA2:
        profile = profile.with_terms(fa2_terms(timing))
    return profile.with_terms(host_terms(timing, gpu) | measured)


def ship(profile: Profile) -> None:
    (SHIPPED / f"{profile.name}.toml").write_text(to_toml(profile), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("gpus", nargs="*", default=list(dict.fromkeys((*FOLDERS, *ON_FA2))))
    options = parser.parse_args()
    for gpu in options.gpus:
        ship(refitted(options.data / "timing", gpu))


if __name__ == "__main__":
    main()
