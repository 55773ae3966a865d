"""The profile that a calibration starts from, and the two that it ends with."""

import re
from dataclasses import replace

from torch.nn import functional

from jsim.fitting.solver import rounded
from jsim.gpu_validate.calibration.bench import Bench
from jsim.gpu_validate.device import Device
from jsim.timing.profile import TERMS, DataSheet, Profile
from jsim.timing.profile_file import ROOT, SHEET_RANGES, load_profile, shipped_names

PORTABLE = (
    *("split", "contiguous", "page_first", "page_size", "cached_prefix", "mixed"),
    *("elementwise", "mamba", "mamba_decode", "mapping"),
)
"""What may be said of a real server: ratios, and what no public table has."""

_OTHER_BOARDS = {"h100": ("pcie", "nvl"), "h200": ("nvl",), "a100": ("pcie",)}
_PCIE_GB_PER_S = 64.0


def shipped_profile(device: Device) -> Profile | None:
    """That of this very GPU: by its name, its board and its memory."""
    words = set(re.split(r"[^a-z0-9]+", device.name.lower()))
    for name in words.intersection(shipped_names()):
        profile = load_profile(name)
        same_memory = abs(device.memory_bytes()[1] / profile.memory_bytes - 1) < 0.05
        if same_memory and words.isdisjoint(_OTHER_BOARDS.get(name, ())):
            return profile
    return None


def starting_profile(given: Profile | None, bench: Bench) -> Profile:
    """With no profile given or shipped, the rates of a copy and of a product stand in for a data sheet."""
    device = bench.kernels.device
    if start := given or shipped_profile(device):
        return Profile(start.name, start.sheet, {}, start) if start == _shipped(start.name) else start
    source, target = bench.memory[: 1 << 29].chunk(2)
    side = 8192 if device.is_gpu else 1024
    square = bench.memory[: side * side].view(side, side)
    tflops = 2 * side**3 / bench.time(lambda _: functional.linear(square, square))["latency_us"] / 1e6
    figures = {
        "memory_gib": device.memory_bytes()[1] / 2**30,
        "memory_gb_per_s": 2 * source.nbytes / bench.time(lambda _: target.copy_(source))["latency_us"] / 1e3,
        "bf16_tflops": tflops,
        "link_gb_per_s": _PCIE_GB_PER_S,
        "fp8_tflops": tflops,
    }
    sheet = DataSheet(**{key: rounded(max(value, SHEET_RANGES[key][0])) for key, value in figures.items()})
    return Profile(device.name if device.is_gpu else "cpu", sheet, {}, load_profile(ROOT))


def _shipped(name: str) -> Profile | None:
    return load_profile(name) if name in shipped_names() else None


def harness_profile(fitted: Profile, measured: list[str], device: Device, backend: str) -> Profile:
    inherited = ", ".join(name for name in TERMS if name not in measured)
    note = f"The harness's own kernels ({backend}). Inherited, and not measured here: {inherited}."
    return replace(fitted, name=f"{fitted.name}-{backend}", note=note, device=device.name)


def server_profile(start: Profile, fitted: Profile, measured: list[str]) -> Profile:
    """The harness's attention may be slower than a server's, so its times stay out. GEMMs are cuBLAS's in
    both, and are taken where the GPU has no public ones."""
    taken = [*PORTABLE, *["gemm"] * (start.term("gemm").basis == "estimated")]
    if not {"prefill", "decode"} <= set(measured):  # these would be ratios to another kernel's curves
        taken = [name for name in taken if name not in ("cached_prefix", "mixed")]
    terms = {name: fitted.own[name] for name in taken if name in measured}
    note = f"For a real server. Measured here: {', '.join(terms) or 'nothing'}. All else is inherited."
    return replace(start.with_terms(terms), note=note)
