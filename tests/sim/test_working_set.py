"""A pool of the working set loses nothing, and one of under a third of it does."""

import pytest

import jsim

CASE = {"num_requests": 16, "input_len": 3000, "output_len": 4, "max_model_len": 6000, "step_time": 0.02}
CASE |= {"max_num_batched_tokens": 256, "max_concurrency": 3, "window": 256, "model": "ministral-8b"}


@pytest.mark.parametrize(
    "options",
    [
        {"alloc": "paged"},
        {"alloc": "jenga"},
        {"alloc": "vllm"},
        {"alloc": "paged", "workload": "fixed", "output_len": 90, "max_concurrency": 6},
        {"alloc": "gcd", "model": "qwen3.5-27b", "window": None, "max_num_batched_tokens": 1024},
    ],
    ids=str,
)
def test_it_is_the_pool_that_is_enough(options):
    def run(pool_bytes):
        return jsim.run(**CASE | options, kv_cache_memory_bytes=int(pool_bytes)).summary

    ample = run(8 << 30)
    enough, short = (run(share * ample["working_set_bytes"]) for share in (1.02, 0.3))
    assert enough["working_set_over_pool"] < 1 < short["working_set_over_pool"]
    assert (enough["prefix_hit_rate"], enough["limited_by"]["memory"]) == (ample["prefix_hit_rate"], 0)
    assert short["prefix_hit_rate"] < ample["prefix_hit_rate"] or short["limited_by"]["memory"]


def test_requests_that_share_nothing_and_do_not_overlap_need_room_for_the_longest(tmp_path):
    (trace := tmp_path / "trace.csv").write_text(
        "arrival_s,input_len,output_len\n0,150,10\n9,310,10\n19,70,10\n"
    )
    summary = jsim.run(trace=trace, model="llama-3.1-8b", alloc="jenga", kv_cache_memory_bytes="1GiB").summary
    assert summary["working_set_bytes"] == 320 * 128 * 1024
