"""Allocators, metrics and axes as a paper names them: in words, with their units."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from jsim.allocators.plugins import split_label, split_settings
from jsim.errors import InputError, listed, unknown
from jsim.report.phrases import LIMIT_NAMES, LOSSES, figure, percent
from jsim.results.flat import is_rate, is_relative, is_share, split_metric
from jsim.results.sensitivity import AS_STATED, SENSITIVITY
from jsim.results.sweep import value_text
from jsim.units import format_bytes

_LATENCIES = {
    "ttft_s": "TTFT",
    "tpot_s": "TPOT",
    "itl_s": "ITL",
    "e2e_s": "end-to-end latency",
    "offloading_load_wait_s": "wait for loads",
}
_AT = {"upper": "at most", "lower": "at least"}
_METRICS = {
    "speedup": ("speed-up", ""),
    "matched_speedup": ("speed-up at equal policies", ""),
    "gain_batch": ("gain from batch size", ""),
    "gain_hits": ("gain from prefix hits", ""),
    "gain_encoder": ("gain from encoder work saved", ""),
    "gain_kernel": ("gain from the kernel", ""),
    "requests_per_s": ("throughput", "requests/s"),
    "output_tokens_per_s": ("token throughput", "output tokens/s"),
    "goodput_per_s": ("goodput", "requests/s"),
    "slo_attainment": ("within latency targets", "of requests"),
    "makespan_s": ("makespan", "s"),
    "measured_s": ("time measured", "s"),
    "warmup_s": ("warm-up", "s"),
    "mean_decode_batch": ("decode batch", "requests"),
    "prefix_hit_rate": ("prefix hits", "of prompt tokens"),
    "loaded_hit_rate": ("hits loaded from the host", "of prompt tokens"),
    "offloading_size_bytes": ("offload tier", "bytes"),
    "offloading_loaded_bytes": ("loaded from the host", "bytes"),
    "offloading_stored_bytes": ("stored on the host", "bytes"),
    "offloading_evicted_bytes": ("evicted from the host", "bytes"),
    "offloading_refused_bytes": ("refused by the host", "bytes"),
    "offloading_load_copies": ("copies from the host", ""),
    "offloading_store_copies": ("copies to the host", ""),
    "offloading_mean_load_copy_bytes": ("mean copy from the host", "bytes"),
    "offloading_mean_store_copy_bytes": ("mean copy to the host", "bytes"),
    "offloading_load_busy": ("link busy with loads", "of the time"),
    "offloading_store_busy": ("link busy with stores", "of the time"),
    "offloading_requests_loaded": ("loaded a prefix", "requests"),
    "offloading_stall_s": ("steps' wait for stores", "s"),
    "gpu_share": ("GPU time", "of all models'"),
    "imbalance": ("imbalance", "busiest / mean"),
    "busy": ("busy", "of the time"),
    "usd_per_hour": ("cost", "USD an hour"),
    "usd_per_million_tokens": ("cost", "USD a million prompt and output tokens"),
    "usd_per_million_output_tokens": ("cost", "USD a million output tokens"),
    "disaggregation_prefill_s": ("time on the prefill replica", "s"),
    "disaggregation_decode_queue_s": ("wait for the decode replica", "s"),
    "disaggregation_transfer_s": ("transfer", "s"),
    "disaggregation_last_step_s": ("last step before the first token", "s"),
    "disaggregation_transfer_bytes": ("cache sent", "bytes"),
    "disaggregation_link_busy": ("busiest link's use", "of the time"),
    "waste": ("waste", "of memory in use"),
    "kv_pool_bytes": ("KV pool", "bytes"),
    "working_set_bytes": ("working set", "bytes"),
    "working_set_over_pool": ("working set", "KV pools"),
    "completed": ("completed", "requests"),
    "rejected": ("rejected", "requests"),
    "left_out": ("left out as warm-up", "requests"),
    "decode_step_s": ("decode step", "s"),
    "peak_running": ("largest batch", "requests"),
    "allocator_large_page_bytes": ("large page", "bytes"),
    "allocator_large_page_fill": ("fill of large pages", ""),
    "allocator_cached_out_of_reach": ("cached out of reach", "of the pool"),
    "allocator_guarded": ("guarded", "of the pool"),
}
_PARTS = {
    "memory_": ("{} memory", "of the pool"),
    "offloading_memory_": ("{} host memory", "of the tier"),
    "lost_hits_": ("hits lost: {}", "of prompt tokens"),
    "limited_by_": ("limited by {}", "of the time"),
    "allocator_allocation_shares_": ("{}", "of allocations"),
}
_CAUSES = {"lost_hits_": LOSSES, "limited_by_": LIMIT_NAMES}
_AXES = {
    "case": "",
    SENSITIVITY: "change",
    "request_rate": "request rate (requests/s)",
    "image_share": "share of requests with images",
    "kv_cache_memory_bytes": "KV pool",
    "kv_cache_scale": "KV pool, as a multiple",
    "kv_offloading_size": "offload tier",
    "kv_offloading_block_size": "host block (tokens)",
    "kv_offloading_policy": "the tier's eviction order",
    "kv_offloading_prompt_only": "only prompts offloaded",
    "kv_offloading_bandwidth": "link to the host (GB/s a GPU)",
    "kv_cache_dtype": "KV data type",
    "step_time": "step time (s)",
    "think_time": "think time (s)",
    "warmup": "warm-up (s)",
    "max_concurrency": "clients",
    "num_requests": "requests",
    "num_warmups": "warm-up requests",
    "goodput": "latency targets (ms)",
    "max_num_seqs": "largest batch allowed (requests)",
    "max_num_batched_tokens": "step budget (tokens)",
    "max_model_len": "longest request (tokens)",
    "tensor_parallel_size": "GPUs",
    "prefill_tp": "GPUs of a prefill replica",
    "link_bandwidth": "link (GB/s a GPU)",
    "gpu_price": "price (USD a GPU-hour)",
    "gpu": "GPU",
    "gpu_memory_utilization": "share of GPU memory",
    "input_len": "prompt (tokens)",
    "output_len": "output (tokens)",
    "question_len": "question (tokens)",
    "evict": "eviction order",
}
_IN_TOKENS = re.compile(
    r"window|lag|checkpoint|retention|eager|shortest|longest|.*(block_size|_len|_tokens|_threshold)"
)


def names_of(allocs: Iterable[str]) -> dict[str, str]:
    """What to call each allocator: its label, or else its text. Two with one label are told apart."""
    parts = {alloc: split_label(alloc) for alloc in allocs}
    uses = Counter(name for _, name in parts.values())
    return {
        alloc: name if uses[name] == 1 or name == text else f"{name} ({text})"
        for alloc, (text, name) in parts.items()
    }


def bound_words(bounds: Iterable[tuple[str, str | None]]) -> str:
    """For a figure: of some allocators' names and bounds, those whose speed-up is only a bound."""
    names = defaultdict(list)
    for name, bound in dict.fromkeys(bounds):
        names[bound].append(name)
    return "; ".join(f"{listed(each)}: {_AT[bound]} as shown" for bound, each in names.items() if bound)


