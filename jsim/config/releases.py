"""What differs between releases of vLLM. releases.toml has the values, and docs/engine.md explains them."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple

from jsim.errors import InputError

_FILE = tomllib.loads(Path(__file__).with_name("releases.toml").read_text(encoding="utf-8"))
_ENGINE = re.compile(r"vllm(?::\s*v?(?P<version>\d{1,4}\.\d{1,4}(?!\d)[\w.+-]{0,80}))?", re.I | re.ASCII)

DEFAULT_ENGINE = f"vllm:{_FILE['default']}"


class BatchLimits(NamedTuple):
    from_gib: float
    max_num_seqs: int
    max_num_batched_tokens: int
    but_for: str = ""
    """A GPU with this in its name does not get them."""
    max_cudagraph_capture_size: int = 512


@dataclass(frozen=True, kw_only=True)
class Release:
    version: str
    """As it was asked for: 0.19.1rc1."""
    nearest: str | None
    """The release whose rules it has, if it is older or newer than any that is known."""

    # Defaults
    block_size: int
    """The default of --block-size."""
    gpu_memory_utilization: float
    """The default of --gpu-memory-utilization, unless the KV cache is extensible."""
    async_scheduling: bool
    """The default of --async-scheduling."""
    scheduler_reserve_full_isl: bool
    """The default of --scheduler-reserve-full-isl."""
    caches_state_prefixes: bool
    """Whether prefix caching is on by default for a model with state layers too."""
    retention: int | Literal["all"]
    """Which window pages and saved states stay cached, as for the allocators' policy of that name."""
    batch_limits: tuple[BatchLimits, ...]
    fits_unsplit_images: bool
    """Whether the default token budget rises to the largest image, for a model that may not split one."""

    sorts_logits: bool
    """Whether top-k and top-p sort the whole vocabulary, which takes time and memory."""

    # The pool
    sampler_bytes_per_logit: int
    """The working memory that sampling takes for each logit, and that the pool therefore lacks."""
    non_torch_gib: float
    """The memory that the server takes outside PyTorch's allocator."""
    keeps_expert_workspace: bool
    """Whether the buffers of a layer of experts outlast the forward pass."""
    subtracts_cuda_graphs: bool
    """Whether the memory of CUDA graphs is taken from the pool."""
    extensible_kv_cache: bool
    """The default of --enable-extensible-kv-cache."""
    pool_is_checked: bool
    """Whether jsim's pool for this release has been compared with a real server's log."""

    # Start-up
    needs_a_state_block_each: bool
    """Whether vLLM refuses to capture CUDA graphs for more sequences than there are blocks for states."""
    counts_tokens_by_concurrency: bool
    """Whether the logged "GPU KV cache size" counts the longest requests that fit, not a group's blocks."""
    counts_inner_checkpoints: bool
    """Whether the start-up check allows a state a third block, for a checkpoint from inside a chunk."""
    counts_steps_in_flight: bool
    """Whether the start-up check allows a window the tokens of both steps of asynchronous scheduling."""

    # Offloading
    cross_layer_blocks: bool
    """Whether a block of a model with one block table is contiguous over all layers, and so one copy."""
    copies_keys_and_values_apart: bool
    """Whether a layer's keys and its values are two copies."""

    @property
    def engine(self) -> str:
        """As `--engine` takes it."""
        return f"vllm:{self.version}"

    def limits_on(self, gpu: str, memory_gib: float) -> BatchLimits:
        return max(
            each
            for each in self.batch_limits
            if memory_gib >= each.from_gib and not (each.but_for and each.but_for in gpu.lower())
        )


@cache
def release_of(engine: str | None = None) -> Release:
    """Of `--engine`'s value."""
    if not (match := _ENGINE.fullmatch((engine or DEFAULT_ENGINE).strip())):
        raise InputError(f"{engine!r} is no release of vLLM. Write vllm, or with a version vllm:0.19.1.")
    version = match["version"] or _FILE["newest"]
    oldest = next(iter(_FILE["release"]))
    known = min(max(version, oldest, key=_minor), _FILE["newest"], key=_minor)
    values: dict[str, Any] = {}
    for since, changes in _FILE["release"].items():
        if _numbers(since) <= _numbers(known):
            values |= changes
    if _minor(version) < _minor(oldest):
        values |= _FILE["older"]
    values["batch_limits"] = tuple(BatchLimits(**each) for each in values["batch_limits"])
    return Release(version=version, nearest=None if known == version else known, **values)


def _minor(version: str) -> tuple[int, ...]:
    return _numbers(version)[:2]


def _numbers(version: str) -> tuple[int, ...]:
    """0.19.1rc1 -> (0, 19, 1)"""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))
