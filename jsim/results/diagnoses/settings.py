"""How a run was set up, and the remedies that several causes have in common."""

from collections.abc import Iterator, Mapping
from typing import Any

from jsim.allocators.plugins import split_label, split_settings
from jsim.allocators.registry import ALLOCATORS
from jsim.config.settings import write_value
from jsim.models.model import WINDOWED, Kind
from jsim.results.flat import Summary, several_models

_SMALLEST_BLOCK = 16
"""That vLLM's attention kernels take."""
_LOW_UTILIZATION, _HIGH_UTILIZATION = 0.9, 0.95


def _layer_groups(summary: Summary) -> list[Summary]:
    """Of all its served models."""
    return [group for each in several_models(summary) or [summary] for group in each["model"]["groups"]]


class Settings:
    """A summary of an earlier release lacks the options that came later, and so has none of them set."""

    def __init__(self, summary: Summary) -> None:
        self.summary, self.config = summary, summary["config"]
        self.allocator: str = summary["allocator"]["name"]
        self.policies: Mapping[str, Any] = summary["allocator"]["options"] if self.is_built_in else {}
        """The allocator's options. What one does to a plug-in is not known."""
        self.tier: Summary | None = summary.get("offloading")
        self.groups = _layer_groups(summary)
        self.window: int = max((x["window"] for x in self.groups if x["kind"] in WINDOWED), default=0)
        self.has_states = any(each["kind"] == Kind.STATE for each in self.groups)
        self.prompt_tokens: float = summary.get("tokens_per_request", {}).get("prompt", 0)
        """The mean."""
        self.working_set: float = summary.get("working_set_over_pool", 1)
        """In pools."""

    @property
    def is_built_in(self) -> bool:
        return self.allocator in ALLOCATORS.built_in

    @property
    def resumes_from(self) -> str:
        """What a hit needs besides the tokens of the layers that keep them all."""
        if bool(self.window) == self.has_states:
            return "window or state"
        return "sliding window" if self.window else "recurrent state"

    @property
    def has_room(self) -> bool:
        """Whether the pool could hold twice what it had to."""
        return self.working_set < 0.5

    @property
    def is_short_of_room(self) -> bool:
        """Whether the cache, which is the tier if there is one, had to drop what was still of use."""
        if self.tier:
            return bool(self.tier["evicted_bytes"])
        return self.working_set > 1 or self.summary["lost_hits"]["evicted"] > 0

    @property
    def block_follows_state(self) -> bool:
        """vLLM enlarges a block until it is as large as a state, so smaller tokens make hits coarser."""
        return self.allocator == "vllm" and self.has_states

    @property
    def has_fp8_cache(self) -> bool:
        given = self.config["kv_cache_dtype"]
        return bool((self.summary["model"].get("kv_cache_dtype") if given == "auto" else given) == "fp8")

    def alloc_with(self, **changes: object) -> str:
        """The `--alloc` of this run with these settings changed. `--matched` adds the others again."""
        is_matched = self.summary.get("unmatched") is not None
        _, given = split_settings(split_label((self.summary if is_matched else self.config)["alloc"])[0])
        kept = [each for each in given.split(",") if each and each.partition("=")[0].strip() not in changes]
        new = [f"{key}={write_value(value)}" for key, value in changes.items()]
        return f"--alloc {self.allocator}:{','.join(kept + new)}"

    def fp8_cache(self) -> Iterator[str]:
        """Compressed attention has its own format."""
        has_keys = any("attention" in each or "latent_attention" in each for each in self.groups)
        if has_keys and not self.has_fp8_cache:
            yield "--kv-cache-dtype fp8, which stores tokens in half the bytes"

    def smaller_states(self, gain: str) -> Iterator[str]:
        if self.summary["model"].get("mamba_ssm_cache_dtype") == "float32":
            yield f"--mamba-ssm-cache-dtype bfloat16, {gain}"

    def smaller_blocks(self) -> Iterator[str]:
        if self.config["block_size"] > _SMALLEST_BLOCK and self._follows_block_size():
            yield f"--block-size {_SMALLEST_BLOCK}"

    def _follows_block_size(self) -> bool:
        """Under vLLM, states and the kernels of any but plain attention have their say in it."""
        if self.allocator != "vllm":
            return self.is_built_in and ALLOCATORS.find(self.allocator).follows_block_size
        layers = (each for each in self.groups if each["kind"] != Kind.EMBEDDING)
        return all("attention" in each and "indexer" not in each["attention"] for each in layers)

    def larger_pool(self) -> Iterator[str]:
        if self.config["kv_cache_memory_bytes"]:
            yield "a larger --kv-cache-memory-bytes"
            return
        if self.config["gpu_memory_utilization"] < _LOW_UTILIZATION:
            yield f"--gpu-memory-utilization {_HIGH_UTILIZATION}"
        yield "a larger --tp or GPU"

    def fewer_bytes(self) -> Iterator[str]:
        """Where there are states, it is they that fill a cache."""
        return self.smaller_states("which halves a recurrent state") if self.has_states else self.fp8_cache()

    def more_room(self) -> Iterator[str]:
        yield from self.fewer_bytes()
        yield from self.larger_pool()
