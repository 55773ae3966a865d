"""`jsim.compare`, and its account of what limited a run and why hits were lost."""

import json

import pandas as pd
import pytest

import jsim
from jsim.allocators.registry import ALLOCATORS
from jsim.request import LostHits
from jsim.sim.invariants.case import Case, Row, full, sliding, state
from jsim.timing.predictors import FixedTime

SMALL = {"num_requests": 12, "input_len": 3000, "window": 512, "output_len": 20, "max_model_len": 8192}
TIGHT = SMALL | {"kv_cache_memory_bytes": "1200MiB", "max_num_batched_tokens": 512}
BESIDE_OTHERS = ("baseline", "speedup", "speedup_bound", "gain", "matched", "matched_speedup", "unmatched")


def by_name(comparison):
    return {summary["alloc"]: summary for summary in comparison.summaries}


def test_all_ten_see_the_same_requests_and_each_row_is_its_own_run():
    comparison = jsim.compare(**TIGHT)
    assert list(comparison.results) == comparison.table["alloc"].tolist() == list(ALLOCATORS.built_in)
    paged = comparison.summaries[0]
    for summary in comparison.summaries:
        alone = jsim.run(**summary["config"]).summary
        assert summary == alone | {key: summary[key] for key in BESIDE_OTHERS}
        assert summary["speedup"] == summary["requests_per_s"] / paged["requests_per_s"]
        assert sum(summary["limited_by"].values()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("baseline", "names"),
    [
        ("jenga", ["paged", "jenga:lag=0"]),
        ("jenga:lag=0", ["paged", "jenga:lag=0"]),
        ("gcd", ["gcd", "paged", "jenga:lag=0"]),
    ],
)
def test_the_baseline_is_found_by_its_name_or_added(baseline, names):
    runs = by_name(jsim.compare(**TIGHT, alloc=["paged", "jenga:lag=0"], baseline=baseline))
    assert list(runs) == names
    assert runs["paged"]["baseline"].startswith(baseline)
    assert runs[runs["paged"]["baseline"]]["speedup"] == 1


def test_matched_leaves_only_placement():
    runs = by_name(jsim.compare(**TIGHT, matched=True))
    assert len({runs[name]["prefix_hit_rate"] for name in ("gcd", "marconi", "vllm", "jenga")}) == 1
    assert {name: run["unmatched"] for name, run in runs.items() if run["unmatched"]} == {
        "paged": ["frees no window"],
        "reserve": ["has no prefix cache", "frees no window"],
    }
    for name in ("vattention", "marconi"):
        assert jsim.run(**runs[name]["config"]).summary["memory"] == runs[name]["memory"]


def test_under_matched_a_policy_set_for_one_is_set_for_all():
    runs = jsim.compare(**SMALL, alloc=["jenga:lag=7", "vllm"], matched=True).summaries
    assert [run["allocator"]["options"]["lag"] for run in runs] == [7, 7]
    with pytest.raises(jsim.InputError, match="both 7 and 8"):
        jsim.compare(**SMALL, alloc=["jenga:lag=7", "vllm:lag=8"], matched=True)


def test_who_serves_other_requests_or_none_has_no_speedup():
    comparison = jsim.compare(
        **TIGHT | {"kv_cache_memory_bytes": "480MiB"}, alloc=["jenga", "paged", "reserve"]
    )
    _, paged, reserve = comparison.summaries
    assert (paged["rejected"] > 0, paged["speedup"], set(reserve)) == (True, None, {"alloc", "error"})
    assert "did not complete the same requests" in " ".join(str(comparison).split())
    with pytest.raises(jsim.InputError, match="paged: no request can be served"):
        jsim.compare(**SMALL, kv_cache_memory_bytes=1)


