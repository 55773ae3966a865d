"""A command reads each input, and generates each set of requests, once for all of its runs."""

from collections import Counter

import pytest

import jsim
from jsim.experiments import input_cache
from jsim.experiments.input_cache import InputCache
from jsim.traces.trace import Source, Trace

PAIR = {"alloc": ["paged", "jenga"], "step_time": 0.01}
TINY = {"workload": "fixed", "num_requests": 2, "input_len": 20, "output_len": 2}


@pytest.fixture
def made(monkeypatch):
    """How many traces, models and profiles were made."""
    counts = Counter()

    def count(owner, name, what):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: counts.update([what]) or function(*a, **k))

    count(Trace, "of", "traces")
    count(input_cache, "load_model", "models")
    count(input_cache, "load_profile", "profiles")
    return counts


def trace_at(path):
    path.write_text("time_s,input_tokens,output_tokens\n" + "".join(f"{n},50,2\n" for n in range(40)))
    return str(path)


def test_a_comparison_reads_each_input_once(tmp_path, made):
    jsim.compare(trace=trace_at(tmp_path / "a.csv"), **PAIR)
    assert made == {"traces": 1, "models": 1, "profiles": 1}


def test_a_search_reads_each_input_once(tmp_path, made):
    jsim.search(trace=trace_at(tmp_path / "a.csv"), ttft_p99=0.1, max_num_seqs=1, jobs=1, **PAIR)
    assert made == {"traces": 1, "models": 1, "profiles": 1}


def test_a_sweep_over_many_traces_reads_each_once(tmp_path, made):
    traces = [trace_at(tmp_path / f"{n}.csv") for n in range(6)]
    jsim.sweep(vary={"gpu": ["h100", "h200"], "trace": traces}, model="llama-3.1-8b", jobs=1, **PAIR)
    assert made == {"traces": 6, "models": 1, "profiles": 2}


def test_a_sweep_generates_the_requests_of_each_seed_once(made):
    vary = {"request_rate": [1, 2], "window": [256, 512]}
    jsim.sweep(vary=vary, model="gemma-2-9b", seeds=3, jobs=1, **TINY, **PAIR)
    assert made == {"traces": 3, "models": 1, "profiles": 1}


def test_points_that_differ_in_their_requests_share_none():
    vary = {"max_model_len": [200, 400], "sharegpt:turns": [1, 4]}
    sweep = jsim.sweep(workload="sharegpt", num_requests=4, vary=vary, alloc="paged", step_time=0.01, jobs=1)
    for summary in sweep.summaries:
        assert jsim.run(**summary["config"]).summary["tokens_per_request"] == summary["tokens_per_request"]


def test_long_sources_leave_the_cache_least_recently_used_first():
    long, asked, sources = Trace.of(*[[1] * 100_000] * 3), [], InputCache()
    for key in "abcdaeab":
        sources.source(key, lambda key=key: asked.append(key) or Source(long, key, False, {}))
    assert "".join(asked) == "abcdeb"
