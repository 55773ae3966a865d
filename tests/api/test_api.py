import inspect
import json
import logging
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

import jsim

SMALL = {"num_requests": 8, "input_len": 2000}


@pytest.fixture
def trace(tmp_path):
    path = tmp_path / "trace.csv"
    path.write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n0,100,5\n1,200000,5\n2,300,1\n")
    return path


@pytest.mark.parametrize("module", ["jsim", "jsim.plots", "jsim.plugin"])
def test_each_public_function_and_class_has_help(module):
    public = [getattr(import_module(module), name) for name in import_module(module).__all__]
    assert not [each for each in public if callable(each) and not each.__doc__]


def test_a_functions_signature_shows_its_options():
    parameters = inspect.signature(jsim.run).parameters
    assert (parameters["replicas"].default, parameters["gpu"].default) == (1, "h100")


def test_jenga_beats_paged_on_arxivqa():
    jenga, paged = (jsim.run(workload="arxivqa", alloc=alloc).summary for alloc in ("jenga", "paged"))
    assert jenga["completed"] == paged["completed"] == 64
    assert jenga["waste"] < 0.02
    assert paged["waste"] > 0.25
    assert jenga["mean_decode_batch"] > 1.3 * paged["mean_decode_batch"]
    assert jenga["requests_per_s"] > 1.05 * paged["requests_per_s"]
    assert sum(jenga["memory"].values()) == pytest.approx(1)


def test_figures_worked_out_by_hand(trace):
    result = jsim.run(trace=trace, step_time=0.5, time_scale=2)
    summary = result.summary
    assert (summary["completed"], summary["rejected"], summary["makespan_s"]) == (2, 1, 4.5)
    assert (summary["requests_per_s"], summary["output_tokens_per_s"]) == (2 / 4.5, 6 / 4.5)
    assert (summary["ttft_s"]["mean"], summary["tpot_s"]["mean"], summary["e2e_s"]["p50"]) == (0.5, 0.5, 1.5)
    assert result.requests["status"].tolist() == ["completed", "rejected", "completed"]
    assert result.requests["reason"][1] == "max_model_len"


def test_rejections_are_logged_and_recorded(trace, caplog):
    (warning,) = jsim.run(trace=trace).summary["warnings"]
    assert warning.startswith("Rejected 1 of 3 requests")
    assert [each.message for each in caplog.records if each.levelno == logging.WARNING] == [warning]


def test_it_warns_where_vllm_would_not_start():
    options = {**SMALL, "alloc": "paged", "model": "llama-3.1-8b", "kv_cache_memory_bytes": "2GiB"}
    (warning,) = jsim.run(**options).summary["warnings"]
    assert "vLLM would refuse to start" in warning
    assert f"--max-model-len {1023 * 16}" in warning
    assert not jsim.run(**options, max_model_len=1023 * 16).summary["warnings"]


def test_the_recorded_config_repeats_the_run():
    summary = jsim.run(**SMALL, seed=np.int64(3), alloc="jenga:lag=0", kv_cache_memory_bytes=20e9).summary
    stored = json.loads(json.dumps(summary))
    assert stored == summary
    assert jsim.run(**stored["config"]).summary == summary


def test_the_files_hold_what_the_library_returns(trace, tmp_path):
    result = jsim.run(trace=trace, out=tmp_path / "new" / "folder")
    folder = tmp_path / "new" / "folder"
    assert sorted(path.name for path in folder.glob("[!.]*")) == [
        "pages.csv",
        "requests.csv",
        "summary.json",
        "timeline.csv",
    ]
    stored_config = result.summary["config"] | {"trace": "../../trace.csv"}
    assert json.loads((folder / "summary.json").read_text()) == result.summary | {"config": stored_config}
    assert jsim.load(folder).summary == result.summary
    pd.testing.assert_frame_equal(pd.read_csv(folder / "timeline.csv"), result.timeline)
    stored = pd.read_csv(folder / "requests.csv").fillna({"reason": ""})
    pd.testing.assert_frame_equal(stored, result.requests, check_dtype=False)


def test_a_result_replaces_an_earlier_one(tmp_path):
    for alloc in ("paged", "jenga"):
        jsim.run(**SMALL, alloc=alloc, out=tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["alloc"] == "jenga"


def test_a_result_replaces_nothing_else(trace, tmp_path):
    text = trace.read_text()
    mine = trace.rename(tmp_path / "requests.csv")
    with pytest.raises(jsim.InputError, match="no part of a jsim run"):
        jsim.run(**SMALL, out=tmp_path)
    (tmp_path / "summary.json").write_text('{"jsim_version": "0"}')
    with pytest.raises(jsim.InputError, match="an input"):
        jsim.run(trace=mine, out=tmp_path)
    assert mine.read_text() == text


def test_single_token_outputs_have_no_time_per_token():
    result = jsim.run(**SMALL, output_len=1)
    assert result.summary["tpot_s"] == {"mean": None, "p50": None, "p90": None, "p99": None}
    assert "per token" in str(result)


def test_a_misspelt_keyword_gets_a_suggestion():
    with pytest.raises(jsim.InputError, match="Did you mean 'max_num_seqs'"):
        jsim.run(max_num_seq=3)


def test_with_endless_memory_hits_reach_mooncakes_ceiling(reference_data):
    """65.12% is what Mooncake's own kvcache-simulator finds in the synthetic trace with no eviction."""
    path = reference_data / "traces/mooncake/synthetic_trace.jsonl"
    summary = jsim.run(trace=path, max_model_len="256K", kv_cache_memory_bytes="4TB").summary
    assert (summary["completed"], summary["prefix_hit_rate"]) == (3993, pytest.approx(0.6512, abs=0.001))


@pytest.mark.parametrize("option", ["model", "gpu", "trace", "dataset", "alloc", "out", "chrome_trace"])
def test_a_home_folder_that_is_nobodys(option):
    with pytest.raises(jsim.InputError, match="no known user's home"):
        jsim.run(**{option: "~no-such-user/a.py"})


def test_an_endless_axis_is_refused_before_it_is_listed():
    with pytest.raises(jsim.InputError, match="over 100,000 values"):
        jsim.sweep(vary={"block_size": range(1, 10**12)})
