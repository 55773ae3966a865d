"""What a sweep's numbers depend on besides its options: the files and plug-ins that they name."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jsim.allocators.plugins import MODULE_PREFIX, PluginSpec
from jsim.allocators.registry import EVICTION_ORDERS
from jsim.cache.offload.registry import TierPolicySpec
from jsim.config.commands import Options
from jsim.config.digests import class_digest
from jsim.config.in_memory import in_memory
from jsim.errors import InputError
from jsim.experiments.input_cache import InputCache
from jsim.experiments.sweep.plan import Plan
from jsim.experiments.workload import tokenizer_of
from jsim.models.eagle import Checkpoint
from jsim.sim.routers.registry import RouterSpec
from jsim.sim.scheduling_policies import PolicySpec
from jsim.timing.profile import TERMS, Profile
from jsim.traces.tables import files_in, sha256
from jsim.workloads.catalog import parse_workload


def _of_text(value: object) -> str:
    return hashlib.sha256(repr(value).encode(errors="replace")).hexdigest()


def _of_draft(name: str, input_cache: InputCache) -> str:
    """An EAGLE checkpoint is no model without its target."""
    checkpoint = Checkpoint.find(name)
    return _of_text(checkpoint.values if checkpoint and checkpoint.method else input_cache.model(name))


def _files(name: str) -> list[Path]:
    path = Path(name).expanduser()
    return files_in(path, lambda _: True) if path.exists() else []


def _stamp(name: str) -> list[tuple[int, int]]:
    return [(each.st_size, each.st_mtime_ns) for each in map(Path.stat, _files(name))]


def _of_profile(profile: Profile) -> str:
    return _of_text((profile.sheet, [profile.term(term) for term in TERMS]))


def _of_files(name: str) -> str | None:
    """None for a name on Hugging Face."""
    paths = _files(name)
    try:
        found = sha256(paths) if paths else {"sha256": None}
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}.") from None
    if not found:
        raise InputError(f"a sweep reads {name} many times, so it must be a file and not a pipe.")
    return found["sha256"]


def _of_trace(name: str) -> str:
    if frame := in_memory(name):
        return frame.sha256
    if not (found := _of_files(name)):
        raise InputError(f"cannot read {name}: no such file, or an empty folder.")
    return found


def _of_class(plugin: type) -> str | None:
    """Of one that was given as a class, registered or installed."""
    return None if plugin.__module__.startswith(("jsim.", MODULE_PREFIX)) else class_digest(plugin)


def _digests(input_cache: InputCache) -> Mapping[str, Callable[[str], str | None]]:
    """For each option that names an input, how to take its digest."""
    return {
        "model": lambda name: _of_text(input_cache.model(name)),
        "speculative_model": lambda name: _of_draft(name, input_cache),
        "gpu": lambda name: _of_profile(input_cache.profile(name)),
        "trace": _of_trace,
        "dataset": _of_files,
        "tokenizer": _of_files,
    }


def _named(options: Options, option: str) -> list[str]:
    return [each.model for each in options.served] if option == "model" else [getattr(options, option)]


class Inputs:
    """Making one refuses any name or file that is bad in itself, whatever it is combined with."""

    def __init__(self, plan: Plan, input_cache: InputCache) -> None:
        def values(option: str) -> list[str]:
            named = (name for each in plan.variants for name in _named(each.options, option))
            return list(filter(None, dict.fromkeys(named)))

        for workload in values("workload"):
            parse_workload(workload)
        digests = _digests(input_cache)
        self._stamps = {name: _stamp(name) for option in digests for name in values(option)}
        self.digests = {
            f"{option} {name}": of(name) for option, of in digests.items() for name in values(option)
        }
        own = {tokenizer_of(each.options) for each in plan.variants} - {None, *values("tokenizer")}
        self.digests |= {f"tokenizer {name}": _of_files(f"{name}/tokenizer.json") for name in own}
        others: list[PluginSpec[Any]] = [
            *map(PolicySpec.parse, values("scheduling_policy")),
            *map(RouterSpec.parse, values("router") + values("decode_router")),
        ]
        of_tiers = [TierPolicySpec.parse(each, EVICTION_ORDERS) for each in values("kv_offloading_policy")]
        files = [*(each.digests for each in others), *(each.digests for each in of_tiers)]
        self._stamps |= {name: _stamp(name) for some in files for name in some}
        specs = [run.spec for variant in plan.variants for run in variant.runs]
        files[:0] = [spec.digests for spec in specs]
        self.digests |= {f"plug-in {name}": each for some in files for name, each in some.items()}
        classes = [each for spec in specs for each in (spec.allocator, spec.evict)]
        for plugin in dict.fromkeys(
            [*classes, *(each.plugin for each in others), *(each.kind for each in of_tiers)]
        ):
            if (found := _of_class(plugin)) and found not in self.digests.values():
                name = f"plug-in {plugin.__qualname__}"
                self.digests[f"{name} {found}" if name in self.digests else name] = found

    def require_unchanged(self) -> None:
        """A file that has left the cache is read again, and so is a plug-in."""
        for name, stamp in self._stamps.items():
            if _stamp(name) != stamp:
                raise InputError(
                    f"{name} changed while the sweep ran. Put it back, and run the command again."
                )
