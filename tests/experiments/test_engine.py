"""A release's defaults, the lines that it logs, and the cases in which it would refuse to start."""

import re

import pytest

import jsim
from jsim.config.releases import release_of

SMALL = {"workload": "fixed", "num_requests": 3, "output_len": 4, "step_time": 0.01}


def counted(**options):
    (entry,) = jsim.capacity(**{"alloc": "vllm", "input_len": 2000} | options).summaries
    return entry


def refusals(**options):
    return [each for each in counted(**options)["warnings"] if each.startswith("vLLM would refuse to start")]


@pytest.mark.parametrize(
    ("engine", "version", "block_size", "utilization", "is_async"),
    [
        (None, "0.30", 16, 0.92, True),
        ("vllm", "0.35", 64, 1.0, True),
        ("vllm:0.10.1.1", "0.10.1.1", 16, 0.9, False),
        ("vllm:v0.19.0", "0.19.0", 16, 0.9, True),
        ("vLLM:0.20.0rc1.dev3+gabc", "0.20.0rc1.dev3+gabc", 16, 0.92, True),
    ],
)
def test_a_run_has_its_releases_defaults_and_names_it(engine, version, block_size, utilization, is_async):
    result = jsim.run(**SMALL, engine=engine)
    config = result.summary["config"]
    assert (config["engine"], config["block_size"]) == (f"vllm:{version}", block_size)
    assert (config["gpu_memory_utilization"], config["async_scheduling"]) == (utilization, is_async)
    assert result.summary["alloc"] == ("vllm" if engine else "jenga")
    assert f"vLLM {version}." in " ".join(str(result).split())
    assert jsim.run(**config).summary == result.summary


@pytest.mark.parametrize(
    ("server", "limits"),
    [
        ({"gpu": "h100"}, (1024, 8192)),
        ({"gpu": "a100"}, (256, 2048)),
        ({"gpu": "l40s"}, (256, 2048)),
        ({"gpu_memory": "178GiB"}, (1024, 16384)),
        ({"gpu_memory": "178GiB", "engine": "vllm:0.25"}, (1024, 8192)),
        ({"max_num_batched_tokens": 512}, (512, 512)),
        ({"gpu": "a100", "enable_chunked_prefill": False, "max_model_len": 5000}, (256, 5000)),
    ],
)
def test_the_limits_of_a_step_go_by_the_gpu(server, limits):
    config = counted(**server)["config"]
    assert (config["max_num_seqs"], config["max_num_batched_tokens"]) == limits


def test_older_releases_retain_every_window_and_cache_no_states():
    def allocator(engine, alloc=None):
        hybrid = {"model": "falcon-h1-3b", "max_model_len": 2048}
        return jsim.run(**SMALL, **hybrid, engine=engine, alloc=alloc).summary["allocator"]

    old, new = allocator("vllm:0.19"), allocator("vllm:0.30")
    assert (old["options"]["retention"], old["prefix_caching"]) == ("all", False)
    assert (new["options"]["retention"], new["prefix_caching"]) == (0, True)
    assert allocator("vllm:0.19", "vllm:retention=0")["options"]["retention"] == 0