def name_of(alloc: str) -> str:
    return split_label(alloc)[1]


def find_alloc(wanted: str, allocs: Collection[str]) -> str:
    """By its text, by its label, by its text without the label, or by its name if no other has that."""
    for form in (str, name_of, lambda each: split_label(each)[0], lambda each: split_settings(each)[0]):
        if len(found := [each for each in allocs if form(each) == wanted]) == 1:
            return found[0]
        if found:
            raise InputError(f"{wanted!r} could be any of {'; '.join(found)}. Give one of those.")
    refusal = unknown("allocator", wanted, names_of(allocs).values())
    has_commas = any("," in each for each in allocs)
    raise InputError(f"{refusal}{' In a list, one with a comma stands in double quotes.' * has_commas}")


class Quantity(NamedTuple):
    """A metric, or its ratio to that of the allocator `over`. A speed-up is always a ratio."""

    metric: str
    over: str | None = None

    @property
    def is_ratio(self) -> bool:
        return bool(self.over) or is_relative(self.metric)

    @property
    def is_share(self) -> bool:
        return not self.over and is_share(self.metric)

    @property
    def is_throughput(self) -> bool:
        return is_rate(self.metric)

    @property
    def is_latency(self) -> bool:
        return split_metric(self.metric)[1].startswith(tuple(_LATENCIES))

    @property
    def column(self) -> str:
        """In a figure's data."""
        return f"{self.metric}_ratio" if self.over and not is_relative(self.metric) else self.metric

    @property
    def label(self) -> str:
        words, unit = _words_and_unit(self.metric)
        if self.over:
            return f"{words} {'over' if is_relative(self.metric) else 'relative to'} {name_of(self.over)}"
        return f"{words} ({unit})" if unit else words

    def text(self, value: float) -> str:
        if self.is_ratio:
            return f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"
        if self.is_share:
            return percent(value)
        if self.metric.endswith("_bytes"):
            return format_bytes(value)
        is_count = self.metric.endswith(("completed", "rejected", "preemptions", "steps")) and value == int(
            value
        )
        return f"{value:,.0f}" if is_count or not value else figure(value)


def _words_and_unit(metric: str) -> tuple[str, str]:
    model, metric = split_metric(metric)
    if model:
        words, unit = _words_and_unit(metric)
        return f"{model}'s {words}", unit
    for name, words in _LATENCIES.items():
        if metric.startswith(name):
            return f"{metric[len(name) + 1 :]} {words}".strip(), "s"
    for prefix, (words, unit) in _PARTS.items():
        if metric.startswith(prefix):
            part = metric.removeprefix(prefix)
            return words.format(_CAUSES.get(prefix, {}).get(part, part.replace("_", " "))), unit
    return _METRICS.get(metric, (metric.removeprefix("allocator_").replace("_", " "), ""))


def axis_label(axis: str) -> str:
    """Cases have none: their names say what they are."""
    whose, _, key = axis.rpartition(":")
    plain = key.removeprefix("enable_").replace("_", " ") + " (tokens)" * bool(_IN_TOKENS.fullmatch(key))
    words = _AXES.get(key, plain)
    return f"{whose}'s {words}" if whose else words


def tick_texts(axis: str, values: Sequence[Any]) -> list[str]:
    """Whole multiples of 1,024 tokens are short as K, which is how `--window` takes them too.

    Sizes that would round to the same text are given in bytes."""
    large = [each for each in values if type(each) is int and each >= 1024]
    in_k = _IN_TOKENS.fullmatch(axis.rpartition(":")[2]) and not any(each % 1024 for each in large)
    texts = [f"{each // 1024:,}K" if in_k and each in large else _value_words(axis, each) for each in values]
    return texts if len(set(texts)) == len(values) else [_value_words("", each) for each in values]


def _value_words(axis: str, value: Any) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else value_text(axis, value)


def point_words(point: Mapping[str, Any]) -> str:
    """A study's settings as stated go without saying."""
    told = (each for each in point.items() if each != (SENSITIVITY, AS_STATED))
    pairs = ((axis_label(axis), *tick_texts(axis, [value])) for axis, value in told)
    return ", ".join(": ".join(filter(None, pair)) for pair in pairs)