def test_the_folder(tmp_path):
    options = {**TIGHT, "kv_cache_memory_bytes": "900MiB", "alloc": ["reserve", "paged", "jenga"]}
    comparison = jsim.compare(**options, out=tmp_path)
    first = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    assert json.loads(first["comparison.json"])["summaries"] == comparison.summaries
    assert (first["comparison.png"][1:4], first["comparison.pdf"][:4]) == (b"PNG", b"%PDF")
    assert pd.read_csv(tmp_path / "results.csv")["error"].notna().tolist() == [True, False, False]
    assert pd.read_csv(tmp_path / "requests.csv")["alloc"].tolist() == ["paged"] * 12 + ["jenga"] * 12
    comparison.save(tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == first
    with pytest.raises(jsim.InputError, match="holds a comparison"):
        jsim.run(**SMALL, out=tmp_path)


def test_a_users_text_stays_text(tmp_path, monkeypatch):
    name = r"=$\bad{$[bold].py"
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("from jsim.allocators.paged import Paged\nclass Mine(Paged): ...")
    assert name in str(jsim.compare(**SMALL, alloc=[name], out="out"))
    assert pd.read_csv("out/results.csv")["alloc"].tolist() == [f"'{name}"]


def run(rows, groups=None, alloc="paged", pool_bytes=1000, **settings):
    return Case(rows, groups or (full(),), pool_bytes, alloc, **settings).build(FixedTime(1))[0].run()


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        ({}, {"arrivals": 1}),
        ({"pool_bytes": 12}, {"memory": 0.5, "arrivals": 0.5}),
        ({"limits": {"max_num_seqs": 1}}, {"sequence_cap": 0.5, "arrivals": 0.5}),
        ({"limits": {"max_num_batched_tokens": 1}}, {"token_budget": 1}),
    ],
)
def test_what_limited_a_run(settings, shares):
    record = run([Row(0, 8, 4), Row(0, 8, 4)], **settings)
    assert {cause: share for cause, share in record.meter.bottlenecks.items() if share} == shares


def test_waiting_for_a_checkpoint_is_a_limit_of_its_own():
    record = run([Row(0, 5, 1, "abcdx"), Row(0, 5, 1, "abcdy")], (state(1, True),), "jenga:checkpoint=4")
    assert record.meter.bottlenecks["checkpoint"] == 0.5


def test_so_is_a_chunk_that_is_cut_at_one():
    assert run([Row(0, 16, 1)], (state(1),), "jenga:checkpoint=4").meter.bottlenecks["checkpoint"] == 0.75


def test_matched_eviction_takes_the_same_pages_whatever_the_placement():
    options = TIGHT | {"model": "llama-3.1-8b", "window": None, "num_requests": 24}
    runs = jsim.compare(**options, alloc=["jenga:evict=marconi", "gcd", "max"], matched=True).summaries
    assert len({run["prefix_hit_rate"] for run in runs}) == 1


def test_matched_tells_of_an_interval_that_was_rounded():
    options = {"model": "qwen3.5-27b", "workload": "fixed", "num_requests": 1, "matched": True}
    runs = jsim.compare(**options, alloc=["gcd", "vllm"]).summaries
    assert [run["unmatched"] for run in runs] == [[], ["saves states every 784 tokens"]]


@pytest.mark.parametrize(
    ("settings", "lost"),
    [
        ({}, LostHits()),
        ({"block_size": 4}, LostHits(alignment=2)),
        ({"pool_bytes": 15}, LostHits(evicted=6)),
        ({"alloc": "reserve:length=known"}, LostHits(no_prefix_cache=10)),
        ({"alloc": "vllm", "groups": (full(), sliding(2))}, LostHits(no_window_or_state=10)),
        (
            {"alloc": "jenga:checkpoint=6", "groups": (full(), state(2)), "block_size": 3},
            LostHits(alignment=1, no_window_or_state=3),
        ),
    ],
)
def test_why_hits_were_lost(settings, lost):
    record = run(
        [Row(0, 14, 1, "s" * 10 + "aaaa"), Row(9, 10, 1), Row(19, 14, 1, "s" * 10 + "bbbb")], **settings
    )
    assert record.lost_hits == [LostHits(), LostHits(), lost]
    assert record.cached_tokens[-1] + sum(lost) == 10


def test_what_is_not_modelled_is_told_whichever_allocator_comes_first():
    told = str(jsim.compare(workload="fixed", num_requests=2, alloc=["ideal", "paged"]))
    assert "No time is added for the page size or the allocator's CPU work" in " ".join(told.split())


def test_matching_gives_all_the_same_guard_and_names_those_without():
    options = {"workload": "fixed", "model": "gemma-3-12b", "num_requests": 2, "matched": True}
    for given, guard in (("", False), (",guard=true", True)):
        allocs = ["gcd", f"slab:retention=likely{given}", "marconi", "jenga"]
        gcd, slab, marconi, jenga = jsim.compare(alloc=allocs, **options).summaries
        assert gcd["allocator"]["options"]["guard"] is slab["allocator"]["options"]["guard"] is guard
        assert (marconi["unmatched"], jenga["unmatched"]) == (["has no guard"], ["protects no pages"])