@pytest.mark.parametrize(("version", "nearest"), [("0.6.3", "0.10"), ("0.100.0", "0.35"), ("1.2", "0.35")])
def test_an_unknown_release_has_the_nearests_rules_and_says_so(version, nearest):
    entry = counted(engine=f"vllm:{version}", max_num_seqs=8)  # so few that the sampler does not count
    assert entry["kv_pool_bytes"] == counted(engine=f"vllm:{nearest}", max_num_seqs=8)["kv_pool_bytes"]
    assert (
        f"does not know vLLM {version}, and takes the rules of the nearest, {nearest}."
        in entry["warnings"][0]
    )
    assert release_of("vllm:0.35.2").nearest is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "sglang"}, "--engine: 'sglang' is no release of vLLM"),
        ({"engine": "vllm:19"}, "Write vllm, or with a version"),
        ({"gpu_memory": 80}, "--gpu-memory: no GPU has 80 B. Give the size with its unit"),
        ({"max_model_len": "auto", "kv_cache_memory_bytes": "1MiB"}, "finds no length that fits"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(jsim.InputError, match=message):
        counted(**options)


def test_with_an_engine_vllm_is_counted_alone_and_is_the_baseline():
    assert [each["alloc"] for each in jsim.capacity(engine="vllm:0.30").summaries] == ["vllm"]
    runs = jsim.compare(
        **SMALL, engine="vllm:0.30", kv_cache_memory_bytes="1GiB", max_model_len=2048
    ).summaries
    assert (runs[0]["baseline"], len(runs)) == ("vllm", 11)


def test_with_an_engine_vllm_is_searched_alone_unless_others_are_named():
    options = {"workload": "fixed", "num_requests": 200, "input_len": 10, "output_len": 2, "step_time": 0.01}
    options |= {"engine": "vllm:0.30", "max_num_seqs": 2, "ttft_p99": 0.1, "jobs": 1}
    assert [each["alloc"] for each in jsim.search(**options).summaries] == ["vllm"]
    assert [each["alloc"] for each in jsim.search(**options, alloc="paged").summaries] == ["paged"]


def test_a_result_tells_of_a_release_that_was_only_assumed():
    def is_told(**options):
        warnings = jsim.capacity(model="llama-3.1-8b", **options).summaries[0]["warnings"]
        return any("assumes the newest" in each and "--engine vllm:VERSION" in each for each in warnings)

    assert is_told(serve="vllm serve org/m")
    assert not is_told(serve="docker run vllm/vllm-openai:v0.30.0 --model org/m")
    assert not is_told(serve="vllm serve org/m", engine="vllm:0.35")
    assert not is_told()


def test_the_logged_lines_follow_the_releases_formula():
    """vLLM 0.19.0 logged 58,672 tokens and 7.16x for these 7,334 blocks of Gemma-2-27B."""
    pool = {"model": "gemma-2-27b", "max_model_len": 8192, "kv_cache_memory_bytes": 7334 * 23 * 16 * 8192}
    shown = str(jsim.capacity(**pool, engine="vllm:0.19.0"))
    assert "GPU KV cache size: 58,672 tokens" in shown
    assert "Maximum concurrency for 8,192 tokens per request: 7.16x" in shown
    assert counted(**pool, engine="vllm:0.21")["kv_cache_size_tokens"] == 58_614

    def blocks_of_a_request(engine):
        return round(7334 / counted(**pool, engine=engine, max_num_batched_tokens=1024)["max_concurrency"])

    assert blocks_of_a_request("vllm:0.26") - blocks_of_a_request("vllm:0.25") == 1024 // 16


@pytest.mark.parametrize(
    "server",
    [
        {"gpu": "l4"},
        {"gpu": "l4", "model": "ministral-8b"},
        {"gpu_memory_utilization": 1},
        {"max_num_seqs": 600, "max_num_batched_tokens": 512},
        {"model": "qwen3.5-27b", "max_model_len": 4096},
    ],
    ids=["a long request", "with windows", "utilization", "sequences over the budget", "blocks for states"],
)
def test_a_refusal_comes_first_and_its_way_out_works(server):
    first = counted(**server)["warnings"][0]
    assert first.startswith("vLLM would refuse to start")
    flag, value = re.search(r"Pass --(\S+) (\S+)\.$", first).groups()
    name, step = flag.replace("-", "_"), 0.01 if "." in value else 1
    assert not refusals(**server | {name: float(value)})
    if name != "max_num_seqs":  # with fewer of which the pool is larger
        assert refusals(**server | {name: float(value) + step})


def test_states_need_no_block_each_without_cuda_graphs_or_before_0_20():
    hybrid = {"model": "qwen3.5-27b", "max_model_len": 4096}
    assert not refusals(**hybrid, enforce_eager=True) + refusals(**hybrid, engine="vllm:0.19")


def test_auto_is_the_longest_length_at_which_vllm_starts():
    length = counted(gpu="l4", max_model_len="auto")["config"]["max_model_len"]
    assert not refusals(gpu="l4", max_model_len=length)
    assert refusals(gpu="l4", max_model_len=length + 1)
    assert counted(max_model_len=-1)["config"]["max_model_len"] == 131_072


def test_with_no_pool_the_error_names_settings_that_leave_one():
    server = {"engine": "vllm:0.16", "model": "qwen3-32b", "gpu_memory_utilization": 0.82}
    with pytest.raises(jsim.InputError, match=r"^vLLM would refuse to start: .* no KV pool") as refusal:
        counted(**server)
    ways = re.findall(r"--(gpu-memory-utilization|max-num-seqs) ([\d.]*\d)", str(refusal.value))
    assert len(ways) == 2
    for flag, value in ways:
        assert counted(**server | {flag.replace("-", "_"): float(value)})["requests"] > 0


def test_only_the_releases_whose_sampler_sorts_lose_pool_to_it():
    old, flashinfer, sorting = (
        counted(engine=f"vllm:{each}")["kv_pool_bytes"] for each in ("0.8", "0.11.0", "0.11.1")
    )
    assert old == sorting < flashinfer - 2**31
