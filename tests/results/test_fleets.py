"""What a result says of its replicas, its links and its limits."""

import numpy as np
import pytest

import jsim
from jsim import plots
from jsim.plugin import Router
from jsim.results.imbalance import is_imbalanced

SMALL = {"workload": "fixed", "model": "llama-3.1-8b", "num_requests": 40, "input_len": 100, "output_len": 5}
FIXED = SMALL | {"step_time": 0.01}
SPLIT = FIXED | {"prefill_replicas": 2, "replicas": 1}


class First(Router):
    def route(self, request):
        return 0


def limit(**options):
    shares = jsim.run(**options).summary["limited_by"]
    assert sum(shares.values()) == pytest.approx(1)
    return max(shares, key=shares.get)


def test_the_replicas_add_up_to_the_whole():
    summary = jsim.run(**FIXED, replicas=3).summary
    figures = [
        [each[name] for each in summary["replicas"]]
        for name in ("completed", "prompt_tokens", "prefilled_tokens", "output_tokens")
    ]
    assert figures == [[14, 13, 13], [1400, 1300, 1300], [1400, 1300, 1300], [70, 65, 65]]
    assert summary["imbalance"] == 14 * 3 / 40
    assert not summary["warnings"]


def test_one_hot_replica_among_idle_ones_is_the_limit_and_is_warned_of():
    result = jsim.run(**FIXED, replicas=64, router=First, max_num_seqs=1, request_rate=100)
    summary = result.summary
    assert (summary["imbalance"], summary["overloaded"]) == (64, True)
    assert summary["limited_by"]["sequence_cap"] > 0.9
    assert "replica 0 of 64 served 100% of the requests" in summary["warnings"][0]
    assert "63 of 64 served none" in " ".join(str(result).split())


@pytest.mark.parametrize(("requests", "replicas"), [(3, 2), (40, 8), (300, 256)])
def test_chance_is_no_imbalance(requests, replicas):
    counts = np.random.default_rng(0).multinomial(requests, [1 / replicas] * replicas, 200)
    assert not any(is_imbalanced(most, requests, replicas) for most in counts.max(axis=1))


def test_the_parts_of_a_first_token_add_up_and_the_folder_opens(tmp_path):
    """A cache of 7 blocks takes 14.68 ms at 1 GB/s, for which the decode replica is idle and holds pages."""
    result = jsim.run(**SPLIT | {"num_requests": 1, "input_len": 112}, link_bandwidth=1, out=tmp_path)
    size_bytes = 7 * 16 * 131_072
    assert result.summary["disaggregation"] == pytest.approx(
        {
            "prefill_s": 0.01,
            "decode_queue_s": 0,
            "transfer_s": size_bytes / 1e9,
            "last_step_s": 0.01,
            "transfer_bytes": size_bytes,
            "link_busy": size_bytes / 1e9 / result.summary["makespan_s"],
        }
    )
    assert [each["completed"] for each in result.summary["prefill_replicas"]] == [1, 0]
    assert str(jsim.load(tmp_path)) == str(result)


def test_a_rejected_request_has_no_times_on_either_side(tmp_path):
    (trace := tmp_path / "trace.csv").write_text("input_len,output_len\n100,5\n500,5\n")
    result = jsim.run(trace=trace, step_time=0.01, prefill_replicas=1, max_model_len=300)
    assert result.requests["transfer_s"].isna().tolist() == [False, True]
    assert result.summary["disaggregation"]["prefill_s"] == pytest.approx(0.01)


def test_a_saturated_link_is_the_limit_although_it_fills_the_pools():
    options = SPLIT | {"link_bandwidth": 0.1, "kv_cache_memory_bytes": "50MiB", "max_model_len": 200}
    assert limit(**options) == "transfer"
    assert "the busiest link" in jsim.run(**options).summary["warnings"][0]


def test_a_saturated_prefill_side_is_the_limit_although_the_decode_side_idles():
    assert limit(**SPLIT | {"replicas": 8, "input_len": 1000}, max_num_batched_tokens=256) == "token_budget"


def test_a_saturated_front_end_is_the_limit():
    assert limit(**SMALL | {"input_len": 8, "output_len": 1}) == "front_end"


def test_a_price_is_shown_for_the_gpus_of_both_sides():
    assert "$6.00 an hour for 3 GPUs" in str(jsim.run(**SPLIT, gpu_price=2))


def test_many_replicas_are_drawn_by_their_load_and_few_by_their_number():
    class Last(Router):
        def route(self, request):
            return self.replicas.count - 1

    for count, place in ((4, 3), (50, 0)):
        data = plots.data_of(plots.load_by_replica(jsim.run(**FIXED, replicas=count, router=Last)))
        assert data.loc[place, ["replica", "prompt_tokens"]].tolist() == [count - 1, 4000]
    with pytest.raises(jsim.InputError, match="several replicas"):
        jsim.run(**FIXED).figure()
