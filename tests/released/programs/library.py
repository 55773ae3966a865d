"""Each function, keyword and field of docs/library.md and the pages that it links to."""

import json
import logging
from pathlib import Path

import jsim
from jsim import plots
from tests.released.programs import SMALL, fields, figures, program, program_for_each, rows, without

TWO = ["paged", "jenga"]

KEYWORDS = {
    "max_model_len": {"max_model_len": "1K"},
    "layers_per_cache": {"layers_per_cache": 2},
    "kv_cache_dtype": {"kv_cache_dtype": "fp8"},
    "tensor_parallel_size": {"tensor_parallel_size": 2},
    "block_size": {"block_size": 64},
    "kv_cache_scale": {"kv_cache_scale": 2, "kv_cache_memory_bytes": "10MB"},
    "max_num_seqs": {"max_num_seqs": 1},
    "max_num_batched_tokens": {"max_num_batched_tokens": 100},
    "no_chunks": {"enable_chunked_prefill": False, "enable_prefix_caching": False},
    "long_prefill_token_threshold": {"long_prefill_token_threshold": 64},
    "watermark": {"watermark": 0.3},
    "first_chunk": {"scheduler_reserve_full_isl": False, "max_num_batched_tokens": 100},
    "v0": {"prefill_first": True, "scheduler_count_hits": False},
    "max_concurrency": {"max_concurrency": 1},
    "draft": {
        "speculative_model": "models/config.json",
        "speculative_model_quantization": "fp8",
        "num_speculative_tokens": 2,
        "acceptance_rate": 0.5,
        "seed": 3,
    },
    "states": {
        "model": "models/jamba-1.5-mini.toml",
        "window": None,
        "split_state": True,
        "mamba_ssm_cache_dtype": "float32",
        "kv_cache_memory_bytes": "1GiB",
    },
    "images": {
        "model": "models/llama-3.2-11b-vision.toml",
        "window": None,
        "image_tokens": 64,
        "image_share": 0.5,
        "kv_cache_memory_bytes": "1GiB",
    },
    "time_scale": {
        "trace": "traces/table.csv",
        "time_scale": 4,
        **dict.fromkeys(("workload", "input_len", "output_len", "num_requests")),
    },
    "pool": {
        "gpu": "profiles/mine.toml",
        "gpu_memory_utilization": 0.5,
        "quantization": "int4",
        "kv_cache_memory_bytes": None,
    },
}

ALLOCATORS = (
    "paged:share_kv=false,prefill_factor=1.1,decode_factor=1.2",
    "gcd:lag=0,retention=0,prefill_factor=1.1,decode_factor=1.2",
    "max:fill=true,retention=64,checkpoint=128",
    "jenga:reclaim=true,evict=marconi,alpha=0.5,keep_embeddings=false,prefill_factor=1.1,decode_factor=1.2",
    "vattention:page=64KB,overlap=false,defer=false,eager=16,sliced=true,unmap=true,alias=true",
    "marconi:alpha=tuned,checkpoint=marconi",
    "vllm:retention=all,lag=192,checkpoint=vllm,evict=lru",
    "static:split=sglang,swa_full_tokens_ratio=0.5,mamba_full_memory_ratio=0.5",
    "static:split=1:2",
    "reserve:length=pow2,buddy=true",
    "slab:guard=false,retention=likely",
    "ideal",
)

WORKLOADS = (
    "arxivqa:documents=2,questions=2,shortest=100,longest=200,question_len=4",
    "arxivqa:lengths=100:200,answers=5:10",
    "sharegpt:think_time=1,turns=2",
    "sharegpt:recipe=vllm",
    "mmmupro:images=2,repeat=0.5",
    "mmlupro:prefix_len=100",
    "mmlupro:weight=1,final_weight=0+fixed:weight=0,final_weight=1",
)


def _every_option(*but):
    """As the release stored them: each with its default, or the small case's value."""
    return without(json.loads(Path("run/summary.json").read_text())["config"], "alloc", *but)


@program
def names():
    types = (
        jsim.Result,
        jsim.Comparison,
        jsim.Capacity,
        jsim.Search,
        jsim.Sweep,
        jsim.Study,
        jsim.Validation,
    )
    assert issubclass(jsim.InputError, ValueError)
    assert isinstance(jsim.__version__, str)
    return {
        "types": [each.__name__ for each in types],
        "models": dict.fromkeys(jsim.list_models()),
        "studies": fields(jsim.list_studies()),
        "gpus": [jsim.describe_profile(gpu=name)["name"] for name in ("h100", "h200", "a100", "l40s", "l4")],
        "profile": fields(jsim.describe_profile(gpu="l4")["terms"]),
    }


@program
def run():
    result = jsim.run(**SMALL, alloc="jenga", chrome_trace="run.json", progress=False)
    result.save("saved")
    return {
        "summary": result.summary,
        "requests": rows(result.requests),
        "timeline": rows(result.timeline.head(2)),
        "pages": rows(result.pages.head(2)),
        "files": dict.fromkeys(path.name for path in Path("saved").iterdir()),
        "phases": dict.fromkeys(
            each["name"] for each in json.loads(Path("run.json").read_text())["traceEvents"]
        ),
    }


