"""The two profiles that calibrations end with: one of the harness, and one of a real server."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import pandas as pd

from jsim.timing.curves.attention import CachedPrefix, MixedBatch
from jsim.timing.fitting.curves import fit_curves
from jsim.timing.fitting.tables import TABLES
from jsim.timing.profile import HOST_LINK, TERMS, Profile, Term

_ON_ANY_KERNEL = (
    *("split", "contiguous", "page_first", "slab_tables", "page_size"),
    *("elementwise", "mapping", *HOST_LINK),
)
"""What holds for a real server: one back end's time in two layouts, and work that any engine does alike."""
_RATIOS = {
    "cached_prefix": ("prefill", "decode"),
    "mixed": ("prefill", "decode"),
    "shared_prefix": ("decode",),
    "encoder": ("encoder_attention", "gemm"),
}
"""Each is a factor on those curves, so it means something only if they were measured beside it."""
_OF_A_SERVERS_KERNEL = ("cached_prefix", "mixed")
_SERVERS_KERNELS = ("flash2", "flash3")
"""Those two come of how a kernel deals its work to the GPU. The Triton kernel does that in a way of its own,
and flash-attn 4 leaves most of an H100 idle during a few long decodes, which a chunk then fills for free."""
_PLAIN_BATCHES = {
    name: Term(
        curve(factor=1.0), "estimated", "The plain curves, as the kernel does not tile as a server's does."
    )
    for name, curve in (("cached_prefix", CachedPrefix), ("mixed", MixedBatch))
}


@dataclass(frozen=True)
class Fits:
    """What one back end's rows have made of a starting profile."""

    start: Profile
    device: str
    backend: str
    fitted: Profile
    errors: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """Of each measured term."""
    notes: tuple[str, ...] = ()

    def with_rows(self, folder: Path, summary: Mapping[str, Any]) -> Self:
        """Those of one more calibration, whose terms may rest on the earlier ones."""
        if not any((folder / f"{table}.csv").exists() for table in TABLES):
            return self
        start = self.fitted
        if self.backend not in _SERVERS_KERNELS:
            start = start.with_terms(
                {name: term for name, term in _PLAIN_BATCHES.items() if name not in self.errors}
            )
        fit = fit_curves(start, folder, "measured", "", doubt_units=False)
        terms = {}
        for name in fit.terms:
            kernel = _layouts_kernel(folder, name) or self.backend
            source = f"jsim gpu calibrate, with {kernel} on {self.device}, driver {summary['driver']}"
            terms[name] = replace(fit.profile.own[name], source=source)
        errors = {**self.errors, **{name: each.error for name, each in terms.items()}}
        return replace(self, fitted=start.with_terms(terms), errors=errors, notes=(*self.notes, *fit.notes))

    def harness(self) -> Profile:
        inherited = ", ".join(name for name in TERMS if name not in self.errors)
        note = f"The harness's own kernels ({self.backend}). Inherited, and not measured here: {inherited}."
        return replace(self.fitted, name=f"{self.start.name}-{self.backend}", note=note, device=self.device)

    def server(self, *others: Self) -> Profile:
        """The other back ends give the terms that this one lacks."""
        terms = {
            name: each.fitted.own[name] for each in (*reversed(others), self) for name in each.portable()
        }
        if encoder := terms.get("encoder"):  # measured over the harness's own SDPA, of which it says nothing
            curve = replace(self.start.term("encoder").curve, factor=encoder.curve.factor)
            terms["encoder"] = replace(encoder, curve=curve)
        note = f"For a real server. Measured here: {', '.join(terms) or 'nothing'}. All else is inherited."
        return replace(self.start.with_terms(terms), note=note)

    def portable(self) -> list[str]:
        """The measured terms that hold for a real server.

        The harness's attention and scans may be slower than a server's, so their times stay out. GEMMs are
        cuBLAS's in both, and are taken where the GPU has no public ones.
        """
        ratios = [name for name, curves in _RATIOS.items() if self.errors.keys() >= set(curves)]
        if self.backend not in _SERVERS_KERNELS:
            ratios = [name for name in ratios if name not in _OF_A_SERVERS_KERNEL]
        gemm = ["gemm"] * (self.start.term("gemm").basis != "fitted")
        return [name for name in TERMS if name in self.errors and name in (*_ON_ANY_KERNEL, *ratios, *gemm)]


def _layouts_kernel(folder: Path, term: str) -> str:
    """A layout that the back end cannot read was timed on the next."""
    if not (path := folder / "attention_layouts.csv").exists():
        return ""
    rows = pd.read_csv(path)
    return " and ".join(rows["kernel"][rows["layout"] == term.replace("page_size", "layer_first")].unique())
