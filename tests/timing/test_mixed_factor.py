"""A profile's factor for steps that both prefill and decode."""

import pytest

import jsim

CASE = {"workload": "fixed", "model": "llama-3.2-1b", "num_requests": 4, "input_len": 4000, "output_len": 4}


@pytest.mark.parametrize(
    ("dtype", "own", "other"), [("fp8", "mixed_fp8", "mixed"), ("auto", "mixed", "mixed_fp8")]
)
def test_the_factor_is_that_of_the_caches_type(tmp_path, dtype, own, other):
    def makespan_s(slow):
        terms = "".join(f"[{name}]\nfactor = {3 if name == slow else 1}\n" for name in (own, other))
        (profile := tmp_path / f"{slow}.toml").write_text(f'base = "h100"\n{terms}')
        return jsim.run(**CASE, gpu=profile, kv_cache_dtype=dtype, alloc="paged").summary["makespan_s"]

    assert makespan_s(own) > makespan_s(other) == makespan_s(None)
