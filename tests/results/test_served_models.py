"""What a result says of each of several models."""

import json
from importlib import resources

import pytest

import jsim
from jsim import plots

NAMES = ["llama-3.1-8b", "ministral-8b"]
SUMS = ("completed", "rejected", "preemptions", "requests_per_s", "output_tokens_per_s")


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Every third request is for the second model, and has a reply of twice the length."""
    trace = tmp_path_factory.mktemp("models") / "named.csv"
    rows = (f"{n / 10},{100 + n},{10 if n % 3 == 2 else 5},{NAMES[n % 3 == 2]}\n" for n in range(12))
    trace.write_text("arrival_s,input_len,output_len,model\n" + "".join(rows))
    server = {"served_model": NAMES, "kv_cache_memory_bytes": "2GiB", "max_model_len": 2000}
    return server | {"trace": trace, "step_time": 0.01}


def words(result):
    return " ".join(str(result).split())


def test_each_model_has_the_figures_of_its_own_requests(case):
    result = jsim.run(**case)
    first, second = result.summary["models"]
    assert result.requests["model"].tolist() == [NAMES[0], NAMES[0], NAMES[1]] * 4
    assert [(each["name"], each["completed"]) for each in (first, second)] == [(NAMES[0], 8), (NAMES[1], 4)]
    assert [each["e2e_s"]["mean"] for each in (first, second)] == pytest.approx([0.05, 0.1])
    assert first["gpu_share"] == second["gpu_share"] == 0.5
    assert "with llama-3.1-8b and ministral-8b" in words(result)
    assert "Each model" in words(result)


@pytest.mark.parametrize("load", [{}, {"warmup": 0.25}, {"max_concurrency": 2, "num_warmups": 2}])
def test_the_models_add_up_to_the_run(case, load):
    summary = jsim.run(**case, **load).summary
    for name in SUMS:
        assert sum(each[name] for each in summary["models"]) == pytest.approx(summary[name])


@pytest.mark.parametrize("draft", [{}, {"speculative_model": "llama-3.2-1b"}])
def test_an_only_model_has_the_runs_figures(draft):
    result = jsim.run(workload="fixed", model=NAMES[0], num_requests=3, output_len=7, **draft)
    (only,) = result.summary["models"]
    assert (only.pop("name"), only.pop("gpu_share")) == (NAMES[0], 1)
    assert only == {name: result.summary[name] for name in only}
    assert set(result.requests["model"]) == {NAMES[0]}
    assert "Each model" not in words(result)


def test_a_rejection_names_its_model_and_a_model_may_serve_nothing(case, tmp_path):
    trace = tmp_path / "long.csv"
    trace.write_text(f"input_len,output_len,model\n10,2,{NAMES[0]}\n3000,2,{NAMES[1]}\n")
    result = jsim.run(**case | {"trace": trace}, goodput="ttft:100")
    assert "Rejected 1 of 1 requests to ministral-8b: longer than 2,000" in str(result.summary["warnings"])
    second = result.summary["models"][1]
    assert (second["slo_attainment"], second["prefix_hit_rate"], second["ttft_s"]["p99"]) == (0, None, None)
    assert "ministral-8b 0 1" in words(result)


def test_a_comparison_is_of_the_allocators_that_can_serve_them(case):
    comparison = jsim.compare(**case, matched=True)
    assert comparison.baseline == "static"
    assert not any("error" in each for each in comparison.summaries)
    assert set(comparison.table["ministral-8b:completed"]) == {4}
    assert "ministral-8b static" in words(comparison)


def test_a_sweep_has_each_models_columns_and_names_no_folder(case, tmp_path):
    mine = tmp_path / "mine" / "ministral-8b.toml"
    mine.parent.mkdir()
    mine.write_text((resources.files("jsim.models") / "presets" / mine.name).read_text())
    options = case | {"served_model": [f"{NAMES[0]}={NAMES[0]}", str(mine)], "alloc": "slab"}
    jsim.run(**options, out=tmp_path / "run")
    jsim.sweep(**options, vary={"max_num_seqs": [1, 2]}, seeds=1, jobs=1, out=tmp_path / "sweep")
    for file in (*(tmp_path / "run").iterdir(), *(tmp_path / "sweep").glob("*.*")):
        assert str(tmp_path) not in file.read_text(errors="replace"), file.name
    assert jsim.run(**jsim.load(tmp_path / "run").summary["config"]).summary["completed"] == 12
    table = plots.table(jsim.load(tmp_path / "sweep"), "llama-3.1-8b:ttft_s_p99")
    assert "llama-3.1-8b's p99 TTFT (s)" in table.markdown
    assert any("Model: llama-3.1-8b + ministral-8b.toml." in each for each in table.notes)
    mine.write_text(mine.read_text().replace('name = "', 'name = "my-'))
    with pytest.raises(jsim.InputError, match=r"ministral-8b\.toml"):
        jsim.sweep(file=tmp_path / "sweep" / "sweep.toml", jobs=1, out=tmp_path / "sweep")


def test_sizing_times_each_request_on_its_own_model(case):
    """The small model comes first, and meets the target that the other misses even alone."""
    options = case | {"served_model": [f"{NAMES[0]}=llama-3.2-1b", NAMES[1]], "step_time": None}
    small, large = (each["tpot_s"]["p99"] for each in jsim.run(**options).summary["models"])
    (entry,) = jsim.size(**options, tpot_p99=(small + large) / 2, jobs=1).summaries
    assert entry["reason"].startswith("With a replica to itself")


def test_an_alias_is_shown_with_its_model(case):
    result = jsim.run(**case | {"served_model": [f"{NAMES[0]}=llama-3.2-1b", NAMES[1]]})
    assert "with llama-3.1-8b (llama-3.2-1b) and ministral-8b" in words(result)


def test_a_chrome_trace_names_each_steps_model(case, tmp_path):
    jsim.run(**case, chrome_trace=tmp_path / "run.json")
    names = {each["name"] for each in json.loads((tmp_path / "run.json").read_text())["traceEvents"]}
    assert {f"decode ({name})" for name in NAMES} <= names
