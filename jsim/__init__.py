"""Simulate the KV cache of an LLM server, and see where every byte goes.

    import jsim

    print(jsim.run(workload="arxivqa", alloc="jenga"))

The names in `__all__` are the public interface, and later releases keep it. So are `jsim.plots` and
`jsim.plugin`; the other submodules are private. docs/library.md is the guide.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from jsim._version import __version__
from jsim.errors import InputError

__all__ = [
    "Capacity",
    "Comparison",
    "InputError",
    "Replay",
    "Result",
    "Search",
    "Sizing",
    "Study",
    "Sweep",
    "Validation",
    "__version__",
    "calibrate_gpu",
    "capacity",
    "check_allocator",
    "check_gpu",
    "compare",
    "describe_model",
    "describe_profile",
    "fit_profile",
    "list_models",
    "list_studies",
    "load",
    "plot",
    "replay",
    "run",
    "run_gpu_campaign",
    "search",
    "size",
    "study",
    "sweep",
    "trace_stats",
    "validate_gpu",
    "write_report",
    "write_trace",
]

if TYPE_CHECKING:
    from jsim.api.capacities import Capacity, capacity
    from jsim.api.checks import check_allocator
    from jsim.api.comparisons import Comparison, Search, compare, search
    from jsim.api.folders import load, plot
    from jsim.api.harness import Validation, calibrate_gpu, check_gpu, run_gpu_campaign, validate_gpu
    from jsim.api.inputs import (
        describe_model,
        describe_profile,
        fit_profile,
        list_models,
        trace_stats,
        write_trace,
    )
    from jsim.api.replays import Replay, replay
    from jsim.api.reports import write_report
    from jsim.api.runs import Result, run
    from jsim.api.sizes import Sizing, size
    from jsim.api.studies import Study, list_studies, study
    from jsim.api.sweeps import Sweep, sweep
else:  # Loaded on first use, so that a run does not wait for the others, nor `jsim --help` for NumPy.
    _NAMES = {
        "capacities": ("capacity", "Capacity"),
        "checks": ("check_allocator",),
        "comparisons": ("compare", "search", "Comparison", "Search"),
        "folders": ("load", "plot"),
        "harness": ("calibrate_gpu", "check_gpu", "run_gpu_campaign", "validate_gpu", "Validation"),
        "inputs": (
            "describe_model",
            "list_models",
            "trace_stats",
            "write_trace",
            "describe_profile",
            "fit_profile",
        ),
        "replays": ("replay", "Replay"),
        "reports": ("write_report",),
        "runs": ("run", "Result"),
        "sizes": ("size", "Sizing"),
        "studies": ("study", "list_studies", "Study"),
        "sweeps": ("sweep", "Sweep"),
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'jsim' has no attribute {name!r}")
        return getattr(import_module(f"jsim.api.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
