"""The pool as vLLM sees it: the terms of its size, and the two lines that it logs."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from jsim.report.layout import bold, section, table
from jsim.results.flat import Summary

_TERMS = {
    "weights_bytes": "weights",
    "activations_bytes": "activation peak, in {activations_peak_in}",
    "runtime_bytes": "non-torch memory",
    "communication_bytes": "communication buffers",
    "cuda_graphs_bytes": "CUDA graphs",
    "margin_bytes": "left free by the extensible cache",
}


def pool_view(summary: Summary) -> RenderableType:
    """In the unit and to the digits of vLLM's log. A pool that was given has no terms."""
    hardware, config = summary["hardware"], summary["config"]
    limits = f"{config['max_num_seqs']:,} sequences and {config['max_num_batched_tokens']:,} tokens a step"
    if hardware["pool"] == "given":
        return f"The pool was given. The server runs at most {limits}."
    allowed = f"{100 * config['gpu_memory_utilization']:.4g}% of {_gib(hardware['memory_bytes'])}"
    scaled = "" if config["kv_cache_scale"] == 1 else f", times {config['kv_cache_scale']:g}"
    rows = [
        ("", _gib(hardware["allowed_bytes"]), f"{allowed}, which vLLM may use"),
        *(
            ("-", _gib(hardware[key]), label.format_map(hardware))
            for key, label in _TERMS.items()
            if hardware[key]
        ),
        ("=", _gib(summary["kv_pool_bytes"]), f"KV pool{scaled}"),
    ]
    title = f"Estimated pool of one {hardware['gpu']}, for {limits}"
    return section(title, table([""] * 3, rows, left=(0, 2)))


def logged_lines(summaries: Sequence[Summary]) -> Iterator[RenderableType]:
    """Of each entry that is vLLM's."""
    for each in summaries:
        if "kv_cache_size_tokens" in each:
            length, concurrency = each["config"]["max_model_len"], each["max_concurrency"]
            yield bold(f"vLLM would log{'' if each['alloc'] == 'vllm' else ', as ' + each['alloc']}")
            yield f"GPU KV cache size: {each['kv_cache_size_tokens']:,} tokens"
            yield f"Maximum concurrency for {length:,} tokens per request: {concurrency:.2f}x"


def _gib(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB"