@program_for_each(KEYWORDS)
def run_with(case):
    return figures(jsim.run(**SMALL | KEYWORDS[case]).summary)


@program
def run_by_a_shipped_profile():
    timed = without(SMALL, "step_time") | {"gpu": "a100", "enforce_eager": True, "engine_generation": "2024"}
    return fields(jsim.run(**timed, request_rate=5, burstiness=0.5).summary["hardware"])


@program_for_each(ALLOCATORS)
def allocator(alloc):
    summary = jsim.run(**SMALL | {"max_model_len": 512}, alloc=alloc).summary
    return figures(summary) | {"allocator": summary["allocator"]}


@program_for_each(WORKLOADS)
def workload(name):
    stats = jsim.write_trace(workload=name, num_requests=4, seed=1, out="made.jsonl.gz")
    return {
        "requests": jsim.trace_stats(trace="made.jsonl.gz")["requests"],
        "source": stats["source"]["stand_in"],
    }


@program
def bad_input_and_warnings():
    records = []
    handler = logging.Handler()
    handler.emit = records.append
    logging.getLogger("jsim").addHandler(handler)
    try:
        jsim.run(**SMALL)  # whose pool is too small for the model's longest request
        jsim.run(alloc="nothing")
    except jsim.InputError:
        return dict.fromkeys(record.levelname for record in records)
    finally:
        logging.getLogger("jsim").removeHandler(handler)


@program
def compare():
    options = _every_option() | SMALL
    comparison = jsim.compare(**options, alloc=["jenga", "reserve"], baseline="paged", matched=True)
    assert comparison.figure().axes
    return {
        "summaries": [without(each, "config", "model") for each in comparison.summaries],
        "table": fields(rows(comparison.table)),
        "results": {alloc: figures(each.summary) for alloc, each in comparison.results.items()},
    }


@program
def capacity():
    shape = {
        "input_len": 300,
        "output_len": 20,
        "model": "models/dense.toml",
        "kv_cache_memory_bytes": "1GiB",
    }
    capacity = jsim.capacity(**shape, alloc=TWO)
    assert jsim.capacity(**capacity.summaries[1]["config"]).summaries == capacity.summaries[1:]
    return {"summaries": capacity.summaries, "table": fields(rows(capacity.table))}


@program
def search():
    case = SMALL | {"num_requests": 100, "input_len": 20, "output_len": 3, "max_num_seqs": 1}
    search = jsim.search(**case, alloc="paged", ttft_p99=0.1, tpot_p99=0.05, jobs=1)
    return {"summaries": fields(search.summaries), "table": fields(rows(search.table))}


@program
def sweep():
    vary = {"jenga:lag": [0, "default"], "case": [{"name": "wide", "window": 64}]}
    sweep = jsim.sweep(**without(_every_option() | SMALL, "window"), alloc=TWO, vary=vary, seeds=2, jobs=1)
    return {
        "summaries": [
            {name: each[name] for name in ("point", "seed", "speedup")} for each in sweep.summaries
        ],
        "results": fields(rows(sweep.results)),
        "speedups": rows(sweep.speedups),
    }


@program
def fit():
    options = {"gpu": "profiles/mine.toml", "measured": True, "source": "Ours", "out": "fit.toml"}
    described = jsim.fit_profile(tables="profiles/timings", **options)
    term = described["terms"]["elementwise"]
    return {"fields": fields(described | {"terms": term}), "term": without(term, "curve")}


@program
def figures_on_axes():
    result, comparison, study = jsim.load("run"), jsim.load("comparison"), jsim.load("study")
    rates = jsim.sweep(**SMALL, alloc="jenga", vary={"request_rate": [1, 2]}, jobs=1)
    drawn = {
        "ledger_over_time": plots.ledger_over_time(result, ax=plots.new_axes(columns=2)),
        "page_map": plots.page_map(result),
        "batch_over_time": plots.batch_over_time(comparison),
        "latency_cdf": plots.latency_cdf(comparison, metric="ttft_s"),
        "ledger_bars": plots.ledger_bars(study, x="lag"),
        "speedup_bars": plots.speedup_bars(study, x="lag", where={"kv_cache_memory_bytes": "100MiB"}),
        "metric_lines": plots.metric_lines(study, "waste", "lag", where={"alloc": "jenga"}),
        "heat_map": plots.heat_map(study, "waste", x="lag", y="kv_cache_memory_bytes", alloc="jenga"),
    }
    plots.save(drawn["metric_lines"].figure, "waste.pdf")
    assert Path("waste.pdf").read_bytes().startswith(b"%PDF")
    latency = fields(rows(plots.data_of(plots.latency_against_rate(rates, metric="ttft_s_p99"))))
    return {name: rows(plots.data_of(ax).head(4)) for name, ax in drawn.items()} | {"latency": latency}


@program
def figures_of_a_folder():
    options = {"metric": "waste", "where": "alloc=jenga", "format": "svg", "columns": 1}
    return dict.fromkeys(path.name for path in jsim.plot(folder="sweep", out="drawn", **options))
